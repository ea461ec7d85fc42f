"""The texts of parsed JSON, each with its context, and a copy in which they can be changed."""

from collections.abc import Mapping
from typing import Any

from handoff_filters.engine.pacing import checkpoint

_MAX_DEPTH = 100  # Far inside Python's recursion limit.
_STRIDE = 64  # Items between two checkpoints.

# In {"name": "DB_PASSWORD", "value": "..."}, the name is the value's context.
_NAME_FIELDS = ("name", "Name", "key", "Key")
_KEY = object()  # In place of a step: the text is one of the container's keys.


class TooDeep(ValueError):
    """JSON is nested more deeply than a scanner walks."""


class JsonCopy:
    """A copy of parsed JSON. `texts` lists its keys, strings and long integers in order."""

    def __init__(self, value: Any) -> None:
        self.texts: list[tuple[str, str]] = []
        self._places: list[tuple[Any, Any, Any]] = []  # Container, step, and what stands there.
        self._count = 0
        self._root = [value]
        self._visit(self._root, 0, value, "", 0)

    def _visit(self, parent: Any, step: Any, value: Any, context: str, depth: int) -> None:
        if depth > _MAX_DEPTH:
            raise TooDeep(f"JSON is nested more than {_MAX_DEPTH} levels deep")
        self._count += 1
        if not self._count % _STRIDE:
            checkpoint()
        if isinstance(value, str):
            self.texts.append((value, context))
            self._places.append((parent, step, value))
        elif isinstance(value, dict):
            parent[step] = entries = dict(value)
            for key, child in value.items():
                self._visit(entries, _KEY, key, "", depth + 1)
                name = key
                if key in ("value", "Value"):
                    names = (value.get(field) for field in _NAME_FIELDS)
                    name = next((it for it in names if isinstance(it, str)), key)
                # The opening quote is one that values do not use, so all of the value is inside it.
                self._visit(entries, key, child, f'"{str(name)[-64:]}": «', depth + 1)
        elif isinstance(value, list | tuple) and step is not _KEY:
            parent[step] = items = list(value)
            for index, item in enumerate(value):
                self._visit(items, index, item, context, depth + 1)
        elif isinstance(value, int):
            if abs(value) >= 100_000:  # Else too short to be a password or a known value.
                self.texts.append((str(value), context))
                self._places.append((parent, step, value))
        elif not (value is None or isinstance(value, float)):
            raise TypeError(f"{type(value).__name__} is not a JSON type")

    def changed(self, texts: Mapping[int, str]) -> Any:
        """The copy, with these texts in place of those with their numbers."""
        renamed: dict[int, tuple[dict[Any, Any], dict[Any, str]]] = {}
        for number, text in texts.items():
            parent, step, old = self._places[number]
            if text == self.texts[number][0]:
                continue
            if step is _KEY:
                renamed.setdefault(id(parent), (parent, {}))[1][old] = text
            else:
                parent[step] = text
        for entries, names in renamed.values():
            _rename(entries, names)
        return self._root[0]


def _rename(entries: dict[Any, Any], names: Mapping[Any, str]) -> None:
    """Change keys where they stand. Those that would then be equal are numbered."""
    old, copies = dict(entries), 1
    entries.clear()
    for key, value in old.items():
        checkpoint()
        unique = names.get(key, key)
        while key in names and (unique in entries or unique in old):
            copies += 1
            unique = f"{names[key]} ({copies})"
        entries[unique] = value
