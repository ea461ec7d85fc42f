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
from dataclasses import dataclass
from typing import NamedTuple

from aiohttp import WSMsgType
from msgspec import Struct, msgpack

from handoff_gateway.core.background import Background
from handoff_gateway.core.bus import Bus
from handoff_gateway.protocol import rooms
from handoff_gateway.protocol.codec import encode
from handoff_gateway.protocol.errors import Close
from handoff_gateway.server.rooms.presence import Presence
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


@dataclass(eq=False)
class Member:
    """One connection to a room. A raw one gets frames as they were sent, and any other events."""

    room: str
    agent: str
    socket: Socket
    is_raw: bool
    may_send: bool


class _Post(NamedTuple):
    room: str
    frame: Frame
    sender: str | None  # None where an event says the same, so the frame is only for raw members.
    is_event: bool = False


class _Batch(Struct, frozen=True):
    """Nodes of different versions exchange this. Fields may be added with a default."""

    lost: list[str]  # Rooms of which an earlier message may not have arrived.
    frames: list[tuple[str, Frame]]
    senders: list[str | None] = []  # Of each frame.
    events: list[tuple[str, bytes]] = []

    @classmethod
    def of(cls, lost: Iterable[str], posts: list[_Post]) -> "_Batch":
        frames = [post for post in posts if not post.is_event]
        return cls(
            list(lost),
            [(post.room, post.frame) for post in frames],
            [post.sender for post in frames],
            [(post.room, post.frame.data) for post in posts if post.is_event],
        )


@dataclass
class _Early:
    present: list[str]
    bytes_left: int
    events: list[bytes]


_decode = msgpack.Decoder(_Batch).decode


