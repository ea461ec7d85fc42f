"""Turning paced runs into rows, plots and warnings."""

from collections.abc import Mapping, Sequence

from handoff_bench.harness import Harness
from handoff_bench.latency import Latencies
from handoff_bench.load.pacing import PacedRun
from handoff_bench.results import Column, Plot, Section

PERCENTILES = {"p50": 50.0, "p99": 99.0, "p99.9": 99.9}
LATENCY = {name: Column(name, "µs") for name in PERCENTILES}
ADDED = {f"added_{name}": Column(f"added {name}", "µs") for name in PERCENTILES}
CPU = {"cpu_per_token": Column("CPU per token", "µs")}


def describe_load(
    harness: Harness, total_rate: float | None = None, seconds: float | None = None
) -> str:
    settings = harness.settings
    return (
        f"{settings.streams:,} streams carry {total_rate or settings.total_rate:,.0f} tokens a "
        f"second in all, for {seconds or settings.seconds:g} s a round."
    )


def at(runs: Sequence[PacedRun], percentile: float) -> list[float]:
    return [run.latency.at(percentile) for run in runs]


def cpu(runs: Sequence[PacedRun]) -> list[float | None]:
    return [run.cpu_per_token_us for run in runs]


def add_runs(section: Section, results: Mapping[str, Sequence[PacedRun]]) -> None:
    """Fill whichever of this module's columns the section has. "Added" is over `direct`."""
    for name, runs in results.items():
        samples: dict[str, Sequence[float | None]] = {"cpu_per_token": cpu(runs)}
        for column, percentile in PERCENTILES.items():
            samples[column] = own = at(runs, percentile)
            if name != "direct" and "direct" in results:
                floors = at(results["direct"], percentile)
                samples[f"added_{column}"] = [a - b for a, b in zip(own, floors, strict=True)]
        section.add_row(name, **{key: samples[key] for key in section.columns if key in samples})
        warn_of(section, name, runs)


def warn_of(section: Section, name: str, runs: Sequence[PacedRun]) -> None:
    if limited := [run for run in runs if run.generator_limited]:
        late_ms = max(run.lateness.at(99) for run in limited) / 1000
        when = f" in {len(limited)} of {len(runs)} rounds" if len(runs) > 1 else ""
        section.warnings.append(
            f"{name}: the generator was the bottleneck{when} "
            f"(up to {late_ms:.1f} ms late at p99), so the latency is overstated."
        )
    if unmatched := sum(run.unmatched for run in runs):
        section.warnings.append(
            f"{name}: {unmatched:,} tokens did not arrive as they were sent, and are left out."
        )


def percentile_plot(name: str, title: str, results: Mapping[str, Sequence[PacedRun]]) -> Plot:
    return Plot(
        name=name,
        title=title,
        x_label="percentile",
        x_scale="percentile",
        y_label="latency (µs)",
        series={
            contender: Latencies.pooled(run.latency for run in runs).curve()
            for contender, runs in results.items()
        },
    )
