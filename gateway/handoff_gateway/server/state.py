"""What the handlers of one application share."""

from typing import TYPE_CHECKING

from aiohttp import web

from handoff_gateway.core.gateway import Gateway

if TYPE_CHECKING:
    from handoff_gateway.server.auth.access import Access
    from handoff_gateway.server.connections import Connections

GATEWAY = web.AppKey("gateway", Gateway)
ACCESS: "web.AppKey[Access]" = web.AppKey("access")
CONNECTIONS: "web.AppKey[Connections]" = web.AppKey("connections")
