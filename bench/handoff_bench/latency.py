"""Latencies in an HDR histogram, which keeps three significant digits at every scale."""

from collections import Counter
from collections.abc import Iterable
from functools import cached_property
from typing import Any, Self

from hdrh.histogram import HdrHistogram  # type: ignore[import-untyped]

_HIGHEST_US = 3600 * 1_000_000
_POINTS_PER_NINE = 8
_MOST_NINES = 4


def _histogram() -> Any:
    return HdrHistogram(1, _HIGHEST_US, 3)


class Latencies:
    """Takes seconds, and answers in microseconds. Pickles as the compressed histogram."""

    def __init__(self, seconds: Iterable[float] = ()) -> None:
        histogram = _histogram()
        for microseconds, count in Counter(round(each * 1e6) for each in seconds).items():
            histogram.record_value(min(max(microseconds, 1), _HIGHEST_US), count)
        self._encoded: bytes = histogram.encode()
        self.count: int = histogram.get_total_count()

    @classmethod
    def pooled(cls, parts: Iterable["Latencies"]) -> Self:
        whole, histogram = cls(), _histogram()
        for part in parts:
            histogram.decode_and_add(part._encoded)
        whole._encoded, whole.count = histogram.encode(), histogram.get_total_count()
        return whole

    def __getstate__(self) -> dict[str, object]:
        return {"_encoded": self._encoded, "count": self.count}

    @cached_property
    def _decoded(self) -> Any:
        return HdrHistogram.decode(self._encoded)

    def at(self, percentile: float) -> float:
        return float(self._decoded.get_value_at_percentile(percentile))

    def curve(self) -> list[tuple[float, float]]:
        """Percentiles, evenly spaced in nines, as far as there are samples to tell."""
        steps = range(_MOST_NINES * _POINTS_PER_NINE + 1)
        tails = [10 ** (-step / _POINTS_PER_NINE) for step in steps]
        percentiles = [round(100 - 100 * tail, 4) for tail in tails if tail * self.count >= 1]
        return [(percentile, self.at(percentile)) for percentile in percentiles]
