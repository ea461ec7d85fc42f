"""Alerts wait in the store, a queue for each target, until some node has delivered them.

An alert is queued in the commit that records its finding. A node takes one by moving its due time
on, so it is delivered at least once, and twice only if a node dies or an answer is lost.
"""

import asyncio
import logging
import secrets
from collections.abc import Awaitable, Callable
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import TypeAlias

import msgspec
from msgspec.structs import replace

from handoff_gateway.config import Config
from handoff_gateway.config.alerts import Alert
from handoff_gateway.core.background import Background
from handoff_gateway.core.findings.records import FindingRecord
from handoff_gateway.core.indexes import SEPARATOR, id_of, stamp
from handoff_gateway.core.secret import Secret
from handoff_gateway.store.contract import (
    Add,
    Change,
    Conflict,
    Delete,
    Expect,
    Put,
    Remove,
    Store,
    Unavailable,
)

logger = logging.getLogger("handoff_gateway")

# Sends a body under an id. Gives None once it is delivered, and else why it was not.
Post: TypeAlias = Callable[[Alert, str, bytes], Awaitable[str | None]]

POST_TIMEOUT_S = 10.0
RETRY_AFTER_S = (1, 5, 30, 120, 600, 1800, 3600)
MAX_QUEUED = 1000  # For each target.
_ALL = "alerts"  # By age, so that the alerts of a target that has left the config go too.
_MAX_AGE_S = 7 * 86400
_AT_ONCE = 4
_POLL_S = 1.0


class _Delivery(msgspec.Struct, frozen=True):
    target: str
    body: msgspec.Raw
    created_at: float
    due: float
    tries: int = 0


class Alerts:
    """Decides which findings are news to which target, and delivers them."""

    def __init__(
        self,
        store: Store,
        background: Background,
        secret: Secret,
        config: Callable[[], Config],
        clock: Callable[[], float],
    ) -> None:
        self._store = store
        self._background = background
        self._secret = secret
        self._config = config
        self._clock = clock
        self._wake = asyncio.Event()
        self._full: set[str] = set()

    def wake(self) -> None:
        self._wake.set()

    async def room(self) -> dict[str, tuple[Alert, int]]:
        """Each target, and how many more alerts its queue takes."""
        targets = self._targets()
        sizes = await self._store.count(*map(_queue, targets)) if targets else []
        self._full &= {name for name, size in zip(targets, sizes, strict=True) if size}
        return {
            name: (target, MAX_QUEUED - size)
            for (name, target), size in zip(targets.items(), sizes, strict=True)
        }

    def plan(
        self, record: FindingRecord, alerted: dict[str, bool], room: dict[str, tuple[Alert, int]]
    ) -> list[Change]:
        """Queue the record for each target to which it is news. Updates `alerted` and `room`."""
        changes: list[Change] = []
        for name, (target, left) in room.items():
            is_news = name not in alerted or (record.exposed and not alerted[name])
            if not is_news or not _wants(target, record):
                continue
            if left <= (-MAX_QUEUED if record.exposed else 0):
                if name not in self._full:
                    self._full.add(name)
                    logger.warning("alerts to %s are skipped: its queue is full", target.host)
                continue
            alerted[name], room[name] = record.exposed, (target, left - 1)
            now = self._clock()
            delivery = _Delivery(name, msgspec.Raw(_body(record)), now, now)
            changes += _changes(secrets.token_hex(12), None, delivery)
        return changes

    async def deliver(self, post: Post) -> None:
        """Runs until it is cancelled. Each target has a task, so a dead one holds up no other."""
        running: dict[str, asyncio.Task[None]] = {}
        try:
            while True:
                self._wake.clear()
                running = {name: task for name, task in running.items() if not task.done()}
                for name, target in self._targets().items():
                    if name not in running:
                        running[name] = self._background.spawn(self._drain(name, target, post))
                with suppress(TimeoutError):
                    async with asyncio.timeout(_POLL_S):
                        await self._wake.wait()
        finally:
            for task in running.values():
                task.cancel()

    async def prune(self) -> None:
        too_old = stamp(max(0, self._clock() - _MAX_AGE_S))
        for member in await self._store.members(_ALL, before=too_old, limit=MAX_QUEUED):
            if loaded := await self._load(id_of(member)):
                with suppress(Conflict):
                    await self._store.commit(_changes(id_of(member), loaded, None))

    def _targets(self) -> dict[str, Alert]:
        """By a keyed hash of their settings, since a webhook's URL is itself a credential."""
        return {
            self._secret.fingerprint(repr((it.url, it.rules, it.confidence, it.exposed))): it
            for it in self._config().alerts
        }

    async def _drain(self, name: str, target: Alert, post: Post) -> None:
        while members := await self._store.members(
            _queue(name), before=stamp(self._clock() + 1e-6), limit=_AT_ONCE
        ):
            tries = [self._try(id_of(member), target, post) for member in members]
            if not any(await asyncio.gather(*tries)):
                return

    async def _try(self, alert_id: str, target: Alert, post: Post) -> bool:
        """False if another node has the alert, or the store has failed."""
        with suppress(Conflict, Unavailable):
            loaded = await self._load(alert_id)
            if not loaded or loaded[1].due > self._clock() + 1e-6:
                return False
            version, waiting = loaded
            taken = replace(waiting, due=self._clock() + 2 * POST_TIMEOUT_S)
            await self._store.commit(_changes(alert_id, loaded, taken))
            again = None
            if failure := await post(target, alert_id, bytes(taken.body)):
                if taken.tries < len(RETRY_AFTER_S):
                    due = self._clock() + RETRY_AFTER_S[taken.tries]
                    again = replace(taken, due=due, tries=taken.tries + 1)
                outlook = "it will be tried again" if again else "giving up"
                logger.warning("an alert to %s failed (%s); %s", target.host, failure, outlook)
            await self._store.commit(_changes(alert_id, (version + 1, taken), again))
            return True
        return False

    async def _load(self, alert_id: str) -> tuple[int, _Delivery] | None:
        (record,) = await self._store.get(f"alert/{alert_id}")
        return (
            (record.version, msgspec.json.decode(record.data, type=_Delivery)) if record else None
        )


