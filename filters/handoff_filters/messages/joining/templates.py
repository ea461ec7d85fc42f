"""The fast path: nearly every message is an earlier one with other values at a few places.

A template is a message that was scanned in full and found clean. One that equals it everywhere
but at its *holes* needs only those values looked at.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import orjson

from handoff_filters.dialects.paths import Place, get
from handoff_filters.dialects.spec import Dialect
from handoff_filters.engine import Locator
from handoff_filters.messages import codec
from handoff_filters.messages.joining.leaves import (
    STAMP,
    Fields,
    Leaf,
    context_of,
    leaves_of,
    paths_of,
    role_of,
)
from handoff_filters.messages.joining.positions import Position, Positions

# A shorter string is no secret by itself: under a name such as `password`, or one such as `token`.
_LEAST_PASSWORD, LEAST_KEY = 4, 8
_SHORT_PASSWORD = "xK9q2Lm"
_LEAST_SECRET_NUMBER = 100_000
_MAX_BYTES = 4096
_MAX_TEMPLATES = 8
# A longer string may be media, which only the full scan tells from text.
_MAX_HOLE_CHARS = 127
_ADDRESSES = ("data:", "http://", "https://")
# These decide a message's dialect, or how the values beside them are scanned.
_FIXED_NAMES = ("name", "Name", "key", "Key", "error", "mimeType", "mime_type")
_BACKSLASH = ord("\\")


@dataclass(slots=True)
class _Hole:
    """A place at which messages differ."""

    place: Place
    kind: type
    # In the template's own message, which takes each value in turn.
    parent: Any
    step: str | int
    field: Place | None  # Its name among the fields, if it is one.
    string: tuple[Leaf, Position] | None
    # If its name wakes a rule, the length from which any value could be a secret. Otherwise 0.
    least_secret: int


# A hole's leaf and position, its string, and whether that is plain.
String = tuple[Leaf, Position, str, bool]


@dataclass(slots=True)
class Template:
    """A clean message, and the places at which others may differ from it."""

    message: Any
    holes: list[_Hole]
    name: bytes | None
    quotes: int
    dialect: Dialect

    def matches(self, message: Any) -> bool:
        """If so, the template's own message has become equal to it."""
        try:
            for hole in self.holes:
                value = message
                for step in hole.place:
                    value = value[step]
                if type(value) is not hole.kind:
                    return False
                hole.parent[hole.step] = value
        except (LookupError, TypeError):
            return False
        is_equal: bool = message == self.message
        return is_equal

    def read(self, locator: Locator) -> tuple[list[String], Fields] | None:
        """The strings and fields at its holes. None if one may be a secret by itself."""
        strings: list[String] = []
        fields: Fields = {}
        for hole in self.holes:
            value = hole.parent[hole.step]
            if hole.string:
                if len(value) > _MAX_HOLE_CHARS or value.startswith(_ADDRESSES):
                    return None
                leaf, position = hole.string
                is_stamp = position.is_stamp and bool(STAMP.fullmatch(value))
                is_plain = locator.is_plain(value, long_words=is_stamp)
                may_be_secret = not is_plain or 0 < hole.least_secret <= len(value)
                if may_be_secret and locator.probe(value, leaf.context):
                    return None
                if not is_stamp:
                    strings.append((leaf, position, value, is_plain))
            elif abs(value) >= _LEAST_SECRET_NUMBER:
                is_text = type(value) is int and (
                    hole.least_secret or not locator.is_plain(str(value))
                )
                if is_text or abs(value) >= 2**63:  # A longer integer has been read as a float.
                    return None
            if hole.field:
                fields[hole.field] = value
        return strings, fields


