"""The operator's console: static files, and the few routes that `/v1` lacks."""

from aiohttp import web

from handoff_gateway.server.console import api, assets


def install(app: web.Application) -> None:
    app.add_routes(api.routes)
    app.add_routes(assets.routes)
