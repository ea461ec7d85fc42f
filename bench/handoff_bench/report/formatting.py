"""Figures as text, the same in every kind of report."""

import math

from handoff_bench.results import Column, Figure, Report, Section, Target

SPREAD_NOTE = "Figures are medians of interleaved rounds, with the lowest and highest in brackets."


def number(value: float, digits: int = 3) -> str:
    """So many significant digits, or the whole part if that is longer."""
    if value == round(value):
        return f"{value:,.0f}"
    rounded = float(f"{value:.{digits}g}")  # 0.9999 has the digits of 1.00.
    return f"{value:,.{max(digits - 1 - math.floor(math.log10(abs(rounded))), 0)}f}"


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
    return f"{column.label} ({column.unit})" if column.unit else column.label


def filled_columns(section: Section) -> dict[str, Column]:
    """Without those that could not be measured, such as the CPU time of somebody's own gateway."""
    rows = section.rows.values()
    return {key: each for key, each in section.columns.items() if any(key in row for row in rows)}


def goal(target: Target) -> str:
    return f"{target.relation} {target.bound:g}{'' if target.unit in 'x%' else ' '}{target.unit}"


def targets(report: Report) -> list[Target]:
    return [target for section in report.suites.values() for target in section.targets]


def conditions(report: Report) -> str:
    machine = report.machine
    return (
        f"handoff-gateway {report.version}, {report.started}. {machine.get('cores')} cores of "
        f"{machine.get('processor')}, with a load of {machine.get('load')} at the start; "
        f"{machine.get('system')}; Python {machine.get('python')}. Text: {report.corpus}."
    )
