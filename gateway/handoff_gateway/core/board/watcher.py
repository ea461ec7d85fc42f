"""One client's watch on blackboard prefixes. It learns which key changed, never the value."""

import asyncio
from dataclasses import dataclass

import msgspec

from handoff_gateway.core.background import Background
from handoff_gateway.core.board.permissions import Permissions
from handoff_gateway.core.bus import Bus
from handoff_gateway.core.peer import Outlet
from handoff_gateway.core.value_scanner import ValueScanner
from handoff_gateway.protocol import events, names
from handoff_gateway.protocol.errors import Code, GatewayError
from handoff_gateway.store.contract import RESYNC, Unavailable

_MAX_PREFIXES = 256
_MAX_PENDING = 10_000


@dataclass(eq=False)
class Watcher:
    """A watcher that lags gets only each key's latest change, and an error past a bound."""

    _bus: Bus
    _background: Background
    _value_scanner: ValueScanner
    _permissions: Permissions
    _agent: str
    _outlet: Outlet

    def __post_init__(self) -> None:
        self._prefixes: set[str] = set()
        self._pending: dict[str, events.Changed] = {}
        self._sending: asyncio.Task[None] | None = None
        self._bus.on("board", self._on_notice)
        self._bus.on(RESYNC, self._missed)

    def add(self, prefix: str) -> None:
        if len(self._prefixes) >= _MAX_PREFIXES and prefix not in self._prefixes:
            raise GatewayError(Code.BAD_REQUEST, f"watch at most {_MAX_PREFIXES} prefixes")
        self._prefixes.add(self._value_scanner.check("the prefix", prefix, names.KEY_PREFIX))

    def remove(self, prefix: str) -> None:
        self._prefixes.discard(prefix)

    def close(self) -> None:
        self._bus.off("board", self._on_notice)
        self._bus.off(RESYNC, self._missed)
        if self._sending:
            self._sending.cancel()

    def _on_notice(self, _: str, payload: bytes) -> None:
        change = msgspec.json.decode(payload, type=events.Changed)
        if not change.key.startswith(tuple(self._prefixes)):
            return
        if len(self._pending) >= _MAX_PENDING:
            self._missed()
        self._pending[change.key] = change
        self._sending = self._sending or self._background.spawn(self._send())

    def _missed(self, *_: object) -> None:
        self._pending.clear()
        message = "some changes were missed; list the prefix again"
        self._outlet.send(events.Error(code=Code.WATCH_GAP, message=message, retryable=True))

    async def _send(self) -> None:
        try:
            while self._pending:
                change = self._pending.pop(next(iter(self._pending)))
                grant = await self._permissions.to_read(self._agent, change.key)
                allowed = grant and (
                    grant.covers(change.version) or (change.deleted and grant.version)
                )
                if allowed and not self._outlet.send(change):
                    await self._outlet.drained()
        except Unavailable:
            self._missed()
        finally:
            self._sending = None
