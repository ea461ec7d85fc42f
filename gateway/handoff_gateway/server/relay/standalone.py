"""The application behind `handoff-gateway relay`: one upstream, at the root, with no accounts."""

from collections.abc import AsyncIterator

from aiohttp import web

from handoff_gateway.server.relay.call import Call, Cutovers
from handoff_gateway.server.relay.link import Link
from handoff_gateway.server.relay.proxy import forward


def relay_app(link: Link, cutovers: Cutovers | None = None) -> web.Application:
    async def connected(_: web.Application) -> AsyncIterator[None]:
        async with link:
            yield

    async def handle(request: web.Request) -> web.StreamResponse:
        return await forward(link, Call.of(request, cutovers=cutovers))

    app = web.Application()
    app.cleanup_ctx.append(connected)
    app.router.add_route("*", r"/{path:[\s\S]*}", handle)
    return app
