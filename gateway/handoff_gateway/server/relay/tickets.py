"""Tickets for upload addresses, to which Gemini's clients send no key, and so no gateway token.

A ticket lets its holder send to one address as the agent that was given it, until it expires or
that agent's token is revoked. The vault adds no key to such a call.
"""

import hmac
import time

from aiohttp import web
from yarl import URL

from handoff_filters.engine import keyed_hash
from handoff_gateway.core.gateway import Gateway
from handoff_gateway.protocol.errors import Code, GatewayError
from handoff_gateway.server.auth.access import Caller
from handoff_gateway.server.transport.unauthenticated import admit

PARAMETER = "handoff_ticket"
_LIFE_S = 24 * 3600


def add_to(gateway: Gateway, caller: Caller, address: str) -> str:
    claim = f"{caller.agent}~{caller.digest or ''}~{int(time.time()) + _LIFE_S}"
    url = URL(address, encoded=True)
    separator = "&" if url.raw_query_string else "?"
    return f"{url.with_fragment(None)}{separator}{PARAMETER}={claim}~{_seal(gateway, claim, url)}"


async def holder(gateway: Gateway, request: web.Request) -> Caller:
    """Whom the request's ticket was given to. Raises GatewayError."""
    claim, _, seal = request.query[PARAMETER].rpartition("~")
    expected = _seal(gateway, claim, request.rel_url)
    if request.method in ("POST", "PUT") and seal.isascii() and hmac.compare_digest(seal, expected):
        agent, digest, expiry = claim.split("~")
        if time.time() < int(expiry) and (not digest or await gateway.tokens.agent_of(digest)):
            admit(request)
            gateway.quotas.count_request(agent)
            return Caller(agent, digest or None)
    raise GatewayError(Code.UNAUTHORIZED, "this upload address is not valid, or no longer")


def _seal(gateway: Gateway, claim: str, url: URL) -> str:
    # Decoded, since a client may spell the address in its own way.
    query = [pair for pair in url.query.items() if pair[0] != PARAMETER]
    return keyed_hash(gateway.secret.derive_key("tickets"), ascii((claim, url.path, query))).hex()
