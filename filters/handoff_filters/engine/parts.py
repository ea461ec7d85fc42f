"""A text that stays in its parts, since joining or hashing many megabytes cannot pause."""

from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import TypeAlias

from handoff_filters.engine.pacing import checkpoint

_STRIDE = 4096  # Parts between two checkpoints.


class Parts:
    """Has a length and slices, as the joined text would. It equals only itself."""

    __slots__ = ("_bounds", "_parts")

    def __init__(self, parts: Sequence[str]) -> None:
        self._parts = parts
        self._bounds = bounds = array("q", [0])  # Where each part starts, and the last ends.
        for first in range(0, len(parts), _STRIDE):
            checkpoint()
            lengths = map(len, parts[first : first + _STRIDE])
            bounds.extend(accumulate(lengths, initial=bounds.pop()))

    def __len__(self) -> int:
        return self._bounds[-1]

    def __getitem__(self, span: slice) -> str:
        start, stop, _ = span.indices(len(self))
        if start >= stop:
            return ""
        first, last = self._touched(start, stop)
        parts = list(self._parts[first : last + 1])
        parts[-1] = parts[-1][max(start - self._bounds[last], 0) : stop - self._bounds[last]]
        if first < last:
            parts[0] = parts[0][start - self._bounds[first] :]
        return "".join(parts)

    def replaced(self, edits: Iterable[tuple[int, int, str]]) -> list[str]:
        """The parts without each span, whose stand-in goes in the part where it starts."""
        pieces: dict[int, list[str]] = {}  # Of each part that a span touches, up to `done`.
        done: dict[int, int] = {}
        for start, stop, stand_in in edits:
            first, last = self._touched(start, stop)
            for number in range(first, last + 1):
                checkpoint()
                before = self[done.get(number, self._bounds[number]) : start]
                pieces.setdefault(number, []).append(before + stand_in * (number == first))
                done[number] = stop
        parts = list(self._parts)
        for number, kept in pieces.items():
            checkpoint()
            parts[number] = "".join([*kept, self[done[number] : self._bounds[number + 1]]])
        return parts

    def _touched(self, start: int, stop: int) -> tuple[int, int]:
        """The first and the last part with a character of the span."""
        return bisect_right(self._bounds, start) - 1, bisect_left(self._bounds, stop) - 1


Text: TypeAlias = str | Parts
