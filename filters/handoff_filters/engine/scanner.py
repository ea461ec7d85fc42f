"""The multi-channel scanner: everything that one conversation says goes through one of these."""

from collections.abc import Container, Iterable, Mapping, Sequence
from typing import Any, TypeGuard, cast

from handoff_filters.engine.fastpath import FastPath
from handoff_filters.engine.findings import Finding, Piece, Scanned
from handoff_filters.engine.gate import REDACT_ONLY, RiskGate
from handoff_filters.engine.hidden import HiddenValue
from handoff_filters.engine.jsoncopy import JsonCopy, TooDeep
from handoff_filters.engine.known import KnownValues
from handoff_filters.engine.memory import ClientMemory, ScanMemory
from handoff_filters.engine.parts import Parts
from handoff_filters.engine.ruleset import RuleSource
from handoff_filters.engine.whole import WholeScan, shows_in
from handoff_filters.rules.rule import GUARDED

_MAX_FINDINGS = 1000  # Kept in `findings`. Later ones are only counted.


class TooManyChannels(ValueError):
    """A scanner was asked to open more channels than its `max_channels`."""


def hold_values(scanner: "Scanner") -> None:
    """Make a scanner keep each finding until its value has ended, or is too long to keep."""
    scanner._known.holds_values = True


def allow_values(scanner: "Scanner", allowed: Container[HiddenValue]) -> None:
    """Make a scanner pass these values as text. While there are any, it holds each to its end."""
    scanner._known.allowed = allowed


def is_allowed(scanner: "Scanner", text: str) -> bool:
    value = HiddenValue()
    value.extend(text)
    return bool(scanner._known.allowed) and value in scanner._known.allowed


def held_findings(scanner: "Scanner") -> list[Finding]:
    """Those that wait for their value's end, unless it may yet turn out to be an allowed one."""
    if scanner._known.allowed:
        return []
    return [found for it in scanner._channels.values() if (found := it.channel.held_finding)]


def learn_found(scanner: "Scanner", other: "Scanner") -> bool:
    """Teach a scanner what another has found, but not what it was given. True if any was new."""
    before = scanner._known.learned
    scanner._known.learn_found(other._known)
    return scanner._known.learned > before


def use_memory(scanner: "Scanner", memory: ScanMemory, client: str) -> None:
    """Make a scanner, but not its forks, spare the whole values that this client sent before."""
    scanner._memory = ClientMemory(memory, client, scanner.version)


def memory_of(scanner: "Scanner") -> ClientMemory | None:
    return scanner._memory


def redact_with_evidence(
    scanner: "Scanner", value: Any, gate: RiskGate
) -> tuple[Any, set[str], str]:
    """What `redact_json` returns, the texts with a hit, and the values that were sought.

    In any other text no rule fired, even at an allowed value, and none of those values stands.
    """
    clean, hits, scan = scanner._redact_json(value, gate)
    return clean, hits, scan.sought


def learned_count(scanner: "Scanner") -> int:
    return scanner._known.learned


def scan_count(scanner: "Scanner") -> int:
    """How many channels and whole values a scanner has begun. Hindsight ends with each."""
    return scanner._scans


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
        self._channels: dict[str, FastPath] = {}
        self._known = KnownValues()
        if values or guarded:
            self._known.declare(values)
            self._known.declare(guarded, GUARDED)
        self._memory: ClientMemory | None = None
        self._scans = 0

    def __getstate__(self) -> dict[str, Any]:
        if self._channels:
            raise TypeError("close every channel of a scanner before pickling it")
        return {**vars(self), "_memory": None}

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
        return twin

    def feed(self, text: str, channel: str = "") -> Sequence[Piece]:
        """Return, in order, the text now safe to send and a finding in place of each secret."""
        path = self._channels.get(channel) or self._open(channel)
        return (text,) if path.passes(text) else self._record(path.feed(text))

    def passes(self, text: str, channel: str = "") -> TypeGuard[Scanned]:
        """Take a token that is plainly safe to send as it is. If not, it is yet to be fed."""
        path = self._channels.get(channel)
        return path is not None and path.passes(text)

    def _open(self, name: str) -> FastPath:
        if len(self._channels) >= self._max_channels:
            raise TooManyChannels(f"more than {self._max_channels} channels are open")
        self._scans += 1
        path = self._channels[name] = FastPath(name, self._source.rules, self._known, self._strict)
        return path

    def close(self, channel: str = "") -> Sequence[Piece]:
        """End a channel normally, and return the rest of it. To abort, drop the scanner."""
        closing = self._channels.pop(channel, None)
        return self._record(closing.feed("", final=True)) if closing else ()

    def _record(self, pieces: Sequence[Piece]) -> Sequence[Piece]:
        for piece in pieces:
            if isinstance(piece, Finding):
                self.finding_count += 1
                if len(self.findings) < _MAX_FINDINGS:
                    self.findings.append(piece)
        return pieces

    def redact(self, text: str, *, gate: RiskGate = REDACT_ONLY) -> Scanned:
        """Redact a whole value, with the strict profile and with hindsight."""
        clean: Scanned = self.redact_json(text, gate=gate)
        return clean

    def redact_json(self, value: Any, *, gate: RiskGate = REDACT_ONLY) -> Any:
        """Return a redacted copy of parsed JSON. A key is scanned, and is its value's context.

        What is found in one string is hidden in all of them.
        """
        return self._redact_json(value, gate)[0]

    def _redact_json(self, value: Any, gate: RiskGate) -> tuple[Any, set[str], WholeScan]:
        self._scans += 1
        scan, copy = WholeScan(self._source.rules, self._known, self._memory), JsonCopy(value)
        changes = scan.changes(copy.texts, copy.contexts)
        clean = copy.changed((number, self._render(batches, gate)) for number, batches in changes)
        return clean, copy.revisited, scan

    def _render(self, batches: Iterable[list[Piece]], gate: RiskGate) -> Scanned:
        return Scanned("".join([gate.render(self._record(batch)) for batch in batches]))

    def hindsight(
        self, parts: Mapping[str, Sequence[str]], *, gate: RiskGate = REDACT_ONLY
    ) -> tuple[dict[str, list[Scanned]], list[Finding]]:
        """Scan redacted text again: strictly, and for every value found anywhere in it.

        Returns as many parts for each channel as it was given, and the new findings. Their
        positions count characters of the channel's joined parts.
        """
        names, texts = list(parts), [Parts(channel) for channel in parts.values()]
        revised, found = {name: list(parts[name]) for name in names}, list[Finding]()
        scan = WholeScan(self._source.rules, self._known)
        for number, batches in scan.changes(texts, [""] * len(names), names):
            findings = [it for batch in batches for it in batch if isinstance(it, Finding)]
            edits = ((it.start, it.end, gate.stand_in(it)) for it in findings)
            revised[names[number]] = texts[number].replaced(edits)
            found += findings
        return cast(dict[str, list[Scanned]], revised), found
