"""A gateway as `handoff-gateway relay`: its one upstream at the root, open to anybody.

The gateway's own routes are below `/_handoff`, and every other request is relayed.
"""

from aiohttp import web
from aiohttp.typedefs import Handler

from handoff_gateway.config import RELAY, RELAY_PREFIX
from handoff_gateway.core.failures import as_gateway_error
from handoff_gateway.protocol import requests
from handoff_gateway.protocol.errors import Code, GatewayError
from handoff_gateway.server.api.routes import GATEWAY, ROUTES
from handoff_gateway.server.auth.access import ACCESS, Caller, has_loopback_host, is_loopback
from handoff_gateway.server.filtering.call import Call
from handoff_gateway.server.relay import failures
from handoff_gateway.server.relay.upstreams import forward
from handoff_gateway.server.transport.responses import json_response

BOARD_PATH = f"{RELAY_PREFIX}/board"

_ANYBODY = Caller(RELAY)


def install(app: web.Application) -> None:
    """Call it last, since it takes every path that is left."""
    for route in app[ROUTES]:
        if (route.method, route.path) == ("GET", "/v1/findings"):
            app.router.add_get(f"{RELAY_PREFIX}/findings", route.serve)
    config = app[GATEWAY].config
    if config.upstreams[RELAY].on_risk == "cutover":
        app.router.add_get(f"{BOARD_PATH}/{{key:output/{RELAY}/relay-.*}}", _read_entry)
    app.router.add_route("*", r"/{path:[\s\S]*}", _relay)
    if is_loopback(config.server.host):
        app.middlewares.append(_loopback_only)


async def _relay(request: web.Request) -> web.StreamResponse:
    try:
        if request.app[ACCESS].is_from_operator(request):
            message = f"the operator's token is never relayed: add {RELAY_PREFIX} to the URL"
            raise GatewayError(Code.FORBIDDEN, message)
        return await forward(RELAY, _ANYBODY, Call.of(request))
    except GatewayError as error:
        return failures.refusal(error)


async def _read_entry(request: web.Request) -> web.Response:
    wanted = requests.Get(key=request.match_info["key"], field=request.query.get("field"))
    try:
        return json_response(await request.app[GATEWAY].board.get(RELAY, wanted))
    except Exception as error:
        return failures.refusal(as_gateway_error(error))


@web.middleware
async def _loopback_only(request: web.Request, handler: Handler) -> web.StreamResponse:
    """The relay replaces `Host`, so it takes over the upstream's defence against DNS rebinding."""
    if "Host" in request.headers and not has_loopback_host(request):
        message = "a relay on loopback answers only to a loopback `Host`; see --host"
        return failures.refusal(GatewayError(Code.FORBIDDEN, message))
    return await handler(request)
