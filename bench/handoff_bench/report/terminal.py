"""The report as tables."""

from collections.abc import Iterable
from itertools import chain

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from handoff_bench.report import formatting
from handoff_bench.report.answer import answer
from handoff_bench.results import Figure, Report, Section

_LAYOUTS = (" {both}", "\n{both}", "\n({low} to\n{high})")  # Of a spread, the widest first.
_NAME_WIDTH = 16  # A longer name may take two lines.
_GAP = 2


def plain(text: str, style: str = "") -> Text:
    """Text that may come from a file or a server: no markup, and no control characters."""
    return Text("".join(c if c.isprintable() else ascii(c)[1:-1] for c in text), style)


def table(first: str, others: Iterable[str]) -> Table:
    made = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    made.add_column(first, overflow="fold")
    for heading in others:
        made.add_column(plain(heading), justify="right", overflow="fold")
    return made


def print_section(console: Console, name: str, section: Section) -> None:
    console.print(Text.assemble("\n", (section.title, "bold"), (f"  {name}", "dim")))
    if section.skipped:
        console.print(plain(f"Skipped: {section.skipped}.", "dim"))
    if section.error:
        console.print(plain(f"Failed: {section.error}", "red"))
    if section.rows:
        console.print(plain(section.method, "dim"))
        for number, grid in enumerate(formatting.grids(section)):
            console.print(*[""] * number, _figures(grid, console.width))
    for contender, setup in section.contenders.items():
        console.print(plain(f"{contender}: {setup}", "dim"))
    for warning in section.warnings:
        console.print(plain(f"Warning: {warning}", "yellow"))


def _figures(grid: formatting.Grid, width: int) -> Table:
    """In the first layout that fits, so that no number is ever broken."""
    headings = grid.headings
    name_width = min(max(map(len, grid.rows)), _NAME_WIDTH)
    for layout in _LAYOUTS:
        rows = {name: [_cell(each, layout) for each in row] for name, row in grid.rows.items()}
        needs = [
            max(map(len, chain(heading.split(), *(cell.plain.splitlines() for cell in cells))))
            for heading, *cells in zip(headings, *rows.values(), strict=True)
        ]
        if name_width + sum(needs) + _GAP * len(needs) <= width:
            break
    figures = table("", headings)
    if max(map(len, rows)) + sum(map(max, needs, map(len, headings))) + _GAP * len(needs) > width:
        for column, need in zip(figures.columns[1:], needs, strict=True):
            column.width = need
    for name, cells in rows.items():
        figures.add_row(plain(name), *cells)
    return figures


def _cell(figure: Figure | None, layout: str) -> Text:
    if figure is None:
        return Text("-", "dim")
    cell = Text(formatting.number(figure.value))
    if spread := formatting.spread(figure):
        low, high = formatting.number(figure.low), formatting.number(figure.high)
        cell.append(layout.format(both=spread, low=low, high=high), "dim")
    return cell


def print_report(console: Console, report: Report) -> None:
    for line in answer(report):
        console.print(plain(line, "bold"))
    for name, section in report.suites.items():
        print_section(console, name, section)
    if targets := formatting.targets(report):
        console.print(Text("\nThe project's own targets", "bold"))
        summary = table("", ("measured", "target", ""))
        for each in targets:
            measured = Text(formatting.measured(each))
            measured.append(f" {formatting.spread(each.figure)}".rstrip(), "dim")
            verdict = Text("met", "green") if each.met else Text("MISSED", "bold red")
            summary.add_row(plain(each.label), measured, formatting.goal(each), verdict)
        console.print(summary)
    console.print()
    console.print(plain(formatting.conditions(report), "dim"))
