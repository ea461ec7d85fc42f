"""What token streams pay for the other things that a gateway does."""

import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection, HTTPException
from urllib.parse import urlsplit

from handoff_bench.errors import BenchError
from handoff_bench.harness import Harness, Route
from handoff_bench.load import bulk, pairs
from handoff_bench.load.pacing import MOST_TOKENS, PacedRun
from handoff_bench.load.wire import TIMEOUT_S, Endpoint
from handoff_bench.results import Column, Section, ratios
from handoff_bench.suites import paced
from handoff_bench.suites.paced import CPU, LATENCY, at, cpu, describe_load

_LONGEST_SEAL_S = 30.0
_POLL_S = 2.0  # The console's own interval.


def sealing(harness: Harness) -> Section:
    gateway, text = harness.gateway, harness.corpus.text(harness.settings.scaled(10_000_000))
    longest = min(_LONGEST_SEAL_S, MOST_TOKENS / harness.settings.total_rate)
    harness.warm(gateway)

    def while_sealing(_: int) -> PacedRun:
        load = harness.load(seconds=longest)
        return harness.generator.call(bulk.pace_while_sealing, gateway.endpoint, load, text)

    results = harness.interleave(
        {"quiet": lambda _: harness.pace(gateway, harness.load()), "while sealing": while_sealing}
    )
    section = Section(
        method=f"{describe_load(harness)} Another stream, of {len(text) / 1e6:g} million "
        "characters, is ended as the round begins. That round lasts until it is sealed.",
        columns=LATENCY | {"window": Column("measured for", "s")},
        plots=[paced.percentile_plot("sealing", "Latency while a large stream is sealed", results)],
    )
    paced.add_runs(section, results)
    for name, runs in results.items():
        section.add_row(name, window=[run.window_s for run in runs])
    if any(run.window_s > 0.99 * longest for run in results["while sealing"]):
        section.warnings.append(f"A seal took over {longest:g} s, and its end was not measured.")
    slowdown = ratios(at(results["while sealing"], 99), at(results["quiet"], 99))
    section.add_target("p99 while sealing / quiet", slowdown, "at most", 2)
    return section


def metrics(harness: Harness) -> Section:
    with (
        harness.own_gateway(config="[telemetry]\nmetrics = false\n") as plain,
        harness.own_gateway() as watched,
        _console_open(watched.operator),
    ):
        routes = {
            "metrics off": Route(pairs.handoffs, plain.agent, "`metrics = false` in `[telemetry]`"),
            "metrics and console": Route(
                pairs.handoffs,
                watched.agent,
                f"the console's requests and a scrape of `/metrics`, every {_POLL_S:g} s",
            ),
        }
        # The difference is small beside the noise, and a round should span a poll.
        seconds = 2 * harness.settings.seconds
        results = harness.pace_all(routes, seconds=seconds, rounds=2 * harness.settings.repeats)
    section = Section(
        method=describe_load(harness, seconds=seconds),
        columns=LATENCY | CPU,
        contenders={name: route.setup for name, route in routes.items()},
    )
    paced.add_runs(section, results)
    growth = ratios(cpu(results["metrics and console"]), cpu(results["metrics off"]))
    section.add_target("CPU per token with metrics and console / without", growth, "at most", 1.05)
    return section


@contextmanager
def _console_open(operator: Endpoint) -> Iterator[None]:
    stop = threading.Event()
    with ThreadPoolExecutor(1) as browser:
        polling = browser.submit(_poll, operator, stop)
        try:
            yield
        finally:
            stop.set()
        try:
            polling.result()
        except (OSError, HTTPException) as error:
            raise BenchError(f"polling the console failed: {type(error).__name__}") from None


def _poll(operator: Endpoint, stop: threading.Event) -> None:
    headers = {"Authorization": f"Bearer {operator.token}"}
    with closing(HTTPConnection(urlsplit(operator.url).netloc, timeout=TIMEOUT_S)) as connection:
        while not stop.is_set():
            overview = f"/console/api/overview?after={time.time() - _POLL_S:.0f}"
            for path in (overview, "/v1/handoffs?limit=50", "/metrics"):
                connection.request("GET", path, headers=headers)
                response = connection.getresponse()
                response.read()
                if response.status != 200:
                    raise BenchError(f"the gateway answered {path} with {response.status}")
            stop.wait(_POLL_S)
