"""The fast path: nearly every event is the one before it with another delta.

A shape is an event that was scanned in full and found clean, less its delta and its counters.
An event of the same shape has nothing else that is new, so only its delta needs the scanner.
"""

from typing import Any, Generic, TypeVar

import orjson

from handoff_filters.dialects.paths import Place

T = TypeVar("T")

# Enough for a few tool calls or choices that take turns.
_MAX_SHAPES = 8
# Padding, timestamps and event ids are shorter than this.
_MAX_VOLATILE_CHARS = 32
_DIGITS = b"0123456789"


class Shapes(Generic[T]):
    """The known shapes whose delta is at one place, and what each of them stands for."""

    def __init__(self, place: Place, volatile: tuple[str, ...]) -> None:
        self.place = place
        self._route, self._field = place[:-1], place[-1]
        self._volatile = volatile
        self._known: list[tuple[Any, int, T]] = []

    def learn(self, data: bytes, meaning: T) -> None:
        if parsed := self._parse(data):
            self._known = [(*parsed[1:], meaning), *self._known[: _MAX_SHAPES - 1]]

    def match(self, data: bytes) -> tuple[str, T] | None:
        """The delta of an event of a known shape, and what the shape stands for."""
        if parsed := self._parse(data):
            text, skeleton, quotes = parsed
            for known, known_quotes, meaning in self._known:
                if skeleton == known and quotes == known_quotes:
                    return text, meaning
        return None

    def rewrite(self, data: bytes, text: str) -> Any:
        """An event that matched, with another delta."""
        node = event = orjson.loads(data)
        for step in self._route:
            node = node[step]
        node[self._field] = text
        return event

    def _parse(self, data: bytes) -> tuple[str, Any, int] | None:
        try:
            node = event = orjson.loads(data)
            for step in self._route:
                node = node[step]
            text = node[self._field]
            node[self._field] = None
        except (ValueError, LookupError, TypeError):
            return None
        if type(text) is not str:
            return None
        for key in self._volatile:
            if key in event:
                value = event[key]
                kind = type(value)
                if kind is int or (kind is str and len(value) <= _MAX_VOLATILE_CHARS):
                    event[key] = 0
                elif kind is dict:
                    event[key] = orjson.dumps(value).translate(None, _DIGITS)
        # Parsing drops a key that comes twice, but its quotes still count.
        return text, event, data.count(b'"') - text.count('"')
