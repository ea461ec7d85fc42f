"""The gateway's routes, as one aiohttp application."""

from collections.abc import Callable

from aiohttp import web
from aiohttp.typedefs import Handler

from handoff_filters import Redactor
from handoff_gateway.config import RELAY_PREFIX, Config
from handoff_gateway.core.gateway import Gateway
from handoff_gateway.server import telemetry
from handoff_gateway.server.a2a import endpoint as a2a
from handoff_gateway.server.api import (
    agents,
    alerts,
    board,
    findings,
    health,
    javascript,
    openapi,
    operator,
    reload,
    routes,
    websocket,
)
from handoff_gateway.server.api.handoffs import following, inbox, operations, upload
from handoff_gateway.server.api.handoffs.turns import TURNS, Turns
from handoff_gateway.server.api.routes import GATEWAY
from handoff_gateway.server.auth.access import ACCESS, Access
from handoff_gateway.server.auth.connections import CONNECTIONS, Connections
from handoff_gateway.server.console import api as console
from handoff_gateway.server.console import assets
from handoff_gateway.server.relay import root, traffic, upstreams
from handoff_gateway.server.rooms import endpoint as rooms
from handoff_gateway.server.telemetry import prometheus
from handoff_gateway.server.transport.bodies import accounted
from handoff_gateway.server.transport.responses import coded_errors

# In the order of the OpenAPI document.
_WITH_ROUTES = (
    *(operations, following, upload, inbox, agents, board),
    *(findings, operator, reload, prometheus, assets, console),
    *(websocket, rooms, upstreams, a2a, health, openapi, javascript),
)
_NOT_IN_RELAYS = (rooms, upstreams, a2a, openapi, javascript)
_LAST_WORDS_S = 2.0  # For the relayed calls that run out of time to say so.


def make_app(gateway: Gateway, operator_token: str) -> web.Application:
    app = web.Application(
        middlewares=[coded_errors, accounted, _origins],
        client_max_size=gateway.config.limits.frame_bytes,
    )
    app[GATEWAY] = gateway
    app[ACCESS] = Access(
        gateway.config.server, gateway.tokens, gateway.value_scanner, gateway.quotas, operator_token
    )
    app[CONNECTIONS] = Connections(
        gateway.config.limits, gateway.tokens, gateway.bus, gateway.background
    )
    app[TURNS] = Turns(gateway)
    if gateway.config.is_relay:
        tables = [module.routes for module in _WITH_ROUTES if module not in _NOT_IN_RELAYS]
        routes.install(app, *tables, prefix=RELAY_PREFIX)
        root.install(app)
    else:
        routes.install(app, *(module.routes for module in _WITH_ROUTES))
    upstreams.install(app)
    rooms.install(app)
    telemetry.install(app)
    alerts.install(app)
    app.on_response_prepare.extend([_allow_origin, traffic.note_answer])
    return app


def prepare(app: web.Application, config: Config, redactor: Redactor) -> Callable[[], None]:
    """Build what a reload needs, or raise ConfigError. The result puts it all in force at once."""
    commits = [module.prepare(app, config, redactor) for module in (upstreams, rooms)]

    def commit() -> None:
        app[GATEWAY].reconfigure(config, redactor)
        for each in commits:
            each()
        telemetry.follow_upstreams(app)

    return commit


async def drain(app: web.Application) -> None:
    """Refuse new connections, and ask the open ones to reconnect elsewhere."""
    gateway = app[GATEWAY]
    gateway.draining = True
    await app[CONNECTIONS].drain(gateway.config.server.drain_s + _LAST_WORDS_S)
    gateway.background.scheduler.stop()


@web.middleware
async def _origins(request: web.Request, handler: Handler) -> web.StreamResponse:
    access = request.app[ACCESS]
    access.check_origin(request)
    method = request.headers.get("Access-Control-Request-Method")
    if request.method == "OPTIONS" and method and access.allows_origin(_origin(request)):
        headers = {
            "Access-Control-Allow-Methods": "GET, POST, PUT, DELETE",
            "Access-Control-Allow-Headers": "*, Authorization",
            "Access-Control-Max-Age": "600",
        }
        return web.Response(status=204, headers=headers)
    return await handler(request)


async def _allow_origin(request: web.Request, response: web.StreamResponse) -> None:
    if (origin := _origin(request)) and request.app[ACCESS].allows_origin(origin):
        response.headers["Access-Control-Allow-Origin"] = origin
        response.headers["Access-Control-Expose-Headers"] = "ETag"
        response.headers.add("Vary", "Origin")


def _origin(request: web.Request) -> str | None:
    return request.headers.get("Origin")
