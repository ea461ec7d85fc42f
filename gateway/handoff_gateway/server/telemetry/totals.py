"""Counters and histograms as plain values, which can be added up across workers."""

from bisect import bisect_left
from collections.abc import Iterable
from typing import Self

from msgspec import Struct, field

# In seconds. Relaying a token takes tens of microseconds, and a hold lasts until the next token.
BOUNDS = tuple(float(f"{digits}e{power}") for power in range(-5, 2) for digits in ("1", "2.5", "5"))

LABEL_SEPARATOR = " "  # No label's value has one: rules, states and upstreams are all names.


class Histogram(Struct):
    """Durations, counted in the buckets of `BOUNDS`."""

    # One count for each bound, not cumulative, and one for all that is above the last.
    counts: list[int] = field(default_factory=lambda: [0] * (len(BOUNDS) + 1))
    sum: float = 0.0

    def observe(self, seconds: float) -> None:
        self.counts[bisect_left(BOUNDS, seconds)] += 1
        self.sum += seconds

    def plus(self, other: "Histogram", sign: int = 1) -> "Histogram":
        counts = [a + sign * b for a, b in zip(self.counts, other.counts, strict=True)]
        return Histogram(counts, self.sum + sign * other.sum)

    def quantile(self, share: float) -> float | None:
        """Interpolated within its bucket, as Prometheus does. None without observations."""
        rank = share * sum(self.counts)
        if not rank:
            return None
        for lower, upper, count in zip((0.0, *BOUNDS), BOUNDS, self.counts, strict=False):
            if rank <= count:
                return lower + (upper - lower) * rank / count
            rank -= count
        return BOUNDS[-1]


class Totals(Struct):
    """Every counter and histogram, at one time."""

    # By metric, and then by its labels' values, joined.
    counters: dict[str, dict[str, int]] = {}
    histograms: dict[str, Histogram] = {}

    @classmethod
    def of(cls, parts: Iterable["Totals"]) -> Self:
        whole = cls()
        for part in parts:
            for name, series in part.counters.items():
                for labels, amount in series.items():
                    whole.count(name, labels, amount=amount)
            for name, histogram in part.histograms.items():
                whole.histograms[name] = whole.histogram(name).plus(histogram)
        return whole

    def count(self, name: str, *labels: str, amount: int = 1) -> None:
        series, key = self.counters.setdefault(name, {}), LABEL_SEPARATOR.join(labels)
        series[key] = series.get(key, 0) + amount

    def total(self, name: str) -> int:
        return sum(self.counters.get(name, {}).values())

    def histogram(self, name: str) -> Histogram:
        if name not in self.histograms:
            self.histograms[name] = Histogram()
        return self.histograms[name]
