"""The few plain lines with which a report opens."""

from collections.abc import Iterator
from contextlib import suppress

from handoff_bench.report import formatting
from handoff_bench.results import Report, Section

_MOST_LINES = 8

# For each suite: a row, and what to say of its figures.
_SENTENCES = {
    "transport": ("gateway", "The gateway adds {added_p50} to a token, and {added_p99} at p99."),
    "capacity": ("gateway", "It carries {rate} with a p99 of {p99}."),
    "relay": ("relay", "The relay adds {added_first_token} to the first token, then {added_p50}."),
    "filters": (
        "handoff-gateway",
        "The scanner delays {delayed} of clean tokens, and lets {leaked} of planted keys through.",
    ),
}


def answer(report: Report) -> list[str]:
    lines = [line for name, section in report.suites.items() for line in _lines(name, section)]
    return lines or [*filter(None, map(_first_figure, report.suites.values()))][:_MOST_LINES]


def _lines(name: str, section: Section) -> Iterator[str]:
    yield from section.answer
    if section.error:
        yield f"The {name} suite failed."
    with suppress(KeyError):  # No sentence, or a figure that this run did not measure.
        row, sentence = _SENTENCES[name]
        yield sentence.format(**{key: _quantity(section, row, key) for key in section.rows[row]})


def _first_figure(section: Section) -> str | None:
    for row in section.subjects():
        for key in section.rows[row]:
            figure = f"{section.columns[key].label} {_quantity(section, row, key)}"
            return f"{section.title} ({row}): {figure}."
    return None


def _quantity(section: Section, row: str, key: str) -> str:
    value, unit = section.rows[row][key].value, section.columns[key].unit
    if unit == "µs":
        return formatting.duration(value)
    return formatting.number(value) + ("" if unit in "x%" else " ") + unit
