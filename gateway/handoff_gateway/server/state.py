"""What the handlers of one application share."""

from handoff_gateway.server.api.routes import GATEWAY
from handoff_gateway.server.auth.access import ACCESS
from handoff_gateway.server.auth.connections import CONNECTIONS

__all__ = ["ACCESS", "CONNECTIONS", "GATEWAY"]
