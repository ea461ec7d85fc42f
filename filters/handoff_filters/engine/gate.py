"""The risk gate: the one place where findings become text, a cut or a block. It does no I/O.

A gate starts open, and each value that passes is replaced by its stand-in. Findings add up until
the risk action is due. The gate then closes at the next piece of a stream, and withholds that
piece and all that follow. Its owner stores them (a cut) or drops them (a block).
"""

from collections.abc import Callable, Iterable
from copy import copy
from typing import NamedTuple

from handoff_filters.engine.findings import Finding, Piece, RiskMeter, Scanned
from handoff_filters.engine.pacing import checkpoint

_CLOSING_ACTIONS = ("cutover", "review", "block")
# A block waits for the end of its value, so that the fingerprint is whole, but not through a
# silence of this length.
STALL_S = 0.5


class Gated(NamedTuple):
    """Pieces of a stream as text, divided where the gate closed."""

    sent: Scanned
    withheld: Scanned
    # If the gate has just closed at a value: its stand-in, with which `withheld` begins.
    trigger: str


class RiskGate:
    """Applies one risk action to one stream, reply or whole value.

    A clean token changes nothing here, so while the action is not due it may skip the gate.
    """

    def __init__(
        self,
        action: str = "redact",
        low_findings: int = 3,
        on_finding: Callable[[Finding], None] | None = None,
        handle_for: Callable[[Finding], str | None] | None = None,
    ) -> None:
        self.action = action
        self.is_due = False
        self.rules: tuple[str, ...] = ()  # Of the findings that count towards the action.
        self._is_closed = False
        self._meter = RiskMeter(low_findings)
        self._on_finding = on_finding
        self._handle_for = handle_for

    def stand_in(self, finding: Finding) -> Scanned:
        """The text that replaces a value, in streams and whole values alike."""
        handle = self._handle_for and self._handle_for(finding)
        return Scanned(handle) if handle else finding.marker

    def weigh(self, findings: Iterable[Finding]) -> bool:
        """Count and report findings. True once the action is due."""
        for finding in findings:
            if self.action in _CLOSING_ACTIONS and not self.is_due:
                if finding.rule not in self.rules:
                    self.rules += (finding.rule,)
                self.is_due = self._meter.add(finding)
            if self._on_finding:
                self._on_finding(finding)
        return self.is_due

    def would_block(self, findings: Iterable[Finding]) -> bool:
        return self.action == "block" and any(map(copy(self._meter).add, findings))

    def render(self, pieces: Iterable[Piece]) -> Scanned:
        """A whole value's text. Its findings may make the action due, but nothing is withheld."""
        return Scanned("".join([p if isinstance(p, str) else self._replace(p) for p in pieces]))

    def feed(self, pieces: Iterable[Piece]) -> Gated:
        """Take the next pieces of a stream."""
        sent: list[str] = []
        withheld: list[str] = []
        trigger = ""
        for piece in pieces:
            text = piece if isinstance(piece, str) else self._replace(piece)
            if self.is_due and text and not self._is_closed:
                self._is_closed = True
                trigger = "" if isinstance(piece, str) else text
            (withheld if self._is_closed else sent).append(text)
        return Gated(Scanned("".join(sent)), Scanned("".join(withheld)), trigger)

    def _replace(self, finding: Finding) -> Scanned:
        checkpoint()
        self.weigh((finding,))
        return self.stand_in(finding)


REDACT_ONLY = RiskGate()  # It never changes, so scans may share it.
