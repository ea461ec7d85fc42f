"""The JavaScript client, running in Node, behind the Python SDK's names.

Each side sends the other a JSON line per call, `{id, target, method, args}`, and per answer,
`{id, value}` or `{id, error}`. Node's objects cross as numbers, along with their changed fields,
and Python's functions and async iterators likewise. Names are only put into camelCase, so a
scenario also checks that the two clients name things alike.
"""

import asyncio
import itertools
import json
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import msgspec

import handoff_gateway as sdk
from tests.support import needs
from tests.support.gateway import WAIT_S

_EVENTS = {"text": sdk.Text, "channelEnd": sdk.ChannelEnd, "cutover": sdk.Cutover, "end": sdk.End}
_ABORTABLE = ("hear", "serve")  # Cancelling one of these aborts its `signal`.


def camel(name):
    return re.sub(r"_(.)", lambda found: found[1].upper(), name)


class Record(dict):
    def __getattr__(self, name):
        return self[camel(name)]


class Remote:
    """An object in Node."""

    def __init__(self, bridge, number):
        self._bridge, self._number, self._fields = bridge, number, {}

    def __getattr__(self, name):
        if camel(name) in self._fields:
            return self._fields[camel(name)]
        return lambda *args, **options: Call(self, camel(name), args, options)

    def __aiter__(self):
        return Call(self, "iterate", (), {})


class Call:
    """A method's call: await it, iterate over its result, or enter that and have it closed."""

    def __init__(self, target, method, args, options):
        if options or method in _ABORTABLE:
            args = [*args, {camel(name): value for name, value in options.items()}]
        self._run = lambda: target._bridge.call(target._number, method, args)
        self._result = None

    def __await__(self):
        return self._run().__await__()

    def __aiter__(self):
        return self

    async def __anext__(self):
        self._result = self._result or await self
        done, value = await self._result.next()
        if done:
            raise StopAsyncIteration
        return value

    async def __aenter__(self):
        self._result = await self
        return self._result

    async def __aexit__(self, failure, *_):
        await self._result.close(wait=failure is None)


class Bridge:
    def __init__(self, process):
        self._process = process
        self._ids = itertools.count(1)
        self._calls, self._remotes, self._functions, self._tasks = {}, {}, {}, set()
        self.connect = Remote(self, 0).connect

    async def call(self, target, method, args):
        answer = self._calls[id := next(self._ids)] = asyncio.Future()
        self._post(id=id, target=target, method=method, args=args, abortable=method in _ABORTABLE)
        try:
            message = await answer
        except asyncio.CancelledError:
            self._post(abort=id)
            raise
        if "error" in message:
            raise _error_of(message["error"])
        return message["value"]

    async def read(self):
        try:
            async for line in self._process.stdout:
                message = json.loads(line, object_hook=self._decode)
                for number, fields in message["fields"].items():
                    self._remote(int(number))._fields.update(fields)
                if "target" in message:
                    self._tasks.add(asyncio.create_task(self._answer(message)))
                elif not (answer := self._calls.pop(message["id"])).done():
                    answer.set_result(message)
        finally:
            for waiting in (*self._tasks, *self._calls.values()):
                waiting.cancel()

    async def _answer(self, call):
        try:
            self._post(id=call.id, value=await self._functions[call.target](*call.args))
        except Exception as error:
            refusal = msgspec.to_builtins(getattr(error, "refusal", None))
            described = {"name": type(error).__name__, "message": str(error), "refusal": refusal}
            self._post(id=call.id, error=described)

    def _post(self, **message):
        self._process.stdin.write(json.dumps(message, default=self._encode).encode() + b"\n")

    def _remote(self, number):
        return self._remotes.setdefault(number, Remote(self, number))

    def _encode(self, value):
        if isinstance(value, AsyncIterator):

            async def step():
                item = await anext(value, None)
                return {"done": item is None, "value": item}

            return {"$iterator": step}
        if isinstance(value, sdk.Text):
            return {"type": "text", "text": value.text, "channel": value.channel}
        self._functions[number := next(self._ids)] = value
        return {"$function": number}

    def _decode(self, value):
        if "$object" in value:
            return self._remote(value["$object"])
        if "$bytes" in value:
            return bytes(value["$bytes"])
        if value.get("type") in _EVENTS:
            fields = {k: tuple(v) if k == "rules" else v for k, v in value.items() if k != "type"}
            return _EVENTS[value["type"]](**fields)
        return Record(value)


def _error_of(error):
    match error.name:
        case "Refused":
            return sdk.Refused(sdk.Refusal(**error.refusal))
        case "Failed" | "Cancelled" | "TimedOut":
            return getattr(sdk, error.name)(error.code, error.message)
        case "GatewayError":
            return sdk.GatewayError(error.code, error.message, error.retryable)
    kinds = {"Unreachable": sdk.Unreachable, "TypeError": TypeError, "RangeError": ValueError}
    return kinds.get(error.name, RuntimeError)(error.message)


@asynccontextmanager
async def javascript():
    """Gives `connect`. Node must then exit by itself, with no warning or unhandled rejection."""
    process = await asyncio.create_subprocess_exec(
        *(needs.program("node"), "--experimental-websocket", "--disable-warning=UNDICI-WS"),
        Path(__file__).with_suffix(".mjs"),
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.PIPE,
        limit=1 << 28,
    )
    bridge = Bridge(process)
    reading = asyncio.create_task(bridge.read())
    try:
        yield bridge.connect
        process.stdin.close()
        async with asyncio.timeout(WAIT_S):
            await reading
            assert ((await process.stderr.read()).decode(), await process.wait()) == ("", 0)
    finally:
        if process.returncode is None:
            process.kill()
            await process.wait()
