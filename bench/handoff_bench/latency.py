"""Latencies, counted by the microsecond, so that percentiles are exact and runs can be pooled."""

import math
from collections import Counter
from collections.abc import Iterable
from typing import Self

_POINTS_PER_NINE = 8
_MOST_NINES = 4


class Latencies:
    """Takes seconds, and answers in microseconds, of which the least is 1."""

    def __init__(self, seconds: Iterable[float] = ()) -> None:
        self._counts = Counter(max(round(each * 1e6), 1) for each in seconds)

    @classmethod
    def pooled(cls, parts: Iterable["Latencies"]) -> Self:
        whole = cls()
        for part in parts:
            whole._counts.update(part._counts)
        return whole

    @property
    def count(self) -> int:
        return self._counts.total()

    def at(self, percentile: float) -> float:
        """The sample nearest to that rank, or 0 if there are none."""
        rank = math.floor(percentile * self.count / 100 + 0.5)
        for microseconds in sorted(self._counts):
            rank -= self._counts[microseconds]
            if rank <= 0:
                return float(microseconds)
        return 0.0

    def curve(self) -> list[tuple[float, float]]:
        """Percentiles, evenly spaced in nines, as far as there are samples to tell."""
        steps = range(_MOST_NINES * _POINTS_PER_NINE + 1)
        tails = [10 ** (-step / _POINTS_PER_NINE) for step in steps]
        percentiles = [round(100 - 100 * tail, 4) for tail in tails if tail * self.count >= 1]
        return [(percentile, self.at(percentile)) for percentile in percentiles]
