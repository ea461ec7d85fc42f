"""Whose values a relayed call may get back."""

from functools import partial

from aiohttp import web

from handoff_filters.messages import Memory, Trip
from handoff_gateway.config.relays import Upstream
from handoff_gateway.server.api.routes import GATEWAY
from handoff_gateway.server.auth.places import IN_RELAYS, read_token

MEMORY = web.AppKey("handle_memory", Memory)


def trip_for(request: web.Request, agent: str, upstream: Upstream) -> Trip | None:
    """None unless both directions are rewritten, since a handle must be able to come back."""
    if upstream.restore == "none" or upstream.scan != "both" or upstream.on_risk == "observe":
        return None
    gateway = request.app[GATEWAY]
    owner = f"agent {agent}"
    if gateway.config.is_relay:  # It has no accounts, so a client is known by its provider's key.
        key = read_token(request, IN_RELAYS).token
        owner = f"key {gateway.secret.fingerprint(key)}" if key else f"address {request.remote}"
    handle = partial(gateway.secret.handle, owner)
    return Trip(request.app[MEMORY], owner, handle, upstream.restore_tools)
