"""False findings that the operator has allowed, by fingerprint. Every node keeps a copy."""

from collections.abc import Callable

import msgspec

from handoff_filters.engine import HiddenValue
from handoff_gateway.core.audit import Audit
from handoff_gateway.core.background import Background
from handoff_gateway.core.bus import Bus
from handoff_gateway.core.findings.fingerprints import fingerprint_if_alone
from handoff_gateway.core.findings.records import Credential
from handoff_gateway.core.retry import retry_on_conflict
from handoff_gateway.core.secret import Secret
from handoff_gateway.protocol.errors import Code, GatewayError
from handoff_gateway.store.contract import RESYNC, Expect, Notify, Put, Store

_KEY = _TOPIC = "allowed"
_NEVER_ALLOWED = {"declared", "vault"}
MAX_ALLOWED = 1000


class Allowance(msgspec.Struct, frozen=True):
    """One allowed fingerprint."""

    fingerprint: str
    time: float
    rules: tuple[str, ...]
    note: str


class Allowlist:
    """Scanners ask it, value by value, so a change reaches the streams that are under way."""

    def __init__(
        self,
        store: Store,
        bus: Bus,
        background: Background,
        audit: Audit,
        secret: Secret,
        clock: Callable[[], float],
    ) -> None:
        self._store = store
        self._audit = audit
        self._secret = secret
        self._clock = clock
        self._version = 0
        self.entries: dict[str, Allowance] = {}
        for topic in (_TOPIC, RESYNC):
            bus.on(topic, lambda *_: background.retry(self.refresh))

    def __bool__(self) -> bool:
        return bool(self.entries)

    def __contains__(self, value: object) -> bool:
        return (
            isinstance(value, HiddenValue)
            and fingerprint_if_alone(self._secret, value) in self.entries
        )

    async def refresh(self) -> None:
        (record,) = await self._store.get(_KEY)
        if record and record.version > self._version:  # Answers may overtake each other.
            self._version = record.version
            self.entries = msgspec.json.decode(record.data, type=dict[str, Allowance])

    async def allow(self, agent: str, credential: Credential, note: str) -> Allowance:
        if _NEVER_ALLOWED.issuperset(credential.rules):
            message = "a value that a sender declared, or that the vault holds, is always hidden"
            raise GatewayError(Code.BAD_REQUEST, message)
        allowance = Allowance(credential.fingerprint, self._clock(), credential.rules, note)
        await retry_on_conflict(self._set, agent, credential.fingerprint, allowance, lock=_KEY)
        return allowance

    async def disallow(self, agent: str, fingerprint: str) -> None:
        await retry_on_conflict(self._set, agent, fingerprint, None, lock=_KEY)

    async def _set(self, agent: str, fingerprint: str, allowance: Allowance | None) -> None:
        await self.refresh()
        entries = dict(self.entries)
        if allowance:
            entries[fingerprint] = allowance
        elif not entries.pop(fingerprint, None):
            raise GatewayError(Code.NOT_FOUND, "this fingerprint is not allowed")
        if len(entries) > MAX_ALLOWED:
            message = f"{MAX_ALLOWED} fingerprints are allowed already; use a rule file's allowlist"
            raise GatewayError(Code.BAD_REQUEST, message)
        action = "allow" if allowance else "disallow"
        await self._store.commit(
            [
                Expect(_KEY, self._version),
                Put(_KEY, msgspec.json.encode(entries)),
                *self._audit.note(agent, action, detail=fingerprint),
                Notify(_TOPIC),
            ]
        )
        await self.refresh()
