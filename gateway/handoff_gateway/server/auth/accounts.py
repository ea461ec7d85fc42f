"""What an operator does with agents' tokens, over HTTP or straight on a store."""

import msgspec

from handoff_filters import Redactor
from handoff_gateway.core.tokens import Tokens
from handoff_gateway.protocol import names
from handoff_gateway.protocol.errors import Code, GatewayError

_PAGE = 1000


class Issued(msgspec.Struct, frozen=True):
    """An agent's new token, which is shown only this once."""

    name: str
    token: str


class Listed(msgspec.Struct, frozen=True):
    """An agent that has a token."""

    name: str
    issued_at: float


class AccountPage(msgspec.Struct, frozen=True):
    """Some agents, and the cursor of the next page."""

    agents: list[Listed]
    next: str | None


class Accounts:
    """Issues, rotates, revokes and lists agents' tokens."""

    def __init__(self, tokens: Tokens, redactor: Redactor) -> None:
        self._tokens = tokens
        self._redactor = redactor

    async def add(self, name: str) -> Issued:
        if names.NAME.fullmatch(name) and self._redactor.redact(name) != name:
            raise GatewayError(Code.BAD_NAME, "the name looks like a credential; choose another")
        return Issued(name, await self._tokens.add(name))

    async def rotate(self, name: str) -> Issued:
        return Issued(name, await self._tokens.rotate(name))

    async def revoke(self, name: str) -> None:
        await self._tokens.revoke(name)

    async def page(self, after: str | None) -> AccountPage:
        if after is not None and not names.NAME.fullmatch(after):
            raise GatewayError(Code.BAD_NAME, "`after` must be the `next` of an earlier page")
        accounts = await self._tokens.accounts(after=after, limit=_PAGE)
        agents = [Listed(account.name, account.issued_at) for account in accounts]
        return AccountPage(agents, agents[-1].name if len(agents) == _PAGE else None)
