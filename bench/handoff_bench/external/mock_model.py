"""A model that plays scripts, in the OpenAI and Anthropic dialects, and notes when it spoke."""

import asyncio
import os
import re
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from itertools import count
from typing import Any, Literal, NamedTuple

import orjson
from aiohttp import web

from handoff_bench.errors import BenchError
from handoff_bench.external.requests import MESSAGES_PATH

Channel = Literal["text", "reasoning", "call"]
Event = dict[str, Any]

TOOL = "lookup"
_LABEL = re.compile(rb"Play script (\d+)\.")
_MAX_REQUEST_BYTES = 256 * 2**20


@dataclass
class Script:
    """The tokens of one reply, and what the model saw and did when it was asked for it."""

    tokens: list[str]
    channel: Channel = "text"
    request: bytes = b""
    sent: list[float] = field(default_factory=list)  # When each token left, and then the ending.


class _Reply(NamedTuple):
    """One reply in one dialect."""

    opening: list[Event]
    deltas: list[Event]
    ending: list[Event | None]  # None is `[DONE]`.
    unstreamed: Event


class MockModel:
    """Answers a request with the script that its prompt names."""

    def __init__(self, tokens_per_s: float) -> None:
        self._interval = 1 / tokens_per_s
        self._scripts: dict[int, Script] = {}
        self._numbers = count(1)

    def label(self, script: Script) -> str:
        """The sentence that asks for this script."""
        self._scripts[number := next(self._numbers)] = script
        return f"Play script {number}."

    @asynccontextmanager
    async def serving(self, port: int) -> AsyncIterator[None]:
        app = web.Application(client_max_size=_MAX_REQUEST_BYTES)
        app.router.add_post("/{path:.*}", self._answer)
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
        await runner.setup()
        try:
            try:
                await web.TCPSite(runner, "127.0.0.1", port).start()
            except OSError as error:
                reason = os.strerror(error.errno or 0)
                raise BenchError(f"the mock model cannot take port {port}: {reason}") from None
            yield
        finally:
            await runner.cleanup()

    async def _answer(self, request: web.Request) -> web.StreamResponse:
        body = await request.read()
        if not (label := _LABEL.search(body)) or int(label[1]) not in self._scripts:
            raise web.HTTPBadRequest(text="the prompt did not reach the mock model whole")
        script, asked = self._scripts[int(label[1])], orjson.loads(body)
        script.request, script.sent = body, []
        dialect = _messages if request.path.endswith(MESSAGES_PATH) else _chat
        reply = dialect(script, asked.get("model", ""))
        if not asked.get("stream"):
            async for _ in self._ticks(script):
                pass
            return web.json_response(reply.unstreamed)
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        writes = [*map(_encode, reply.deltas), b"".join(map(_encode, reply.ending))]
        with suppress(ConnectionError):  # A proxy that blocks a reply hangs up.
            await response.prepare(request)
            await response.write(b"".join(map(_encode, reply.opening)))
            async for number in self._ticks(script):
                await response.write(writes[number])
        return response

    async def _ticks(self, script: Script) -> AsyncIterator[int]:
        """One for each token and one for the ending, on a schedule that does not drift."""
        start = time.perf_counter()
        for number in range(len(script.tokens) + 1):
            if number:
                # Never in a burst, or tokens that are merely on their way would count as held.
                wait = start + number * self._interval - time.perf_counter()
                await asyncio.sleep(max(wait, self._interval / 2))
            script.sent.append(time.perf_counter())
            yield number


def _encode(event: Event | None) -> bytes:
    if event is None:
        return b"data: [DONE]\n\n"
    name = b"event: %b\n" % event["type"].encode() if "type" in event else b""
    return name + b"data: %b\n\n" % orjson.dumps(event)


def _chat(script: Script, model: str) -> _Reply:
    head = {"id": "chatcmpl-mock", "object": "chat.completion.chunk", "created": 1, "model": model}
    usage = {"prompt_tokens": 1, "completion_tokens": len(script.tokens)}
    usage["total_tokens"] = sum(usage.values())
    is_call = script.channel == "call"
    finish = "tool_calls" if is_call else "stop"

    def chunk(delta: Event, finish: str | None = None) -> Event:
        return head | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}

    def said(text: str, *, first: bool = False) -> Event:
        role = {"role": "assistant"} if first else {}
        if not is_call:
            return role | {"content" if script.channel == "text" else "reasoning_content": text}
        call: Event = {"index": 0, "function": {"arguments": text}}
        if first:
            call |= {"id": "call_1", "type": "function"}
            call["function"]["name"] = TOOL
        return role | {"tool_calls": [call]}

    whole = {"index": 0, "message": said("".join(script.tokens), first=True)}
    return _Reply(
        [chunk(said("", first=True))],
        [chunk(said(token)) for token in script.tokens],
        [chunk({}, finish), head | {"choices": [], "usage": usage}, None],
        head
        | {"object": "chat.completion", "usage": usage}
        | {"choices": [whole | {"finish_reason": finish}]},
    )


def _messages(script: Script, model: str) -> _Reply:
    blocks: dict[Channel, tuple[Event, str, str]] = {
        "text": ({"type": "text", "text": ""}, "text_delta", "text"),
        "reasoning": ({"type": "thinking", "thinking": ""}, "thinking_delta", "thinking"),
        "call": (
            {"type": "tool_use", "id": "toolu_1", "name": TOOL, "input": {}},
            "input_json_delta",
            "partial_json",
        ),
    }
    block, kind, key = blocks[script.channel]
    text, is_call = "".join(script.tokens), script.channel == "call"
    stop = {"stop_reason": "tool_use" if is_call else "end_turn", "stop_sequence": None}
    usage = {"input_tokens": 1, "output_tokens": len(script.tokens)}
    message = {"id": "msg_mock", "type": "message", "role": "assistant", "model": model}

    def deltas() -> Iterator[Event]:
        for token in script.tokens:
            yield {"type": "content_block_delta", "index": 0, "delta": {"type": kind, key: token}}

    whole = block | ({"input": orjson.loads(text)} if is_call else {key: text})
    return _Reply(
        [
            {"type": "message_start", "message": message | {"content": [], "usage": usage}},
            {"type": "content_block_start", "index": 0, "content_block": block},
        ],
        list(deltas()),
        [
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "delta": stop, "usage": usage},
            {"type": "message_stop"},
        ],
        message | stop | {"content": [whole], "usage": usage},
    )