class RoomRegistry:
    """Delivers a room's messages to its members. `shared` says that there may be other nodes."""

    def __init__(
        self, bus: Bus, background: Background, node: str, heartbeat_s: float, *, shared: bool
    ) -> None:
        self._bus, self._background = bus, background
        self._node, self._is_shared = node, shared
        self._raw: dict[str, set[Member]] = {}
        # With the events that came before `welcome`, and None from then on.
        self._others: dict[str, dict[Member, _Early | None]] = {}
        self._presence = Presence(bus, node, self._on_presence, self._on_silence)
        self._outbox: deque[_Post] = deque()
        self._outbox_bytes = 0
        self._has_space = asyncio.Event()
        self._lost: set[str] = set()
        self._publisher: asyncio.Task[None] | None = None
        if shared:
            bus.on(_TOPIC, self._receive)
            bus.on(RESYNC, lambda *_: self._report_loss(self._rooms))
            self._presence.share(background, heartbeat_s)
            background.spawn(self._watch_store(heartbeat_s))

    @property
    def is_cut_off(self) -> bool:
        """Whether other nodes are known to be out of reach."""
        return bool(self._lost)

    @property
    def members(self) -> list[Member]:
        return [each for room in (*self._raw.values(), *self._others.values()) for each in room]

    @property
    def _rooms(self) -> set[str]:
        return {*self._raw, *self._others}

    @contextmanager
    def join(self, member: Member, max_backlog: int) -> Iterator[None]:
        room = member.room
        with self._presence.hold(room, member.agent):
            if member.is_raw:
                self._raw.setdefault(room, set()).add(member)
            else:
                early = _Early(self._presence.of(room), max_backlog, [])
                self._others.setdefault(room, {})[member] = early
            try:
                yield
            finally:
                self._raw.get(room, set()).discard(member)
                self._others.get(room, {}).pop(member, None)
                for each in (self._raw, self._others):
                    if not each.get(room):
                        each.pop(room, None)

    def welcome(self, member: Member, max_frame_bytes: int, history: list[rooms.Past]) -> None:
        """Send `joined`, and then whatever happened while the history was being read."""
        early, self._others[member.room][member] = self._others[member.room][member], None
        assert early
        joined = rooms.Joined(
            agent=member.agent,
            may_send=member.may_send,
            max_frame_bytes=max_frame_bytes,
            present=early.present,
            history=history,
        )
        for event in (encode(joined), *early.events):
            member.socket.send_frame(event)

    async def broadcast(self, sender: Member, frame: Frame) -> None:
        """Pass a scanned frame on. This waits only if the store is falling behind."""
        name = sender.agent if sender.is_raw else None
        self._deliver(sender.room, frame, name, sender)
        if self._is_shared:
            await self._post(_Post(sender.room, frame, name))

    async def announce(self, sender: Member, event: rooms.Event) -> None:
        """The same for an event, which raw members do not get."""
        data = encode(event)
        self._deliver_event(sender.room, data, sender)
        if self._is_shared:
            await self._post(_Post(sender.room, Frame(WSMsgType.TEXT.value, data), None, True))

    async def flush(self, timeout_s: float) -> None:
        if self._publisher:
            await asyncio.wait([self._publisher], timeout=timeout_s)
        if self._is_shared:
            await asyncio.wait(
                [self._background.spawn(self._presence.publish())], timeout=timeout_s
            )

    def _deliver(self, room: str, frame: Frame, sender: str | None, but: Member | None) -> None:
        for member in self._raw.get(room, ()):
            if member is not but:
                member.socket.send_frame(frame.data, frame.opcode)
        # Always inside an event, so that no raw member can write one, and pass for another.
        if sender is not None and room in self._others:
            if frame.opcode == WSMsgType.TEXT:
                event = rooms.Raw(sender=sender, text=frame.data.decode(errors="replace"))
            elif frame.opcode == WSMsgType.BINARY:
                event = rooms.Raw(sender=sender, data=frame.data)
            else:
                return
            self._deliver_event(room, encode(event))

    def _deliver_event(self, room: str, event: bytes, but: Member | None = None) -> None:
        for member, early in self._others.get(room, {}).items():
            if early:
                early.bytes_left -= len(event) + ITEM_OVERHEAD
                if early.bytes_left < 0:
                    member.socket.dismiss(Close.TOO_SLOW, "too much was said while you joined")
                else:
                    early.events.append(event)
            elif member is not but:
                member.socket.send_frame(event)

    def _on_presence(self, room: str, agent: str, present: bool) -> None:
        if room in self._others:
            self._deliver_event(room, encode(rooms.Presence(agent=agent, present=present)))

    def _on_silence(self, names: Iterable[str]) -> None:
        """The messages that a dead node's members had begun will never end."""
        for room in names:
            for member in self._others.get(room, ()):
                member.socket.dismiss(Close.MESSAGES_LOST, _LOST)

    async def _post(self, post: _Post) -> None:
        self._outbox.append(post)
        self._outbox_bytes += post.frame.cost
        self._publisher = self._publisher or self._background.spawn(self._publish())
        while self._outbox_bytes > _OUTBOX_BYTES:
            self._has_space.clear()
            await self._has_space.wait()

    async def _publish(self) -> None:
        try:
            while self._outbox or self._lost:
                posts = self._take(_BATCH_BYTES)
                try:
                    await self._send(_Batch.of(self._lost, posts))
                except Unavailable:
                    names = {post.room for post in posts + self._take(self._outbox_bytes)}
                    self._lost |= names
                    self._report_loss(names)  # The senders are among these.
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

    def _take(self, size: int) -> list[_Post]:
        taken, down_to = [], max(0, self._outbox_bytes - size)
        while self._outbox_bytes > down_to:
            taken.append(self._outbox.popleft())
            self._outbox_bytes -= taken[-1].frame.cost
        self._has_space.set()
        return taken

    def _receive(self, node: str, payload: bytes) -> None:
        if node == self._node or not (self._raw or self._others):
            return
        batch = _decode(payload)
        self._report_loss(batch.lost)
        senders = batch.senders or [""] * len(batch.frames)  # The first release names none.
        for (room, frame), sender in zip(batch.frames, senders, strict=True):
            self._deliver(room, frame, sender, None)
        for room, event in batch.events:
            self._deliver_event(room, event)

    def _report_loss(self, names: Iterable[str]) -> None:
        for room in names:
            for member in (*self._raw.get(room, ()), *self._others.get(room, ())):
                member.socket.dismiss(Close.MESSAGES_LOST, _LOST)
