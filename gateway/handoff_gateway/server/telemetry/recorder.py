"""The observer that keeps this process's numbers, and passes a stream's moments to the tracer."""

from collections.abc import Callable

from handoff_filters import Finding
from handoff_filters.messages import ScanObserver
from handoff_gateway.core.direction import Direction
from handoff_gateway.core.handoffs.record import Handoff
from handoff_gateway.core.observer import Observer
from handoff_gateway.server.telemetry.totals import Totals

Attributes = dict[str, str | int | bool]


class Recorder(Observer):
    def __init__(self) -> None:
        super().__init__()
        self.upstreams: dict[tuple[str, str], ScanObserver] = {}  # By upstream and direction.
        # Takes a handoff's id, an event's name and its attributes.
        self.note: Callable[[str, str, Attributes], None] = lambda *_: None
        self._totals = Totals()

    def held(self, seconds: float) -> None:
        self._totals.histogram("hold").observe(seconds)

    def relayed(self, seconds: float) -> None:
        self._totals.histogram("relay_latency").observe(seconds)

    def committed(self, seconds: float) -> None:
        self._totals.histogram("commit").observe(seconds)

    def lagged(self, seconds: float) -> None:
        self._totals.histogram("event_loop_lag").observe(seconds)

    def first_token(self, handoff_id: str, direction: Direction) -> None:
        self.note(handoff_id, "first_token", {"handoff.stream": direction.value})

    def found(self, finding: Finding, handoff_id: str | None = None) -> None:
        super().found(finding)
        if handoff_id:
            attributes: Attributes = {
                "handoff.rule": finding.rule,
                "handoff.confidence": finding.confidence,
            }
            self.note(handoff_id, "finding", attributes)

    def changed(self, old: Handoff | None, new: Handoff) -> None:
        if old is None:
            self._totals.count("opened", new.envelope.mode)
        for direction, rules in new.new_cuts(old):
            self._totals.count("cutovers")
            attributes: Attributes = {
                "handoff.stream": direction.value,
                "handoff.rules": ",".join(rules),
            }
            self.note(new.id, "cutover", attributes)
        if new.verdict and not (old and old.verdict):
            self._totals.count("outcomes", new.state)

    def totals(self) -> Totals:
        """A copy of all that this process has counted."""
        totals = Totals.of([self._totals])
        totals.count("chunks", amount=self.chunks)
        for where, seen in ((None, self), *self.upstreams.items()):
            totals.count("scanned_characters", amount=seen.scanned_chars)
            totals.count("cutovers", amount=seen.cutovers)
            for kind, size in seen.unscanned.items():
                totals.count("unscanned_bytes", kind, amount=size)
            if where:
                totals.count("upstream_unscanned_bytes", *where, amount=seen.unscanned_bytes)
            for rule, count in list(seen.findings.items()):  # A thread may be scanning a body.
                totals.count("findings", rule, amount=count)
                if where:
                    totals.count("upstream_findings", *where, rule, amount=count)
        return totals
