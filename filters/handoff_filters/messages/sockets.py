"""Scanning of one direction of a WebSocket, or of the long polls that stand in for one."""

import re
from collections.abc import Callable, Sequence

from handoff_filters.dialects.catalog import UNKNOWN
from handoff_filters.dialects.spec import Message, Problem, StreamAborted
from handoff_filters.messages.carriers import BINARY, Carried, jupyter, socket_io
from handoff_filters.messages.events import EventFilter, Rewrite
from handoff_filters.messages.guard import Guard
from handoff_filters.messages.joining import Backlog, Draft

_CONTROL_CHARACTER = re.compile(rb"[\x00-\x08\x0e-\x1a\x1c-\x1f]")
_CONTINUATIONS = bytes(range(0x80, 0xC0))
_PACKET_STARTS = b"04"

_Item = Message | Draft[Message]


class SocketFilter:
    """Frames in, frames out. Some may wait, until `expire` is called after `wait_s`.

    Its methods may raise StreamAborted, whose `released` are the frames to send before the error.
    """

    def __init__(self, guard: Guard, *, is_socket_io: bool = False) -> None:
        self.guard = guard
        self.events = EventFilter(guard, multiplexed=True, joins=True)
        self.is_socket_io = is_socket_io
        self._is_jupyter = False
        self._backlog = Backlog[Message](self.events.finish, guard.policy.max_event_bytes)
        self.waiting = self._backlog.items

    @property
    def wait_s(self) -> float | None:
        return self._backlog.wait_s

    def feed(self, data: bytes, name: bytes | None = None) -> Sequence[Message] | None:
        """The frames to send now. None stands for this one, as it is."""
        try:
            items = self._scan_binary(data) if name else self._scan_text(data)
        except StreamAborted as aborted:
            raise self._after_backlog(aborted) from None
        if items is None:
            if not self.waiting or (self.is_socket_io and data in socket_io.TRANSPORT_PACKETS):
                return None
            items = [Message(data, name)]
        self._backlog.add((item, len(item.data)) for item in items)
        return self.expire()

    def expire(self, *, everything: bool = False) -> list[Message]:
        out: list[Message] = []
        try:
            self._backlog.release(out, everything=everything)
        except StreamAborted as aborted:
            self.waiting.clear()
            aborted.released = out
            raise
        return out

    def close(self) -> list[Message]:
        """The socket was closed normally: release all that is held."""
        try:
            self._backlog.add((item, len(item.data)) for item in self.events.close())
        except StreamAborted as aborted:
            raise self._after_backlog(aborted) from None
        return self.expire()

    def error(self, problem: Problem) -> Message | None:
        """The frame with which this socket's protocol reports a failure, if it has one."""
        if self.is_socket_io:
            return Message(socket_io.error(problem))
        if self.events.dialect is UNKNOWN or self._is_jupyter:
            return None
        return Message(self.events.error(problem).data)

    def _after_backlog(self, aborted: StreamAborted) -> StreamAborted:
        if self.waiting:
            self.waiting.clear()
            aborted.released = []  # They would come after a gap.
        return aborted

    def _scan_text(self, data: bytes) -> list[_Item] | None:
        if self.is_socket_io or data[:1] in _PACKET_STARTS:
            if carried := socket_io.unwrap(data, is_expected=self.is_socket_io):
                self.is_socket_io = True
                return self._scan_packet(data, carried)
            if self.is_socket_io:
                return self._scan_whole(data, None)
        rewrite = self.events.feed(data)
        return rewrite and _items(rewrite, Message)

    def _scan_packet(self, packet: bytes, carried: Carried) -> list[_Item] | None:
        guard, head = self.guard, carried.frame(b"")
        if socket_io.is_connect(packet):
            is_login = guard.policy.direction == "requests"
            is_exempt = is_login or socket_io.is_session(carried.data)
            if is_exempt and guard.lets_pass("login" if is_login else "address", packet.decode()):
                return None
        if socket_io.is_event(packet):
            self.events.expect_names()
        namespace = socket_io.namespace(packet)
        safe_head = guard.redact_bytes(head) if namespace else head
        rewrite = self.events.feed(carried.data, namespace)
        if rewrite is None and safe_head == head:
            return None
        return _items(rewrite or ((), carried.data), lambda safe: Message(safe_head + safe))

    def _scan_binary(self, data: bytes) -> list[_Item] | None:
        if carried := jupyter.unwrap(data, is_expected=self._is_jupyter):
            self._is_jupyter = True
            return self._scan_kernel_frame(carried)
        if not (self.is_socket_io or _CONTROL_CHARACTER.search(data)):
            if is_utf8(data, may_be_cut=self.events.is_plain_text or len(data) > 8):
                rewrite = self.events.feed(data, BINARY)
                return rewrite and _items(rewrite, lambda safe: Message(safe, BINARY))
        elif is_utf8(data):
            # Silence in PCM audio is valid UTF-8 too, and holding any back would shift the rest.
            return self._scan_whole(data, BINARY)
        self.guard.binary(data)
        return None

    def _scan_kernel_frame(self, carried: Carried) -> list[_Item] | None:
        for buffer in carried.buffers:
            self.guard.binary(buffer)
        rewrite = self.events.feed(carried.data)
        return rewrite and _items(rewrite, lambda safe: Message(carried.frame(safe), BINARY))

    def _scan_whole(self, data: bytes, name: bytes | None) -> list[_Item] | None:
        clean = self.guard.redact_bytes(data)
        return None if clean == data else [Message(clean, name)]


def _items(rewrite: Rewrite, frame: Callable[[bytes], Message]) -> list[_Item]:
    before, safe = rewrite
    items: list[_Item] = [it if frame is Message else frame(it.data) for it in before]
    if isinstance(safe, Draft):
        items.append(safe.framed(frame))
    elif safe:  # Bare text that is all held back leaves no frame.
        items.append(frame(safe))
    return items


def is_utf8(data: bytes, *, may_be_cut: bool = False) -> bool:
    """A frame from a stream of bytes may start or end in the middle of a character."""
    if may_be_cut:
        data = data[:3].lstrip(_CONTINUATIONS) + data[3:]
    try:
        data.decode()
    except UnicodeDecodeError as error:
        return may_be_cut and error.reason == "unexpected end of data"
    return True
