"""The two buffers of a handoff's participant, which outlive a connection.

Reading: the socket is always drained. When the program does not keep up, chunks past a bound are
dropped and asked for again later, from the gateway's log.

Writing: a gateway that has lost its scanner asks for the stream again from chunk 1, since it never
stores held text. So everything is kept until the end is acknowledged, up to a bound.
"""

import asyncio
import zlib
from collections import deque
from typing import Any, NamedTuple

from msgspec.structs import replace

from handoff_gateway.client.stream_events import ChannelEnd, Cutover, End, StreamEvent, Text
from handoff_gateway.client.transport.reconnecting import ReconnectingConnection
from handoff_gateway.protocol import events, requests
from handoff_gateway.protocol.codec import encode
from handoff_gateway.protocol.errors import GatewayError

_FRAME_OVERHEAD = 200


class ReplayBuffer:
    """The frames of a stream being written: those unsent, and those kept to send again."""

    def __init__(self, handoff_id: str, attempt: int | None, limit: int, has_turns: bool) -> None:
        self.has_turns = has_turns
        self.turn = 1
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
        self._forgotten = 0, 0  # The last chunk that no longer fits.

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
                turn=self.turn if self.has_turns else None,
            )
        )

    def end_frame(self, channel: str | None = None) -> requests.End:
        turn = self.turn if self.has_turns else None
        return requests.End(
            id=self._id, attempt=self._attempt, reply=self._reply, channel=channel, turn=turn
        )

    def end_turn(self, *, interrupted: bool) -> requests.End:
        end = replace(self.end_frame(), more=True, interrupted=interrupted)
        self.unsent.append(end)
        self.turn, self._seq = self.turn + 1, 0
        self.ended_channels.clear()
        return end

    def take(self) -> requests.Chunk | requests.End:
        frame = self.unsent.popleft()
        self._sent.append(frame)
        self._size += _frame_size(frame)
        while self._size > self._limit:
            oldest = self._sent.popleft()
            self._size -= _frame_size(oldest)
            self._forgotten = _place(oldest) or self._forgotten
        return frame

    def rewind(self, joined: events.Opened | events.Accepted) -> None:
        """Send again whatever follows the last chunk that the gateway has."""
        place = joined.turn, joined.next_seq
        if place <= self._forgotten:
            raise GatewayError(
                "replay_unavailable",
                "the gateway needs text that no longer fits the replay buffer; see `replay_bytes`",
            )
        while self._sent and (joined.recall or (_place(self._sent[-1]) or place) >= place):
            self._size -= _frame_size(self._sent[-1])
            self.unsent.appendleft(self._sent.pop())

    def release(self) -> None:
        self.is_sealed = True
        self.unsent.clear()
        self._sent.clear()


def _place(frame: requests.Chunk | requests.End) -> tuple[int, int] | None:
    return (frame.turn or 1, frame.seq or 0) if isinstance(frame, requests.Chunk) else None


def _frame_size(frame: requests.Chunk | requests.End) -> int:
    return _FRAME_OVERHEAD + (len(frame.text) if isinstance(frame, requests.Chunk) else 0)


_MAX_UNREAD = 1 << 20
_EVENT_OVERHEAD = 100


class Rest(NamedTuple):
    """Stands in the queue for text that is on the blackboard, until that has been fetched."""

    end: events.End
    ended_channels: set[str]


