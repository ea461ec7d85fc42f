"""The user's own limits on a report's figures, such as `added_p99>2ms`."""

import operator
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple, Self

from handoff_bench.errors import BenchError
from handoff_bench.report import formatting
from handoff_bench.results import Column, Report

_SYNTAX = re.compile(r"([^<>=]+?)\s*([<>]=?)\s*(-?(?:\d+\.?\d*|\.\d+))\s*([^\s\d.,]*)")
_RELATIONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_SCALES = (
    {"ns": 1e-3, "us": 1, "µs": 1, "μs": 1, "ms": 1e3, "s": 1e6},
    {"B": 1, "KB": 1e3, "MB": 1e6, "GB": 1e9},
)


class Threshold(NamedTuple):
    """A condition that fails a run when a figure meets it."""

    text: str
    places: tuple[str, ...]  # The names of a suite, a row or both, if it is only for those.
    column: str
    relation: str
    bound: float
    unit: str

    @classmethod
    def parse(cls, text: str) -> Self:
        if not (match := _SYNTAX.fullmatch(text.strip())):
            raise BenchError(f"{text!r} is not a condition such as 'added_p99>2ms' (in quotes)")
        *places, column = (part.strip() for part in match[1].split(":"))
        return cls(match[0], tuple(places), column, match[2], float(match[3]), match[4])

    def bound_in(self, columns: Mapping[str, Column]) -> float:
        """The bound in the unit of its column, which is also the unit of a bare number."""
        if self.column not in columns:
            raise BenchError(f"{self.text}: no such figure; choose from {', '.join(columns)}")
        unit = columns[self.column].unit
        if self.unit in ("", unit):
            return self.bound
        for scale in _SCALES:
            if unit in scale and self.unit in scale:
                return self.bound * scale[self.unit] / scale[unit]
        raise BenchError(f"{self.text}: {self.column} is in {unit or 'no unit'}, not {self.unit}")

    def breaches(self, report: Report) -> Iterator[str]:
        """A figure that was not measured is a breach too, so that a typo cannot pass."""
        is_measured = False
        for suite, section in report.suites.items():
            named = set(self.places) - {suite}
            for row in named & section.rows.keys() if named else section.subjects():
                if figure := section.rows[row].get(self.column):
                    is_measured = True
                    if _RELATIONS[self.relation](figure.value, self.bound_in(section.columns)):
                        value = (
                            f"{formatting.number(figure.value)} {section.columns[self.column].unit}"
                        )
                        yield f"{self.text} ({suite}, {row}: {value.strip()})"
        if not is_measured:
            columns = dict.fromkeys(key for each in report.suites.values() for key in each.columns)
            yield f"{self.text} (not measured; this run has {', '.join(columns)})"
