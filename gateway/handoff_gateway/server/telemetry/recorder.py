"""The observer that keeps this process's numbers, and passes a stream's moments to the tracer."""

from collections.abc import Callable

from handoff_filters import Finding
from handoff_filters.messages import ScanObserver
from handoff_gateway.core.direction import Direction
from handoff_gateway.core.handoffs.record import Handoff
from handoff_gateway.core.observer import Observer, Place
from handoff_gateway.server.telemetry.totals import LABEL_SEPARATOR, Totals

Attributes = dict[str, str | int | bool]

MAX_ROOMS = 200  # Agents can make up rooms on an open gateway. Further ones share a name.


class Recorder(Observer):
    def __init__(self) -> None:
        super().__init__()
        self.upstreams: dict[tuple[str, str], ScanObserver] = {}  # By upstream and direction.
        # Takes a handoff's id, an event's name and its attributes.
        self.note: Callable[[str, str, Attributes], None] = lambda *_: None
        self._totals = Totals()
        self._rooms: set[str] = set()

    def held(self, seconds: float) -> None:
        self._totals.histogram("hold").observe(seconds)

    def relayed(self, seconds: float) -> None:
        self._totals.histogram("relay_latency").observe(seconds)

    def called(self, place: Place) -> None:
        self._totals.count("calls", self._label(place))

    def answered(self, place: Place, seconds: float) -> None:
        self._totals.histogram(self._label(place)).observe(seconds)

    def failed(self, place: Place) -> None:
        self._totals.count("call_errors", self._label(place))

    def _label(self, place: Place) -> str:
        kind, name = place
        if kind == "room" and name not in self._rooms:
            if len(self._rooms) < MAX_ROOMS:
                self._rooms.add(name)
            else:
                name = "(other)"
        return f"{kind}{LABEL_SEPARATOR}{name}"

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
                totals.count("chunks", amount=seen.pieces)
                totals.count("upstream_unscanned_bytes", *where, amount=seen.unscanned_bytes)
            for rule, count in list(seen.findings.items()):  # A thread may be scanning a body.
                totals.count("findings", rule, amount=count)
                if where:
                    totals.count("upstream_findings", *where, rule, amount=count)
        return totals
