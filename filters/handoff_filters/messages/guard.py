"""One direction of one exchange: its scanner, its open channels and its risk gate.

A channel's text passes through here as deltas. It is remembered only where it will be needed: to
make an event that repeats it agree, to tell when a call is whole, or to seal a cutover.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from handoff_filters import Finding, Redactor, Scanned, render
from handoff_filters.dialects.exemptions import ADDRESS, Exemptions
from handoff_filters.dialects.spec import Dialect, StreamAborted
from handoff_filters.engine import (
    STALL_S,
    Piece,
    RiskGate,
    checkpoint,
    explain_failure,
    held_findings,
    redact_with_evidence,
    scan_count,
)
from handoff_filters.engine.narrowing import Scope, narrowed
from handoff_filters.messages.numbers import JsonText
from handoff_filters.messages.restoring import Incomplete, OpenCall, Restorer, Trip
from handoff_filters.messages.signed import SignedTexts
from handoff_filters.rules.encoded import spellings

_MAX_CHANNELS = 256
_MAX_TENTATIVE = 1000  # Findings.
# The scanner's channel for a text that comes in one piece. The others are numbered.
_WHOLE = "whole"
# What a kept string, and a kept channel, cost beyond their characters.
_PIECE_COST, _CHANNEL_COST = 8, 64


class ScanObserver:
    """Counts what scanning has seen. It may be called from a thread, and never gets a value."""

    def __init__(self) -> None:
        # Plain numbers that are read on demand, since a call per token would cost too much.
        self.scanned_chars = 0
        self.pieces = 0  # Of streamed text, usually a token each.
        self.unscanned_bytes = 0
        self.unscanned: Counter[str] = Counter()  # The same bytes, by why they passed.
        self.cutovers = 0
        self.findings: Counter[str] = Counter()

    def found(self, finding: Finding, handoff_id: str | None = None) -> None:
        self.findings[finding.rule] += 1

    def passed(self, kind: str, size: int) -> None:
        """Bytes have gone through that the rules did not see."""
        if size:
            self.unscanned_bytes += size
            self.unscanned[kind] += size


@dataclass(frozen=True)
class Policy:
    """How one direction of a relay, or a room, is scanned."""

    redactor: Redactor
    observer: ScanObserver = field(default_factory=ScanObserver)
    on_risk: str = "redact"
    low_findings: int = 3
    block_binary: bool = False
    whole_messages: bool = False
    join_ms: int = 250  # How long a message may wait for the next. 0 joins nothing by position.
    dialect: Dialect | None = None
    # The vault's values, which the other side must never see.
    guarded: tuple[str, ...] = field(default=(), repr=False)
    max_event_bytes: int = 16 * 2**20
    max_body_bytes: int = 64 * 2**20
    # These have a meaning only between a client and its upstream: "requests" or "responses".
    direction: str | None = None
    unscanned_as: str = "scan"  # The setting that has turned scanning off, if one has.
    exemptions: Exemptions = field(default_factory=Exemptions)
    signed: SignedTexts | None = None
    trip: Trip | None = None  # With one, values become handles and come back in local calls.
    # The client's way to an address, or None if it is not the upstream's.
    relocate: Callable[[str], str | None] = lambda _: None
    on_unknown_json: Callable[[], object] = lambda: None


@dataclass(eq=False)
class Channel:
    """One text that is open in a guard, such as a reply or a tool call's arguments."""

    id: str
    name: str
    call: bool  # Whether it is part of a tool call.
    # A later event may give the whole text again.
    repeated: bool
    is_kept: bool
    received: list[str] = field(default_factory=list, repr=False)
    sent: list[str] = field(default_factory=list)
    # The redacted text before the cut, and from it on.
    before: list[str] = field(default_factory=list)
    rest: list[str] = field(default_factory=list)
    # Characters fed in as context, which must not come out.
    skip: int = 0
    has_pointer: bool = False
    scanned_chars: int = 0
    json: JsonText | None = None  # For a call's arguments.
    may_be_signed: bool = False
    local_call: OpenCall | None = None  # The restorer holds its text, in the scanner's place.


@dataclass(frozen=True)
class Cut:
    """A reply that was cut over, ready to be sealed."""

    pointer: str
    # Each channel's redacted text before the cut, and from it on.
    parts: dict[str, list[str]]
    findings: list[Finding]
    scanned_chars: int


@contextmanager
def scanning() -> Iterator[None]:
    """A scanner's failure aborts the stream, and must not be taken for the network's."""
    try:
        yield
    except (TimeoutError, ValueError) as error:
        raise _aborted(error) from None


