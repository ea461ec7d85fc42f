"""The change between two results."""

from pathlib import Path
from typing import Literal

import msgspec
from rich.console import Console
from rich.text import Text

from handoff_bench.errors import BenchError
from handoff_bench.report import formatting, terminal
from handoff_bench.results import FORMAT, Column, Figure, Report
from handoff_filters.text import read_text

Verdict = Literal["better", "worse", "same", "within spread", "not repeated"]

_STYLES = {"better": "green", "worse": "red"}


class Change(msgspec.Struct, frozen=True):
    suite: str
    row: str
    column: str
    label: str
    before: float
    after: float
    percent: float | None
    verdict: Verdict


class Comparison(msgspec.Struct, frozen=True):
    """The figures that two reports share, and why they may not be comparable."""

    changes: list[Change]
    warnings: list[str]


def load(path: Path) -> Report:
    try:
        report = msgspec.json.decode(read_text(path), type=Report)
    except (msgspec.DecodeError, RecursionError):
        raise BenchError(f"{path}: not a result of `handoff-gateway bench --json`") from None
    except ValueError as error:
        raise BenchError(str(error)) from None
    if report.format > FORMAT:
        raise BenchError(f"{path}: written by a newer version of handoff-gateway")
    return report


def compare(before: Report, after: Report) -> Comparison:
    old, new = _figures(before), _figures(after)
    changes = []
    for place, (column, later) in new.items():
        if place in old:
            earlier = old[place][1]
            shift = later.value - earlier.value
            percent = round(100 * shift / abs(earlier.value), 1) if earlier.value else None
            label, verdict = formatting.heading(column), _judge(earlier, later, column)
            changes.append(Change(*place, label, earlier.value, later.value, percent, verdict))
    if not changes:
        raise BenchError("the two results have no figure in common; run the same suites")
    warnings = [
        f"`{name}` differs: {first} before, {second} after."
        for name in before.settings.__struct_fields__
        if (first := getattr(before.settings, name)) != (second := getattr(after.settings, name))
    ]
    if any(before.machine.get(key) != after.machine.get(key) for key in ("processor", "cores")):
        warnings.append("The results come from different machines.")
    if alone := len(old.keys() ^ new.keys()):
        warnings.append(f"Figures in only one of the results are left out: {alone}.")
    return Comparison(changes, warnings)


def _figures(report: Report) -> dict[tuple[str, str, str], tuple[Column, Figure]]:
    figures = {}
    for suite, section in report.suites.items():
        for name, row in section.rows.items():
            for key, column in section.columns.items():
                if key in row:
                    figures[suite, name, key] = column, row[key]
        for target in section.targets:
            higher = target.relation == "at least"
            column = Column(target.label, target.unit, "higher" if higher else "lower")
            figures[suite, "target", target.label] = column, target.figure
    return figures


def _judge(before: Figure, after: Figure, column: Column) -> Verdict:
    """A change counts only when every round of one result is beyond every round of the other."""
    if before.value == after.value:
        return "same"
    if not column.exact and min(before.repeats, after.repeats) == 1:
        return "not repeated"
    if before.low <= after.high and after.low <= before.high:
        return "within spread"
    return "better" if (after.value > before.value) == (column.better == "higher") else "worse"


def print_comparison(console: Console, comparison: Comparison) -> None:
    for suite in dict.fromkeys(change.suite for change in comparison.changes):
        console.print(Text("\n").append(terminal.plain(suite, "bold")))
        table = terminal.table("", ("before", "after", "change", ""))
        for change in comparison.changes:
            if change.suite == suite:
                table.add_row(
                    terminal.plain(f"{change.row}: {change.label}"),
                    formatting.number(change.before),
                    formatting.number(change.after),
                    "-" if change.percent is None else f"{change.percent:+.1f}%",
                    Text(change.verdict, _STYLES.get(change.verdict, "dim")),
                )
        console.print(table)
    for warning in comparison.warnings:
        console.print(terminal.plain(f"Warning: {warning}", "yellow"))
