"""`bench endpoint`: how fast any server streams, under one load or a sweep of them."""

import asyncio
import random
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Literal, NamedTuple

import orjson
import uvloop

from handoff_bench.errors import BenchError
from handoff_bench.external import client, requests
from handoff_bench.external.client import Call, Request
from handoff_bench.harness import Harness
from handoff_bench.latency import Latencies
from handoff_bench.report.formatting import number
from handoff_bench.results import Column, Plot, Section

_PERCENTILES = (50, 90, 95, 99)
_MEASURES = {
    "connect": ("connect time", "ms"),
    "ttft": ("time to first token", "ms"),
    "itl": ("inter-token latency", "ms"),
    "e2e": ("end-to-end latency", "ms"),
    "tokens_per_s": ("speed of one request", "tokens/s"),
}
COLUMNS = {
    "requests": Column("requests", better="higher", exact=True),
    "errors": Column("errors", exact=True),
    "error_rate": Column("error rate", "%"),
    "requests_per_s": Column("requests a second", better="higher"),
    "tokens_per_s": Column("tokens a second, in all", better="higher"),
    **{
        f"{key}_p{at}": Column(f"p{at}", unit, "lower" if unit == "ms" else "higher", group=label)
        for key, (label, unit) in _MEASURES.items()
        for at in _PERCENTILES
    },
}
_BUSY_SHARE = 0.9


class Load(NamedTuple):
    """So many requests at once, or so many a second, evenly spaced or as a Poisson process."""

    kind: Literal["concurrency", "constant", "poisson"]
    level: float

    def __str__(self) -> str:
        if self.kind == "concurrency":
            return f"{self.level:g} at once"
        return f"{self.level:g} a second" + (", Poisson" if self.kind == "poisson" else "")


class Timing(NamedTuple):
    """One request, as it is exported. Times are in milliseconds, and there is no text."""

    load: str
    start: float  # From the start of its load.
    error: str | None
    connect: float | None
    ttft: float | None
    e2e: float | None
    tokens: int
    chars: int
    itl: list[float]

    @property
    def tokens_per_s(self) -> float | None:
        return self.tokens / self.e2e * 1000 if self.e2e else None


def measure(
    harness: Harness, request: Request, loads: Sequence[Load], count: int, export: Path | None
) -> Section:
    section = Section(
        method=f"{count:,} requests at each load, each on a new connection. Times run from when a "
        "request was due. Inter-token latency is the gap between two events with text, and a "
        "request ends at its last one. Tokens are as the server counts them, or else events.",
        columns=COLUMNS,
    )
    runs: dict[str, list[Timing]] = {}
    for load in loads:
        harness.show_progress(str(load))
        timings, share = harness.generator.call(run_load, request, load, count, not runs)
        name = f"endpoint, {load}" if len(loads) > 1 else "endpoint"
        runs[name] = timings
        _add_row(section, name, timings)
        if share > _BUSY_SHARE:
            section.warnings.append(f"{load}: the generator was the bottleneck.")
        if export:
            with export.open("wb" if len(runs) == 1 else "ab") as file:
                file.writelines(orjson.dumps(each._asdict()) + b"\n" for each in timings)
    section.answer = [_answer(section, name, load) for name, load in zip(runs, loads, strict=True)]
    section.plots = [_plot(key, runs) for key in ("ttft", "itl") if any(_samples(key, timings))]
    return section


def run_load(
    request: Request, load: Load, count: int, is_first: bool
) -> tuple[list[Timing], float]:
    """In the generator. Also returns the share of one core that it used."""
    began, spent = time.perf_counter(), time.process_time()
    calls = uvloop.run(_calls(request, load, count, is_first))
    share = (time.process_time() - spent) / (time.perf_counter() - began)
    if is_first and all(call.error for call in calls):
        raise requests.failure(request, calls[0])
    calls.sort(key=lambda call: call.due)
    return [_timing(call, load, calls[0].due) for call in calls], share


