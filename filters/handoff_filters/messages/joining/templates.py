"""The fast path: nearly every message is an earlier one with other values at a few places.

A template is a message that was scanned in full and found clean. One that equals it everywhere
else needs only those values looked at.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

from handoff_filters.dialects.paths import Place, get
from handoff_filters.messages.joining.leaves import Fields, Leaf, paths_of, role_of

MAX_TEMPLATE_BYTES = 4096
# These decide a message's dialect, or how the values beside them are scanned.
_FIXED_NAMES = ("name", "Name", "key", "Key", "error", "mimeType", "mime_type")


class Hole(NamedTuple):
    """A place at which messages differ."""

    place: Place
    kind: type
    # In the template's own message.
    parent: Any
    step: str | int
    # Its name among the fields, if it is one.
    field: Place | None
    leaf: Leaf | None


class Template:
    """Matches the messages that differ from a clean one only at its holes."""

    def __init__(self, message: Any, places: set[Place], leaves: list[Leaf]) -> None:
        self._message = message
        by_place = {leaf.place: leaf for leaf in leaves}
        fields: Fields = leaves[0].fields if leaves else {}
        self.holes = [
            Hole(
                place,
                type(value),
                get(message, place[:-1]),
                place[-1],
                next((it for it in paths_of(place) if it in fields), None),
                by_place.get(place),
            )
            for place, value in scalars(message)
            if place in places
        ]

    def match(self, message: Any) -> list[Any] | None:
        """The message's values at the holes."""
        values = []
        try:
            for place, kind, parent, step, _, _ in self.holes:
                value = message
                for each in place:
                    value = value[each]
                if type(value) is not kind:
                    return None
                parent[step] = value
                values.append(value)
        except (LookupError, TypeError):
            return None
        return values if message == self._message else None


def may_vary(place: Place, value: Any) -> bool:
    is_fixed = place[-1] in _FIXED_NAMES or role_of(place) == "kind"
    return type(value) in (str, int, float) and not (is_fixed and type(value) is str)


def scalars(node: Any, at: Place = ()) -> Iterator[tuple[Place, Any]]:
    if isinstance(node, dict | list):
        for step, child in node.items() if isinstance(node, dict) else enumerate(node):
            yield from scalars(child, (*at, step))
    else:
        yield at, node
