"""What one client is told of one handoff.

A feed compares the stored record with what it has sent, and sends the difference. So a first
connection, a resume and a missed notice all take the same path, and nothing is said twice.
"""

import zlib
from collections.abc import Callable

import msgspec

from handoff_filters import Scanned
from handoff_gateway.core.direction import REPLY, REQUEST, Direction
from handoff_gateway.core.handoffs import lifecycle
from handoff_gateway.core.handoffs.record import Handoff, Stream
from handoff_gateway.core.handoffs.repository import ActiveHandoff, HandoffRepository
from handoff_gateway.core.peer import Outlet, Peer
from handoff_gateway.core.streams.log import Follower
from handoff_gateway.core.streams.writer import resume_required
from handoff_gateway.protocol import events
from handoff_gateway.protocol.errors import Code, GatewayError


class _Endings:
    """Sends a stream's `cutover` and `end` frames, each once."""

    def __init__(self, outlet: Outlet, direction: Direction) -> None:
        self._outlet = outlet
        self._direction = direction
        self._channels: set[str] = set()
        self._cut = self._ended = False

    def send_channel_ends(self, handoff: Handoff, stream: Stream, delivered: int) -> None:
        for channel, length in stream.closed.items():
            if length <= delivered and channel not in self._channels:
                self._channels.add(channel)
                self._outlet.send(
                    events.End(id=handoff.id, channel=channel, reply=self._direction is REPLY)
                )

    def send_ending(self, handoff: Handoff, stream: Stream, *, withhold_end: bool) -> None:
        direction = self._direction
        if direction is REQUEST and handoff.envelope.mode != "stream":
            return
        pointer = handoff.pointer(direction)
        if stream.cut_by and not self._cut:
            self._cut = True
            rules = list(stream.cut_by)
            self._outlet.send(
                events.Cutover(
                    id=handoff.id, pointer=pointer, rules=rules, reply=direction is REPLY
                )
            )
        if stream.sealed and not self._ended and not withhold_end:
            self._ended = True
            self._outlet.send(
                events.End(
                    id=handoff.id, pointer=pointer, version=stream.version, reply=direction is REPLY
                )
            )


class _Reader:
    """The log's sink for one reader. With a checksum, it first goes over what the reader has."""

    def __init__(
        self, feed: "Feed", direction: Direction, after: int, checksum: int | None
    ) -> None:
        self._feed = feed
        self._outlet = feed.outlet
        self._id = feed.active.handoff.id
        self._direction = direction
        self._reply = direction is REPLY
        self._after = after
        self._checksum = checksum
        self._crc = 0
        self._endings = _Endings(feed.outlet, direction)
        self._follower: Follower | None = None
        self._stopped = False

    def deliver(self, seq: int, text: Scanned, channel: str) -> bool:
        if seq > self._after:
            return self._stopped or self._outlet.send(
                events.Chunk(id=self._id, seq=seq, text=text, channel=channel, reply=self._reply)
            )
        self._crc = zlib.crc32(text.encode(), self._crc)
        if seq == self._after and self._crc != self._checksum:
            self._abandon(_mismatch())
        return True

    async def drained(self) -> None:
        await self._outlet.drained()

    def caught_up(self) -> None:
        self._feed.sync()

    def lost(self) -> None:
        self._abandon(resume_required("the stream has moved to another gateway"))

    def recheck(self) -> None:
        stream = self._feed.active.handoff.stream(self._direction)
        if self._follower and stream and self._follower.after != stream.length:
            self._follower.poke()

    def advance(self, handoff: Handoff) -> bool:
        """Send what is due, and say whether the reader has all that there is."""
        stream = handoff.stream(self._direction)
        if stream is None:
            return True
        if stream.length is not None and self._after > stream.length:
            self._abandon(_mismatch())
            return False
        if self._follower is None:
            # A revised log has been rewritten, so the reader's text is bound to differ.
            verify = self._checksum is not None and not stream.revised
            log = self._feed.active.logs[self._direction]
            self._follower = log.follow(0 if verify else self._after, self)
        follower = self._follower
        self._endings.send_channel_ends(handoff, stream, follower.after)
        if stream.length is None:
            return follower.is_current
        if follower.after < stream.length:
            return False
        self._endings.send_ending(handoff, stream, withhold_end=stream.in_review)
        return True

    def stop(self) -> None:
        self._stopped = True
        if self._follower:
            self._follower.stop()

    def _abandon(self, error: GatewayError) -> None:
        if not self._stopped:
            self._feed.abandon(self._direction, error)


