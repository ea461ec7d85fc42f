"""What a later turn and a watcher cost, against a bare relay."""

import re
from functools import partial

from handoff_bench.harness import Harness, Route
from handoff_bench.latency import Latencies
from handoff_bench.load.conversations import cpu_per_token_us, first_tokens
from handoff_bench.results import Column, Section, ratios

_BARE = "bare aiohttp"
_WATCHERS = 100
# Words that the scanner holds none of, since each token is awaited before the next is sent.
_TURN = re.findall(r"\w+ ", "We will move the last step up and then try it all again ")


def conversation(harness: Harness) -> Section:
    harness.require_own_servers()
    turns = [_TURN] * min(harness.settings.scaled(200, 3), 400)
    tokens = _TURN * harness.settings.scaled(100, 2)
    routes = {_BARE: harness.bare_aiohttp, **harness.gateways}

    def run(route: Route, is_bare: bool, _: int) -> tuple[Latencies, float, float | None]:
        call, server = harness.generator.call, route.endpoint
        first = call(first_tokens, server, is_bare, turns)
        alone = call(cpu_per_token_us, server, is_bare, 0, tokens)
        if is_bare:
            return first, alone, None
        watched = call(cpu_per_token_us, server, is_bare, _WATCHERS, tokens)
        return first, alone, (watched - alone) / _WATCHERS

    for route in routes.values():
        harness.warm(route)
    results = harness.interleave(
        {name: partial(run, route, name == _BARE) for name, route in routes.items()}
    )
    section = Section(
        method=f"One writer says {len(turns)} turns, and sends each token once its reader has the "
        f"one before. Then it sends {len(tokens):,} tokens in that way with no watcher, and with "
        f"{_WATCHERS} on sockets of their own; a watcher's cost is its share of the difference.",
        columns={
            "first_token_p50": Column("first token of a later turn p50", "µs"),
            "cpu_per_token": Column("CPU per token, one reader", "µs"),
            "cpu_per_watcher": Column("added by each watcher", "µs"),
        },
    )
    for name, runs in results.items():
        section.add_row(
            name,
            first_token_p50=[first.at(50) for first, _, _ in runs],
            cpu_per_token=[alone for _, alone, _ in runs],
            cpu_per_watcher=[each for _, _, each in runs],
        )
    ours, bare = results["gateway"], results[_BARE]
    added = [mine[0].at(50) - its[0].at(50) for mine, its in zip(ours, bare, strict=True)]
    section.add_target(
        "A later turn's first token, over a bare relay's", added, "at most", 1000, "µs"
    )
    costs = ratios([run[2] for run in ours], [run[1] for run in bare])
    section.add_target("A watcher's CPU, against a bare relay's reader", costs, "below", 1)
    return section
