"""What one client is told of one handoff.

A feed compares the stored record with what it has sent, and sends the difference. So a first
connection, a resume and a missed notice all take the same path, and nothing is said twice.
"""

import math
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
from handoff_gateway.protocol.codec import encode
from handoff_gateway.protocol.errors import Code, GatewayError

_SHARED_FRAMES = 64  # Per log. More than one batch of a stream that is written on another node.


class _Endings:
    """Sends one turn's `cutover` and `end` frames, each once."""

    def __init__(self, feed: "Feed", direction: Direction, turn: int) -> None:
        self.turn = turn
        self._feed = feed
        self._direction = direction
        self._channels: set[str] = set()
        self._cut = self._ended = self._interrupted = False

    def send_channel_ends(self, handoff: Handoff, stream: Stream, delivered: int) -> None:
        for channel, length in stream.closed.items():
            if length <= delivered and channel not in self._channels:
                self._channels.add(channel)
                self._send(events.End, handoff, channel=channel)

    def send_interrupt(self, handoff: Handoff, stream: Stream) -> None:
        if stream.interrupted and not stream.sealed and not self._interrupted:
            self._interrupted = True
            self._send(events.Interrupt, handoff)

    def send_ending(self, handoff: Handoff, stream: Stream, *, withhold_end: bool) -> None:
        direction = self._direction
        is_data = direction is REQUEST and self.turn == 1 and handoff.envelope.mode != "stream"
        if is_data and not self._feed.is_watcher:  # The callee has it from `accepted`.
            return
        if stream.cut_by and not self._cut:
            self._cut = True
            pointer = handoff.pointer(direction, self.turn)
            self._send(events.Cutover, handoff, pointer=pointer, rules=list(stream.cut_by))
        if stream.sealed and not self._ended and not withhold_end:
            self._ended = True
            self._send(
                events.End,
                handoff,
                pointer=handoff.pointer(direction, self.turn),
                version=stream.version,
                more=self.turn < handoff.turn(direction),
                interrupted=stream.interrupted,
            )

    def _send(self, frame: Callable[..., events.Event], handoff: Handoff, **fields: object) -> None:
        if self._feed.is_watcher:
            fields["sender"] = handoff.author(self._direction)
        reply = self._direction is REPLY
        self._feed.outlet.send(frame(id=handoff.id, reply=reply, turn=self.turn, **fields))


class _Reader:
    """The log's sink for one reader of one turn. With a checksum, it first checks what it has."""

    __slots__ = (
        "_after",
        "_checksum",
        "_crc",
        "_direction",
        "_endings",
        "_feed",
        "_follower",
        "_id",
        "_is_watcher",
        "_log",
        "_outlet",
        "_reply",
        "_stopped",
        "turn",
    )

    def __init__(
        self, feed: "Feed", direction: Direction, turn: int, after: int, checksum: int | None
    ) -> None:
        self.turn = turn
        self._feed = feed
        self._outlet = feed.outlet
        self._id = feed.active.handoff.id
        self._direction = direction
        self._reply = direction is REPLY
        self._after = after
        self._checksum = checksum
        self._crc = 0
        self._endings = _Endings(feed, direction, turn)
        self._log = feed.active.log(direction, turn)
        self._is_watcher = feed.is_watcher
        self._follower: Follower | None = None
        self._stopped = False

    def deliver(self, seq: int, text: Scanned, channel: str) -> bool:
        if seq > self._after:
            if self._is_watcher:
                return self._stopped or self._deliver_to_watcher(seq, text, channel)
            return self._stopped or self._outlet.send(
                events.Chunk(
                    id=self._id,
                    seq=seq,
                    text=text,
                    channel=channel,
                    reply=self._reply,
                    turn=self.turn,
                )
            )
        self._crc = zlib.crc32(text.encode(), self._crc)
        if seq == self._after and self._crc != self._checksum:
            self._abandon(_mismatch())
        return True

    def _deliver_to_watcher(self, seq: int, text: Scanned, channel: str) -> bool:
        """Every watcher gets the same frame, so the first encodes it for the rest."""
        frames = self._log.frames
        shared = frames.get(seq)
        if shared is None or shared[0].text != text:  # Hindsight may have revised it.
            if len(frames) >= _SHARED_FRAMES:
                frames.clear()
            chunk = events.Chunk(
                id=self._id,
                seq=seq,
                text=text,
                channel=channel,
                reply=self._reply,
                turn=self.turn,
                sender=self._feed.active.handoff.author(self._direction),
            )
            shared = frames[seq] = chunk, encode(chunk)
        return self._outlet.send(*shared)

    async def drained(self) -> None:
        await self._outlet.drained()

    def caught_up(self) -> None:
        self._feed.sync()

    def lost(self) -> None:
        self._abandon(resume_required("the stream has moved to another gateway"))

    def recheck(self) -> None:
        stream = self._feed.active.handoff.stream(self._direction, self.turn)
        if self._follower and stream and self._follower.after != stream.length:
            self._follower.poke()

    @property
    def has_begun(self) -> bool:
        return self._follower is not None

    def advance(self, handoff: Handoff) -> bool:
        """Send what is due, and say whether the reader has all that there is of its turn."""
        stream = handoff.stream(self._direction, self.turn)
        if stream is None and self.turn == 1:
            return True
        if stream is None or (stream.length is not None and self._after > stream.length):
            self._abandon(_mismatch())
            return False
        if self._follower is None:
            # A revised log has been rewritten, so the reader's text is bound to differ.
            verify = self._checksum is not None and not stream.revised
            after = 0 if verify else self._after
            self._follower = self._log.follow(after, self, is_watcher=self._is_watcher)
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
            self._follower = None  # It refers to this reader.

    def _abandon(self, error: GatewayError) -> None:
        if not self._stopped:
            self._feed.abandon(self._direction, error)


