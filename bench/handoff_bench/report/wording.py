"""Figures as text, the same in every kind of report."""

import math

from handoff_bench.results import Column, Figure, Report, Target

SPREAD_NOTE = "Figures are medians of interleaved rounds, with the lowest and highest in brackets."


def number(value: float) -> str:
    """Three significant digits, or the whole part if that is longer."""
    if value == round(value) or abs(value) >= 100:
        return f"{value:,.0f}"
    return f"{value:.{2 - math.floor(math.log10(abs(value)))}f}"


def amount(value: float, unit: str) -> str:
    return number(value) + (unit if unit in ("x", "%", "") else f" {unit}")


def spread(figure: Figure) -> str:
    if figure.low == figure.high:
        return ""
    between = " to " if figure.low < 0 else "\N{EN DASH}"
    return f"({number(figure.low)}{between}{number(figure.high)})"


def heading(column: Column) -> str:
    return f"{column.label} ({column.unit})" if column.unit else column.label


def goal(target: Target) -> str:
    return f"{target.relation} {target.bound:g}{'' if target.unit in 'x%' else ' '}{target.unit}"


def targets(report: Report) -> list[Target]:
    return [target for section in report.suites.values() for target in section.targets]


def circumstances(report: Report) -> str:
    machine = report.machine
    return (
        f"handoff-gateway {report.version}, {report.started}. {machine.get('cores')} cores of "
        f"{machine.get('processor')}, with a load of {machine.get('load')} at the start; "
        f"{machine.get('system')}; Python {machine.get('python')}. Text: {report.corpus}."
    )
