"""JSON as other programs write it: orjson where it is exact, the standard library elsewhere."""

import json
import re
import sys
from collections.abc import Iterable
from itertools import chain
from math import isfinite
from typing import Any

import orjson

from handoff_filters.engine import checkpoint

# orjson reads an integer past 64 bits as a float.
_LONG_NUMBER = re.compile(rb"[:,\[]\s*-?\d{19}")
# For a far quicker first look: digits become 0, and what may precede a number becomes a colon.
_OUTLINE = bytes.maketrans(b"123456789,[", b"000000000::")
_STRING = re.compile(r'"(?:[^"\\]|\\.)*+"?')
_PUNCTUATION = re.compile(r"[\s,:\]}]*")


class _Float(float):
    """orjson would write NaN and Infinity as null. It refuses a subclass instead."""


def _float(text: str) -> float:
    return number if isfinite(number := float(text)) else _Float(number)


# One object for each, so that a document that holds NaN equals itself.
_CONSTANTS = {name: _Float(name) for name in ("NaN", "Infinity", "-Infinity")}
_DECODER = json.JSONDecoder(parse_float=_float, parse_constant=_CONSTANTS.get)


def loads(data: bytes) -> Any:
    """Parse a document, NaN and half a surrogate pair included, or raise ValueError."""
    outline = data.translate(_OUTLINE, b" \t\r\n-")
    if not (b":0000000000000000000" in outline and _LONG_NUMBER.search(data)):
        try:
            return orjson.loads(data)
        except orjson.JSONDecodeError:
            pass
    try:
        return _DECODER.decode(data.decode())
    except json.JSONDecodeError as error:
        # From Python 3.12 the parser goes past the recursion limit, and meets later mistakes first.
        count = _STRING.sub("", error.doc[: error.pos]).count
        if count("[") + count("{") - count("]") - count("}") > sys.getrecursionlimit():
            raise RecursionError from None
        raise


def loads_or_none(data: bytes) -> Any:
    try:
        return loads(data)
    except (ValueError, RecursionError):
        return None


def dumps(value: Any) -> bytes:
    try:
        return orjson.dumps(value)
    except orjson.JSONEncodeError:
        return json.dumps(value, separators=(",", ":")).encode()


def rewrite(data: bytes, new: Any) -> bytes:
    """The document `data`, changed to hold `new`. Whatever is the same keeps its spelling."""
    old = loads(data)
    if _is_compact(data, old) or hides_text(data, old):
        return dumps(new)
    text, out = data.decode(), list[str]()
    end = _splice(text, 0, old, new, out)
    return "".join([*out, text[end:]]).encode()


def _splice(text: str, at: int, old: Any, new: Any, out: list[str]) -> int:
    """Append the next value of `text` to `out`, as `new`, and return how far that has read."""
    checkpoint()
    start = next(_PUNCTUATION.finditer(text, at)).end()
    is_same = old is new or old == new
    is_alike = isinstance(old, dict | list) and type(old) is type(new) and len(old) == len(new)
    if is_same or not is_alike:
        end = _DECODER.raw_decode(text, start)[1]
        out.append(text[at:end] if is_same else text[at:start] + dumps(new).decode())
        return end
    out.append(text[at : start + 1])
    at = start + 1
    for old_item, new_item in zip(_items(old), _items(new), strict=True):
        at = _splice(text, at, old_item, new_item, out)
    return at


def _items(container: Any) -> Iterable[Any]:
    return chain.from_iterable(container.items()) if isinstance(container, dict) else container


def hides_text(data: bytes, value: Any) -> bool:
    """Whether parsing dropped something, as it does when an object has a key twice.

    What was dropped was not scanned, so the original bytes must not be forwarded.
    """
    written = dumps(value)
    return written != data and _quotes(data) > _quotes(written)


def _is_compact(data: bytes, value: Any) -> bool:
    """Whether it is written as most clients and `dumps` write it, with no spelling to keep."""
    try:
        return orjson.dumps(value) == data
    except orjson.JSONEncodeError:
        return False


def _quotes(data: bytes) -> int:
    return data.count(b'"') + data.count(b"\\u0022")
