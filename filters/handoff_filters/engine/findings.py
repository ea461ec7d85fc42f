"""What the scanner hands out: text that is safe to send, and findings."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NewType

from handoff_filters.engine.hidden import HiddenValue
from handoff_filters.rules.rule import Confidence

Scanned = NewType("Scanned", str)
"""Text that has been through the scanner. Only this package makes it."""

MARKER_OPENING = "[REDACTED:"


class _ValueSlot:
    """Not a field, so that `repr`, `==` and `asdict` know nothing of it."""

    __slots__ = ("_value",)
    _value: HiddenValue


@dataclass(slots=True)
class Finding(_ValueSlot):
    """One redacted value: its rule and place, never the value itself.

    `start` and `end` count characters of the channel's input. A finding is handed out as soon as
    it is certain, so `end` keeps growing until the value is over.
    """

    rule: str
    confidence: Confidence
    channel: str
    start: int
    end: int

    @property
    def marker(self) -> Scanned:
        """The text that stands in for the value."""
        return Scanned(f"{MARKER_OPENING}{self.rule}]")

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.rule, self.confidence, self.channel, self.start, self.end)


def attach_value(finding: _ValueSlot, value: HiddenValue) -> None:
    finding._value = value


def value_of(finding: Finding) -> HiddenValue | None:
    """The value behind a finding that a scanner made. A copy or a pickle has none."""
    return getattr(finding, "_value", None)


Piece = Scanned | Finding


def render(pieces: Iterable[Piece]) -> Scanned:
    """Join a scanner's output, with each finding's marker in line."""
    return Scanned("".join([p.marker if isinstance(p, Finding) else p for p in pieces]))


class RiskMeter:
    """Adds findings up: one of high confidence, or `low_findings` low ones, call for action."""

    __slots__ = ("_allowance",)

    def __init__(self, low_findings: int = 3) -> None:
        if low_findings < 1:
            raise ValueError("low_findings must be at least 1")
        self._allowance = low_findings

    def add(self, finding: Finding) -> bool:
        """Count a finding. True from the moment that the risk action is due."""
        self._allowance = 0 if finding.confidence == "high" else self._allowance - 1
        return self._allowance <= 0
