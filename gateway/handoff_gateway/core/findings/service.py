"""One node's findings, wired together."""

from collections.abc import Callable

from handoff_filters import Scanner
from handoff_filters.engine import allow_values, hold_values
from handoff_gateway.config import Config
from handoff_gateway.core.audit import Audit
from handoff_gateway.core.background import Background
from handoff_gateway.core.bus import Bus
from handoff_gateway.core.findings.alerts import Alerts
from handoff_gateway.core.findings.allowlist import Allowlist
from handoff_gateway.core.findings.recorder import FindingRecorder
from handoff_gateway.core.findings.repository import FindingRepository
from handoff_gateway.core.secret import Secret
from handoff_gateway.store.contract import Store


class Findings:
    """The recorder, the stored records, the allowlist and the alerts."""

    def __init__(
        self,
        store: Store,
        bus: Bus,
        background: Background,
        audit: Audit,
        secret: Secret,
        config: Callable[[], Config],
        clock: Callable[[], float],
    ) -> None:
        self.alerts = Alerts(store, background, secret, config, clock)
        self.repository = FindingRepository(store, self.alerts, secret, config, clock)
        self.recorder = FindingRecorder(self.repository, background, secret, clock)
        self.allowlist = Allowlist(store, bus, background, audit, secret, clock)

    def prepare(self, scanner: Scanner, on_risk: str = "redact") -> Scanner:
        """Make a scanner obey the allowlist, and give it back."""
        allow_values(scanner, self.allowlist)
        if on_risk == "block":  # Else the stream ends at half a value, with another fingerprint.
            hold_values(scanner)
        return scanner
