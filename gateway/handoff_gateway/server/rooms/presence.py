"""Who is in each room, on this node and on the others.

A node publishes its whole roster when that changes and at each heartbeat, so a lost notice mends
itself. The roster of a node that has gone silent is dropped.
"""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress

from msgspec import Struct, msgpack

from handoff_gateway.core.background import Background
from handoff_gateway.core.bus import Bus
from handoff_gateway.store.contract import RESYNC, Unavailable

_TOPIC = "room-presence"
_MISSED_HEARTBEATS = 3
_PAUSE_S = 0.05  # Between two rosters, so that a crowd's arrival makes few of them.


class _Roster(Struct, frozen=True):
    rooms: dict[str, set[str]]
    wants_others: bool = False  # From a node that has just started, or was cut off.


class Presence:
    """Calls `on_change(room, agent, is_present)`, and `on_silence(rooms)` for a node that died."""

    def __init__(
        self,
        bus: Bus,
        node: str,
        on_change: Callable[[str, str, bool], None],
        on_silence: Callable[[Iterable[str]], None],
    ) -> None:
        self._bus, self._node = bus, node
        self._on_change, self._on_silence = on_change, on_silence
        self._local: Counter[tuple[str, str]] = Counter()
        self._remote: dict[str, tuple[float, set[tuple[str, str]]]] = {}  # By node.
        # For each agent in a room: its connections here, plus the other nodes that have it.
        self._rooms: dict[str, Counter[str]] = {}
        self._is_due = asyncio.Event()
        self._wants_others = True

    def share(self, background: Background, heartbeat_s: float) -> None:
        self._bus.on(_TOPIC, self._receive)
        self._bus.on(RESYNC, self._ask_again)
        background.spawn(self._keep_publishing(heartbeat_s))

    def of(self, room: str) -> list[str]:
        return sorted(self._rooms.get(room, ()))

    @contextmanager
    def hold(self, room: str, agent: str) -> Iterator[None]:
        self._local[room, agent] += 1
        self._count([(room, agent)], +1)
        self._is_due.set()
        try:
            yield
        finally:
            self._local[room, agent] -= 1
            if not self._local[room, agent]:
                del self._local[room, agent]
            self._count([(room, agent)], -1)
            self._is_due.set()

    async def publish(self) -> None:
        roster = _Roster({}, self._wants_others)
        for room, agent in self._local:
            roster.rooms.setdefault(room, set()).add(agent)
        with suppress(Unavailable):
            await self._bus.publish(f"{_TOPIC}/{self._node}", msgpack.encode(roster))
            self._wants_others &= not roster.wants_others

    def _count(self, members: Iterable[tuple[str, str]], step: int) -> None:
        for room, agent in members:
            agents = self._rooms.setdefault(room, Counter())
            agents[agent] += step
            count = agents[agent]
            if not count:
                del agents[agent]
            if not agents:
                del self._rooms[room]
            if count in (0, step):
                self._on_change(room, agent, bool(count))

    def _receive(self, node: str, payload: bytes) -> None:
        if node != self._node:
            roster = msgpack.decode(payload, type=_Roster)
            self._replace(node, {(room, a) for room, all_ in roster.rooms.items() for a in all_})
            if roster.wants_others:
                self._is_due.set()

    def _replace(self, node: str, members: set[tuple[str, str]]) -> None:
        _, before = self._remote.pop(node, (0.0, set()))
        if members:
            self._remote[node] = time.monotonic(), members
        self._count(members - before, +1)
        self._count(before - members, -1)

    def _ask_again(self, *_: object) -> None:
        self._wants_others = True
        self._is_due.set()

    async def _keep_publishing(self, heartbeat_s: float) -> None:
        while True:
            if self._local or self._wants_others or self._is_due.is_set():
                self._is_due.clear()
                await self.publish()
            await asyncio.sleep(_PAUSE_S)
            with suppress(TimeoutError):
                async with asyncio.timeout(heartbeat_s):
                    await self._is_due.wait()
            for node, (heard_at, members) in list(self._remote.items()):
                if time.monotonic() - heard_at > _MISSED_HEARTBEATS * (heartbeat_s + _PAUSE_S):
                    self._on_silence({room for room, _ in members})
                    self._replace(node, set())