class Unread:
    """The events that the program has not read yet."""

    def __init__(self) -> None:
        self.arrived = asyncio.Event()
        self.size = 0
        self._events: deque[StreamEvent | Rest] = deque()

    def add(self, event: StreamEvent | Rest) -> None:
        self._events.append(event)
        self.size += _event_size(event)
        self.arrived.set()

    def pop(self) -> StreamEvent | None:
        if not self._events or isinstance(event := self._events[0], Rest):
            return None
        self.size -= _event_size(self._events.popleft())
        return event

    @property
    def rest(self) -> Rest | None:
        return first if self._events and isinstance(first := self._events[0], Rest) else None

    def fill(self, rest: Rest, text: str, channels: dict[str, Any]) -> None:
        """Put the fetched text in the place of `rest`."""
        if self.rest is not rest:
            return
        sender, filling = rest.end.sender, list[StreamEvent]()
        # Reasoning and tool calls come before the answer that they lead to.
        for channel, value in channels.items():
            if value["rest"]:
                filling.append(Text(value["rest"], channel, False, sender))
            if channel not in rest.ended_channels:
                filling.append(ChannelEnd(channel, sender))
        if text:
            filling.append(Text(text, None, False, sender))
        filling.append(_end_of(rest.end))
        self.size += sum(map(_event_size, filling)) - _event_size(self._events.popleft())
        self._events.extendleft(reversed(filling))


class ReadBuffer:
    """A reader's place in a stream. It takes each frame once, and in order, into `unread`."""

    def __init__(self, unread: Unread | None = None) -> None:
        self.unread = unread or Unread()
        self.arrived = self.unread.arrived
        self.turn = 1
        self.after = 0
        self.checksum = 0
        self.is_following = False  # Whether the gateway's next frames continue what is here.
        self.is_paused = False
        self.is_finished = False  # Nothing more will come.
        self.has_ended = False  # By the writer's own `end`.
        self.error: Exception | None = None  # Why the rest cannot be had, after the outcome.
        self.is_stored = False  # Whether the turn's text, or the rest of it, has to be fetched.
        self._was_cut = False
        self._ended_channels: set[str] = set()

    def follow(self, _answer: object = None) -> None:
        self.is_following = not self.is_paused

    def add_chunk(self, chunk: events.Chunk) -> bool:
        """False when this chunk is the first that does not fit."""
        is_next = chunk.seq == self.after + 1 and chunk.turn == self.turn
        if not is_next or self.is_paused or self.is_finished:
            return True
        if self.unread.size > _MAX_UNREAD:
            self.is_paused, self.is_following = True, False
            return False
        self.after = chunk.seq
        if chunk.text:
            self.checksum = zlib.crc32(chunk.text.encode(), self.checksum)
            self.unread.add(Text(chunk.text, chunk.channel or None, True, chunk.sender))
        return True

    def add_boundary(self, boundary: events.Cutover | events.End) -> None:
        if not self.is_following or self.is_finished or boundary.turn != self.turn:
            return  # It is repeated after the next resume.
        if isinstance(boundary, events.Cutover):
            if not self._was_cut:
                self._was_cut = self.is_stored = True
                self.unread.add(Cutover(boundary.pointer, tuple(boundary.rules), boundary.sender))
        elif boundary.pointer is None:
            if boundary.channel not in self._ended_channels:
                self._ended_channels.add(boundary.channel)
                self.unread.add(ChannelEnd(boundary.channel, boundary.sender))
        else:
            stored = Rest(boundary, self._ended_channels)
            self.unread.add(stored if self.is_stored else _end_of(boundary))
            if boundary.more:
                self.turn, self.after, self.checksum = self.turn + 1, 0, 0
                self._was_cut = self.is_stored = False
                self._ended_channels = set()
            else:
                self.has_ended = True
                self.finish()

    def finish(self) -> None:
        self.is_finished = True
        self.arrived.set()


async def fetch_rest(transport: ReconnectingConnection, unread: Unread, rest: Rest) -> None:
    end = rest.end
    get = requests.Get(key=str(end.pointer), version=end.version, field=["rest", "channels"])
    value = (await transport.call(get)).value
    unread.fill(rest, value["rest"], value["channels"])


def data_text(data: Any) -> str:
    """The `data` of a handoff, for a reader of text."""
    return "" if data is None else data if isinstance(data, str) else encode(data).decode()


def _end_of(end: events.End) -> End:
    return End(str(end.pointer), end.more, end.interrupted, end.sender)


def _event_size(event: StreamEvent | Rest) -> int:
    return _EVENT_OVERHEAD + (len(event.text) if isinstance(event, Text) else 0)
