"""The gateway's numbers over time: totals on demand, and a short history for the console."""

import asyncio
import logging
import time
from collections import Counter, deque
from pathlib import Path

import msgspec
from msgspec import Struct

from handoff_gateway.server.telemetry.recorder import Recorder
from handoff_gateway.server.telemetry.totals import Totals

logger = logging.getLogger("handoff_gateway")

HISTORY_S = 300
_TICK_S = 0.25


class Workers:
    """Adds up the numbers of a gateway's workers, through one small file each.

    A file's numbers only rise, and a dead worker's file stays, so no counter falls when a scrape
    reaches another worker than the last one did.
    """

    def __init__(self, folder: Path, node: str) -> None:
        self._folder = folder
        self._own = folder / f"{node}.totals"
        self._is_failing = False

    def share(self, totals: Totals) -> None:
        draft = self._own.with_suffix(".draft")
        try:
            draft.write_bytes(msgspec.msgpack.encode(totals))
            draft.replace(self._own)
        except OSError as error:
            if not self._is_failing:
                logger.warning("this worker's metrics cannot be shared: %s", error.strerror)
            self._is_failing = True
        else:
            self._is_failing = False

    def totals(self) -> Totals:
        return Totals.of(
            msgspec.msgpack.decode(path.read_bytes(), type=Totals)
            for path in self._folder.glob("*.totals")
        )


class Sample(Struct, frozen=True):
    """One second of work."""

    time: int
    tokens: float
    latency_p50: float | None
    latency_p99: float | None
    errors: dict[str, int]  # By upstream or room.


class Meter:
    """Gives all workers' totals, and samples them once a second."""

    def __init__(self, recorder: Recorder, workers: Workers | None) -> None:
        self._recorder = recorder
        self._workers = workers
        self.history: deque[Sample] = deque(maxlen=HISTORY_S)

    def totals(self) -> Totals:
        """Of all workers. The others' numbers are up to a second old."""
        if self._workers is None:
            return self._recorder.totals()
        self.share()
        return self._workers.totals()

    def share(self) -> None:
        if self._workers:
            self._workers.share(self._recorder.totals())

    async def run(self) -> None:
        """Workers share on the second and sample on the half, so each sample covers one second."""
        shared = sampled = -1
        earlier, earlier_at = self._shared_totals(), time.monotonic()
        while True:
            pause = _TICK_S - time.time() % _TICK_S + 0.002  # Timers may fire a little early.
            due = time.monotonic() + pause
            await asyncio.sleep(pause)
            now = time.monotonic()
            self._recorder.lagged(max(0.0, now - due))
            second, fraction = divmod(time.time(), 1)
            if second != shared:
                shared = int(second)
                self.share()
            if second != sampled and fraction >= 0.5:
                sampled, totals = int(second), self._shared_totals()
                self.history.append(_sample(sampled, earlier, totals, now - earlier_at))
                earlier, earlier_at = totals, now

    def _shared_totals(self) -> Totals:
        return (self._workers or self._recorder).totals()


def _sample(second: int, earlier: Totals, later: Totals, seconds: float) -> Sample:
    latency = later.histogram("relay_latency").plus(earlier.histogram("relay_latency"), sign=-1)
    tokens = (later.total("chunks") - earlier.total("chunks")) / seconds
    now, before = (Counter(each.counters.get("call_errors")) for each in (later, earlier))
    percentiles = latency.quantile(0.5), latency.quantile(0.99)
    return Sample(second, round(tokens, 1), *percentiles, dict(now - before))
