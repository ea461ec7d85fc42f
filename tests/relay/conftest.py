import contextlib

import aiohttp
import pytest
from aiohttp import web

from handoff_filters import Redactor
from handoff_gateway.config.relays import Upstream
from handoff_gateway.server.relay.link import Link
from handoff_gateway.server.relay.standalone import relay_app

REDACTOR = Redactor()


class Network:
    """Starts upstreams and relays on loopback, and stops them after the test."""

    def __init__(self, stack, http):
        self.stack = stack
        self.http = http

    async def serve(self, app, ssl_context=None):
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
        await runner.setup()
        self.stack.push_async_callback(runner.cleanup)
        await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=ssl_context).start()
        return f"{'https' if ssl_context else 'http'}://127.0.0.1:{runner.addresses[0][1]}"

    async def upstream(self, handler, **options):
        app = web.Application(client_max_size=2**24)
        app.router.add_route("*", "/{path:.*}", handler)
        return await self.serve(app, **options)

    async def relay_to(self, url, **settings):
        self.link = Link("test", Upstream(url=url, **settings), REDACTOR)
        return await self.serve(relay_app(self.link))

    async def relay(self, handler, **settings):
        self.upstream_url = await self.upstream(handler)
        return await self.relay_to(self.upstream_url, **settings)


@pytest.fixture
async def net():
    async with contextlib.AsyncExitStack() as stack:
        yield Network(stack, await stack.enter_async_context(aiohttp.ClientSession()))
