"""The strings of a message, each with its position and the fields beside it."""

import re
from collections import deque
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple

from handoff_filters.dialects.paths import Place
from handoff_filters.engine import checkpoint
from handoff_filters.messages.joining.nested import INSIDE

Fields = dict[Place, str | int]

# In a larger message, the first and last strings are joined, and the rest only scanned whole.
MAX_STRINGS = 128
_MAX_FIELDS, _MAX_ID_CHARS = 32, 128
_MAX_PATH_CHARS = 512
_ELEMENT = -1  # In a position, any element of an array.
# The last step of the field that gives an element's place in its array, as `index/length`.
ORDINAL = "#"
OPERATION = ("op", "o")  # As JSON Patch and its short forms name it.
_MAX_TUPLE = 8
_TUPLE_NAMES = ("args", "arguments", "params")
_NAME_FIELDS = ("name", "Name", "key", "Key")

_WORDS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_ID_WORDS = {"id", "uuid", "guid", "sid", "index", "idx"}
_KIND_WORDS = {"type", "kind", "role", "method", "jsonrpc", "object", "model", "status", "event"}
_KIND_WORDS |= {"reason", "tier", "fingerprint", "version"}
_CLOCK_WORDS = {"time", "timestamp", "ts", "at", "date", "created", "seq", "sequence", "offset"}
_CLOCK_WORDS |= {"count", "counter", "length", "len", "size", "progress", "obfuscation", "nonce"}
# A UUID, a time or a random id.
STAMP = re.compile(
    r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}|\d{4}-\d\d-\d\d[T ][\d:.+Z-]{5,24}"
    r"|[0-9a-f]{16,64}"
)
_SPACE = re.compile(r"\s")


class Leaf(NamedTuple):
    """One string of a message."""

    place: Place
    position: Place
    value: str
    # What the scanner reads ahead of the value when it stands alone: its name.
    context: str
    fields: Fields


@lru_cache(maxsize=1024)
def role_of(path: Place) -> str | None:
    """What a field's name says that it is: an `id`, a `kind` of message, or a `clock`."""
    name = next((step for step in reversed(path) if isinstance(step, str)), "")
    words = [word.lower() for word in _WORDS.findall(name)] or [""]
    if words[-1] in _ID_WORDS:
        return "id"
    if words[-1] in _CLOCK_WORDS or words[0] in ("seq", "sequence"):
        return "clock"
    return "kind" if words[-1] in _KIND_WORDS else None


def is_prose(value: str) -> bool:
    return bool(_SPACE.search(value)) and not STAMP.fullmatch(value)


def may_be_id(path: Place, value: Any) -> bool:
    if type(value) is str:
        is_date = value[4:5] == "-" and STAMP.fullmatch(value)
        return len(value) <= _MAX_ID_CHARS and not is_date and role_of(path) != "clock"
    # A number of ten digits or more is the time, unless it is called an id.
    role = role_of(path)
    return isinstance(value, int) and (role == "id" or (role != "clock" and abs(value) < 10**9))


def context_of(name: str) -> str:
    return f'"{name[-64:]}": «'


def paths_of(place: Place) -> tuple[Place, Place]:
    """The position or field that a place may be: in a tuple, or in any other array."""
    path = tuple(step if isinstance(step, str) else _ELEMENT for step in place)
    return (*path[:-1], *place[-1:]), path


def is_strings(node: Any) -> bool:
    return isinstance(node, list) and bool(node) and all(isinstance(it, str) for it in node)


def leaves_of(message: Any, name: bytes | None, *, has_batches: bool) -> list[Leaf]:
    """An array's elements share a position, since a message may carry several pieces at once.

    Only a tuple's strings do not. Unless the stream `has_batches`, its top-level arrays are tuples.
    """
    found = _walk(message, (), (), "", is_tuple=not has_batches)
    chosen = [*islice(found, MAX_STRINGS // 2), *deque(found, MAX_STRINGS // 2)]
    if not chosen:
        return []
    everywhere: Fields = {}
    if not (has_batches and is_strings(message)):  # A piece is no id of the other pieces.
        everywhere.update(islice(_fields(message, (), deep=True), _MAX_FIELDS))
    if name:
        everywhere[("", "event")] = name[:_MAX_ID_CHARS].decode("latin-1")
    leaves = []
    for place, position, value, context, elements in chosen:
        checkpoint()
        fields = everywhere
        for element, path, ordinal in elements:
            own = dict(islice(_fields(element, path, deep=False), _MAX_FIELDS))
            if not any(_places_itself(at, it) for at, it in own.items() if at != position):
                own[(*path, ORDINAL)] = ordinal
            fields = fields | own
        leaves.append(Leaf(place, position, value, context, fields))
    return leaves


def _places_itself(path: Place, value: str | int) -> bool:
    """Whether an element with this field says where it belongs, whatever its place in its array."""
    return type(value) is int or role_of(path) in ("id", "clock") or path[-1] in OPERATION


def _walk(
    node: Any, at: Place, path: Place, context: str, elements: Any = (), *, is_tuple: bool = True
) -> Iterator[tuple[Place, Place, str, str, Any]]:
    checkpoint()
    if isinstance(node, str):
        if _is_short(path):
            yield at, path, node, context, elements
    elif isinstance(node, list):
        is_tuple = is_tuple or not is_strings(node)
        for index, child in enumerate(node):
            inner, within = (*path, index), elements
            if not (is_tuple and isinstance(child, str)):
                inner = (*path, _ELEMENT)
                within = (*elements, (child, inner, f"{index}/{len(node)}"))
            yield from _walk(child, (*at, index), inner, context, within)
    elif isinstance(node, dict):
        is_pair = "value" in node or "Value" in node
        for key, child in node.items():
            name = key
            if is_pair and key in ("value", "Value"):
                name = next((node[f] for f in _NAME_FIELDS if isinstance(node.get(f), str)), key)
            elif is_pair and key in _NAME_FIELDS and isinstance(child, str):
                continue  # It stays, as the context of a value that is not a string.
            is_tuple = key in _TUPLE_NAMES or key == INSIDE
            yield from _walk(
                child, (*at, key), (*path, key), context_of(name), elements, is_tuple=is_tuple
            )


def _is_short(path: Place) -> bool:
    return sum(len(step) if isinstance(step, str) else 1 for step in path) <= _MAX_PATH_CHARS


def _fields(node: Any, path: Place, *, deep: bool) -> Iterator[tuple[Place, str | int]]:
    checkpoint()
    if isinstance(node, dict):
        for key, child in node.items():
            yield from _fields(child, (*path, key), deep=deep)
    elif isinstance(node, list):
        if path and path[-1] not in (_ELEMENT, INSIDE, *_TUPLE_NAMES) and is_strings(node):
            # Pieces, or a path such as a graph's nodes. Either way they count as one value.
            yield from _fields("/".join(node[:_MAX_TUPLE]), (*path, _ELEMENT), deep=deep)
            return
        for index, child in enumerate(node[:_MAX_TUPLE]):
            if not isinstance(child, dict | list):
                yield from _fields(child, (*path, index), deep=deep)
            elif deep:
                yield from _fields(child, (*path, _ELEMENT), deep=deep)
    elif _is_short(path) and may_be_id(path, node):
        yield path, node
