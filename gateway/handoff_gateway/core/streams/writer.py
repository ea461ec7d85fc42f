"""The writing end of one stream: sequence numbers, the scanner, and the cut.

Nothing here waits. What needs the store is left as state that `Streams.settle` acts on, and the
writer takes no further chunk until it has.

`write` handles any chunk. `forward` is a short way for the usual token, with the same result. Only
a `write` opens that way, and whatever would make a token need more closes it.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from io import StringIO

from handoff_filters import Finding, Scanned, Scanner
from handoff_filters.engine import STALL_S, held_findings, hold_values, learn_found, learned_count
from handoff_gateway.core.direction import Direction
from handoff_gateway.core.findings.records import Origin, Sighting
from handoff_gateway.core.lender import Lender
from handoff_gateway.core.observer import Observer
from handoff_gateway.core.peer import Peer
from handoff_gateway.core.quotas import Quotas
from handoff_gateway.core.streams.log import Piece, StreamLog
from handoff_gateway.core.streams.remainder import Remainder
from handoff_gateway.core.streams.turns import TurnScanner
from handoff_gateway.core.value_scanner import ValueScanner, action_for, scan_failure
from handoff_gateway.protocol import names
from handoff_gateway.protocol.codec import mend
from handoff_gateway.protocol.envelope import OnRisk, Refusal
from handoff_gateway.protocol.errors import Code, GatewayError
from handoff_gateway.protocol.limits import Limits
from handoff_gateway.protocol.requests import Chunk

# The most that is scanned without letting other streams have a turn. It is small because text that
# is all anchors, such as `pw=pw=pw=`, costs a thousand times as much as prose.
_SLICE_CHARS = 2048


class Replay:
    """What the log holds already, which a writer that starts again must reproduce."""

    def __init__(
        self,
        pieces: Iterable[Piece],
        revised: Mapping[str, tuple[int, int]],
        dropped: Mapping[str, int],
    ) -> None:
        parts: dict[str, list[str]] = {}
        for text, channel in pieces:
            parts.setdefault(channel, []).append(text)
        self._expected = {channel: ("".join(texts), 0) for channel, texts in parts.items()}
        # Text that hindsight has rewritten cannot be compared, and is only counted.
        self._uncompared: dict[str, int] = {}
        for channel, (written, kept) in revised.items():
            length = self._uncompared[channel] = written + dropped.get(channel, 0)
            self._expected[channel] = " " * length + self._expected[channel][0][kept:], 0

    def __bool__(self) -> bool:
        return bool(self._expected)

    def unlogged_part(self, text: Scanned, channel: str) -> Scanned | None:
        """The part of `text` that is not in the log, or None if the two disagree."""
        logged, offset = self._expected.pop(channel, ("", 0))
        known = logged[offset : offset + len(text)]
        start = max(self._uncompared.get(channel, 0) - offset, 0)
        if not text[start:].startswith(known[start:]):
            return None
        if offset + len(text) < len(logged):
            self._expected[channel] = logged, offset + len(text)
        return Scanned(text[len(known) :])


class StreamWriter:
    """Admits one stream's chunks in order, scans them, and appends what may go out to its log."""

    __slots__ = (
        "_backlog",
        "_channels",
        "_forwards_until",
        "_gate",
        "_halted",
        "_halves",
        "_held_since",
        "_id",
        "_is_informed",
        "_learned",
        "_limits",
        "_needs_seq",
        "_observer",
        "_on_learned",
        "_on_risk",
        "_on_stall",
        "_origin",
        "_quotas",
        "_remainders",
        "_replay",
        "_reserved",
        "_stall",
        "_turns",
        "_value_scanner",
        "_was_cut",
        "attempt",
        "awaiting_loans",
        "cut_by",
        "cut_is_pending",
        "direction",
        "drop_is_pending",
        "dropped",
        "earlier_size",
        "ended",
        "failure",
        "lender",
        "lock",
        "log",
        "max_chars",
        "name",
        "next_seq",
        "owner",
        "recalled",
        "rest",
        "retired",
        "scanner",
        "size",
        "turn",
    )

    def __init__(
        self,
        *,
        handoff_id: str,
        direction: Direction,
        owner: Peer,
        log: StreamLog,
        scanner: Scanner,
        on_risk: OnRisk,
        logged: Sequence[Piece],
        was_cut: bool,
        is_informed: bool,
        origin: Callable[[], Origin],
        value_scanner: ValueScanner,
        limits: Limits,
        quotas: Quotas,
        observer: Observer,
        is_conversation: bool = False,
        turn: int = 1,
        lender: Lender | None = None,
        revised: Mapping[str, tuple[int, int]] | None = None,
        dropped: Mapping[str, int] | None = None,
        on_learned: Callable[[Scanner], None] | None = None,
        on_stall: Callable[["StreamWriter"], object] | None = None,
    ) -> None:
        self.name = log.writer
        self.direction = direction
        self.owner = owner
        self.attempt: int | None = None
        self.scanner = value_scanner.findings.prepare(scanner, on_risk)
        self.lender = lender
        if lender:
            hold_values(scanner)  # A handle is made from the whole value.
        self.lock = asyncio.Lock()  # While another task holds it, the writer appends nothing.
        self.max_chars: int | None = None  # The callee's budget.
        self.earlier_size = 0  # Of the turns before this one, which count against the budget.
        self.retired = False
        # A writer that starts in a later turn knows nothing of the earlier ones. It may be sent
        # them again, and this is the turn and `seq` that it has got to.
        self.recalled: tuple[int, int] | None = (0, 0) if turn > 1 else None

        # What `Streams.settle` has to do.
        self.cut_is_pending = False
        self.awaiting_loans: list[Piece] = []  # Text from a new handle on, until that is stored.
        self.failure: GatewayError | Refusal | None = None
        self._backlog: tuple[str, int, str] | None = None

        self._id = handoff_id
        self._on_learned = on_learned
        self._on_stall = on_stall  # Has the writer settled, when no chunk is coming to do so.
        self._stall: asyncio.TimerHandle | None = None
        self._learned = learned_count(scanner)
        self._observer = observer
        self._turns = TurnScanner(scanner) if is_conversation else None
        # A scanner that has learned from the other direction holds text which a replay, knowing
        # less, would not. Chunks that it splits differently reach the log before any reader.
        self._is_informed = is_informed
        self._value_scanner = value_scanner
        self._origin = origin
        self._on_risk = on_risk
        self._limits = limits
        self._quotas = quotas
        self._reserved = 0
        self._halted = False
        self._needs_seq = False
        self._begin(turn, log, Replay(logged, revised or {}, dropped or {}) or None, was_cut)
        self.dropped.update(dropped or {})

    def _begin(self, turn: int, log: StreamLog, replay: Replay | None, was_cut: bool) -> None:
        self.turn = turn
        self.log = log
        self.next_seq = 1
        self.size = 0
        self.cut_by: tuple[str, ...] = ()
        self.rest: dict[str, StringIO] = {}  # From the cut on, by channel.
        self.ended = False
        self.dropped: dict[str, int] = {}  # As in the record, once `drop_is_pending` is settled.
        self.drop_is_pending = False
        self._remainders: dict[str, Remainder] = {}
        self._forwards_until = 0  # The size up to which `forward` may take tokens.
        self._held_since: dict[str, float] = {}
        self._replay = replay
        self._was_cut = was_cut
        self._gate = self._value_scanner.gate(self._on_risk, self._found, self.lender)
        self._channels = {"": True}  # Whether each is still open.
        self._halves: dict[str, str] = {}  # A high surrogate that awaits its other half.

    def next_turn(self, log: StreamLog) -> None:
        """Go on from a sealed turn, with the same scanner and an open gate."""
        self._release()
        self._begin(self.turn + 1, log, None, False)
        self._scan_turn_boundary()

    def learn_from(self, scanner: Scanner) -> None:
        self.scanner.learn_from(scanner)
        self._is_informed = True

    def learn_found(self, scanner: Scanner) -> None:
        self._is_informed |= learn_found(self.scanner, scanner)

    def drop_remainders(self, remainders: Mapping[str, Remainder]) -> None:
        """Drop each from the text that follows the log, whether that is here or yet to come."""
        self._remainders |= remainders
        self.awaiting_loans = [
            (kept, channel)
            for text, channel in self.awaiting_loans
            if (kept := self._without_remainder(text, channel))
        ]
        for channel in self.rest.keys() & remainders.keys():
            kept = self._without_remainder(Scanned(self.rest[channel].getvalue()), channel)
            self.rest[channel] = StringIO(newline="")
            self.rest[channel].write(kept)
        if self._on_stall and self.has_pending_work:
            self._on_stall(self)

    def _without_remainder(self, text: Scanned, channel: str) -> Scanned:
        if not (text and (remainder := self._remainders.get(channel))):
            return text
        try:
            length = remainder.length_in(text)
        except Exception as error:
            self.failure = scan_failure(error)
            return Scanned("")
        if length < len(text):
            del self._remainders[channel]
        if length:
            self.dropped[channel] = self.dropped.get(channel, 0) + length
            self.drop_is_pending = True
        return Scanned(text[length:])

    def recall(self, chunk: Chunk) -> None:
        """Take a chunk of a sealed turn. A new writer scans it for its values, and sends none."""
        place = chunk.turn or 0, chunk.seq or 0
        if self.recalled is None or (chunk.seq and place <= self.recalled):
            return
        if place[0] != self.recalled[0]:
            self._scan_turn_boundary()
        self.recalled = place
        self._backlog = mend(chunk.text), 0, chunk.channel or ""

    def _stop_recalling(self) -> None:
        if self.recalled is not None:
            self.recalled = None
            self._scan_turn_boundary()

    def _scan_turn_boundary(self) -> None:
        assert self._turns is not None
        try:
            self._turns.begin_turn()
        except Exception as error:
            self.failure = scan_failure(error)

    @property
    def has_pending_work(self) -> bool:
        return not self.retired and bool(
            self.log.needs_flush
            or self.awaiting_loans
            or self.cut_is_pending
            or self.drop_is_pending
            or self.failure
            or self._backlog
            or self.lock.locked()
        )

    def is_ready_for(self, peer: Peer, attempt: int | None) -> bool:
        return (
            self.owner == peer
            and (attempt is None or attempt == self.attempt)
            and self.log.writer == self.name
            and not self.has_pending_work
        )

    @asynccontextmanager
    async def paused(self) -> AsyncIterator[None]:
        async with self.lock:
            self._forwards_until = 0
            yield

    def forward(self, chunk: Chunk, peer: Peer) -> bool:
        """Take a token that goes out as it is. If not, nothing has changed: `write` it."""
        text, channel, log = chunk.text, chunk.channel or "", self.log
        size = self.size + len(text)
        if not (
            size <= self._forwards_until
            and (self.max_chars is None or size <= self.max_chars)
            and (chunk.seq == self.next_seq or chunk.seq is None)
            and (chunk.attempt is None or chunk.attempt == self.attempt)
            and (chunk.turn is None or chunk.turn == self.turn)
            and peer == self.owner
            and log.writer == self.name
            and not log.needs_flush
        ):
            return False
        try:
            if not self.scanner.passes(text, channel):
                return False
        except Exception as error:
            self.failure, self._forwards_until = scan_failure(error), 0
            return False
        self.next_seq += 1
        self.size = size
        self._observer.chunks += 1
        self._observer.scanned_chars += len(text)
        log.append(text, channel)
        return True

    def write(self, chunk: Chunk) -> None:
        seq, text, channel = chunk.seq, chunk.text, chunk.channel or ""
        if seq is not None and seq < self.next_seq:
            return
        size, self._forwards_until = len(text), 0
        try:
            if self._turns and self.next_seq == 1:
                self.check_turn_limit()
                self._stop_recalling()
            self._admit(seq, size, channel)
        except GatewayError:
            self.halt()
            raise
        self.next_seq += 1
        self.size += size
        self._observer.chunks += 1
        self._observer.scanned_chars += size
        if self.max_chars is not None and self.earlier_size + self.size > self.max_chars:
            self.failure = over_budget(self.max_chars)
            return
        if self._halves or not text.isascii():
            text = self._join_surrogates(text, channel)
        if len(text) > _SLICE_CHARS:
            self._backlog = text, 0, channel
        else:
            self._scan(text, channel)
            if self._is_plain():
                self._forwards_until = self._limits.stream_chars

    def _is_plain(self) -> bool:
        """Whether a token that passes the scanner would need nothing but appending."""
        return self.log.length > 0 and not (
            self.scanner.finding_count
            or self.failure
            or self.lender
            or self._turns
            or self._replay
            or self._remainders
            or self.drop_is_pending
            or self._was_cut
            or self._halves
            or self._held_since
        )

    def write_backlog(self) -> None:
        if self._backlog:
            text, start, channel = self._backlog
            end = start + _SLICE_CHARS
            self._backlog = (text, end, channel) if end < len(text) else None
            self._scan(text[start:end], channel)

    def check_turn_limit(self) -> None:
        if self.turn > (limit := self._limits.turns):
            message = f"each side has up to {limit} turns; go on in a new handoff"
            raise GatewayError(Code.TOO_MANY_TURNS, message)

    def end_channel(self, channel: str) -> None:
        if self._halted:
            raise _rejected()
        self._forwards_until = 0
        self._stop_recalling()
        if channel not in self._channels:
            self._open_channel(channel)
        if self._channels[channel]:
            self._channels[channel] = False
            if self._halves.pop(channel, None):
                self._scan("\ufffd", channel)
            self._scan(None, channel)

    def end(self) -> None:
        for channel in list(self._channels):
            self.end_channel(channel)
        self.ended = True
        if self._replay or (self._was_cut and not self.cut_by):
            self._mismatch()

    def halt(self) -> None:
        """Take no more until `resume`: a lost `password=` would let its value through."""
        self._halted = self.turn <= self._limits.turns  # Past the limit, only `end` is left.
        self._forwards_until = 0

    def require_seq(self) -> None:
        """A chunk may have been lost, so the next one has to prove otherwise by its `seq`."""
        self._needs_seq = True
        self._forwards_until = 0

    def resume(self) -> int:
        self._halted = self._needs_seq = False
        return self.next_seq

    def retire(self) -> None:
        """Discard held text and all that waits for the seal."""
        self.retired = True
        self._forwards_until = 0
        self._backlog = None
        self._release()
        del self._gate  # It refers to this writer, which would then wait for a garbage collection.

    def _release(self) -> None:
        self._quotas.release(self.owner.agent, self._reserved)
        self._reserved = 0

    def _admit(self, seq: int | None, size: int, channel: str) -> None:
        if self._halted:
            raise _rejected()
        if seq is None:
            if self._needs_seq:
                raise resume_required("a frame was lost, and this chunk has no `seq`")
        elif seq != self.next_seq:
            raise GatewayError(Code.SEQ_GAP, f"expected seq {self.next_seq}, got {seq}; resume")
        self._needs_seq = False
        if not self._channels.get(channel):
            if self.ended or channel in self._channels:
                raise GatewayError(Code.WRONG_STATE, "the channel has ended")
            self._open_channel(channel)
        if self.size + size > self._limits.stream_chars:
            limit = self._limits.stream_chars
            raise GatewayError(Code.STREAM_TOO_LARGE, f"a stream holds up to {limit} characters")
        if self.cut_by or self._was_cut or size > _SLICE_CHARS:
            self._release_unused()
            self._quotas.reserve(self.owner.agent, size)
            self._reserved += size

    def _release_unused(self) -> None:
        # Before the cut, a large chunk is in memory only until it has been scanned.
        if not self.cut_by and not self._was_cut and self._reserved:
            self._release()

    def _open_channel(self, channel: str) -> None:
        if len(self._channels) > (limit := self._limits.channels):
            raise GatewayError(Code.TOO_MANY_CHANNELS, f"a stream has up to {limit} channels")
        self._value_scanner.check("`channel`", channel, names.LABEL, knowing=self.scanner)
        self._channels[channel] = True

    def _join_surrogates(self, text: str, channel: str) -> str:
        text = self._halves.pop(channel, "") + text
        if "\ud800" <= text[-1:] <= "\udbff":
            self._halves[channel], text = text[-1], text[:-1]
        return mend(text)

    def _scan(self, text: str | None, channel: str) -> None:
        """Scan more of a channel, or with None its end."""
        scanner = self.scanner
        source = self._turns or scanner
        try:
            pieces = source.close(channel) if text is None else source.feed(text, channel)
        except Exception as error:
            self.failure = scan_failure(error)
            return
        if scanner.finding_count and learned_count(scanner) > self._learned:
            self._learned = learned_count(scanner)
            if self._on_learned:
                self._on_learned(scanner)
        if self.recalled:
            return
        if len(pieces) == 1 and isinstance(clean := pieces[0], str) and clean == text:
            self._emit(clean, channel, as_sent=not self._held_since)
            return
        self._time_hold(channel)
        sent, withheld, _ = self._gate.feed(pieces)
        self._emit(sent, channel)
        if withheld:
            self._act()
            self._emit(withheld, channel)
        if self._stall:
            self._stall.cancel()
        if self._on_risk == "block" and held_findings(self.scanner):
            self._stall = asyncio.get_running_loop().call_later(STALL_S, self._block_stalled)

    def _block_stalled(self) -> None:
        held = held_findings(self.scanner)
        if self._on_stall and not (self.retired or self.failure) and self._gate.would_block(held):
            self._gate.weigh(held)
            self._act()
            self._on_stall(self)

    def _found(self, finding: Finding) -> None:
        self._observer.found(finding, self._id)
        on_risk = self._gate.action if self._gate.is_due else "redact"
        action = action_for(finding, on_risk, self.lender)
        self._value_scanner.findings.recorder.record(self._origin(), Sighting(finding, action))

    def _time_hold(self, channel: str) -> None:
        if self.scanner.held(channel):
            self._held_since.setdefault(channel, time.perf_counter())
        elif (since := self._held_since.pop(channel, None)) is not None:
            self._observer.held(time.perf_counter() - since)

    def _act(self) -> None:
        self._forwards_until = 0
        if self._gate.action == "block":
            self.failure = self.failure or blocked(self._gate.rules)
        elif not self.cut_by:
            self.cut_by = self._gate.rules
            self.cut_is_pending = True

    def _emit(self, text: Scanned, channel: str, *, as_sent: bool = False) -> None:
        if self._replay:
            if (unlogged_part := self._replay.unlogged_part(text, channel)) is None:
                self._mismatch()
                return
            text = unlogged_part
        if self._remainders:
            text, as_sent = self._without_remainder(text, channel), False
        if not text or self.failure:
            return
        # A replay's scanner may know other values, and so hold other text when the cut comes.
        # The log decides where the cut fell.
        if self.cut_by or self._was_cut:
            self.rest.setdefault(channel, StringIO(newline="")).write(text)
        elif self.lender and (self.lender.unsaved or self.awaiting_loans):
            self.awaiting_loans.append((text, channel))
        else:
            self._append(text, channel, as_sent)

    def release_handles(self) -> None:
        """Send the text that waited, now that its loans are stored."""
        pieces, self.awaiting_loans = self.awaiting_loans, []
        for text, channel in pieces:
            self._append(text, channel, False)

    def _append(self, text: Scanned, channel: str, as_sent: bool) -> None:
        if self.log.writer == self.name:
            self.log.append(text, channel, commit_first=self._is_informed and not as_sent)
            if self.log.length == 1 and self.turn == 1:
                self._observer.first_token(self._id, self.direction)

    def _mismatch(self) -> None:
        self.failure = self.failure or GatewayError(
            Code.REPLAY_MISMATCH, "the text that was sent again differs from what was delivered"
        )


def resume_required(why: str) -> GatewayError:
    return GatewayError(
        Code.RESUME_REQUIRED, f"{why}; repeat `open` or `accept`, then continue at `next_seq`"
    )


def _rejected() -> GatewayError:
    return resume_required("a chunk was rejected")


def blocked(rules: Iterable[str]) -> GatewayError:
    return GatewayError(Code.BLOCKED, f"blocked by a finding of {', '.join(dict.fromkeys(rules))}")


def over_budget(max_chars: int) -> Refusal:
    return Refusal(
        "budget",
        f"the request is over the callee's budget of {max_chars} characters",
        "send less, or put the bulk on the blackboard and name it in `keys`",
    )
