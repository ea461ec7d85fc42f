"""Who is calling: a token's agent, the operator, or on an open gateway whoever they say."""

import hmac
import ipaddress
from collections.abc import Sequence
from typing import NamedTuple
from urllib.parse import urlsplit

from aiohttp import web

from handoff_gateway.config import Server
from handoff_gateway.core.quotas import Quotas
from handoff_gateway.core.tokens import Tokens, digest_of
from handoff_gateway.core.value_scanner import ValueScanner
from handoff_gateway.protocol.envelope import OPERATOR
from handoff_gateway.protocol.errors import Code, GatewayError
from handoff_gateway.server.auth.places import (
    AGENT_HEADER,
    BESIDE_A_KEY,
    TOKEN_HEADER,
    USUAL,
    Place,
    read_token,
)
from handoff_gateway.server.transport.bodies import open_account
from handoff_gateway.server.transport.unauthenticated import admit

SUBPROTOCOL = "handoff.v1"


class Caller(NamedTuple):
    """The agent, or the operator, that made a request."""

    agent: str
    digest: str | None = None  # Of an agent's token, so that revoking it finds its connections.


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


def has_loopback_host(request: web.Request) -> bool:
    return is_loopback(_hostname(f"//{request.headers.get('Host', '')}"))


class Access:
    """Decides which origins may call, and who a request comes from."""

    def __init__(
        self,
        settings: Server,
        tokens: Tokens,
        scanner: ValueScanner,
        quotas: Quotas,
        operator_token: str,
    ) -> None:
        self._settings = settings
        self._tokens = tokens
        self._scanner = scanner
        self.quotas = quotas
        self._operator_digest = digest_of(operator_token)

    def check_origin(self, request: web.Request) -> None:
        """On an open gateway, keep out web pages, which can reach loopback from any site."""
        if not self._settings.open:
            return
        host = request.headers.get("Host", "")
        if not has_loopback_host(request):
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

    def is_from_operator(self, request: web.Request) -> bool:
        return hmac.compare_digest(
            digest_of(read_token(request, USUAL).token), self._operator_digest
        )

    async def identify(self, request: web.Request, places: Sequence[Place] = USUAL) -> Caller:
        caller = await self._caller(request, places)
        admit(request)
        open_account(request, self.quotas, caller.agent)
        return caller

    async def _caller(self, request: web.Request, places: Sequence[Place]) -> Caller:
        token = read_token(request, places).token
        digest = digest_of(token)
        if token and hmac.compare_digest(digest, self._operator_digest):
            return Caller(OPERATOR)
        name = request.query.get("agent", request.headers.get(AGENT_HEADER))
        if self._settings.open and name is not None:
            self._scanner.check("`agent`", name)
            if name == OPERATOR:
                raise GatewayError(Code.UNAUTHORIZED, "the operator needs its token here too")
            return Caller(name)
        if not token:
            header = f"{TOKEN_HEADER}:" if places == BESIDE_A_KEY else "Authorization: Bearer"
            how = "add ?agent=NAME" if self._settings.open else f"send `{header} TOKEN`"
            raise GatewayError(Code.UNAUTHORIZED, f"say who you are: {how}")
        if agent := await self._tokens.agent_of(digest):
            return Caller(agent, digest)
        raise GatewayError(Code.UNAUTHORIZED, "the token is not known; see `agents add`")


ACCESS = web.AppKey("access", Access)


async def authenticate(request: web.Request, places: Sequence[Place] = USUAL) -> Caller:
    """Identify the caller, and count the request against its rate."""
    access = request.config_dict[ACCESS]
    caller = await access.identify(request, places)
    access.quotas.count_request(caller.agent)
    return caller


async def authenticate_operator(request: web.Request) -> Caller:
    caller = await authenticate(request)
    if caller.agent != OPERATOR:
        raise GatewayError(Code.FORBIDDEN, "this needs the operator's token")
    return caller


async def anyone(request: web.Request) -> Caller:
    """For a public route, whose caller has no name."""
    return Caller("")


async def checked_by_handler(request: web.Request) -> Caller:
    """For a route that is not public, but whose handler calls `authenticate` itself."""
    return Caller("")


def _hostname(url: str) -> str | None:
    try:
        return urlsplit(url).hostname
    except ValueError:
        return None
