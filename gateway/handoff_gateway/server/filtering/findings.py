"""Puts what a guard finds on record, and makes it obey the allowlist."""

from handoff_filters import Finding, Scanner
from handoff_filters.messages import Guard
from handoff_gateway.core.findings.records import RISK_ACTIONS, Action, Origin, Sighting
from handoff_gateway.core.findings.service import Findings
from handoff_gateway.protocol.codec import mend

_MAX_CALL_CHARS = 200
_ACTIONS: dict[str, Action] = {**RISK_ACTIONS, "handle": "handle", "passed": "passed"}


def watch(findings: Findings, origin: Origin, guard: Guard) -> None:
    scanner = findings.prepare(guard.scanner, guard.policy.on_risk)
    if guard.hider:  # Only now, since an allowed value is not to be hidden.
        guard.hider.declare_restored(scanner)
    scanned: Origin | None = None

    def report(finding: Finding, outcome: str) -> None:
        nonlocal scanned
        scanned = scanned or with_scanned_call(origin, scanner)
        # A relay that only observes has passed the value on.
        seen = Sighting(finding, _ACTIONS[outcome], exposed=outcome == "observe")
        findings.recorder.record(scanned, seen)

    guard.report = report


def with_scanned_call(origin: Origin, scanner: Scanner) -> Origin:
    """A call's path is the client's text, and may repeat a value."""
    if origin.call is None:
        return origin
    return origin._replace(call=scanner.fork().redact(mend(origin.call))[:_MAX_CALL_CHARS])