async def _calls(request: Request, load: Load, count: int, is_first: bool) -> list[Call]:
    calls: list[Call] = []

    async def one(due: float) -> None:
        calls.append(call := await client.perform(session, request, due))
        # A URL that is down, or speaks something else, is not worth the other requests.
        if is_first and not call.may_recover and all(each.error for each in calls):
            raise requests.failure(request, call)

    async def in_turn(turns: Iterator[int]) -> None:
        for _ in turns:
            await one(time.perf_counter())

    try:
        async with client.session(reuse_connections=False) as session, asyncio.TaskGroup() as tasks:
            if load.kind == "concurrency":
                turns = iter(range(count))
                for _ in range(min(int(load.level), count)):
                    tasks.create_task(in_turn(turns))
            else:
                due, chance = time.perf_counter(), random.Random(0)
                for _ in range(count):
                    await asyncio.sleep(due - time.perf_counter())
                    tasks.create_task(one(min(due, time.perf_counter())))  # A timer may be early.
                    is_even = load.kind == "constant"
                    due += 1 / load.level if is_even else chance.expovariate(load.level)
    except* BenchError as errors:
        raise errors.exceptions[0] from None
    return calls


def _timing(call: Call, load: Load, began: float) -> Timing:
    def ms(start: float, end: float) -> float:
        return round((end - start) * 1000, 3)

    times = [when for when, _ in call.texts]
    return Timing(
        load=str(load),
        start=ms(began, call.due),
        error=call.error,
        connect=ms(call.due, call.connected) if call.connected else None,
        ttft=ms(call.due, times[0]) if times else None,
        e2e=ms(call.due, times[-1]) if times else None,
        tokens=call.tokens,
        chars=len(call.text),
        itl=[ms(*pair) for pair in pairwise(times)],
    )


def _samples(key: str, timings: Sequence[Timing]) -> list[float]:
    """Of the requests that succeeded."""
    values = [getattr(each, key) for each in timings if not each.error]
    if key == "itl":
        return [gap for gaps in values for gap in gaps]
    return [value for value in values if value is not None]


def _histogram(key: str, timings: Sequence[Timing]) -> Latencies:
    """It answers in thousandths of the measure's unit."""
    return Latencies(value / 1000 for value in _samples(key, timings))


def _add_row(section: Section, name: str, timings: Sequence[Timing]) -> None:
    good = [each for each in timings if not each.error]
    errors = Counter(each.error for each in timings if each.error)
    seconds = max((each.start + (each.e2e or 0) for each in good), default=1) / 1000
    section.add_row(
        name,
        requests=[len(timings)],
        errors=[errors.total()],
        error_rate=[100 * errors.total() / len(timings)],
        requests_per_s=[len(good) / seconds],
        tokens_per_s=[sum(each.tokens for each in good) / seconds],
    )
    for key in _MEASURES:
        if (histogram := _histogram(key, timings)).count:
            figures = {f"{key}_p{at}": [histogram.at(at) / 1000] for at in _PERCENTILES}
            section.add_row(name, **figures)
    section.warnings += [f"{name}: {error}, {count} times." for error, count in errors.items()]
    if good and not any(each.itl for each in good):
        section.warnings.append(f"{name}: every reply came in one piece. Does it stream?")


def _answer(section: Section, name: str, load: Load) -> str:
    row = {key: number(figure.value) for key, figure in section.rows[name].items()}
    failed = f"{row['errors']} of {row['requests']} requests failed."
    if "ttft_p50" not in row:
        return f"At {load}, {failed}"
    then = f", then one every {row['itl_p50']} ms" if "itl_p50" in row else ""
    return (
        f"At {load}, the first token takes {row['ttft_p50']} ms ({row['ttft_p99']} ms at p99)"
        f"{then}: {row['tokens_per_s']} tokens a second in all. {failed}"
    )


def _plot(key: str, runs: dict[str, list[Timing]]) -> Plot:
    label = _MEASURES[key][0]
    curves = {name: _histogram(key, timings).curve() for name, timings in runs.items()}
    return Plot(
        name=key,
        title=label.capitalize(),
        x_label="percentile",
        x_scale="percentile",
        y_label=f"{label} (ms)",
        series={name: [(x, y / 1000) for x, y in curve] for name, curve in curves.items() if curve},
    )
