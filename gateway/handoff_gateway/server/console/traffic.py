"""The table of upstreams and rooms."""

from msgspec import Struct

from handoff_gateway.config import Config
from handoff_gateway.core.observer import Place
from handoff_gateway.server.relay.registry import Upstreams
from handoff_gateway.server.telemetry.totals import LABEL_SEPARATOR, Totals


class Row(Struct, frozen=True):
    """What has gone through one upstream or room."""

    kind: str
    name: str
    address: str
    party: str  # Its name in the record of findings.
    calls: int
    errors: int
    latency_p50: float | None
    latency_p99: float | None


def rows(config: Config, upstreams: Upstreams, totals: Totals) -> list[Row]:
    calls, errors = (totals.counters.get(name, {}) for name in ("calls", "call_errors"))
    places = {
        *(Place("upstream", name) for name in config.upstreams),
        *(Place("room", name) for name in config.rooms),
        *(Place(*label.split(LABEL_SEPARATOR)) for label in calls),
    }
    found = []
    for kind, name in sorted(places):
        label = LABEL_SEPARATOR.join((kind, name))
        client = upstreams.clients.get(name) if kind == "upstream" else None
        host = (client and client.target.origin.host) or ""
        latency = totals.histogram(label)
        counts = calls.get(label, 0), errors.get(label, 0)
        party = host if config.is_relay else name
        found.append(
            Row(kind, name, host, party, *counts, latency.quantile(0.5), latency.quantile(0.99))
        )
    return found
