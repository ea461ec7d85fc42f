"""What a run found. These structs are the format of `--json`."""

import statistics
from collections.abc import Iterable, Mapping
from typing import Literal, Self

from msgspec import Struct

from handoff_bench.settings import Settings

FORMAT = 1

_OURS = ("gateway", "relay", "handoff-gateway", "scanner")
_BASELINES = ("direct", "bare")


class Figure(Struct, frozen=True):
    """The median of some repeats, with the lowest and the highest of them."""

    value: float
    low: float
    high: float
    repeats: int = 1

    @classmethod
    def of(cls, samples: Iterable[float]) -> Self:
        values = sorted(samples)
        summary = statistics.median(values), values[0], values[-1]
        value, low, high = (float(f"{each:.6g}") for each in summary)
        return cls(value, low, high, len(values))


class Column(Struct, frozen=True):
    """What a column of a section's table measures."""

    label: str
    unit: str = ""
    better: Literal["lower", "higher"] = "lower"
    exact: bool = False  # A count, which does not vary from run to run.
    group: str = ""  # Columns of a group are shown as one row of a table of their own.


class Target(Struct, frozen=True):
    """A figure, held against the bound that it should meet."""

    label: str
    figure: Figure
    unit: str
    relation: Literal["at most", "below", "at least"]
    bound: float
    met: bool


class Plot(Struct, frozen=True, kw_only=True):
    """Named series of points, with their axes."""

    name: str
    title: str
    x_label: str
    y_label: str
    x_scale: Literal["linear", "log", "percentile"] = "linear"
    y_scale: Literal["linear", "log"] = "log"
    series: dict[str, list[tuple[float, float]]]


class Section(Struct, kw_only=True):
    """One suite's table, with a row for each contender."""

    title: str = ""
    answer: list[str] = []  # What it found, in plain words.
    method: str = ""
    columns: dict[str, Column] = {}
    rows: dict[str, dict[str, Figure]] = {}
    contenders: dict[str, str] = {}  # How each was set up.
    targets: list[Target] = []
    plots: list[Plot] = []
    warnings: list[str] = []
    skipped: str | None = None
    error: str | None = None
    took_s: float = 0.0

    def subjects(self) -> list[str]:
        """The rows of what is being measured, without those that are there for comparison."""
        ours = [name for name in self.rows if name.startswith(_OURS)]
        return ours or [name for name in self.rows if not name.startswith(_BASELINES)]

    def add_row(self, name: str, **samples: Iterable[float | None]) -> None:
        """Each keyword is a column's value in every repeat. None is "not measurable here"."""
        row = self.rows.setdefault(name, {})
        for column, values in samples.items():
            if measured := [value for value in values if value is not None]:
                row[column] = Figure.of(measured)

    def add_target(
        self,
        label: str,
        samples: Iterable[float],
        relation: Literal["at most", "below", "at least"],
        bound: float,
        unit: str = "x",
    ) -> None:
        """With no samples, as when a contender is missing, there is no target to show."""
        if values := list(samples):
            figure = Figure.of(values)
            met = {
                "at most": figure.value <= bound,
                "below": figure.value < bound,
                "at least": figure.value >= bound,
            }[relation]
            self.targets.append(Target(label, figure, unit, relation, bound, met))


class Report(Struct, frozen=True, kw_only=True):
    """A whole run."""

    format: int
    version: str
    started: str
    machine: Mapping[str, str]
    settings: Settings
    corpus: str
    suites: dict[str, Section]


def ratios(over: Iterable[float | None], under: Iterable[float | None]) -> list[float]:
    """Round by round, so that a slow moment of the machine falls on both sides."""
    return [a / b for a, b in zip(over, under, strict=False) if a is not None and b]
