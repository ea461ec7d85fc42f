"""Paced tokens through the gateway and the relay, beside the bare ways of carrying them."""

import math
import operator
import shutil
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple

from handoff_bench import servers
from handoff_bench.errors import Skipped
from handoff_bench.harness import Harness, Route
from handoff_bench.load import pairs
from handoff_bench.load.pacing import MOST_TOKENS, PacedRun
from handoff_bench.load.wire import Endpoint
from handoff_bench.planting import make_key
from handoff_bench.results import Column, Plot, Section, ratios
from handoff_bench.suites import paced
from handoff_bench.suites.paced import ADDED, CPU, LATENCY, at, cpu, describe_load

_AIOHTTP, _WEBSOCKETS = "bare aiohttp relay", "bare websockets relay"
_MOST_DOUBLINGS = 12
_MOST_HALVINGS = 3
_BISECTIONS = 3


def transport(harness: Harness) -> Section:
    with ExitStack() as stack:
        own = harness.generator_url
        routes = {"direct": Route(pairs.piped, Endpoint(own), "the generator's own two sockets")}
        if not harness.settings.url:
            if shutil.which("nginx"):
                proxy = stack.enter_context(
                    servers.nginx(harness.processes, own, harness.settings.streams)
                )
                setup = "one process, unbuffered, no log; copies bytes, and routes no frame"
                routes["nginx"] = Route(pairs.piped, proxy, setup)
            routes |= {_AIOHTTP: harness.bare_aiohttp, _WEBSOCKETS: harness.bare_websockets}
        routes |= harness.gateways
        results = harness.pace_all(routes)

    section = Section(
        method=f"{describe_load(harness)} Latency runs from when a token was due until the "
        "reader has all of it, so it includes hold time. Added latency is that less a "
        "direct connection's.",
        columns={"p50": LATENCY["p50"]} | ADDED | CPU,
        contenders={name: route.setup for name, route in routes.items()},
        plots=[paced.percentile_plot("latency", "Latency of a token", results)],
    )
    paced.add_runs(section, results)
    over = partial(ratios, cpu(results["gateway"]))
    label = "gateway CPU per token / "
    section.add_target(label + _AIOHTTP, over(cpu(results.get(_AIOHTTP, []))), "at most", 1.3)
    section.add_target(label + _WEBSOCKETS, over(cpu(results.get(_WEBSOCKETS, []))), "below", 1)
    return section


class Step(NamedTuple):
    rate: float
    run: PacedRun
    held: bool


def search(attempt: Callable[[float], Step], start: float, bisections: int) -> list[Step]:
    """Double or halve the rate until one holds and one does not, then close in between them."""
    steps = [attempt(start)]
    factor, most = (2, _MOST_DOUBLINGS) if steps[0].held else (0.5, _MOST_HALVINGS)
    while steps[-1].held == steps[0].held:
        if len(steps) > most:
            return steps
        steps.append(attempt(steps[-1].rate * factor))
    low, high = sorted(step.rate for step in steps[-2:])
    for _ in range(bisections):
        steps.append(attempt(middle := math.sqrt(low * high)))
        low, high = (middle, high) if steps[-1].held else (low, middle)
    return steps


def _search(harness: Harness, name: str, route: Route) -> list[Step]:
    settings = harness.settings
    bound_us = settings.p99_bound_ms * 1000

    def attempt(rate: float) -> Step:
        harness.show_progress(f"{name} at {rate:,.0f} tokens a second")
        load = harness.load(total_rate=rate, seconds=min(settings.seconds, MOST_TOKENS / rate))
        run = harness.pace(route, load)
        if bound_us < run.latency.at(99) and run.latency.at(50) < bound_us / 10:
            run = harness.pace(route, load)  # Retry: the stall may be the machine's.
        return Step(rate, run, run.latency.at(99) <= bound_us)

    return search(attempt, settings.total_rate, _BISECTIONS if settings.thorough else 1)


def _best(steps: list[Step]) -> Step | None:
    return max((step for step in steps if step.held), key=lambda step: step.rate, default=None)


