"""What short work costs, where opening and ending it weigh as much as its tokens."""

from functools import partial

from handoff_bench.harness import Harness, Route
from handoff_bench.load.pacing import Load
from handoff_bench.load.throughput import AT_ONCE, Exchanged, exchange, whole_cpu_per_token_us
from handoff_bench.results import Column, Section, ratios

_BARE, _BASELINE = "bare aiohttp relay", "baseline"
_SMALL_TOKENS = 20


def _gateways(harness: Harness) -> dict[str, Route]:
    harness.require_own_servers()
    baseline = {_BASELINE: harness.baseline} if harness.settings.baseline else {}
    return baseline | harness.gateways


def small_handoffs(harness: Harness) -> Section:
    routes, count = _gateways(harness), harness.settings.scaled(500, AT_ONCE)
    texts = ["".join(harness.corpus.stream(number, _SMALL_TOKENS)) for number in range(count)]

    def run(route: Route, mode: str, _: int) -> Exchanged:
        return harness.generator.call(exchange, route.endpoint, mode, texts)

    section = Section(
        method=f"{count:,} handoffs a round, {AT_ONCE} at a time, each with {_SMALL_TOKENS} "
        "tokens of text both ways: as `data` and a result in `push`, and as one chunk of a "
        "request and one of a reply in `stream`.",
        columns={
            "cpu_per_handoff": Column("CPU per handoff", "µs"),
            "rate": Column("rate", "handoffs/s", "higher"),
        },
        contenders={name: route.setup for name, route in routes.items()},
    )
    for mode in ("push", "stream"):
        for route in routes.values():
            harness.generator.call(exchange, route.endpoint, mode, texts[: 2 * AT_ONCE])
        results = harness.interleave({name: partial(run, it, mode) for name, it in routes.items()})
        cpu = {name: [run.cpu_per_handoff_us for run in runs] for name, runs in results.items()}
        for name, runs in results.items():
            rates = [run.per_second for run in runs]
            section.add_row(f"{name}, {mode}", cpu_per_handoff=cpu[name], rate=rates)
        costs = ratios(cpu["gateway"], cpu.get(_BASELINE, []))
        section.add_target(f"CPU per small `{mode}` handoff / baseline", costs, "at most", 0.333)
    return section


def short_streams(harness: Harness) -> Section:
    settings, length = harness.settings, harness.settings.scaled(400, 4)
    routes = _gateways(harness) | {_BARE: harness.bare_aiohttp}

    def run(route: Route, number: int) -> float:
        streams = range(number * settings.streams, (number + 1) * settings.streams)
        load = Load([harness.corpus.stream(each, length) for each in streams], settings.rate, 0)
        return harness.generator.call(whole_cpu_per_token_us, route.opener, route.endpoint, load)

    for route in routes.values():
        harness.warm(route)
    results = harness.interleave({name: partial(run, route) for name, route in routes.items()})
    section = Section(
        method=f"{settings.streams:,} streams of {length} tokens, at {settings.rate:g} a second "
        "each. CPU time runs from before the first connection until the last outcome, so it "
        "includes authentication, opening, accepting, sealing and completing.",
        columns={"cpu_per_token": Column("CPU per token", "µs")},
        contenders={name: route.setup for name, route in routes.items()},
    )
    for name, costs in results.items():
        section.add_row(name, cpu_per_token=costs)
    costs = ratios(results["gateway"], results[_BARE])
    section.add_target(f"gateway CPU per token of a short stream / {_BARE}", costs, "at most", 1.3)
    return section
