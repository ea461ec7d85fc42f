"""The multi-channel scanner: everything that one conversation says goes through one of these."""

from bisect import bisect_right
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from itertools import accumulate, chain
from typing import Any, TypeGuard

from handoff_filters.engine.channel import MAX_PASSED, Channel
from handoff_filters.engine.findings import Finding, Piece, Scanned, render
from handoff_filters.engine.gate import REDACT_ONLY, RiskGate
from handoff_filters.engine.hidden import HiddenValue
from handoff_filters.engine.known import KnownValues
from handoff_filters.engine.pacing import checkpoint
from handoff_filters.engine.ruleset import RuleSource
from handoff_filters.engine.whole import WholeScan, shows_in
from handoff_filters.rules.rule import GUARDED

_MAX_FINDINGS = 1000  # Kept in `findings`. Later ones are only counted.
_MAX_DEPTH = 100  # Of JSON: far inside Python's recursion limit.
_SMALL_CHUNK = 96  # Up to this length, the table beats the fixed cost of a full scan.

# In {"name": "DB_PASSWORD", "value": "..."}, the name is the value's context.
_NAME_FIELDS = ("name", "Name", "key", "Key")


class TooManyChannels(ValueError):
    """A scanner was asked to open more channels than its `max_channels`."""


class TooDeep(ValueError):
    """JSON is nested more deeply than a scanner walks."""


def hold_values(scanner: "Scanner") -> None:
    """Make a scanner keep each finding until its value has ended, or is too long to keep."""
    scanner._known.holds_values = True


def allow_values(scanner: "Scanner", allowed: Container[HiddenValue]) -> None:
    """Make a scanner pass these values as text. While there are any, it holds each to its end."""
    scanner._known.allowed = allowed


def learn_found(scanner: "Scanner", other: "Scanner") -> bool:
    """Teach a scanner what another has found, but not what it was given. True if any was new."""
    before = scanner._known.learned
    scanner._known.learn_found(other._known)
    return scanner._known.learned > before


def learned_count(scanner: "Scanner") -> int:
    return scanner._known.learned


def shows_known_value(scanner: "Scanner", text: str) -> bool:
    """A quick search, which finds nothing new and records nothing."""
    return shows_in(scanner._known, text)


def explain_failure(error: Exception) -> tuple[str, str]:
    """The error code and the message for what a scanner raised. Neither quotes the text."""
    if isinstance(error, TimeoutError):
        return "rule_timeout", "a custom rule took too long to match; simplify its pattern"
    if isinstance(error, TooDeep):
        return "too_deep", str(error)
    if isinstance(error, TooManyChannels):
        return "too_many_channels", str(error)
    return "internal", f"the scanner failed ({type(error).__name__})"


