"""`/v1/handoffs` and `/v1/inbox`: every handoff operation, for clients with no WebSocket."""

from aiohttp import web

from handoff_gateway.server.api.handoffs import following, inbox, operations, upload
from handoff_gateway.server.api.handoffs.turns import TURNS, Turns
from handoff_gateway.server.state import GATEWAY


def install(app: web.Application) -> None:
    app[TURNS] = Turns(app[GATEWAY])
    for routes in (operations.routes, following.routes, upload.routes, inbox.routes):
        app.add_routes(routes)
