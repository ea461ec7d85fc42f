"""A real gateway in the test's own event loop, and a client that speaks raw frames to it."""

import asyncio
import json
from contextlib import AsyncExitStack
from typing import NamedTuple

import aiohttp
from websockets.asyncio.client import connect as connect_socket

from handoff_gateway import connect
from handoff_gateway.config import parse_config
from handoff_gateway.server.process.run import running

WAIT_S = 20  # Only a failing test waits this long.


class Wire:
    """One raw connection. Every frame that it was sent is in `frames`."""

    def __init__(self, socket):
        self.socket = socket
        self.frames = []

    async def send(self, type, **fields):
        await self.socket.send(json.dumps({"type": type, **fields}))

    async def next(self):
        frame = json.loads(await asyncio.wait_for(self.socket.recv(), WAIT_S))
        self.frames.append(frame)
        return frame

    async def expect(self, type, **fields):
        """The very next frame, which must have these fields."""
        frame = await self.next()
        assert {key: frame.get(key) for key in ("type", *fields)} == {"type": type, **fields}, frame
        return frame

    async def until(self, type, **fields):
        """The frames up to and including the first that has these fields."""
        seen = [await self.next()]
        while not {"type": type, **fields}.items() <= seen[-1].items():
            seen.append(await self.next())
        return seen

    async def ask(self, type, **fields):
        """Send a request, and return its answer."""
        ref = len(self.frames) + 1
        await self.send(type, ref=ref, **fields)
        while (frame := await self.next()).get("ref") != ref:
            pass
        return frame

    def drop(self):
        self.socket.transport.abort()


def text_of(frames, channel=None):
    return "".join(
        frame["text"]
        for frame in frames
        if frame["type"] == "chunk" and frame.get("channel") == channel
    )


async def eventually(condition):
    """Poll an async function until it gives something true."""
    async with asyncio.timeout(WAIT_S):
        while not (value := await condition()):  # noqa: ASYNC110
            await asyncio.sleep(0.01)
    return value


class Node:
    """A gateway and the clients that a test connects to it. Agents get tokens as they are named."""

    def __init__(self, data_dir, tokens, **config):
        self.data_dir = data_dir
        self._config = {**config, "server": {"data": str(data_dir), **config.get("server", {})}}
        self._tokens = tokens
        self._port = 0
        self._server = AsyncExitStack()
        self._clients = AsyncExitStack()

    async def start(self):
        self._config["server"]["port"] = self._port
        started = await self._server.enter_async_context(running(parse_config(self._config)))
        self.core, self.url, self.app = started.gateway, started.url, started.app
        self.operator_token = started.operator_token
        self._port = int(self.url.rpartition(":")[2])

    async def stop(self):
        await self._server.aclose()

    async def restart(self):
        await self.stop()
        await self.start()

    async def close_clients(self):
        await self._clients.__aexit__(asyncio.CancelledError, asyncio.CancelledError(), None)

    async def token(self, name):
        if name == "operator":
            return self.operator_token
        if name not in self._tokens:
            self._tokens[name] = await self.core.tokens.add(name)
        return self._tokens[name]

    async def headers(self, name):
        return {"Authorization": f"Bearer {await self.token(name)}"}

    async def agent(self, name, **options):
        opening = connect(self.url, token=await self.token(name), **options)
        return await self._clients.enter_async_context(opening)

    async def serve(self, name, handler, **options):
        """An agent that is running `handler`."""
        agent = await self.agent(name)
        serving = asyncio.create_task(agent.serve(handler, **options))
        self._clients.push_async_callback(_cancel, serving)
        return agent

    async def wire(self, name, path="/v1/ws", **options):
        socket = await connect_socket(
            self.url.replace("http", "ws", 1) + path,
            additional_headers=await self.headers(name),
            max_size=None,
            proxy=None,
            **options,
        )
        self._clients.callback(socket.transport.abort)
        wire = Wire(socket)
        if path.startswith("/v1/ws"):
            await wire.expect("hello", agent=name)
        return wire

    async def http(self, name=None):
        headers = await self.headers(name) if name else {}
        session = aiohttp.ClientSession(self.url, headers=headers)
        return await self._clients.enter_async_context(session)

    def stored_bytes(self):
        return b"".join(path.read_bytes() for path in self.data_dir.iterdir() if path.is_file())


async def _cancel(task):
    task.cancel()
    await asyncio.gather(task, return_exceptions=True)


class Pair(NamedTuple):
    """The caller's gateway and the callee's: one on SQLite, or two that share a Redis."""

    near: Node
    far: Node

    async def accepted(self, **envelope) -> tuple[Wire, Wire]:
        """Raw connections of a caller and a callee, with handoff h1 accepted."""
        callee, caller = await self.far.wire("writer"), await self.near.wire("researcher")
        await caller.send("open", id="h1", to="writer", summary="Draft", **envelope)
        await caller.expect("opened", id="h1", next_seq=1)
        await callee.expect("offer", id="h1", attempt=1)
        await callee.send("accept", id="h1")
        await callee.expect("accepted", id="h1", next_seq=1)
        return caller, callee

    async def restart(self):
        for node in {self.near, self.far}:
            await node.restart()
