"""`/metrics`. Every label's value comes from the config, the rules or a fixed list."""

from collections import Counter
from collections.abc import Iterator
from itertools import accumulate

from aiohttp import web
from prometheus_client import PROCESS_COLLECTOR, CollectorRegistry
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    InfoMetricFamily,
    Metric,
)
from prometheus_client.exposition import choose_encoder
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from handoff_gateway import __version__
from handoff_gateway.core.gateway import Gateway
from handoff_gateway.protocol.envelope import State
from handoff_gateway.protocol.errors import Code, GatewayError
from handoff_gateway.server.api.routes import GATEWAY, TEXT, Routes
from handoff_gateway.server.auth.access import (
    Caller,
    authenticate,
    checked_by_handler,
    is_loopback,
)
from handoff_gateway.server.telemetry.census import Census, take_census
from handoff_gateway.server.telemetry.meter import Meter
from handoff_gateway.server.telemetry.totals import BOUNDS, LABEL_SEPARATOR, Totals
from handoff_gateway.store.contract import Unavailable

routes = Routes("operator")
METER = web.AppKey("meter", Meter)

_COUNTERS = {
    "findings": (["rule"], "Values that the scanner found."),
    "scanned_characters": ([], "Characters that went through the scanner."),
    "chunks": ([], "Chunks that writers sent, usually one token each."),
    "cutovers": ([], "Streams that were cut over to a pointer."),
    "opened": (["mode"], "Handoffs that were opened."),
    "outcomes": (["state"], "Handoffs that ended."),
    "upstream_findings": (["upstream", "direction", "rule"], "Findings in relayed traffic."),
    "upstream_unscanned_bytes": (["upstream", "direction"], "Relayed bytes left unscanned."),
    "unscanned_bytes": (["kind"], "Bytes that passed a relay or a room unscanned."),
}
_HISTOGRAMS = {
    "hold": "How long the scanner held text that might have been a secret.",
    "relay_latency": "From a chunk's arrival to its hand-over to readers, for a sample of chunks.",
    "commit": "How long a write to the store took.",
    "event_loop_lag": "How late a timer fired.",
}
_OPEN_STATES = (State.OFFERED, State.ACCEPTED, State.ESCALATED)
_OTHER_QUEUES = "(other)"


@routes.add("GET /metrics", "Prometheus metrics", str, who=checked_by_handler, gives=TEXT)
async def metrics(request: web.Request, caller: Caller) -> web.Response:
    gateway = request.app[GATEWAY]
    needs_token = gateway.config.telemetry.metrics_need_token
    if needs_token or (needs_token is None and not is_loopback(gateway.config.server.host)):
        await authenticate(request)
    if METER not in request.app:
        raise GatewayError(Code.NOT_FOUND, "metrics are off: `telemetry.metrics` is false")
    try:
        census = await take_census(gateway)
    except Unavailable:
        census = None  # The rest matters most when the store is down.
    registry = CollectorRegistry()
    registry.register(_Scrape(gateway, request.app[METER].totals(), census))
    if gateway.config.server.workers == 1:  # One worker's CPU time would pass for the whole.
        registry.register(PROCESS_COLLECTOR)
    encode, content_type = choose_encoder(request.headers.get("Accept", ""))
    return web.Response(body=encode(registry), headers={"Content-Type": content_type})


class _Scrape(Collector):
    def __init__(self, gateway: Gateway, totals: Totals, census: Census | None) -> None:
        self._gateway = gateway
        self._totals = totals
        self._census = census

    def collect(self) -> Iterator[Metric]:
        redactor = self._gateway.redactor
        about = {"version": __version__, "ruleset": redactor.version, "profile": redactor.profile}
        yield InfoMetricFamily("handoff_gateway", "What is running.", about)
        yield from self._counters()
        yield from self._histograms()
        is_up = self._census is not None and self._gateway.store.writable
        yield GaugeMetricFamily("handoff_store_up", "Whether the store answers.", is_up)
        if self._census:
            yield from self._gauges(self._census)

    def _counters(self) -> Iterator[Metric]:
        # `increase()` misses the first event of a series that did not start at zero.
        for rule in self._gateway.redactor.rule_names:
            self._totals.count("findings", rule, amount=0)
        for state in set(State).difference(_OPEN_STATES):
            self._totals.count("outcomes", state, amount=0)
        for name, (labels, meaning) in _COUNTERS.items():
            family = CounterMetricFamily(f"handoff_{name}", meaning, labels=labels)
            series = self._totals.counters.get(name, {} if labels else {"": 0})
            for values, amount in sorted(series.items()):
                family.add_metric(values.split(LABEL_SEPARATOR), amount)
            yield family

    def _histograms(self) -> Iterator[Metric]:
        bounds = [*map(floatToGoString, BOUNDS), "+Inf"]
        for name, meaning in _HISTOGRAMS.items():
            histogram = self._totals.histogram(name)
            buckets = list(zip(bounds, accumulate(histogram.counts), strict=True))
            yield HistogramMetricFamily(f"handoff_{name}_seconds", meaning, buckets, histogram.sum)

    def _gauges(self, census: Census) -> Iterator[Metric]:
        active = GaugeMetricFamily("handoff_active", "Unfinished handoffs.", labels=["state"])
        for state in _OPEN_STATES:
            active.add_metric([state], census.states[state])
        yield active
        yield GaugeMetricFamily(
            "handoff_waiting_for_operator", "Reviews, escalations and dead letters.", census.waiting
        )
        # Agents can make up queues, so only those in the config get a label of their own.
        ready, in_progress = Counter({_OTHER_QUEUES: 0}), Counter({_OTHER_QUEUES: 0})
        for queue in census.queues:
            label = queue.name if queue.name in self._gateway.config.queues else _OTHER_QUEUES
            ready[label] += queue.ready
            in_progress[label] += queue.in_progress
        for name, meaning, counts in (
            ("depth", "Tasks that wait for a worker.", ready),
            ("in_progress", "Tasks that are leased, or wait for a retry.", in_progress),
        ):
            family = GaugeMetricFamily(f"handoff_queue_{name}", meaning, labels=["queue"])
            for label, count in counts.items():
                family.add_metric([label], count)
            yield family
