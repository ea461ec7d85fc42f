"""The fast path: nearly every event is the one before it with another delta.

A shape is the bytes of an event that was scanned in full and found clean, with holes for its
delta and its counters. An event that fits has nothing else that is new, so it is never parsed:
only its delta needs the scanner, and only its delta's bytes are replaced.
"""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from handoff_filters.dialects.paths import Place
from handoff_filters.messages import codec

# Padding, timestamps and event ids are no longer than this.
MAX_VOLATILE_CHARS = 36
# A delta event is small. Anything larger is not worth walking and keeping.
_MAX_SHAPE_BYTES = 16 * 1024

_STRING = rb'"(?:[^"\\]++|\\.)*+"'
_NUMBER = rb"(?:0|[1-9]\d{0,18})(?:\.\d{1,20})?"
_TOKEN = re.compile(_STRING + rb'|[][{},]|[^][{},:"\s]+')


class Shape(NamedTuple):
    """Matches the events that differ from a clean one only in their delta and counters."""

    # The pattern has only the lengths of the fixed parts, so streams with other ids share it.
    pattern: re.Pattern[bytes]
    # The pattern's groups for the fixed parts, and what they must hold.
    groups: tuple[int, ...]
    fixed: tuple[bytes, ...]
    # The group of the delta: a JSON string, which may yet be malformed.
    delta: int


def shape_of(data: bytes, delta: Place, volatile: tuple[str, ...], max_chars: int) -> Shape | None:
    """The shape of valid JSON that has no key twice, and a string at `delta`."""
    if len(data) > _MAX_SHAPE_BYTES:
        return None
    padding = rb'"[ !#-\[\]-~]{0,%d}"' % max_chars
    fixed: list[bytes] = []
    pattern, at, delta_group = b"", 0, 0
    for place, token in _values(data):
        if place == delta:
            hole, delta_group = b"(%b)" % _STRING, len(fixed) + 2
        elif place[0] in volatile and _compile(_NUMBER).fullmatch(token[0]):
            hole = _NUMBER
        elif place[0] in volatile and len(place) == 1 and _compile(padding).fullmatch(token[0]):
            hole = padding
        else:
            continue
        fixed.append(data[at : token.start()])
        pattern += b"(.{%d})%b" % (token.start() - at, hole)
        at = token.end()
    if not delta_group:
        return None
    fixed.append(data[at:])
    groups = tuple(group for group in range(1, len(fixed) + 2) if group != delta_group)
    return Shape(_compile(pattern + b"(.*)"), groups, tuple(fixed), delta_group)


@lru_cache(maxsize=256)
def _compile(pattern: bytes) -> re.Pattern[bytes]:
    return re.compile(pattern, re.DOTALL)


def _values(data: bytes) -> Iterator[tuple[Place, re.Match[bytes]]]:
    """Each string, number and constant in an object or array, with its place."""
    place: list[Any] = []  # None stands for a key that is still to come.
    for token in _TOKEN.finditer(data):
        text = token[0]
        if text in (b"{", b"["):
            place.append(0 if text == b"[" else None)
        elif text in (b"}", b"]"):
            place.pop()
        elif text == b",":
            place[-1] = place[-1] + 1 if isinstance(place[-1], int) else None
        elif place[-1] is None:
            place[-1] = codec.loads(text) if b"\\" in text else text[1:-1].decode()
        else:
            yield tuple(place), token
