"""The report as tables."""

from collections.abc import Iterable

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from handoff_bench.report import wording
from handoff_bench.results import Figure, Report, Section

_ROOMY = 120  # Columns of a terminal in which a spread fits beside its figure.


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
    console.print(Text.assemble("\n", (section.title, "bold"), (f"  --suite {name}", "dim")))
    if section.skipped:
        console.print(plain(f"Skipped: {section.skipped}.", "dim"))
    if section.error:
        console.print(plain(f"Failed: {section.error}", "red"))
    if section.rows:
        console.print(plain(section.method, "dim"))
        figures = table("", map(wording.heading, section.columns.values()))
        for contender, row in section.rows.items():
            cells = (_cell(row.get(column), console.width) for column in section.columns)
            figures.add_row(plain(contender), *cells)
        console.print(figures)
    for contender, setup in section.contenders.items():
        console.print(plain(f"{contender}: {setup}", "dim"))
    for warning in section.warnings:
        console.print(plain(f"Warning: {warning}", "yellow"))


def _cell(figure: Figure | None, width: int) -> Text:
    if figure is None:
        return Text("-", "dim")
    cell = Text(wording.number(figure.value))
    if spread := wording.spread(figure):
        cell.append((" " if width >= _ROOMY else "\n") + spread, "dim")
    return cell


def print_summary(console: Console, report: Report) -> None:
    if targets := wording.targets(report):
        console.print(Text("\nTargets", "bold"))
        summary = table("", ("measured", "target", ""))
        for each in targets:
            measured = Text(wording.amount(each.figure.value, each.unit))
            measured.append(f" {wording.spread(each.figure)}".rstrip(), "dim")
            verdict = Text("met", "green") if each.met else Text("MISSED", "bold red")
            summary.add_row(plain(each.label), measured, wording.goal(each), verdict)
        console.print(summary)
    console.print()
    console.print(plain(f"{wording.SPREAD_NOTE} {wording.circumstances(report)}", "dim"))