class Feed:
    """Sends one client the frames of one handoff, as its caller, its callee, both, or a watcher."""

    __slots__ = (
        "_attempt",
        "_closed",
        "_escalated_after",
        "_is_caller",
        "_on_close",
        "_own_endings",
        "_owns_attempt",
        "_peer",
        "_readers",
        "_repository",
        "active",
        "is_watcher",
        "outlet",
    )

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
        self.is_watcher = False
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

    def as_watcher(self, limit: int) -> None:
        if self.active.watcher_count >= limit:
            raise lifecycle.too_many_watchers(limit)
        self.is_watcher = True
        self.active.watcher_count += 1

    def as_callee(self, attempt: int) -> None:
        attempts = self.active.handoff.attempts
        if attempt != self._attempt:
            self.pause(REQUEST)
            self._own_endings.pop(REPLY, None)
        self._attempt = attempt
        self._owns_attempt = bool(self._peer.node) or attempts[attempt - 1].owner == self._peer

    def read(
        self, direction: Direction, after: int = 0, checksum: int | None = None, turn: int = 1
    ) -> None:
        self.pause(direction)
        self._readers[direction] = _Reader(self, direction, turn, after, checksum)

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
        has_everything = self._advance_readers(handoff)
        if self._is_caller:
            self._tell_writer(handoff, REQUEST)
        if self._attempt is not None:
            self._tell_writer(handoff, REPLY)
        if verdict := handoff.verdict:
            if has_everything:
                fields = msgspec.structs.asdict(verdict)
                self.outlet.send(events.Outcome(id=handoff.id, watching=self.is_watcher, **fields))
                self.close()
        elif (
            not self.is_watcher
            and handoff.escalation
            and self._escalated_after < len(handoff.attempts)
        ):
            self._escalated_after = len(handoff.attempts)
            self.outlet.send(events.Escalated(id=handoff.id, reason=handoff.escalation))

    def _advance_readers(self, handoff: Handoff) -> bool:
        """Move each reader on through its turns, and say whether they have all that there is."""

        def order(direction: Direction) -> float:
            turn = handoff.stream(direction, self._readers[direction].turn)
            return turn.order if turn and turn.sealed else math.inf

        while True:
            has_everything, replaying = True, False
            # A client that reads both directions gets past turns in the order in which they ended.
            readers = self._readers
            for direction in sorted(readers, key=order) if len(readers) > 1 else list(readers):
                reader = self._readers.get(direction)
                if reader is None or (replaying and not reader.has_begun):
                    continue
                turn = handoff.stream(direction, reader.turn)
                if not reader.advance(handoff):
                    has_everything = False
                    replaying = bool(turn and turn.sealed and handoff.envelope.conversation)
                elif turn and not turn.in_review and reader.turn < handoff.turn(direction):
                    self.read(direction, turn=reader.turn + 1)
                    break
            else:
                return has_everything

    def _tell_writer(self, handoff: Handoff, direction: Direction) -> None:
        present = handoff.turn(direction)
        endings = self._own_endings.get(direction) or _Endings(self, direction, present)
        while stream := handoff.stream(direction, endings.turn):
            endings.send_interrupt(handoff, stream)
            if stream.length is not None and direction not in self._readers:
                endings.send_ending(handoff, stream, withhold_end=False)
            if endings.turn == present:
                break
            endings = _Endings(self, direction, endings.turn + 1)
        self._own_endings[direction] = endings

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self.active.watcher_count -= self.is_watcher
            self.active.watchers.remove(self._changed)
            for direction in list(self._readers):
                self.pause(direction)
            self._own_endings.clear()  # They refer to this feed.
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
        address = {"id": self.active.handoff.id, "attempt": attempt, "watching": self.is_watcher}
        self.outlet.send(events.Error.of(error, **address))


def _mismatch() -> GatewayError:
    return GatewayError(
        Code.REPLAY_MISMATCH, "the text that this reader has differs from the stream's log"
    )
