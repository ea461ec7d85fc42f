"""Every scenario here runs once with the Python SDK and once with the JavaScript client."""

import asyncio
from contextlib import AsyncExitStack, nullcontext
from urllib.parse import urlsplit

import pytest

import handoff_gateway
from tests.chaos.proxy import Proxy
from tests.client.scenarios.bridge import javascript


@pytest.fixture(params=["python", "javascript"])
async def connect(request):
    is_python = request.param == "python"
    async with nullcontext(handoff_gateway.connect) if is_python else javascript() as connect:
        yield connect


class Team:
    """A gateway, and agents that reach it through a proxy which can break their connections."""

    def __init__(self, connect, start_gateway, stack):
        self._connect, self._start_gateway, self._stack = connect, start_gateway, stack
        self.gateway = None

    async def start(self, **config):
        self.gateway = await self._start_gateway(**config)
        self.proxy = await self._stack.enter_async_context(Proxy([urlsplit(self.gateway.url).port]))
        self.url = f"http://127.0.0.1:{self.proxy.port}"

    async def agent(self, name, **options):
        if self.gateway is None:
            await self.start()
        opening = self._connect(self.url, token=await self.gateway.token(name), **options)
        return await self._stack.enter_async_context(opening)

    async def serve(self, name, handler, **options):
        return self.spawn((await self.agent(name)).serve(handler, **options))

    async def begin(self, **options):
        """The two sides of a handoff from "planner" that "coder" has accepted."""
        planner, coder = await self.agent("planner"), await self.agent("coder")
        handoff = await planner.hand_off("coder", "Pair", **options)
        task = await anext(coder.inbox())
        await task.accept()
        return handoff, task

    def spawn(self, awaitable):
        task = asyncio.ensure_future(awaitable)

        async def stop():
            task.cancel()
            await asyncio.gather(task, return_exceptions=True)

        self._stack.push_async_callback(stop)
        return task

    def drop(self):
        for pipe in self.proxy.pipes:
            pipe.cut()


@pytest.fixture
async def team(start_gateway, connect):
    stack = AsyncExitStack()
    yield Team(connect, start_gateway, stack)
    # As after an exception, so that no agent waits for a stream that never ends.
    await stack.__aexit__(asyncio.CancelledError, asyncio.CancelledError(), None)