def capacity(harness: Harness) -> Section:
    settings = harness.settings
    routes = {"gateway": harness.gateway}
    if settings.thorough and not settings.url:
        routes = {
            _AIOHTTP: harness.bare_aiohttp,
            _WEBSOCKETS: harness.bare_websockets,
            **harness.gateways,
        }
    section = Section(
        method=f"The highest total rate over {settings.streams:,} streams that kept p99 within "
        f"{settings.p99_bound_ms:g} ms for {settings.seconds:g} s, by doubling and bisection.",
        columns={"rate": Column("highest rate", "tokens/s", "higher"), **LATENCY, **CPU},
    )
    curves = {}
    for name, route in routes.items():
        steps = sorted(_search(harness, name, route), key=lambda step: step.rate)
        curves[name] = [(round(step.rate, 1), step.run.latency.at(99)) for step in steps]
        if not (best := _best(steps)):
            section.warnings.append(f"{name}: no rate down to {steps[0].rate:,.0f} kept the bound.")
            continue
        section.add_row(name, rate=[best.rate])
        paced.add_runs(section, {name: [best.run]})
        beyond = next((step for step in steps if step.rate > best.rate), None)
        if beyond is None or beyond.run.generator_limited:
            section.warnings.append(
                f"{name}: the generator could go no faster, so the highest rate may be higher."
            )
        if route is harness.gateway:
            harness.highest_rate = best.rate
    section.plots = [
        Plot(
            name="load",
            title="p99 latency under load",
            x_label="tokens a second",
            x_scale="log",
            y_label="p99 latency (µs)",
            series=curves,
        )
    ]
    return section


def half_rate(harness: Harness) -> Section:
    harness.require_own_servers()
    if harness.highest_rate is None:
        if not (best := _best(_search(harness, "gateway", harness.gateway))):
            raise Skipped("no rate kept p99 within the bound; see --p99-bound")
        harness.highest_rate = best.rate
    rate = harness.highest_rate / 2
    results = harness.pace_all({_AIOHTTP: harness.bare_aiohttp, "gateway": harness.gateway}, rate)
    section = Section(
        method=describe_load(harness, rate),
        columns=LATENCY | CPU,
        plots=[paced.percentile_plot("half-rate", "Latency at half of the highest rate", results)],
    )
    paced.add_runs(section, results)
    for percentile, bound in ((50, 1.3), (99, 2)):
        samples = ratios(at(results["gateway"], percentile), at(results[_AIOHTTP], percentile))
        label = f"gateway p{percentile} at half rate / {_AIOHTTP}"
        section.add_target(label, samples, "at most", bound)
    return section


_VAULT = """
[upstreams.model]
url = "{url}"
[vault.key]
upstream = "model"
agents = ["bench"]
file = '{file}'
"""


def relay(harness: Harness) -> Section:
    harness.require_own_servers()
    model, route = harness.generator_url, partial(Route, pairs.completions)
    with ExitStack() as stack:
        routes = {
            "direct": route(Endpoint(model), "the generator is both the model and the client"),
            "bare aiohttp proxy": route(
                stack.enter_context(servers.bare(harness.processes, "proxy", model)),
                "on uvloop; copies the response's bytes as they come, and parses none",
            ),
            "relay": route(
                stack.enter_context(servers.relay(harness.processes, model)),
                "`handoff-gateway relay`, scanning both ways with all rules",
            ),
        }
        if harness.settings.thorough:
            key_file = stack.enter_context(harness.processes.folder()) / "key"
            key_file.write_text("".join(make_key(0)))
            config = _VAULT.format(url=model, file=key_file)
            agent = stack.enter_context(harness.own_gateway(config=config)).agent
            routes["relay with vault"] = route(
                agent._replace(url=f"{agent.url}/v1/upstreams/model"),
                "a gateway's named upstream; guarding the vault's key holds each unfinished word",
            )
        results = harness.pace_all(routes)

    section = Section(
        method=f"OpenAI Chat Completions over SSE, a token an event. {describe_load(harness)} The "
        "first token's time is the median from connecting; the model answers at once.",
        columns={
            "first_token": Column("first token", "µs"),
            "added_first_token": Column("added to first token", "µs"),
            **ADDED,
            **CPU,
        },
        contenders={name: route.setup for name, route in routes.items()},
        plots=[paced.percentile_plot("relay", "Latency of an event", results)],
    )
    paced.add_runs(section, results)
    firsts = {name: [run.first_token.at(50) for run in runs] for name, runs in results.items()}
    for name, own in firsts.items():
        section.add_row(name, first_token=own)
        if name != "direct":
            section.add_row(name, added_first_token=map(operator.sub, own, firsts["direct"]))
        if name.startswith("relay"):
            samples = ratios(cpu(results[name]), cpu(results["bare aiohttp proxy"]))
            section.add_target(
                f"{name} CPU per event / bare aiohttp proxy", samples, "at most", 1.6
            )
    return section