class Templates:
    """The latest templates of one stream."""

    def __init__(self, locator: Locator, positions: Positions) -> None:
        self._locator, self._positions = locator, positions
        self.latest: list[Template] = []
        # For each outline of a message: the last one's values, and the places that have varied.
        self._outlines: dict[tuple[Place, ...], tuple[list[Any], set[Place]]] = {}

    def match(self, data: bytes, name: bytes | None) -> Template | None:
        if not self.latest or len(data) > _MAX_BYTES:
            return None
        try:
            message = orjson.loads(data)
        except ValueError:
            return None
        # More quotes than the template's could be a key that is there twice, and hides a value.
        quotes = _bare_quotes(data) if _BACKSLASH in data else data.count(b'"')
        for template in self.latest:
            if template.quotes == quotes and template.name == name and template.matches(message):
                return template
        return None

    def learn(self, data: bytes, name: bytes | None, dialect: Dialect, has_batches: bool) -> None:
        """Make a template of a message that passed unchanged, if one like it came before."""
        if len(data) > _MAX_BYTES:
            return
        message = codec.loads(data)
        values = dict(_scalars(message))
        if (varied := self._varied(values)) is None:
            return
        leaves = {it.place: it for it in leaves_of(message, name, has_batches=has_batches)}
        places = {at for at in varied if _may_vary(at, values[at])}
        places |= {at for at, it in leaves.items() if self._positions.at(it.position).count > 1}
        shared = Counter(leaf.position for leaf in leaves.values())
        for at in places:
            # The elements of one array share a position, but not their fields.
            is_joined = at in leaves and shared[leaves[at].position] == 1
            if not _may_vary(at, values[at]) or (isinstance(values[at], str) and not is_joined):
                return
        fields = next((leaf.fields for leaf in leaves.values()), {})
        holes = [self._hole(message, at, leaves.get(at), fields) for at in values if at in places]
        texts = [hole for hole in holes if hole.string and not hole.string[1].is_label]
        if len(texts) == 1 and not any(hole.field for hole in holes if hole is not texts[0]):
            texts[0].field = None  # A text is no id of itself, so the fields never change.
        template = Template(message, holes, name, _bare_quotes(data), dialect)
        self.latest = [template, *self.latest[: _MAX_TEMPLATES - 1]]

    def _varied(self, values: dict[Place, Any]) -> set[Place] | None:
        """The places at which messages of this outline have differed. None for the first."""
        outline = tuple(values)
        earlier, places = self._outlines.pop(outline, (None, set[Place]()))
        self._outlines[outline] = list(values.values()), places
        if len(self._outlines) > _MAX_TEMPLATES:
            del self._outlines[next(iter(self._outlines))]
        if earlier is None:
            return None
        places.update(at for at, old in zip(values, earlier, strict=True) if values[at] != old)
        return places

    def _hole(self, message: Any, place: Place, leaf: Leaf | None, fields: Fields) -> _Hole:
        name = next((step for step in reversed(place) if isinstance(step, str)), "")
        context, least = leaf.context if leaf else context_of(name), 0
        is_paired = name in ("value", "Value") and not leaf
        if is_paired or not self._locator.is_plain(context, long_words=True):
            least = _LEAST_PASSWORD if self._locator.probe(_SHORT_PASSWORD, context) else LEAST_KEY
        parent, step = get(message, place[:-1]), place[-1]
        field = next((path for path in paths_of(place) if path in fields), None)
        string = (leaf, self._positions.at(leaf.position)) if leaf else None
        return _Hole(place, type(parent[step]), parent, step, field, string, least)


def _may_vary(place: Place, value: Any) -> bool:
    is_fixed = place[-1] in _FIXED_NAMES or role_of(place) == "kind"
    return type(value) in (str, int, float) and not (is_fixed and type(value) is str)


def _scalars(node: Any, at: Place = ()) -> Iterator[tuple[Place, Any]]:
    if isinstance(node, dict | list):
        for step, child in node.items() if isinstance(node, dict) else enumerate(node):
            yield from _scalars(child, (*at, step))
    else:
        yield at, node


def _bare_quotes(data: bytes) -> int:
    return data.replace(b"\\\\", b"").replace(b'\\"', b"").count(b'"')
