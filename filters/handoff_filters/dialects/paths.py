"""Paths into parsed JSON, written `choices[].delta.content`.

`[]` is every element of an array, `[0]` is one of them, and `**` is any depth. A *place* is a
path with those filled in: the keys and indexes that lead to one value.
"""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise
from typing import Any

Place = tuple[str | int, ...]

_EACH, _ANY_DEPTH = "[]", "**"
_SEGMENT = re.compile(r"([^.\[\]\s]*)((?:\[(?:\d*|\*)\])*)")


@lru_cache(maxsize=1024)
def steps(path: str) -> Place:
    found: list[str | int] = []
    for segment in re.sub(r"^\$\.?", "", path).split("."):
        match = _SEGMENT.fullmatch(segment)
        if not segment or not match:
            raise ValueError(f"{path!r} is not a path such as delta.text or choices[].text")
        if match[1]:
            found.append(match[1])
        for index in re.findall(r"\[(.*?)\]", match[2]):
            found.append(int(index) if index.isdigit() else _EACH)
    return tuple(found)


def find(value: Any, path: Place, at: Place = ()) -> Iterator[tuple[Place, Any]]:
    """Every place that the path leads to, with its value, in document order."""
    for depth, step in enumerate(path):
        if step in (_EACH, _ANY_DEPTH):
            here, rest = at + path[:depth], path[depth + 1 :]
            if step == _ANY_DEPTH:
                yield from find(value, rest, here)
                rest = path[depth:]
                if isinstance(value, dict):
                    for key, child in value.items():
                        yield from find(child, rest, (*here, key))
            if isinstance(value, list):
                for index, child in enumerate(value):
                    if not rest:
                        yield (*here, index), child
                    elif child is not None or rest[0] == _ANY_DEPTH:
                        yield from find(child, rest, (*here, index))
            return
        value = _child(value, step)
        if value is None:
            return
    yield at + path, value


def beside(path: str, place: Place) -> Place:
    """The path, within the same array elements as `place`."""
    if _EACH not in steps(path):
        return steps(path)
    indexes = (step for step in place if isinstance(step, int))
    return tuple(next(indexes, 0) if step == _EACH else step for step in steps(path))


def get(value: Any, place: Place) -> Any:
    for step in place:
        value = _child(value, step)
    return value


def replace(root: Any, place: Place, value: Any) -> None:
    """Set the value at a place, unless redaction took away the way to it."""
    parent = get(root, place[:-1])
    if isinstance(parent, dict | list):
        parent[place[-1]] = value  # type: ignore[index]


def put(root: dict[str, Any], place: Place, value: Any) -> None:
    """Build the way to a place, in an event whose arrays each hold a single element."""
    node: Any = root
    for step, following in pairwise(place):
        fresh: Any = [{}] if isinstance(following, int) else {}
        if isinstance(step, int):
            node[0] = node[0] or fresh
            node = node[0]
        else:
            node = node.setdefault(step, fresh)
    node[0 if isinstance(place[-1], int) else place[-1]] = value


def _child(value: Any, step: str | int) -> Any:
    if isinstance(value, dict):
        return value.get(step)
    if isinstance(value, list) and isinstance(step, int) and step < len(value):
        return value[step]
    return None