class Feed:
    """Sends one client the frames of one handoff, as its caller, its callee or both."""

    def __init__(
        self,
        repository: HandoffRepository,
        active: ActiveHandoff,
        peer: Peer,
        outlet: Outlet,
        on_close: Callable[[], None],
    ) -> None:
        self.active = active
        self.outlet = outlet
        self._repository = repository
        self._peer = peer
        self._on_close = on_close
        self._is_caller = False
        self._attempt: int | None = None
        self._owns_attempt = False
        self._readers: dict[Direction, _Reader] = {}
        self._own_endings: dict[Direction, _Endings] = {}
        self._escalated_after = -1
        self._closed = False
        active.watchers.append(self._changed)

    def as_caller(self) -> None:
        """Also for an operator, who sees what the caller does."""
        self._is_caller = True

    def as_callee(self, attempt: int) -> None:
        attempts = self.active.handoff.attempts
        if attempt != self._attempt:
            self.pause(REQUEST)
            self._own_endings.pop(REPLY, None)
        self._attempt = attempt
        self._owns_attempt = bool(self._peer.node) or attempts[attempt - 1].owner == self._peer

    def read(self, direction: Direction, after: int = 0, checksum: int | None = None) -> None:
        self.pause(direction)
        self._readers[direction] = _Reader(self, direction, after, checksum)

    def pause(self, direction: Direction) -> None:
        if reader := self._readers.pop(direction, None):
            reader.stop()

    def abandon(self, direction: Direction, error: GatewayError) -> None:
        self.pause(direction)
        self._send_error(error, None if direction is REPLY else self._attempt)

    def sync(self) -> None:
        """Send whatever the client has not been told. Call it after changing the feed's roles."""
        handoff = self.active.handoff
        if self._attempt is not None and not self._closed:
            self._check_attempt(handoff, self._attempt)
        if self._closed:
            return
        has_everything = True
        for direction, writes in ((REQUEST, self._is_caller), (REPLY, self._attempt is not None)):
            stream = handoff.stream(direction)
            if reader := self._readers.get(direction):
                has_everything &= reader.advance(handoff)
            elif writes and stream and stream.length is not None:
                endings = self._own_endings.setdefault(direction, _Endings(self.outlet, direction))
                endings.send_ending(handoff, stream, withhold_end=False)
        if verdict := handoff.verdict:
            if has_everything:
                self.outlet.send(events.Outcome(id=handoff.id, **msgspec.structs.asdict(verdict)))
                self.close()
        elif handoff.escalation and self._escalated_after < len(handoff.attempts):
            self._escalated_after = len(handoff.attempts)
            self.outlet.send(events.Escalated(id=handoff.id, reason=handoff.escalation))

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self.active.watchers.remove(self._changed)
            for direction in list(self._readers):
                self.pause(direction)
            self._on_close()

    def _changed(self) -> None:
        for reader in self._readers.values():
            reader.recheck()
        self.sync()
        if self._stay(self.active.handoff) is not self.active.handoff:
            self._repository.update_later(self.active, self._stay)

    def _stay(self, handoff: Handoff) -> Handoff:
        return handoff if self._closed else lifecycle.stay(handoff, self._peer)

    def _check_attempt(self, handoff: Handoff, number: int) -> None:
        attempt = handoff.attempts[number - 1]
        is_last = number == len(handoff.attempts)
        ended_with_handoff = is_last and handoff.verdict and attempt.ended_at == handoff.ended_at
        taken = self._owns_attempt and attempt.owner != self._peer and not handoff.verdict
        if not taken and (attempt.ending in (None, "completed") or ended_with_handoff):
            return
        if taken or attempt.ending not in ("refused", "failed"):  # Else the callee knows.
            self._send_error(lifecycle.superseded(), number)
        self._attempt = None
        self.pause(REQUEST)
        if not self._is_caller:
            self.close()

    def _send_error(self, error: GatewayError, attempt: int | None) -> None:
        self.outlet.send(events.Error.of(error, id=self.active.handoff.id, attempt=attempt))


def _mismatch() -> GatewayError:
    return GatewayError(
        Code.REPLAY_MISMATCH, "the text that this reader has differs from the stream's log"
    )
