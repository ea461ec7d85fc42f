"""Each suite is a function from the harness to one section of the report."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from handoff_bench.harness import Harness
from handoff_bench.results import Section
from handoff_bench.suites import (
    conversations,
    filtering,
    findings,
    growth,
    handoffs,
    interference,
    joining,
    neighbours,
    prompts,
    streaming,
    throughput,
)


class Suite(NamedTuple):
    """A measurement that can be run by name."""

    title: str
    run: Callable[[Harness], Section]


_DEFAULT = {
    "transport": Suite("Latency and CPU of a token", streaming.transport),
    "capacity": Suite("Highest rate", streaming.capacity),
    "relay": Suite("The drop-in relay", streaming.relay),
    "modes": Suite("The four handoff modes", handoffs.modes),
    "cutover": Suite("A cutover", handoffs.cutover),
    "memory": Suite("Memory of an open stream", growth.memory),
    "scanner": Suite("The scanner's cost of a token", filtering.scanner),
    "filters": Suite("Ways to filter a stream", filtering.filters),
}
_FURTHER = {
    "half-rate": Suite("Latency at half of the highest rate", streaming.half_rate),
    "small-handoffs": Suite("Many small handoffs", throughput.small_handoffs),
    "short-streams": Suite("Short streams, opened and sealed", throughput.short_streams),
    "history": Suite("A resent history", prompts.history),
    "scanning": Suite("Whole values, dense text and tokens", prompts.scanning_speed),
    "joining": Suite("The relay on JSON that no dialect describes", joining.joining),
    "chunks": Suite("The scanner on small and large chunks", filtering.chunks),
    "startup": Suite("Start-up of `redact`", filtering.startup),
    "sealing": Suite("Latency while a large stream is sealed", interference.sealing),
    "large-values": Suite("Beside an agent that sends large values", neighbours.large_values),
    "metrics": Suite("The cost of metrics and the console", interference.metrics),
    "conversation": Suite("A later turn, and 100 watchers", conversations.conversation),
    "length": Suite("Ten times the stream length", growth.length),
    "storage": Suite("A hundred times as much stored", growth.storage),
    "findings": Suite("The record of findings", findings.findings),
    "idle": Suite("Memory of idle connections", growth.idle),
}
SUITES = {**_DEFAULT, **_FURTHER, "soak": Suite("A reader that never reads", growth.soak)}
GROUPS = {"default": list(_DEFAULT), "all": [*_DEFAULT, *_FURTHER]}


def expand(names: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(each for name in names for each in GROUPS.get(name, [name])))
