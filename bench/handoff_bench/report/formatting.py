"""Figures as text, the same in every kind of report."""

import math
from typing import NamedTuple

from handoff_bench.results import Column, Figure, Report, Section, Target

_SPREAD_NOTE = "Figures are medians of interleaved rounds, with the lowest and highest in brackets."


class Grid(NamedTuple):
    """One table: its headings, and each row's figures under them."""

    headings: list[str]
    rows: dict[str, list[Figure | None]]


def number(value: float, digits: int = 3) -> str:
    """So many significant digits, or the whole part if that is longer."""
    if value == round(value):
        return f"{value:,.0f}"
    rounded = float(f"{value:.{digits}g}")  # 0.9999 has the digits of 1.00.
    return f"{value:,.{max(digits - 1 - math.floor(math.log10(abs(rounded))), 0)}f}"


def duration(microseconds: float) -> str:
    if abs(microseconds) < 1000:
        return f"{number(microseconds)} µs"
    return f"{number(microseconds / 1000)} ms"


def measured(target: Target) -> str:
    """With the digits that it takes to tell a near miss from its bound."""
    value = target.figure.value
    distinct = (digits for digits in range(3, 7) if float(f"{value:.{digits}g}") != target.bound)
    digits = next(distinct, 3)
    return number(value, digits) + ("" if target.unit in "x%" else " ") + target.unit


def spread(figure: Figure) -> str:
    if number(figure.low) == number(figure.high):
        return ""
    between = " to " if figure.low < 0 else "\N{EN DASH}"
    return f"({number(figure.low)}{between}{number(figure.high)})"


def heading(column: Column) -> str:
    label = f"{column.group} {column.label}".strip()
    return f"{label} ({column.unit})" if column.unit else label


def grids(section: Section) -> list[Grid]:
    """A table of the plain columns, and one with a row for each group of columns.

    What could not be measured is left out, such as the CPU time of somebody's own gateway.
    """
    plain: dict[str, dict[str, Figure]] = {name: {} for name in section.rows}
    grouped: dict[str, dict[str, Figure]] = {}
    for key, column in section.columns.items():
        for name, row in section.rows.items():
            if key in row and column.group:
                label = heading(Column(column.group, column.unit))
                label += f": {name}" if len(section.rows) > 1 else ""
                grouped.setdefault(label, {})[column.label] = row[key]
            elif key in row:
                plain[name][heading(column)] = row[key]
    order = [each.label if each.group else heading(each) for each in section.columns.values()]
    return [_grid(rows, order) for rows in (plain, grouped) if any(rows.values())]


def _grid(rows: dict[str, dict[str, Figure]], order: list[str]) -> Grid:
    headings = [each for each in dict.fromkeys(order) if any(each in row for row in rows.values())]
    return Grid(headings, {name: list(map(row.get, headings)) for name, row in rows.items()})


def goal(target: Target) -> str:
    return f"{target.relation} {target.bound:g}{'' if target.unit in 'x%' else ' '}{target.unit}"


def targets(report: Report) -> list[Target]:
    return [target for section in report.suites.values() for target in section.targets]


def conditions(report: Report) -> str:
    machine, subject = report.machine, report.settings.subject
    what = f"Measured: {subject}" if subject else f"Text: {report.corpus}"
    return (
        f"handoff-gateway {report.version}, {report.started}. {machine.get('cores')} cores of "
        f"{machine.get('processor')}, with a load of {machine.get('load')} at the start; "
        f"{machine.get('system')}; Python {machine.get('python')}. {what}."
    ) + (f" {_SPREAD_NOTE}" if report.settings.repeats > 1 else "")
