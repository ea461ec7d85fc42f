"""Collects what happens to a handoff until it ends, and then has its spans exported.

The node that scans a stream need not be the one that ends its handoff, so nodes tell each other
their moments. Like any notice, these may be lost; the spans themselves come from the record.
"""

import asyncio
from collections import OrderedDict, deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

import msgspec

from handoff_gateway.core.bus import Bus
from handoff_gateway.core.handoffs.record import Handoff
from handoff_gateway.core.handoffs.repository import HandoffRepository
from handoff_gateway.server.telemetry.recorder import Attributes
from handoff_gateway.store.contract import Unavailable

_TICK_S = 0.2
_SETTLE_S = 2.5 * _TICK_S  # Time for other nodes' moments to arrive.
_MAX_HANDOFFS = 50_000  # Past this the oldest lose their events or, if ended, their spans.
_MAX_FINDINGS = 32  # Events of one span. The sealed entry lists them all.


class Moment(NamedTuple):
    """Something that happened to a handoff, which becomes an event on a span."""

    handoff: str
    time: float
    name: str
    attributes: Attributes


class _Notice(msgspec.Struct):
    moments: list[Moment] = []
    ended: list[str] = []


class Tracer:
    """Holds each handoff's moments until it ends."""

    def __init__(
        self,
        repository: HandoffRepository,
        bus: Bus | None,
        node: str,
        clock: Callable[[], float],
        export: Callable[[Sequence[Handoff], Sequence[Moment]], None],
    ) -> None:
        self._repository = repository
        self._bus = bus  # None if there are no other nodes.
        self._node = node
        self._clock = clock
        self._export = export
        self._moments: OrderedDict[str, list[Moment]] = OrderedDict()
        self._ended: deque[Handoff] = deque(maxlen=_MAX_HANDOFFS)
        self._notice = _Notice()
        if bus:
            bus.on("trace", self._hear)

    def note(self, handoff_id: str, name: str, attributes: Attributes) -> None:
        moment = Moment(handoff_id, self._clock(), name, attributes)
        if self._keep(moment) and len(self._notice.moments) < _MAX_HANDOFFS:
            self._notice.moments.append(moment)

    def changed(self, old: Handoff | None, new: Handoff) -> None:
        if new.verdict and not (old and old.verdict):
            self._ended.append(new)

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_TICK_S)
            await self.flush(self._clock() - _SETTLE_S)

    async def flush(self, ended_before: float = float("inf")) -> None:
        while self._ended and (self._ended[0].ended_at or 0) <= ended_before:
            handoff = self._ended.popleft()
            self._export(await self._lineage(handoff), self._moments.pop(handoff.id, []))
            self._notice.ended.append(handoff.id)
            await asyncio.sleep(0)
        notice, self._notice = self._notice, _Notice()
        if self._bus and (notice.moments or notice.ended):
            with suppress(Unavailable):
                topic = f"trace/{self._node}"
                await self._bus.publish(topic, msgspec.json.encode(notice))

    def _hear(self, node: str, payload: bytes) -> None:
        if node != self._node:
            notice = msgspec.json.decode(payload, type=_Notice)
            for moment in notice.moments:
                self._keep(moment)
            for handoff_id in notice.ended:
                self._moments.pop(handoff_id, None)

    def _keep(self, moment: Moment) -> bool:
        kept = self._moments.setdefault(moment.handoff, [])
        if len(self._moments) > _MAX_HANDOFFS:
            self._moments.popitem(last=False)
        if moment.name == "finding" and len(kept) >= _MAX_FINDINGS:
            return False
        kept.append(moment)
        return True

    async def _lineage(self, handoff: Handoff) -> list[Handoff]:
        lineage = [handoff]
        with suppress(Unavailable):
            for _ in handoff.chain:
                parent = lineage[-1].envelope.parent
                if not parent or not (live := await self._repository.find(parent)):
                    break
                lineage.append(live.handoff)
        return lineage
