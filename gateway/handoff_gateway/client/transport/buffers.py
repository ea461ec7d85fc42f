"""The two buffers of a handoff's participant, which outlive a connection.

Reading: the socket is always drained. When the program does not keep up, chunks past a bound are
dropped and asked for again later, from the gateway's log.

Writing: a gateway that has lost its scanner asks for the stream again from chunk 1, since it never
stores held text. So everything is kept until the end is acknowledged, up to a bound.
"""

import asyncio
import zlib
from collections import deque
from typing import Any

from handoff_gateway.client.stream_events import ChannelEnd, Cutover, End, StreamEvent, Text
from handoff_gateway.protocol import events, requests
from handoff_gateway.protocol.errors import GatewayError

_FRAME_OVERHEAD = 200


class ReplayBuffer:
    """The frames of a stream being written: those unsent, and those kept to send again."""

    def __init__(self, handoff_id: str, attempt: int | None, limit: int) -> None:
        self.unsent: deque[requests.Chunk | requests.End] = deque()
        self.is_ending = False
        self.ended_channels: set[str | None] = set()
        self.is_sealed = False
        self._sent: deque[requests.Chunk | requests.End] = deque()
        self._id = handoff_id
        self._attempt = attempt
        self._reply = attempt is not None
        self._limit = limit
        self._size = 0
        self._seq = 0
        self._forgotten = 0  # The last chunk that no longer fits.

    def add_text(self, text: str, channel: str | None) -> None:
        self._seq += 1
        self.unsent.append(
            requests.Chunk(
                id=self._id,
                attempt=self._attempt,
                reply=self._reply,
                seq=self._seq,
                text=text,
                channel=channel,
            )
        )

    def end_frame(self, channel: str | None = None) -> requests.End:
        return requests.End(id=self._id, attempt=self._attempt, reply=self._reply, channel=channel)

    def take(self) -> requests.Chunk | requests.End:
        frame = self.unsent.popleft()
        self._sent.append(frame)
        self._size += _frame_size(frame)
        while self._size > self._limit:
            oldest = self._sent.popleft()
            self._size -= _frame_size(oldest)
            self._forgotten = _seq(oldest) or self._forgotten
        return frame

    def rewind(self, next_seq: int) -> None:
        """Send again whatever follows the last chunk that the gateway has."""
        if next_seq <= self._forgotten:
            raise GatewayError(
                "replay_unavailable",
                "the gateway needs text that no longer fits the replay buffer; see `replay_bytes`",
            )
        while self._sent and (_seq(self._sent[-1]) or next_seq) >= next_seq:
            self._size -= _frame_size(self._sent[-1])
            self.unsent.appendleft(self._sent.pop())

    def release(self) -> None:
        self.is_sealed = True
        self.unsent.clear()
        self._sent.clear()


def _seq(frame: requests.Chunk | requests.End) -> int | None:
    return frame.seq if isinstance(frame, requests.Chunk) else None


def _frame_size(frame: requests.Chunk | requests.End) -> int:
    return _FRAME_OVERHEAD + (len(frame.text) if isinstance(frame, requests.Chunk) else 0)


_MAX_UNREAD = 1 << 20
_EVENT_OVERHEAD = 100


class ReadBuffer:
    """The events of a stream being received that the program has not read yet."""

    def __init__(self) -> None:
        self.after = 0
        self.checksum = 0
        self.is_following = False  # Whether the gateway's next frames continue what is here.
        self.is_paused = False
        self.is_finished = False  # Nothing more will come.
        self.has_ended = False  # By the writer's own `end`.
        self.error: Exception | None = None  # Why the rest cannot be had, after the outcome.
        self.rest_at: events.End | None = None  # A cut stream's end, until its rest is fetched.
        self.arrived = asyncio.Event()
        self._events: deque[StreamEvent] = deque()
        self._size = 0
        self._was_cut = False
        self._ended_channels: set[str] = set()

    def follow(self) -> None:
        self.is_following = not self.is_paused

    def add_chunk(self, chunk: events.Chunk) -> bool:
        """False when this chunk is the first that does not fit."""
        if chunk.seq != self.after + 1 or self.is_paused or self.is_finished:
            return True
        if self._size > _MAX_UNREAD:
            self.is_paused, self.is_following = True, False
            return False
        self.after = chunk.seq
        if chunk.text:
            self.checksum = zlib.crc32(chunk.text.encode(), self.checksum)
            self._add(Text(chunk.text, chunk.channel or None))
        return True

    def add_boundary(self, boundary: events.Cutover | events.End) -> None:
        if not self.is_following or self.is_finished:
            return  # It is repeated after the next resume.
        if isinstance(boundary, events.Cutover):
            if not self._was_cut:
                self._was_cut = True
                self._add(Cutover(boundary.pointer, tuple(boundary.rules)))
        elif boundary.pointer is None:
            self._end_channel(boundary.channel)
        else:
            self.has_ended = True
            if self._was_cut:
                self.rest_at = boundary
            else:
                self._add(End(boundary.pointer))
            self.finish()

    def add_rest(self, rest: str, channels: dict[str, Any]) -> None:
        if self.rest_at and self.rest_at.pointer:
            # Reasoning and tool calls come before the answer that they lead to.
            for channel, value in channels.items():
                if value["rest"]:
                    self._add(Text(value["rest"], channel, live=False))
                self._end_channel(channel)
            if rest:
                self._add(Text(rest, live=False))
            self._add(End(self.rest_at.pointer))
            self.rest_at = None

    def finish(self) -> None:
        self.is_finished = True
        self.arrived.set()

    def pop(self) -> StreamEvent | None:
        if not self._events:
            return None
        event = self._events.popleft()
        self._size -= _event_size(event)
        return event

    def _end_channel(self, channel: str) -> None:
        if channel not in self._ended_channels:
            self._ended_channels.add(channel)
            self._add(ChannelEnd(channel))

    def _add(self, event: StreamEvent) -> None:
        self._events.append(event)
        self._size += _event_size(event)
        self.arrived.set()


def _event_size(event: StreamEvent) -> int:
    return _EVENT_OVERHEAD + (len(event.text) if isinstance(event, Text) else 0)