class Scanner:
    """Scans any number of named channels, which share what is learned in any of them.

    Get one from `Redactor.scanner`. It is for one thread at a time. With no channel open it can
    be pickled, and the pickle then holds its known values.
    """

    def __init__(
        self,
        source: RuleSource,
        values: Iterable[str] = (),
        guarded: Iterable[str] = (),
        strict: bool = False,
        max_channels: int = 256,
    ) -> None:
        self.findings: list[Finding] = []
        self.finding_count = 0
        self._source = source
        self._strict = strict
        self._max_channels = max_channels
        self._channels: dict[str, Channel] = {}
        self._known = KnownValues()
        self._known.declare(values)
        self._known.declare(guarded, GUARDED)
        self._initials = self._known.initials
        self._rows: Sequence[tuple[int, ...]] = ()
        self._ends: Sequence[tuple[int, ...]] = ()

    def __getstate__(self) -> dict[str, Any]:
        if self._channels:
            raise TypeError("close every channel of a scanner before pickling it")
        return {**vars(self), "_rows": (), "_ends": ()}

    @property
    def version(self) -> str:
        """The `Redactor.version` of its rules."""
        return self._source.version

    @property
    def channels(self) -> list[str]:
        """The names of the open channels."""
        return list(self._channels)

    def held(self, channel: str = "") -> int:
        """How many characters of a channel are waiting for more input."""
        return self._channels[channel].held if channel in self._channels else 0

    def declare(self, values: Iterable[str]) -> None:
        """Redact these values from now on. Raises ValueError for one under 6 characters."""
        self._known.declare(values)

    def learn_from(self, other: "Scanner") -> None:
        """Redact, from now on, the values that another scanner has found or been given."""
        self._known.update(other._known)

    def finds_declared(self, text: str) -> bool:
        """Whether the text holds a declared or guarded value, in any of its spellings."""
        return self._known.declared_in(text)

    def fork(self, *, strict: bool = False) -> "Scanner":
        """A scanner with no channels or findings, that starts with a copy of the known values."""
        twin = Scanner(self._source, strict=strict or self._strict, max_channels=self._max_channels)
        twin._known = self._known.copy()
        twin._initials = twin._known.initials
        return twin

    def feed(self, text: str, channel: str = "") -> Sequence[Piece]:
        """Return, in order, the text now safe to send and a finding in place of each secret."""
        return (text,) if self.passes(text, channel) else self._scan(text, channel)

    def passes(self, text: str, channel: str = "") -> TypeGuard[Scanned]:
        """Take a token that is plainly safe to send as it is. If not, it is yet to be fed."""
        # Nearly every token takes this path, so it is kept in one piece and calls nothing.
        current = self._channels.get(channel)
        if current is None or (state := current.idle_state) is None or self._initials:
            return False
        if not 0 < len(text) <= _SMALL_CHUNK:
            return False
        rows = self._rows
        try:
            for byte in text.encode():
                state = rows[state][byte]
        except UnicodeEncodeError:
            return False  # A lone surrogate, which the full scan can take.
        if self._ends[state]:
            return False
        current.idle_state = state
        current.passed = passed = current.passed + text
        if len(passed) > MAX_PASSED:
            current.absorb()
        return True

    def _scan(self, text: str, name: str) -> Sequence[Piece]:
        channel, search = self._channels.get(name), self._source.rules.search
        if channel is None:
            if len(self._channels) >= self._max_channels:
                raise TooManyChannels(f"more than {self._max_channels} channels are open")
            channel = Channel(name, self._source.rules, self._known, self._strict)
            self._channels[name] = channel
            if not search.has_prefilter:  # One chunk is no reason to build it.
                return self._record(channel.feed(text))
        if not 0 < len(text) <= _SMALL_CHUNK:
            return self._record(channel.feed(text))
        prefilter = search.prefilter
        self._rows, self._ends = prefilter.sticky_rows, prefilter.ends
        if (ready := channel.feed_quickly(text, prefilter)) is not None:
            return (Scanned(ready),) if ready else ()
        pieces = self._record(channel.feed(text))
        channel.resume_fast_path(prefilter)
        return pieces

    def close(self, channel: str = "") -> Sequence[Piece]:
        """End a channel normally, and return the rest of it. To abort, drop the scanner."""
        closing = self._channels.pop(channel, None)
        return self._record(closing.feed("", final=True)) if closing else ()

    def _record(self, pieces: list[Piece]) -> list[Piece]:
        for piece in pieces:
            if isinstance(piece, Finding):
                self.finding_count += 1
                if len(self.findings) < _MAX_FINDINGS:
                    self.findings.append(piece)
        return pieces

    def redact(self, text: str, *, gate: RiskGate = REDACT_ONLY) -> Scanned:
        """Redact a whole value, with the strict profile and with hindsight."""
        scan = WholeScan(self._source.rules, self._known)
        scan.first(text)
        return self._render(scan.final(text), gate)

    def redact_json(self, value: Any, *, gate: RiskGate = REDACT_ONLY) -> Any:
        """Return a redacted copy of parsed JSON. A key is scanned, and is its value's context.

        What is found in one string is hidden in all of them.
        """
        scan = WholeScan(self._source.rules, self._known)
        copy = _map_json(value, lambda text, context: render(scan.first(text, context)))
        if not scan.has_findings:
            return copy
        del copy
        return _map_json(value, lambda text, context: self._render(scan.final(text, context), gate))

    def _render(self, batches: Iterable[list[Piece]], gate: RiskGate) -> Scanned:
        return Scanned("".join([gate.render(self._record(batch)) for batch in batches]))

    def hindsight(
        self, parts: Mapping[str, Sequence[str]], *, gate: RiskGate = REDACT_ONLY
    ) -> tuple[dict[str, list[Scanned]], list[Finding]]:
        """Scan redacted text again: strictly, and for every value found anywhere in it.

        Returns as many parts for each channel as it was given, and the new findings. Their
        positions count characters of the channel's joined parts.
        """
        texts = {name: "".join(channel) for name, channel in parts.items()}
        scan = WholeScan(self._source.rules, self._known)
        for name, text in texts.items():
            scan.first(text, channel=name)
        found = {
            name: [it for it in chain(*scan.final(text, channel=name)) if isinstance(it, Finding)]
            for name, text in texts.items()
        }
        revised = {name: _revise(parts[name], texts[name], found[name], gate) for name in parts}
        return revised, [finding for findings in found.values() for finding in findings]


def _map_json(
    value: Any, redact: Callable[[str, str], str], context: str = "", depth: int = 0
) -> Any:
    """A copy of parsed JSON, with each text put through `redact` along with its context."""
    if depth > _MAX_DEPTH:
        raise TooDeep(f"JSON is nested more than {_MAX_DEPTH} levels deep")
    if isinstance(value, str):
        return redact(value, context)
    checkpoint()
    if isinstance(value, dict):
        return _map_object(value, redact, depth + 1)
    if isinstance(value, list | tuple):
        return [_map_json(item, redact, context, depth + 1) for item in value]
    if value is None or isinstance(value, bool | float):
        return value
    if isinstance(value, int):
        if abs(value) < 100_000:  # Too short to be a password or a known value.
            return value
        redacted = redact(str(value), context)
        return value if redacted == str(value) else redacted
    raise TypeError(f"{type(value).__name__} is not a JSON type")


def _map_object(
    entries: dict[Any, Any], redact: Callable[[str, str], str], depth: int
) -> dict[Any, Any]:
    redacted: dict[Any, Any] = {}
    copies = 1
    for key, value in entries.items():
        name = unique = _map_json(key, redact, "", depth)
        while unique in redacted or (name != key and unique in entries):
            copies += 1
            unique = f"{name} ({copies})"
        if key in ("value", "Value"):
            name = next((entries[f] for f in _NAME_FIELDS if isinstance(entries.get(f), str)), name)
        # The opening quote is one that values do not use, so all of the value is inside it.
        redacted[unique] = _map_json(value, redact, f'"{str(name)[-64:]}": «', depth)
    return redacted


def _revise(
    parts: Sequence[str], text: str, findings: list[Finding], gate: RiskGate
) -> list[Scanned]:
    """Remove each value from the parts, and put its stand-in in the part where it starts."""
    ends = list(accumulate(map(len, parts)))
    markers: dict[int, list[Finding]] = {}
    for finding in findings:
        markers.setdefault(bisect_right(ends, finding.start), []).append(finding)
    revised, position = [], 0
    for number, end in enumerate(ends):
        checkpoint()
        kept: list[str] = []
        for finding in markers.get(number, ()):
            kept += text[position : finding.start], gate.stand_in(finding)
            position = finding.end
        revised.append(Scanned("".join(kept) + text[position:end]))
        position = max(position, end)
    return revised
