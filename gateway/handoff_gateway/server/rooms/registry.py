"""The members of every room on this node, and the messages that cross to other nodes.

A node publishes one batch at a time, which keeps each sender's messages in order. The bus can
lose a batch in two places, and each is noticed: a publisher that fails says so in its next batch,
and a subscriber hears `RESYNC` when it is back. Either way the members who may have missed
something are closed before they get anything later.
"""

import asyncio
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from msgspec import Struct, msgpack

from handoff_gateway.core.background import Background
from handoff_gateway.core.bus import Bus
from handoff_gateway.protocol.errors import Close
from handoff_gateway.server.transport.send_queue import ITEM_OVERHEAD
from handoff_gateway.server.transport.socket import Socket
from handoff_gateway.store.contract import RESYNC, Unavailable

_TOPIC = "rooms"
_BATCH_BYTES = 256 * 1024
_OUTBOX_BYTES = 1024 * 1024  # Past this, senders wait for the store.
_RETRY_S = 0.5
_LOST = "messages may have been lost between gateways; join again"


class Frame(NamedTuple):
    """One scanned WebSocket message."""

    opcode: int
    data: bytes

    @property
    def cost(self) -> int:
        return len(self.data) + ITEM_OVERHEAD


class _Batch(Struct, frozen=True):
    """Nodes of different versions exchange this. Fields may be added with a default."""

    lost: list[str]  # Rooms of which an earlier message may not have arrived.
    frames: list[tuple[str, Frame]]


_decode = msgpack.Decoder(_Batch).decode


class RoomRegistry:
    """Delivers a room's messages to its members. `shared` says that there may be other nodes."""

    def __init__(
        self, bus: Bus, background: Background, node: str, heartbeat_s: float, *, shared: bool
    ) -> None:
        self._bus, self._background = bus, background
        self._node, self._is_shared = node, shared
        self._rooms: dict[str, set[Socket]] = {}
        self._outbox: deque[tuple[str, Frame]] = deque()
        self._outbox_bytes = 0
        self._has_space = asyncio.Event()
        self._lost: set[str] = set()
        self._publisher: asyncio.Task[None] | None = None
        if shared:
            bus.on(_TOPIC, self._receive)
            bus.on(RESYNC, lambda *_: self._report_loss(self._rooms))
            background.spawn(self._watch_store(heartbeat_s))

    @property
    def is_cut_off(self) -> bool:
        """Whether other nodes are known to be out of reach."""
        return bool(self._lost)

    @contextmanager
    def join(self, room: str, member: Socket) -> Iterator[None]:
        members = self._rooms.setdefault(room, set())
        members.add(member)
        try:
            yield
        finally:
            members.remove(member)
            if not members:
                del self._rooms[room]

    async def broadcast(self, room: str, sender: Socket, frame: Frame) -> None:
        """Pass a scanned frame on. This waits only if the store is falling behind."""
        for member in self._rooms[room]:
            if member is not sender:
                member.send_frame(frame.data, frame.opcode)
        if self._is_shared:
            self._outbox.append((room, frame))
            self._outbox_bytes += frame.cost
            self._publisher = self._publisher or self._background.spawn(self._publish())
            while self._outbox_bytes > _OUTBOX_BYTES:
                self._has_space.clear()
                await self._has_space.wait()

    async def flush(self, timeout_s: float) -> None:
        if self._publisher:
            await asyncio.wait([self._publisher], timeout=timeout_s)

    async def _publish(self) -> None:
        try:
            while self._outbox or self._lost:
                batch = _Batch(list(self._lost), self._take(_BATCH_BYTES))
                try:
                    await self._send(batch)
                except Unavailable:
                    rooms = {room for room, _ in batch.frames + self._take(self._outbox_bytes)}
                    self._lost |= rooms
                    self._report_loss(rooms)  # The senders are among these.
                    await asyncio.sleep(_RETRY_S)
                else:
                    self._lost.clear()
        finally:
            self._publisher = None

    async def _watch_store(self, heartbeat_s: float) -> None:
        """Without this, members who only listen would learn of an outage when it ends."""
        while True:
            await asyncio.sleep(heartbeat_s)
            try:
                if self._rooms:
                    await self._send(_Batch([], []))
            except Unavailable:
                self._report_loss(self._rooms)

    async def _send(self, batch: _Batch) -> None:
        await self._bus.publish(f"{_TOPIC}/{self._node}", msgpack.encode(batch))

    def _take(self, size: int) -> list[tuple[str, Frame]]:
        taken, down_to = [], max(0, self._outbox_bytes - size)
        while self._outbox_bytes > down_to:
            taken.append(self._outbox.popleft())
            self._outbox_bytes -= taken[-1][1].cost
        self._has_space.set()
        return taken

    def _receive(self, node: str, payload: bytes) -> None:
        if node == self._node or not self._rooms:
            return
        batch = _decode(payload)
        self._report_loss(batch.lost)
        for room, frame in batch.frames:
            for member in self._rooms.get(room, ()):
                member.send_frame(frame.data, frame.opcode)

    def _report_loss(self, rooms: Iterable[str]) -> None:
        for room in rooms:
            for member in self._rooms.get(room, ()):
                member.dismiss(Close.MESSAGES_LOST, _LOST)
