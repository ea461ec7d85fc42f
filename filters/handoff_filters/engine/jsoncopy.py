"""The texts of parsed JSON, each with its context, and a copy in which they can be changed."""

from array import array
from collections.abc import Iterable, Mapping
from typing import Any

from handoff_filters.engine.pacing import checkpoint

_MAX_DEPTH = 100  # Far inside Python's recursion limit.
_STRIDE = 64  # Items between two checkpoints.
_MAX_CONTEXTS = 4096  # That are shared.

# In {"name": "DB_PASSWORD", "value": "..."}, the name is the value's context.
_NAME_FIELDS = ("name", "Name", "key", "Key")


class TooDeep(ValueError):
    """JSON is nested more deeply than a scanner walks."""


class JsonCopy:
    """A copy of parsed JSON. `texts` lists its keys, strings and long integers in order."""

    def __init__(self, value: Any) -> None:
        # Lists side by side, since a tuple for each of millions of strings would outweigh them.
        self.texts: list[str] = []
        self.contexts: list[str] = []
        self.revisited: set[str] = set()  # The texts whose numbers `changed` was given.
        self._parents: list[Any] = []
        self._positions = array("q")  # In the parent. For a key, the complement of its position.
        self._shared: dict[str, str] = {}
        self._count = 0
        self._root = [self._copy(value, None, 0, "", 0)]

    def _copy(self, value: Any, parent: Any, position: int, context: str, depth: int) -> Any:
        if depth > _MAX_DEPTH:
            raise TooDeep(f"JSON is nested more than {_MAX_DEPTH} levels deep")
        self._count += 1
        if not self._count % _STRIDE:
            checkpoint()
        if isinstance(value, str):
            self.texts.append(value)
        elif isinstance(value, dict):
            return self._copy_object(value, depth + 1)
        elif isinstance(value, list | tuple):
            items = list(value)
            for at, item in enumerate(value):
                if item is not None:  # As are most items of a history.
                    items[at] = self._copy(item, items, at, context, depth + 1)
            return items
        elif isinstance(value, int) and abs(value) >= 100_000:  # Else too short to be a secret.
            self.texts.append(str(value))
        elif value is None or isinstance(value, int | float):
            return value
        else:
            raise TypeError(f"{type(value).__name__} is not a JSON type")
        self.contexts.append(context)
        self._parents.append(parent)
        self._positions.append(position)
        return value

    def _copy_object(self, value: dict[Any, Any], depth: int) -> dict[Any, Any]:
        entries: dict[Any, Any] = {}
        for at, (key, child) in enumerate(value.items()):
            name = key = self._copy(key, entries, ~at, "", depth)
            if key in ("value", "Value"):
                names = (value.get(field) for field in _NAME_FIELDS)
                name = next((it for it in names if isinstance(it, str)), key)
            context = self._shared.get(name) or self._context(name)
            entries[key] = self._copy(child, entries, at, context, depth)
        return entries

    def _context(self, name: Any) -> str:
        # The opening quote is one that values do not use, so all of the value is inside it.
        context = f'"{str(name)[-64:]}": «'
        if isinstance(name, str) and len(self._shared) < _MAX_CONTEXTS:
            self._shared[name] = context
        return context

    def changed(self, texts: Iterable[tuple[int, str]]) -> Any:
        """The copy, with these texts in place of those with their numbers."""
        keys: dict[int, list[Any]] = {}
        renamed: dict[int, tuple[dict[Any, Any], dict[Any, str]]] = {}
        for number, text in texts:
            parent, at = self._parents[number], self._positions[number]
            self.revisited.add(self.texts[number])
            if text == self.texts[number]:
                continue
            if not isinstance(parent, dict):
                (parent or self._root)[at] = text
                continue
            order = keys.get(id(parent)) or keys.setdefault(id(parent), list(parent))
            if at < 0:
                renamed.setdefault(id(parent), (parent, {}))[1][order[~at]] = text
            else:
                parent[order[at]] = text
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
