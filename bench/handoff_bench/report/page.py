"""The report as one HTML file, with no script and nothing loaded from outside."""

import re
from collections.abc import Iterable
from html import escape

from handoff_bench.report import formatting, svg
from handoff_bench.report.answer import answer
from handoff_bench.results import Figure, Report, Section

_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>handoff-gateway benchmark</title>
<style>
:root { color-scheme: light dark; --paper: #fff; --ink: #1f2328; --faint: #59636e;
  --rule: #e3e6ea; --good: #1a7f37; --bad: #cf222e; --note: #9a6700 }
@media (prefers-color-scheme: dark) { :root { --paper: #0d1117; --ink: #e6edf3; --faint: #9198a1;
  --rule: #2a3038; --good: #3fb950; --bad: #f85149; --note: #d29922 } }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 56rem; margin: 2rem auto; padding: 0 1rem;
  background: var(--paper); color: var(--ink) }
h2 { margin: 2.5rem 0 .25rem; font-size: 1.2rem }
h2 small { margin-left: .5rem; font-weight: 400; white-space: nowrap }
p, ul { margin: .5rem 0 }
code { font-size: .9em }
small, .faint { color: var(--faint); font-size: .85rem }
.answer { font-size: 1.1rem }
.scroll { overflow-x: auto; margin: 1rem 0 }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; min-width: 50% }
th, td { padding: .3rem .7rem; border-bottom: 1px solid var(--rule); text-align: right;
  vertical-align: top }
td { white-space: nowrap }
td small { display: block; font-size: .75rem }
thead th { vertical-align: bottom }
tbody th { text-align: left; font-weight: 400; padding-left: 0; white-space: nowrap }
.good { color: var(--good) } .bad { color: var(--bad); font-weight: 600 }
.note { color: var(--note); font-size: .85rem }
svg { max-width: 100%; height: auto; margin-top: 1rem }
</style>
<h1>handoff-gateway benchmark</h1>
"""


def render(report: Report) -> str:
    parts = [_HEAD, *(_paragraph(line, "answer") for line in answer(report))]
    parts.append(_paragraph(formatting.conditions(report), "faint"))
    for name, section in report.suites.items():
        parts += _section(name, section)
    if targets := formatting.targets(report):
        rows = {
            each.label: [
                _cell(each.figure, formatting.measured(each)),
                formatting.goal(each),
                '<span class="good">met</span>' if each.met else '<span class="bad">missed</span>',
            ]
            for each in targets
        }
        parts += ["<h2>The project's own targets</h2>", _table(["measured", "target", ""], rows)]
    return "\n".join([*parts, "</html>\n"])


def _section(name: str, section: Section) -> list[str]:
    parts = [f"<h2>{_prose(section.title)} <small><code>{escape(name)}</code></small></h2>"]
    if section.skipped:
        parts.append(_paragraph(f"Skipped: {section.skipped}.", "faint"))
    if section.error:
        parts.append(_paragraph(f"Failed: {section.error}", "bad"))
    if section.rows:
        parts.append(_paragraph(section.method))
    for headings, rows in formatting.grids(section):
        parts.append(_table(headings, {name: list(map(_cell, row)) for name, row in rows.items()}))
    if section.contenders:
        setups = (f"<li>{_prose(f'{who}: {how}')}</li>" for who, how in section.contenders.items())
        parts.append(f'<ul class="faint">{"".join(setups)}</ul>')
    parts += [_paragraph(f"Warning: {warning}", "note") for warning in section.warnings]
    return parts + [svg.draw(plot) for plot in section.plots]


def _prose(text: str) -> str:
    return re.sub(r"`([^`]+)`", r"<code>\1</code>", escape(text))


def _paragraph(text: str, style: str = "") -> str:
    return f'<p class="{style}">{_prose(text)}</p>'


def _cell(figure: Figure | None, shown: str = "") -> str:
    if figure is None:
        return "&ndash;"
    value = escape(shown or formatting.number(figure.value))
    return f"{value}<small>{formatting.spread(figure)}</small>"


def _table(headings: Iterable[str], rows: dict[str, list[str]]) -> str:
    """The cells are HTML already."""
    head = "".join(f'<th scope="col">{escape(heading)}</th>' for heading in ("", *headings))
    body = "\n".join(
        f'<tr><th scope="row">{_prose(name)}</th>{"".join(f"<td>{c}</td>" for c in cells)}</tr>'
        for name, cells in rows.items()
    )
    return f'<div class="scroll"><table><thead><tr>{head}</tr></thead><tbody>{body}</table></div>'
