"""The unread part of a stream being received.

The socket is always drained. When the program does not keep up, chunks past a bound are dropped
and asked for again later: the gateway's log is the buffer.
"""

import asyncio
import zlib
from collections import deque
from typing import Any

from handoff_gateway.client.stream_events import ChannelEnd, Cutover, End, StreamEvent, Text
from handoff_gateway.protocol import events

_LIMIT = 1 << 20
_EVENT_OVERHEAD = 100


class ReadBuffer:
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
        if self._size > _LIMIT:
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
        self._size -= _cost(event)
        return event

    def _end_channel(self, channel: str) -> None:
        if channel not in self._ended_channels:
            self._ended_channels.add(channel)
            self._add(ChannelEnd(channel))

    def _add(self, event: StreamEvent) -> None:
        self._events.append(event)
        self._size += _cost(event)
        self.arrived.set()


def _cost(event: StreamEvent) -> int:
    return _EVENT_OVERHEAD + (len(event.text) if isinstance(event, Text) else 0)
