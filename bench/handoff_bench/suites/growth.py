"""How memory and time grow with streams, connections, length, stored data and uptime."""

import random
from contextlib import ExitStack
from functools import partial

from handoff_bench.errors import Skipped
from handoff_bench.harness import Harness
from handoff_bench.latency import Latencies
from handoff_bench.load import bulk
from handoff_bench.load.wire import Endpoint
from handoff_bench.processes import allow_many_files
from handoff_bench.results import Column, Plot, Section, ratios

_TOKENS_IN_A_STREAM = 50
_SPARE_FILES = 256
_FILL_BATCH = 10_000
_PROBES = 100
# One agent opens every handoff here, so its rate limit is raised.
_NO_RATE_LIMIT = "[limits]\nrequests_per_second_per_agent = 10_000_000\n"


def memory(harness: Harness) -> Section:
    count = harness.settings.scaled(2000 if harness.settings.thorough else 500)
    tokens = harness.corpus.stream(0, _TOKENS_IN_A_STREAM)
    with harness.own_gateway(config=_NO_RATE_LIMIT) as gateway:
        harness.show_progress(f"opening {count:,} streams")
        each = harness.generator.call(bulk.stream_memory, gateway.agent, count, tokens)
    section = Section(
        method=f"Growth in a fresh gateway's resident memory over {count:,} open streams that have "
        f"carried {len(tokens)} tokens each. They share two connections.",
        columns={"per_stream": Column("per stream", "KB")},
    )
    section.add_row("gateway", per_stream=[each / 1000])
    return section


def idle(harness: Harness) -> Section:
    count = harness.settings.scaled(10_000)
    if (limit := allow_many_files()) < count + _SPARE_FILES:
        raise Skipped(f"it needs {count + _SPARE_FILES:,} open files, and `ulimit -n` is {limit:,}")
    with harness.own_gateway(config=_NO_RATE_LIMIT) as gateway:
        harness.show_progress(f"opening {count:,} connections")
        kilobytes = harness.generator.call(bulk.idle_memory, gateway.agent, count) / 1000
    section = Section(
        method=f"Growth in a fresh gateway's resident memory over {count:,} authenticated "
        "connections, each of which then answered a ping. The kernel's buffers are not counted.",
        columns={"per_connection": Column("per connection", "KB")},
    )
    section.add_row("gateway", per_connection=[kilobytes])
    section.add_target("memory of an idle connection", [kilobytes], "at most", 40, "KB")
    return section


def length(harness: Harness) -> Section:
    gateway, short = harness.gateway.endpoint, harness.settings.scaled(20_000)
    harness.warm(harness.gateway)

    def time_ms(tokens: int, _: int) -> float:
        return 1000 * harness.generator.call(
            bulk.stream_flat_out, gateway, harness.corpus.stream(0, tokens)
        )

    times = harness.interleave({f"{n:,} tokens": partial(time_ms, n) for n in (short, 10 * short)})
    section = Section(
        method="One stream, as fast as it goes, from its first token until it is read and sealed.",
        columns={"time": Column("time", "ms")},
    )
    for name, samples in times.items():
        section.add_row(name, time=samples)
    shorter, longer = times.values()
    section.add_target("time for ten times the length", ratios(longer, shorter), "at most", 12)
    return section


def storage(harness: Harness) -> Section:
    few = harness.settings.scaled(1000, least=2)
    section = Section(
        method="Tasks wait in one queue, and each one's data is a key on the blackboard. A claim "
        "is timed until its offer comes, and keys are read at random. Both are medians.",
        columns={"claim": Column("claim a task", "µs"), "read": Column("read a key", "µs")},
    )

    def probe(gateway: Endpoint, keys: list[str], number: int) -> tuple[Latencies, Latencies]:
        chosen = random.Random(number).sample(keys, min(_PROBES, few))
        return harness.generator.call(bulk.claim_and_read, gateway, chosen)

    with ExitStack() as stack:
        contenders = {}
        for size in (few, 100 * few):
            gateway = stack.enter_context(harness.own_gateway(config=_NO_RATE_LIMIT)).agent
            contenders[f"{size:,} stored"] = partial(probe, gateway, _fill(harness, gateway, size))
        results = harness.interleave(contenders)
    for position, (column, heading) in enumerate(section.columns.items()):
        medians = {name: [run[position].at(50) for run in runs] for name, runs in results.items()}
        for name, samples in medians.items():
            section.add_row(name, **{column: samples})
        small, large = medians.values()
        label = f"time to {heading.label}, {100 * few:,} stored / {few:,}"
        section.add_target(label, ratios(large, small), "at most", 1.5)
    return section


def _fill(harness: Harness, gateway: Endpoint, size: int) -> list[str]:
    keys: list[str] = []
    while len(keys) < size:
        harness.show_progress(f"storing tasks: {len(keys):,} of {size:,}")
        keys += harness.generator.call(bulk.fill_queue, gateway, min(_FILL_BATCH, size - len(keys)))
    return keys


def soak(harness: Harness) -> Section:
    rate, seconds = harness.settings.total_rate, harness.settings.soak_seconds
    tokens = harness.corpus.stream(0, 100_000)
    with harness.own_gateway(config=f"[limits]\nstream_chars = {2**40}\n") as gateway:
        harness.show_progress(f"writing for {seconds:g} s")
        samples = harness.generator.call(bulk.soak, gateway.agent, tokens, rate, seconds)
    curve = [(when, size / 1e6) for when, size in samples]
    start, halfway, end = (curve[at][1] for at in (0, len(curve) // 2, -1))
    section = Section(
        method=f"One stream gets {rate:,.0f} tokens a second for {seconds:g} s. Its reader "
        "accepts, stays connected and never reads. The figures are the gateway's resident memory.",
        columns={name: Column(name, "MB") for name in ("start", "halfway", "end")},
        plots=[
            Plot(
                name="soak",
                title="Memory with a reader that never reads",
                x_label="seconds",
                y_label="resident memory (MB)",
                y_scale="linear",
                series={"gateway": curve},
            )
        ],
    )
    section.add_row("gateway", start=[start], halfway=[halfway], end=[end])
    section.add_target("memory at the end of the soak / halfway", [end / halfway], "at most", 1.02)
    return section
