"""What a whole handoff costs, in each mode and on each store."""

from collections.abc import Callable
from functools import partial
from typing import get_args

from handoff_bench.harness import Harness
from handoff_bench.latency import Latencies
from handoff_bench.load.handoffs import HANDOFFS_PER_S, CutOver, Delivered, cut_over, deliver
from handoff_bench.load.wire import Endpoint
from handoff_bench.planting import FORMATS, plant
from handoff_bench.results import Column, Section
from handoff_gateway.protocol.envelope import Mode

_TOKENS = 250
_TOKENS_AROUND_A_KEY = 20


def _count(harness: Harness) -> int:
    """Handoffs in a round. There are many contenders, so each round is shorter than usual."""
    return max(2, round(HANDOFFS_PER_S * harness.settings.seconds / 3))


def modes(harness: Harness) -> Section:
    texts = ["".join(harness.corpus.stream(number, _TOKENS)) for number in range(_count(harness))]

    def run(gateway: Endpoint, mode: str, _: int) -> Delivered:
        return harness.generator.call(deliver, gateway, mode, texts)

    for route in harness.gateways.values():
        harness.warm(route)
    contenders: dict[str, Callable[[int], Delivered]] = {
        name.replace("gateway", mode): partial(run, route.endpoint, mode)
        for name, route in harness.gateways.items()
        for mode in get_args(Mode)
    }
    section = Section(
        method=f"{HANDOFFS_PER_S} handoffs a second of {_TOKENS} tokens, all ready at once. The "
        "time to the first token runs from when `open` was due until the callee has text: it "
        "includes the offer, the acceptance and their commits. Only `stream` can begin before the "
        "model has finished.",
        columns={
            "first_token_p50": Column("first token p50", "µs"),
            "first_token_max": Column("slowest", "µs"),
            "cpu_per_handoff": Column("CPU per handoff", "µs"),
        },
    )
    for name, runs in harness.interleave(contenders).items():
        section.add_row(
            name,
            first_token_p50=[run.first_text.at(50) for run in runs],
            first_token_max=[Latencies.pooled(run.first_text for run in runs).at(100)],
            cpu_per_handoff=[run.cpu_per_handoff_us for run in runs],
        )
    return section


def cutover(harness: Harness) -> Section:
    count = 2 * _count(harness)

    def run(gateway: Endpoint, number: int) -> CutOver:
        # Always the first format: a key of low confidence is only redacted in line.
        seeds = [len(FORMATS) * each for each in range(number * count, (number + 1) * count)]
        replies = [plant(harness.corpus.stream(seed, _TOKENS_AROUND_A_KEY), seed) for seed in seeds]
        return harness.generator.call(cut_over, gateway, replies)

    section = Section(
        method="A short reply with a key in it is sent and ended at once. The notice is the time "
        "until the reader gets `cutover`. The stall runs from there until it has fetched the rest; "
        "in real use, add the time that the model takes to finish.",
        columns={
            "notice": Column("notice p50", "µs"),
            "stall": Column("stall p50", "µs"),
            "stall_max": Column("longest stall", "µs"),
            "leaked": Column("leaked", "chars", exact=True),
        },
    )
    for route in harness.gateways.values():
        harness.warm(route)
    contenders = {name: partial(run, route.endpoint) for name, route in harness.gateways.items()}
    for name, runs in harness.interleave(contenders).items():
        section.add_row(
            name,
            notice=[run.notice.at(50) for run in runs],
            stall=[run.stall.at(50) for run in runs],
            stall_max=[Latencies.pooled(run.stall for run in runs).at(100)],
            leaked=[sum(run.leaked for run in runs)],
        )
    return section
