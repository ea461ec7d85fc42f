"""`/healthz` and `/readyz`, which need no token."""

from aiohttp import web

from handoff_gateway.protocol.errors import Code, GatewayError
from handoff_gateway.server.api.routes import GATEWAY, Routes
from handoff_gateway.server.auth.access import (
    Caller,
    anyone,
)
from handoff_gateway.server.transport.responses import json_response

routes = Routes("service")


@routes.add("GET /healthz", "Whether the process is alive", dict, who=anyone)
async def health(request: web.Request, caller: Caller) -> web.Response:
    return json_response({"status": "ok"})


@routes.add("GET /readyz", "Whether it can take work", dict, who=anyone)
async def readiness(request: web.Request, caller: Caller) -> web.Response:
    gateway = request.app[GATEWAY]
    if gateway.draining:
        raise GatewayError(Code.DRAINING, "this gateway is shutting down")
    if not gateway.store.writable:
        raise GatewayError(Code.STORE_UNAVAILABLE, "the last write to the store failed")
    return json_response({"status": "ready"})
