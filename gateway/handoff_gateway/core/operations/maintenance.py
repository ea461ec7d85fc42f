"""What happens because time passes: deadlines, dead nodes and retention.

All of it is driven by the store, so any node does the work that another left undone.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass

from handoff_gateway.config import Config
from handoff_gateway.core import indexes
from handoff_gateway.core.audit import Audit
from handoff_gateway.core.background import Background
from handoff_gateway.core.board.blackboard import Board
from handoff_gateway.core.bus import Bus
from handoff_gateway.core.findings.service import Findings
from handoff_gateway.core.handoffs import lifecycle, listings
from handoff_gateway.core.handoffs.backfill import backfill
from handoff_gateway.core.handoffs.record import Handoff
from handoff_gateway.core.handoffs.repository import ActiveHandoff, HandoffRepository, Proposal
from handoff_gateway.core.health import WatchedStore
from handoff_gateway.core.peer import Peer
from handoff_gateway.core.retry import retry_on_conflict
from handoff_gateway.core.routing.directory import Directory
from handoff_gateway.core.routing.offers import Offers
from handoff_gateway.core.routing.router import Routing
from handoff_gateway.diagnostics import log_exception
from handoff_gateway.protocol.errors import GatewayError
from handoff_gateway.store.contract import RESYNC, Add, Delete, Full, Put, Remove, Unavailable

logger = logging.getLogger("handoff_gateway")

_NODES = "nodes"
_TICK_S = 1.0
_RECHECK_S = 5.0  # The longest that a lost notice goes unnoticed.
_SILENT_TICKS = 10  # A node whose heartbeat stands still for this many of ours is dead.
_RETENTION_S = 10.0
_MAX_FIRING = 64


@dataclass(eq=False)
class Maintenance:
    """Runs this node's timers, and starts grace times when connections go."""

    _config: Config
    _store: WatchedStore
    _bus: Bus
    _background: Background
    _repository: HandoffRepository
    _board: Board
    _audit: Audit
    _findings: Findings
    _directory: Directory
    _routing: Routing
    _offers: Offers
    _node: str
    _clock: Callable[[], float]

    def __post_init__(self) -> None:
        self._wake = asyncio.Event()
        self._next_due = 0.0
        self._firing: set[str] = set()
        self._heartbeats: dict[str, tuple[int, int]] = {}  # Version, and ticks since it changed.
        self._repository.after_commit.append(self._note_due)
        self._bus.on(RESYNC, lambda *_: self._background.retry(self._recheck))

    async def start(self) -> None:
        await self._heartbeat()
        self._background.retry(lambda: backfill(self._store, self._repository))
        spawn = self._background.spawn
        spawn(self._watch_deadlines())
        spawn(self._every(_TICK_S, self._store.probe))
        spawn(self._every(_RECHECK_S, self._recheck))
        spawn(self._every(_RETENTION_S, self.apply_retention))
        if self._store.shared:
            spawn(self._every(_TICK_S, self._heartbeat))

    async def leave(self, handoffs: Iterable[ActiveHandoff], peer: Peer) -> None:
        """Start the grace time of each handoff that a closed connection took part in."""

        async def leave_one(active: ActiveHandoff) -> None:
            def mark() -> Awaitable[Handoff]:
                return self._repository.update(active, lambda handoff: self._leave(handoff, {peer}))

            try:
                await mark()
            except Unavailable:
                self._background.retry(mark)
            except GatewayError:
                pass  # The handoff is gone, or its deadline will see to it.

        await asyncio.gather(*map(leave_one, handoffs))

    async def release_dead_node(self, node: str) -> None:
        """Treat all of a node's connections as closed."""

        async def leave_one(handoff_id: str) -> None:
            await self._repository.update(
                await self._repository.get(handoff_id),
                lambda h: self._leave(h, {p for p in listings.connected(h) if p.node == node}),
            )

        async for ids in self._repository.pages(indexes.on_node(node)):
            await asyncio.gather(*map(leave_one, ids))
        await self._directory.forget_node(node)
        await self._store.commit([Delete(f"node/{node}"), Remove(_NODES, node)])

    async def fire_due(self) -> list[asyncio.Task[None]]:
        """Start on each handoff whose time has come, and note when the next one's will."""
        now = self._clock()
        self._next_due = now + _TICK_S
        started = []
        for member in await self._store.members(indexes.DUE, limit=_MAX_FIRING + 1):
            handoff_id = indexes.id_of(member)
            if (due := indexes.time_of(member)) > now:
                self._next_due = min(self._next_due, due)
                break
            if handoff_id not in self._firing and len(self._firing) < _MAX_FIRING:
                self._firing.add(handoff_id)
                started.append(self._background.spawn(self._fire(handoff_id)))
        return started

    async def apply_retention(self) -> None:
        now = self._clock()
        retention = self._config.retention
        old = indexes.stamp(max(0, now - retention.handoffs_s))
        async for ids in self._repository.pages(indexes.ENDED, before=old):
            await asyncio.gather(*(retry_on_conflict(self._repository.purge, each) for each in ids))
        await self._board.expire()
        await self._audit.prune(max(0, now - retention.audit_s))
        await self._findings.repository.prune()

    def _leave(self, handoff: Handoff, gone: set[Peer]) -> Handoff:
        return lifecycle.leave(handoff, gone, self._config.limits.grace_s, self._clock())

    def _note_due(self, _: Handoff | None, handoff: Handoff) -> None:
        if (due := lifecycle.due(handoff)) is not None and due < self._next_due:
            self._wake.set()

    async def _watch_deadlines(self) -> None:
        while True:
            self._wake.clear()
            await self._try(self.fire_due)
            with suppress(TimeoutError):
                # The loop's timers count whole milliseconds, and may ring that much early.
                async with asyncio.timeout(max(0.002, self._next_due - self._clock())):
                    await self._wake.wait()

    async def _fire(self, handoff_id: str) -> None:
        try:
            active = await self._repository.get(handoff_id)
            handoff = await self._repository.update(
                active, lambda h: lifecycle.expire(h, self._clock())
            )
            if not handoff.verdict and handoff.retry_at and handoff.retry_at <= self._clock():
                target = await self._routing.choose(handoff)

                async def propose(latest: Handoff) -> Proposal:
                    if latest.verdict or latest.retry_at != handoff.retry_at:
                        return Proposal(latest)
                    return await self._routing.dispatch(latest, target)

                with suppress(Full):  # The callee's last slot has just gone; this is still due.
                    await self._repository.transact(active, propose)
            self._wake.set()
        finally:
            self._firing.discard(handoff_id)

    async def _recheck(self) -> None:
        await self._offers.recheck()
        if self._store.shared:
            self._directory.announce()
            await self._findings.allowlist.refresh()
            await self._repository.refresh_all()

    async def _heartbeat(self) -> None:
        """Show that this node is alive, and release dead ones. No two clocks are compared."""
        me = self._node
        await self._store.commit([Put(f"node/{me}", b"")])  # First, so that `/readyz` notices.
        nodes = await self._store.members(_NODES, limit=10_000)
        if me not in nodes:
            await self._store.commit([Add(_NODES, me)])
            self._directory.announce(*self._directory.connections)
        others = [node for node in nodes if node != me]
        records = await self._store.get(*(f"node/{node}" for node in others))
        before, self._heartbeats = self._heartbeats, {}
        for node, record in zip(others, records, strict=True):
            version = record.version if record else 0
            last_version, silent = before.get(node, (-1, 0))
            silent = silent + 1 if version == last_version else 0
            self._heartbeats[node] = version, silent
            if not self._store.shared:
                await self.release_dead_node(node)
            elif silent and silent % _SILENT_TICKS == 0:
                self._background.spawn(self.release_dead_node(node))

    async def _every(self, seconds: float, work: Callable[[], Awaitable[object]]) -> None:
        while True:
            await asyncio.sleep(seconds)
            await self._try(work)

    async def _try(self, work: Callable[[], Awaitable[object]]) -> None:
        try:
            await work()
        except (Unavailable, GatewayError):
            pass  # The next round does it.
        except Exception as error:
            log_exception(logger, "maintenance failed", error)
