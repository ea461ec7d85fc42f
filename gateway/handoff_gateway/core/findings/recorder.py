"""Takes findings from every path without waiting, and has them stored in batches.

A sighting costs its path one fingerprint. Repeats add up in memory, and past a bound so do
different values, so nothing is dropped. A crash loses the sightings of the last moment.
"""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import islice

from msgspec.structs import replace

from handoff_filters.engine import HiddenValue, checkpoint, value_of
from handoff_gateway.core.background import Background
from handoff_gateway.core.findings.fingerprints import fingerprint
from handoff_gateway.core.findings.records import FindingRecord, Origin, Sighting
from handoff_gateway.core.findings.repository import FindingRepository
from handoff_gateway.core.secret import Secret
from handoff_gateway.protocol.errors import GatewayError
from handoff_gateway.store.contract import Unavailable

logger = logging.getLogger("handoff_gateway")

_DELAY_S = 0.25  # Lets the text go out first, and a burst become one commit.
_BATCH = 100
_INLINE = 16  # More fingerprints than this would hold up other streams.
_CHARS_EACH = 1024  # A fingerprint costs as much as scanning about this much.
MAX_PENDING = 10_000
MAX_PENDING_PER_SENDER = 1000  # So that one sender's flood costs others no fingerprints.
_MAX_OPEN = 1000
_OPEN_S = 5.0  # A value that has not grown for this long is recorded as it stands.


class FindingRecorder:
    """Gathers sightings on the event loop, and writes them in the background."""

    def __init__(
        self,
        repository: FindingRepository,
        background: Background,
        secret: Secret,
        clock: Callable[[], float],
    ) -> None:
        self._repository = repository
        self._background = background
        self._secret = secret
        self._clock = clock
        self._pending: dict[str, FindingRecord] = {}
        self._by_sender: Counter[str] = Counter()
        # Values that a stream is still inside, each with its length and the time it got that.
        self._open: dict[HiddenValue, tuple[FindingRecord, int, float]] = {}
        self._writer: asyncio.Task[None] | None = None
        self._lock = asyncio.Lock()

    def record(self, origin: Origin, seen: Sighting) -> None:
        sighting, value = self._draft(origin, seen), value_of(seen.finding)
        if value is None or value.has_ended:
            self._add(sighting, value)
            return
        if len(self._open) >= _MAX_OPEN:
            self._close(next(iter(self._open)))
        self._open[value] = sighting, -1, 0.0
        value.when_ended(self._close)
        self._write_soon()

    async def record_all(
        self, origin: Origin, sightings: Sequence[Sighting], unlisted: int = 0
    ) -> None:
        """Record a whole value's findings, and count those that the scanner has not listed."""

        def record() -> None:
            for sighting in sightings:
                checkpoint()
                self.record(origin, sighting)

        if unlisted:
            flood = self._draft(origin, sightings[-1])
            self._add(replace(flood, rule="*", count=unlisted), None)
        if len(sightings) <= _INLINE:
            record()
        else:
            await self._background.scheduler.run(record, size=_CHARS_EACH * len(sightings))

    async def flush(self) -> None:
        """Store what has been seen so far. If that fails, it stays here for the next time."""
        async with self._lock:
            for _ in range(0, len(self._pending), _BATCH):
                batch = [self._take(each) for each in list(islice(self._pending, _BATCH))]
                try:
                    await self._repository.add(batch)
                except (Unavailable, GatewayError, asyncio.CancelledError):
                    for sighting in batch:
                        self._keep(sighting)
                    self._write_soon()
                    raise

    async def close(self) -> None:
        for value in list(self._open):
            self._close(value)
        with suppress(Unavailable, GatewayError):
            await self.flush()
        if lost := sum(sighting.count for sighting in self._pending.values()):
            logger.error("%d findings could not be recorded", lost)

    def _draft(self, origin: Origin, seen: Sighting) -> FindingRecord:
        now = self._clock()
        return FindingRecord(
            time=now,
            first_time=now,
            rule=seen.finding.rule,
            confidence=seen.finding.confidence,
            action=seen.action,
            exposed=seen.exposed,
            marks=(seen.mark,) if seen.mark else (),
            fingerprint=None,
            **origin._asdict(),
        )

    def _close(self, value: HiddenValue) -> None:
        if entry := self._open.pop(value, None):
            self._add(entry[0], value)

    def _close_stalled(self) -> None:
        """An aborted stream never ends its value. One that does go on is recorded again, whole."""
        now = time.monotonic()
        for value, (sighting, length, since) in list(self._open.items()):
            if (seen := len(value.raw) + len(value.undecided)) != length:
                self._open[value] = sighting, seen, now
            elif now - since >= _OPEN_S:
                self._close(value)
                value.when_ended(self._if_longer(sighting, length))

    def _if_longer(self, sighting: FindingRecord, length: int) -> Callable[[HiddenValue], None]:
        return lambda value: self._add(sighting, value) if len(value.raw) > length else None

    def _add(self, sighting: FindingRecord, value: HiddenValue | None) -> None:
        if value:
            sighting = replace(sighting, fingerprint=fingerprint(self._secret, value))
        sighting = sighting.identified()
        if sighting.id not in self._pending:
            if len(self._pending) >= MAX_PENDING:
                sighting = sighting.folded(keep_origin=False)
            elif self._by_sender[sighting.sender] >= MAX_PENDING_PER_SENDER:
                sighting = sighting if sighting.exposed else sighting.folded()
        self._keep(sighting)
        self._write_soon()

    def _keep(self, sighting: FindingRecord) -> None:
        earlier = self._pending.get(sighting.id)
        self._by_sender[sighting.sender] += earlier is None
        self._pending[sighting.id] = sighting.after(earlier)

    def _take(self, sighting_id: str) -> FindingRecord:
        sighting = self._pending.pop(sighting_id)
        self._by_sender[sighting.sender] -= 1
        if not self._by_sender[sighting.sender]:
            del self._by_sender[sighting.sender]
        return sighting

    def _write_soon(self) -> None:
        if self._writer is None or self._writer.done():
            self._writer = self._background.spawn(self._keep_writing())

    async def _keep_writing(self) -> None:
        while self._pending or self._open:
            await asyncio.sleep(_DELAY_S)
            self._close_stalled()
            with suppress(Unavailable, GatewayError):
                await self.flush()
