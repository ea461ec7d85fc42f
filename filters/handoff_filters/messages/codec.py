"""JSON as other programs write it: orjson where it is exact, the standard library elsewhere."""

import json
import re
from typing import Any

import orjson

# orjson reads an integer past 64 bits as a float.
_LONG_NUMBER = re.compile(rb"[:,\[]\s*-?\d{19}")


def has_long_number(data: bytes) -> bool:
    return _LONG_NUMBER.search(data) is not None


def loads(data: bytes) -> Any:
    """Parse a document, NaN and half a surrogate pair included, or raise ValueError."""
    if not has_long_number(data):
        try:
            return orjson.loads(data)
        except orjson.JSONDecodeError:
            pass
    return json.loads(data.decode())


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


def hides_text(data: bytes, value: Any) -> bool:
    """Whether parsing dropped something, as it does when an object has a key twice.

    What was dropped was not scanned, so the original bytes must not be forwarded.
    """
    return _quotes(data) > _quotes(dumps(value))


def _quotes(data: bytes) -> int:
    return data.count(b'"') + data.count(b"\\u0022")
