"""Who is calling: a token's agent, the operator, or on an open gateway whoever they say."""

import hmac
import ipaddress
from typing import NamedTuple
from urllib.parse import urlsplit

from aiohttp import web

from handoff_gateway.core.gateway import Gateway
from handoff_gateway.core.tokens import digest_of
from handoff_gateway.protocol.envelope import OPERATOR
from handoff_gateway.protocol.errors import Code, GatewayError
from handoff_gateway.server.state import ACCESS, GATEWAY
from handoff_gateway.server.transport.unauthenticated import admit

SUBPROTOCOL = "handoff.v1"
_BEARER_SUBPROTOCOL = "bearer."


class Caller(NamedTuple):
    agent: str
    digest: str | None = None  # Of an agent's token, so that revoking it finds its connections.


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


class Access:
    def __init__(self, gateway: Gateway, operator_token: str) -> None:
        self._gateway = gateway
        self._settings = gateway.config.server
        self._operator_digest = digest_of(operator_token)

    def check_origin(self, request: web.Request) -> None:
        """On an open gateway, keep out web pages, which can reach loopback from any site."""
        if not self._settings.open:
            return
        host = request.headers.get("Host", "")
        if not is_loopback(_hostname(f"//{host}")):
            raise GatewayError(Code.FORBIDDEN, "an open gateway answers only to a loopback `Host`")
        origin = request.headers.get("Origin")
        if origin in (None, f"{request.scheme}://{host}") or self.allows_origin(origin):
            # An image or a form sends no `Origin`, but the browser still says where it is from.
            foreign = request.headers.get("Sec-Fetch-Site") in ("cross-site", "same-site")
            if origin or not foreign:
                return
        raise GatewayError(Code.FORBIDDEN, "this `Origin` is not allowed; see --allow-origin")

    def allows_origin(self, origin: str | None) -> bool:
        return origin in self._settings.allow_origins

    async def identify(self, request: web.Request, token: str | None = None) -> Caller:
        """`token` is for routes on which it may come from somewhere other than the usual two."""
        caller = await self._caller(request, token or presented_token(request))
        admit(request)
        return caller

    async def _caller(self, request: web.Request, token: str | None) -> Caller:
        digest = digest_of(token or "")
        if token and hmac.compare_digest(digest, self._operator_digest):
            return Caller(OPERATOR)
        if self._settings.open and "agent" in request.query:
            name = self._gateway.value_scanner.check("`agent`", request.query["agent"])
            if name == OPERATOR:
                raise GatewayError(Code.UNAUTHORIZED, "the operator needs its token here too")
            return Caller(name)
        if not token:
            how = "add ?agent=NAME" if self._settings.open else "send `Authorization: Bearer TOKEN`"
            raise GatewayError(Code.UNAUTHORIZED, f"say who you are: {how}")
        if agent := await self._gateway.tokens.agent_of(digest):
            return Caller(agent, digest)
        raise GatewayError(Code.UNAUTHORIZED, "the token is not known; see `agents add`")


def presented_token(request: web.Request) -> str | None:
    scheme, _, token = request.headers.get("Authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        return token.strip()
    # A browser cannot set a WebSocket's headers, so it offers the token as a subprotocol.
    for header in request.headers.getall("Sec-WebSocket-Protocol", ()):
        for offered in map(str.strip, header.split(",")):
            if offered.startswith(_BEARER_SUBPROTOCOL):
                return offered.removeprefix(_BEARER_SUBPROTOCOL)
    return None


async def authenticate(request: web.Request, token: str | None = None) -> Caller:
    """Identify the caller, and count the request against its rate."""
    caller = await request.config_dict[ACCESS].identify(request, token)
    request.config_dict[GATEWAY].quotas.count_request(caller.agent)
    return caller


async def authenticate_operator(request: web.Request) -> Caller:
    caller = await authenticate(request)
    if caller.agent != OPERATOR:
        raise GatewayError(Code.FORBIDDEN, "this needs the operator's token")
    return caller


def _hostname(url: str) -> str | None:
    try:
        return urlsplit(url).hostname
    except ValueError:
        return None