def _aborted(error: Exception) -> StreamAborted:
    code, message = explain_failure(error)
    return StreamAborted(code, message, 502 if code.startswith("too_") else 500)


class Guard:
    """Takes the texts and whole values of one direction through a scanner and a risk gate."""

    def __init__(self, policy: Policy, new_pointer: Callable[[], str] | None = None) -> None:
        self.policy = policy
        self.scanner = policy.redactor.scanner(
            guarded=policy.guarded, max_channels=_MAX_CHANNELS + 1
        )
        self.observer = policy.observer
        # Replies that ended after a cutover. The caller stores them before it sends their end.
        self.cuts: list[Cut] = []
        self.blocked: StreamAborted | None = None
        # The JSON-RPC request that the stream answers, whose id an error must carry.
        self.json_rpc_request: dict[str, Any] | None = None
        # The reasoning that ended last, as received, until its signature comes.
        self.unsigned = ""
        self._new_pointer = new_pointer if policy.on_risk == "cutover" else None
        self._only_redacts = self._new_pointer is None
        self._open: dict[str, Channel] = {}
        self._opened = self._dropped_scans = 0
        self._ended: dict[str, str] = {}  # What each ended channel sent, by what it received.
        self._ended_chars = 0
        # Gets each finding once, with what became of it: a risk action, "handle" or "passed".
        self.report: Callable[[Finding, str], None] = lambda *_: None
        self.hider = policy.trip if policy.direction == "requests" else None
        self.restorer: Restorer | None = None
        if policy.trip and not self.hider:
            self.restorer = Restorer(
                policy.trip,
                policy.redactor,
                self.scanner,
                self._found_in_call,
                policy.max_body_bytes,
            )
        self._begin_reply()

    def _begin_reply(self) -> None:
        self.pointer: str | None = None
        if not self.blocked:  # A block lasts for the rest of the exchange.
            is_possible = self._new_pointer or self.policy.on_risk != "cutover"
            action = self.policy.on_risk if is_possible else "redact"
            handle_for = self.hider.stand_in if self.hider else None
            self._gate = RiskGate(action, self.policy.low_findings, self._found, handle_for)
        self._findings: list[Finding] = []
        self._channels: list[Channel] = []
        self._names: Counter[str] = Counter()
        self._memory_left = self.policy.max_body_bytes
        self._has_found = False

    @scanning()
    def open(
        self, name: str, *, call: bool = False, repeated: bool = False, context: str = ""
    ) -> Channel:
        if len(self._open) >= _MAX_CHANNELS:
            raise StreamAborted(
                "too_many_channels", f"more than {_MAX_CHANNELS} texts are open at once"
            )
        self._opened += 1
        self._memory_left -= _CHANNEL_COST
        self._names[name] += 1
        count = self._names[name]
        label = f"{name}-{count}" if count > 1 else "" if name == "text" else name
        may_be_signed = name == "reasoning" and self.policy.signed is not None
        is_kept = call or repeated or may_be_signed or self._new_pointer is not None
        channel = Channel(str(self._opened), label, call, repeated, is_kept)
        channel.may_be_signed = may_be_signed
        channel.json = JsonText() if name == "arguments" else None
        self._open[channel.id] = channel
        if self._new_pointer and self._memory_left > 0:
            self._channels.append(channel)
        if context:
            channel.skip = len(context) - len(render(self.scanner.feed(context, channel.id)))
        return channel

    def feed(self, channel: Channel, text: str) -> str:
        """Return the text to send now, which may be empty."""
        self.observer.scanned_chars += len(text)
        self.observer.pieces += 1
        if channel.is_kept:
            self._memory_left -= len(text) + _PIECE_COST
            if self._memory_left > 0:
                channel.received.append(text)
            elif self.pointer:
                self._check_memory()
        try:  # `scanning`, without its cost for each token.
            if channel.local_call and self.restorer:
                return self.restorer.feed(channel.local_call, channel.id, text)
            pieces = self.scanner.feed(text, channel.id)
        except (TimeoutError, ValueError) as error:
            raise _aborted(error) from None
        # Nearly every token gives no piece or one clean one, which can skip the gate.
        if not pieces:
            return ""
        if len(pieces) == 1 and self._only_redacts and not channel.skip:
            (safe,) = pieces
            if isinstance(safe, str):
                if channel.repeated and self._memory_left > 0:
                    channel.sent.append(safe)
                if channel.json:
                    channel.json.read(safe)
                return safe
        return self._deliver(channel, pieces)

    @scanning()
    def close(self, channel: Channel) -> str:
        """Return the rest of a channel's text."""
        tail = self._deliver(channel, self.scanner.close(channel.id))
        del self._open[channel.id]
        if channel.local_call and self.restorer:
            tail = self.restorer.close(channel.local_call, channel.id)
        elif channel.repeated and self._memory_left > 0:
            self._remember("".join(channel.received), "".join(channel.sent))
        if channel.may_be_signed:
            self.unsigned = "".join(channel.received) if self._memory_left > 0 else ""
        channel.scanned_chars = sum(map(len, channel.received))
        channel.received.clear()
        channel.sent.clear()
        return tail

    def end_reply(self) -> None:
        if self._open:
            return
        if self.pointer:
            self._check_memory()
            parts = {c.name: ["".join(c.before), "".join(c.rest)] for c in self._channels}
            scanned = sum(channel.scanned_chars for channel in self._channels)
            self.cuts.append(Cut(self.pointer, parts, self._findings, scanned))
        self._begin_reply()

    def as_sent(self, text: str) -> str | None:
        """What went out, if this is the whole text of a channel that has ended."""
        return self._ended.get(text)

    @property
    def is_hiding(self) -> bool:
        """Whether any text of this reply has been hidden, or is being held."""
        return self._has_found or any(self.scanner.held(channel) for channel in self._open)

    def redact(self, text: str) -> str:
        self.observer.scanned_chars += len(text)
        clean: str = self.redact_json(text)
        return clean

    def redact_bytes(self, data: bytes) -> bytes:
        """Scan text that may hold stray bytes, which stay as they are. May raise StreamAborted."""
        clean = self.redact(data.decode(errors="surrogateescape"))
        self.check()
        return clean.encode(errors="surrogateescape")

    @scanning()
    def redact_json(self, value: Any) -> Any:
        return self.scanner.redact_json(value, gate=self._gate)

    @scanning()
    def redact_with_evidence(self, value: Any) -> tuple[Any, set[str], str]:
        return redact_with_evidence(self.scanner, value, self._gate)

    @contextmanager
    def tentatively(self) -> Iterator[None]:
        """Count what is found within at the end, or never if Incomplete is what ends it."""
        gate, scans, held = self._gate, self.scans, list[Finding]()

        def hold(finding: Finding) -> None:
            held.append(finding)
            if len(held) > _MAX_TENTATIVE:
                raise Incomplete

        self._gate = RiskGate(on_finding=hold, handle_for=gate.stand_in)
        try:
            yield
        except Incomplete:
            held.clear()
            self._dropped_scans += self.scans - scans
        finally:
            self._gate = gate
            for finding in held:
                checkpoint()
                gate.weigh((finding,))

    @property
    def scans(self) -> int:
        """How many channels and whole values have been begun, and not given up."""
        return scan_count(self.scanner) - self._dropped_scans

    def stand_in(self, finding: Finding) -> str:
        """Count a finding in text that the caller keeps, and return what replaces it."""
        return self._gate.render([finding])

    @scanning()
    def redact_as_streamed(self, text: str) -> str:
        """Scan a whole text to the same result as its deltas would have had."""
        return self._gate.render([*self.scanner.feed(text, _WHOLE), *self.scanner.close(_WHOLE)])

    @scanning()
    def redact_pieces(self, pieces: Sequence[str], *, strict: bool) -> Sequence[str]:
        """Scan pieces of a whole value as one text. They stay as split unless it has a secret."""
        scanner = self.scanner.fork(strict=strict)
        # All are scanned before any is rendered, since a handle needs its whole value.
        scanned = [[*scanner.feed(piece)] for piece in pieces]
        scanned[-1] += scanner.close()
        clean: list[str] = [self._gate.render(each) for each in scanned]
        return clean if scanner.findings else pieces

    def narrow(self, scope: Scope) -> None:
        """Scan by fewer rules from now on. No channel may be open."""
        self.scanner = narrowed(self.scanner, scope)

    @scanning()
    def lets_pass(self, kind: str, text: str, *, if_no_key: bool = False) -> bool:
        """Whether an exempt text may pass as it is. If so, it is counted.

        Declared and vault values never do, nor the gateway's tokens. With `if_no_key`, nor does a
        vendor's key; a JWT does, since cursors and session addresses are often signed as one.
        """
        probe = narrowed(self.policy.redactor.scanner(), "formats" if if_no_key else "own")
        probe.redact(text)
        if self.scanner.finds_declared(text) or any(it.rule != "jwt" for it in probe.findings):
            return False
        self.observer.passed(kind, len(text))
        return True

    def address(self, url: str) -> str | None:
        """What to send for an address that the client will follow. None to scan it as text."""
        relocated = self.policy.relocate(url)
        return relocated if relocated and self.lets_pass(ADDRESS, url, if_no_key=True) else None

    @cached_property
    def vault_spellings(self) -> list[bytes]:
        """What to look for in content that is not scanned: each value, plain, in base64 or hex."""
        values = self.policy.guarded
        encoded = (spelling for value in values for spelling, _ in spellings(value))
        return [text.encode() for text in (*values, *encoded)]

    def holds_vault_value(self, data: bytes) -> bool:
        return any(spelling in data for spelling in self.vault_spellings)

    def binary(self, data: bytes, overlap: bytes = b"") -> None:
        """Let bytes that are not text pass unscanned, or raise StreamAborted."""
        if self.policy.block_binary:
            message = 'binary content cannot be scanned, and the relay has binary = "block"'
            raise StreamAborted("binary_frame", message)
        if self.holds_vault_value(overlap + data):
            raise StreamAborted("blocked", "binary content holds a credential from the vault", 422)
        self.observer.passed("binary", len(data))

    @property
    def stall_s(self) -> float | None:
        """If a block waits only for its value's end: the silence after which to `block_now`."""
        is_near = self._gate.action == "block" and self._gate.would_block(
            held_findings(self.scanner)
        )
        return STALL_S if is_near else None

    def block_now(self) -> None:
        self._gate.weigh(held_findings(self.scanner))
        self.check()

    def check(self) -> None:
        if self.blocked:
            raise self.blocked

    def _check_memory(self) -> None:
        if self._memory_left <= 0:
            raise StreamAborted(
                "stream_too_large", "the text to be stored is larger than max_body_bytes"
            )

    def _deliver(self, channel: Channel, pieces: Sequence[Piece]) -> str:
        gated = self._gate.feed(_past_context(channel, pieces) if channel.skip else pieces)
        sent: str = gated.sent
        if self._new_pointer and sent and self._memory_left > 0:
            channel.before.append(sent)
        if self._new_pointer and gated.withheld:
            if self.pointer is None:
                self.pointer = self._new_pointer()
                self.observer.cutovers += 1
            channel.rest.append(gated.withheld)
            # A tool call goes on past the cut, since its JSON must stay whole. It gets the pointer
            # only after a stand-in, where it is sure to be inside a string.
            if not channel.has_pointer and (gated.trigger or not channel.call):
                channel.has_pointer = True
                sent += f"{gated.trigger} [continued at {self.pointer}]"
            if channel.call:
                sent += gated.withheld.removeprefix(gated.trigger)
        if channel.json:
            sent = channel.json.mend(sent)
        if channel.repeated and self._memory_left > 0:
            channel.sent.append(sent)
        return sent

    def _found(self, finding: Finding) -> None:
        self._has_found = True
        self.observer.found(finding)
        self.report(finding, self._outcome(finding))
        if self._new_pointer and self._memory_left > 0:
            self._findings.append(finding)
        if self._gate.is_due and self._gate.action == "block" and not self.blocked:
            message = f"the relay blocked text that holds a credential ({finding.rule})"
            self.blocked = StreamAborted("blocked", message, 422)
            self._only_redacts = False

    def _outcome(self, finding: Finding) -> str:
        if self._gate.is_due or self._gate.action == "observe":
            return self._gate.action
        return "handle" if self.hider and self.hider.has_handle(finding) else "redact"

    def _found_in_call(self, finding: Finding, has_passed: bool) -> None:
        if has_passed:
            self.report(finding, "passed")  # The observer counts what was hidden.
        else:
            self._gate.weigh((finding,))

    def _remember(self, received: str, sent: str) -> None:
        if received and received not in self._ended:
            self._ended[received] = sent
            self._ended_chars += len(received) + _CHANNEL_COST
        # A repeat comes in one event, so text past an event's size will not be asked for.
        while self._ended_chars > self.policy.max_event_bytes:
            oldest = next(iter(self._ended))
            del self._ended[oldest]
            self._ended_chars -= len(oldest) + _CHANNEL_COST


def _past_context(channel: Channel, pieces: Sequence[Piece]) -> Iterator[Piece]:
    for piece in pieces:
        if isinstance(piece, Finding):
            yield piece
        else:
            yield Scanned(piece[channel.skip :])
            channel.skip = max(0, channel.skip - len(piece))
