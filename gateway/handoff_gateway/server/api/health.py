"""`/healthz` and `/readyz`, which need no token."""

from aiohttp import web

from handoff_gateway.protocol.errors import Code, GatewayError
from handoff_gateway.server.responses import json_response
from handoff_gateway.server.state import GATEWAY

routes = web.RouteTableDef()


@routes.get("/healthz")
async def healthz(request: web.Request) -> web.Response:
    return json_response({"status": "ok"})


@routes.get("/readyz")
async def readyz(request: web.Request) -> web.Response:
    gateway = request.app[GATEWAY]
    if gateway.draining:
        raise GatewayError(Code.DRAINING, "this gateway is shutting down")
    if not gateway.store.writable:
        raise GatewayError(Code.STORE_UNAVAILABLE, "the last write to the store failed")
    return json_response({"status": "ready"})