def _queue(target: str) -> str:
    return f"alerts/{target}"


def _changes(
    alert_id: str, loaded: tuple[int, _Delivery] | None, new: _Delivery | None
) -> list[Change]:
    def entries(delivery: _Delivery | None) -> set[tuple[str, str]]:
        times = (
            {_ALL: delivery.created_at, _queue(delivery.target): delivery.due} if delivery else {}
        )
        return {(index, f"{stamp(time)}{SEPARATOR}{alert_id}") for index, time in times.items()}

    key, (version, old) = f"alert/{alert_id}", loaded or (0, None)
    return [
        Expect(key, version),
        Put(key, msgspec.json.encode(new)) if new else Delete(key),
        *(Remove(*entry) for entry in entries(old) - entries(new)),
        *(Add(*entry) for entry in entries(new) - entries(old)),
    ]


def _wants(target: Alert, record: FindingRecord) -> bool:
    return (
        any(fnmatchcase(record.rule, pattern) for pattern in target.rules or ["*"])
        and target.confidence in ("low", record.confidence)
        and (record.exposed or not target.exposed)
    )


def _body(record: FindingRecord) -> bytes:
    """The names in `text` follow a grammar that leaves no room for a chat tool's markup."""
    what = f"{record.rule} {record.fingerprint} from {record.sender} to {record.receiver}"
    where = " ".join(filter(None, (record.via, record.handoff, record.place)))
    if record.exposed:
        text = f"Credential EXPOSED, rotate it: {what} ({where})"
    else:
        text = f"Credential found: {what} ({where}; {record.action})"
    return msgspec.json.encode({**msgspec.to_builtins(record), "text": text})
