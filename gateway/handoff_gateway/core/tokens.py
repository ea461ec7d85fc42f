"""Agents' tokens. The store holds only their hashes."""

import hashlib
import secrets
import time

import msgspec

from handoff_gateway.core.audit import Audit
from handoff_gateway.core.retry import retry_on_conflict
from handoff_gateway.protocol import names
from handoff_gateway.protocol.envelope import OPERATOR
from handoff_gateway.protocol.errors import Code, GatewayError
from handoff_gateway.store.contract import Add, Change, Delete, Expect, Notify, Put, Remove, Store

ACCOUNTS = "accounts"


class Account(msgspec.Struct, frozen=True):
    """An agent's name, with the hash of its token."""

    name: str
    digest: str
    issued_at: float


def new_token() -> str:
    return "hgw_" + secrets.token_urlsafe(32)


def digest_of(token: str) -> str:
    # A token is 256 random bits, so a fast, unsalted hash gives nothing away.
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


class Tokens:
    """Issues, rotates, revokes and looks up tokens."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._audit = Audit(store, time.time)

    async def agent_of(self, digest: str) -> str | None:
        (record,) = await self._store.get(f"token/{digest}")
        return record.data.decode() if record else None

    async def exists(self, name: str) -> bool:
        return await self._store.get(f"account/{name}") != [None]

    async def accounts(self, *, after: str | None = None, limit: int = 1000) -> list[Account]:
        members = await self._store.members(ACCOUNTS, after=after, limit=limit)
        records = await self._store.get(*(f"account/{name}" for name in members))
        return [msgspec.json.decode(record.data, type=Account) for record in records if record]

    async def add(self, name: str) -> str:
        if not names.NAME.fullmatch(name):
            raise GatewayError(Code.BAD_NAME, f"a name must be {names.GRAMMAR[names.NAME]}")
        if name == OPERATOR:
            raise GatewayError(Code.BAD_NAME, f"the name `{OPERATOR}` is reserved")
        token = new_token()
        await retry_on_conflict(self._change, name, "add", token)
        return token

    async def rotate(self, name: str) -> str:
        token = new_token()
        await retry_on_conflict(self._change, name, "rotate", token)
        return token

    async def revoke(self, name: str) -> None:
        await retry_on_conflict(self._change, name, "revoke", None)

    async def _change(self, name: str, action: str, token: str | None) -> None:
        key = f"account/{name}"
        (record,) = await self._store.get(key) if names.NAME.fullmatch(name) else [None]
        if record and action == "add":
            raise GatewayError(Code.ID_CONFLICT, "this agent exists; rotate its token instead")
        if not record and action != "add":
            raise GatewayError(Code.NOT_FOUND, "no agent has this name")
        changes: list[Change] = [Expect(key, record.version if record else 0)]
        if record:
            old = msgspec.json.decode(record.data, type=Account).digest
            changes += [Delete(f"token/{old}"), Notify(f"revoked/{old}")]
        if token:
            account = Account(name, digest_of(token), time.time())
            changes += [
                Put(key, msgspec.json.encode(account)),
                Put(f"token/{account.digest}", name.encode()),
                Add(ACCOUNTS, name),
            ]
        else:
            changes += [Delete(key), Remove(ACCOUNTS, name)]
        await self._store.commit(
            changes + self._audit.note(OPERATOR, f"token_{action}", detail=name)
        )
