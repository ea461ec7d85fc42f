"""What the record of findings costs: to write, and to read once it is large."""

import asyncio
import random
import statistics
import string
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

from handoff_bench.harness import Harness
from handoff_bench.results import Column, Section, ratios
from handoff_bench.suites.paced import cpu
from handoff_filters import Redactor
from handoff_gateway.config import Config
from handoff_gateway.core.findings.listing import Filter
from handoff_gateway.core.findings.records import Origin, Sighting
from handoff_gateway.core.gateway import Gateway
from handoff_gateway.store import open_store

_TOKENS_PER_FINDING = 1000
_BATCH = 500
_AGENTS = 10
_PAGES = 50
_FILTER = Filter(rule="github-token", agent="agent-0", limit=20)


def findings(harness: Harness) -> Section:
    harness.require_own_servers()
    few = harness.settings.scaled(1000, least=_AGENTS)
    per_token = cpu(harness.pace_all({"gateway": harness.gateway})["gateway"])
    with harness.processes.folder() as folder:
        pages, per_finding = asyncio.run(_measure(harness, folder, (few, 100 * few)))
    section = Section(
        method="In this process, on SQLite. Each finding is a new credential in a handoff of its "
        "own, which is the dearest kind; its CPU time includes the fingerprint and the commit. A "
        f"page is {_FILTER.limit} records of one rule and one agent. The share is for one finding "
        f"in {_TOKENS_PER_FINDING:,} tokens, against the gateway's CPU time for a clean token.",
        columns={"page": Column("filtered page", "µs"), "record": Column("CPU per finding", "µs")},
    )
    for size, samples in pages.items():
        section.add_row(f"{size:,} records", page=samples, record=per_finding[size])
    small, large = pages.values()
    label = f"time for a filtered page, {100 * few:,} records / {few:,}"
    section.add_target(label, ratios(large, small), "at most", 1.5)
    recording = statistics.median(per_finding[100 * few]) / _TOKENS_PER_FINDING
    shares = [100 * recording / each for each in per_token if each]
    section.add_target("recording's share of CPU per token", shares, "at most", 5, "%")
    return section


async def _measure(
    harness: Harness, folder: Path, sizes: tuple[int, ...]
) -> tuple[dict[int, list[float]], dict[int, list[float]]]:
    async with AsyncExitStack() as stack:
        nodes = {size: await stack.enter_async_context(_node(folder / str(size))) for size in sizes}
        costs = {size: await _fill(harness, node, size) for size, node in nodes.items()}
        pages: dict[int, list[float]] = {size: [] for size in sizes}
        for _ in range(harness.settings.repeats):
            for size, node in nodes.items():
                pages[size].append(statistics.median([await _page(node) for _ in range(_PAGES)]))
    return pages, costs


@asynccontextmanager
async def _node(data_dir: Path) -> AsyncIterator[Gateway]:
    node = Gateway(Config(), await open_store(None, data_dir), Redactor())
    try:
        yield node
    finally:
        await node.close()


async def _fill(harness: Harness, node: Gateway, size: int) -> list[float]:
    """Microseconds of CPU for a finding, in each batch."""
    recorder, chance, costs = node.findings.recorder, random.Random(size), []
    for start in range(0, size, _BATCH):
        harness.show_progress(f"recording findings: {start:,} of {size:,}")
        numbers, scanner = range(start, min(start + _BATCH, size)), node.redactor.scanner()
        alphabet = string.ascii_letters + string.digits
        scanner.redact(" ".join("ghp_" + "".join(chance.choices(alphabet, k=36)) for _ in numbers))
        before = time.process_time()
        for number, finding in zip(numbers, scanner.findings, strict=False):
            origin = Origin("handoff", "request", f"agent-{number % _AGENTS}", "b", f"h{number}")
            recorder.record(origin, Sighting(finding, "redacted"))
        await recorder.flush()
        costs.append(1e6 * (time.process_time() - before) / len(scanner.findings))
    return costs


async def _page(node: Gateway) -> float:
    before = time.perf_counter()
    await node.findings.repository.records.page(_FILTER)
    return 1e6 * (time.perf_counter() - before)
