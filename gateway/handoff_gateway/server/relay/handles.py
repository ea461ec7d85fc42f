"""Whose values a relayed call may get back, and whose earlier texts it may be spared."""

from functools import partial

from aiohttp import web

from handoff_filters.engine import ScanMemory
from handoff_filters.messages import Memory, Trip
from handoff_gateway.config.relays import Upstream
from handoff_gateway.server.api.routes import GATEWAY
from handoff_gateway.server.auth.places import IN_RELAYS, read_token

MEMORY = web.AppKey("handle_memory", Memory)
SCAN_MEMORY = web.AppKey("scan_memory", ScanMemory)


def owner_of(request: web.Request, agent: str) -> str:
    gateway = request.app[GATEWAY]
    if not gateway.config.is_relay:
        return f"agent {agent}"
    # It has no accounts, so a client is known by its provider's key.
    key = read_token(request, IN_RELAYS).token
    return f"key {gateway.secret.fingerprint(key)}" if key else f"address {request.remote}"


def trip_for(request: web.Request, owner: str, upstream: Upstream) -> Trip | None:
    """None unless both directions are rewritten, since a handle must be able to come back."""
    if upstream.restore == "none" or upstream.scan != "both" or upstream.on_risk == "observe":
        return None
    handle = partial(request.app[GATEWAY].secret.handle, owner)
    return Trip(request.app[MEMORY], owner, handle, upstream.restore_tools)
