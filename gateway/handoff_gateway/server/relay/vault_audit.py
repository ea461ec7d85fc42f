"""The audit trail of the vault's keys, written in batches so that no call waits for a commit."""

import asyncio
from typing import NamedTuple

from handoff_gateway.core.gateway import Gateway
from handoff_gateway.protocol.errors import Code, GatewayError
from handoff_gateway.server.filtering.call import Call, log
from handoff_gateway.store.contract import Change, Unavailable

# A write waits this long, so that the call goes out first. A crash loses at most these records.
_DELAY_S = 0.25
_MAX_UNWRITTEN = 10_000
_MAX_PATH_CHARS = 200


class KeyUse(NamedTuple):
    """An audit action, and the key that it is about: a vault entry, or the rule of a loan."""

    action: str
    name: str
    handoff: str | None = None


class VaultAudit:
    """Records each use of a vault key or a lent one."""

    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._unwritten: list[list[Change]] = []
        self._writer: asyncio.Task[None] | None = None

    def record(self, agent: str, use: KeyUse, call: Call) -> None:
        """Raises GatewayError once the store is so far behind that a use would go unrecorded."""
        if len(self._unwritten) >= _MAX_UNWRITTEN:
            raise GatewayError(Code.STORE_UNAVAILABLE, "the key's use cannot be audited; try again")
        gateway = self._gateway
        # The query is left out, since it is content.
        path = gateway.redactor.redact_json(call.prefix + call.path)[:_MAX_PATH_CHARS]
        detail = f"{use.name}: {call.request.method} {path}"
        note = gateway.audit.note(agent, use.action, handoff=use.handoff, detail=detail)
        self._unwritten.append(note)
        if self._writer is None or self._writer.done():
            self._writer = gateway.background.spawn(self._keep_writing())

    async def close(self) -> None:
        if self._writer:
            self._writer.cancel()
        if self._unwritten and not await self._write():
            log.error("%d uses of vault keys could not be audited", len(self._unwritten))

    async def _keep_writing(self) -> None:
        while self._unwritten:
            await asyncio.sleep(_DELAY_S)
            await self._write()

    async def _write(self) -> bool:
        """Writing a record twice changes nothing, so a commit in doubt is simply repeated."""
        batch = self._unwritten[:]
        try:
            await self._gateway.store.commit([change for note in batch for change in note])
        except Unavailable:
            return False
        del self._unwritten[: len(batch)]
        return True
