"""What can still be told of a frame that was rejected: whom to answer, and which stream to halt."""

import re
from typing import Any, NamedTuple

import msgspec

_MAY_BE_CHUNK = re.compile(rb"""["'](chunk|text)["']""")
_ID = re.compile(rb'"id"\s{0,8}:\s{0,8}"([A-Za-z0-9_-]{1,64})"')


class _Address(msgspec.Struct):
    type: Any = None
    id: Any = None
    ref: Any = None
    attempt: Any = None
    text: msgspec.Raw = msgspec.Raw()


class RejectedFrame(NamedTuple):
    """The fields that could be read from a frame that is not a valid request."""

    may_be_chunk: bool
    id: str | None
    ref: int | None = None
    attempt: int | None = None


def parse_rejected(raw: bytes) -> RejectedFrame:
    try:
        address = msgspec.json.decode(raw, type=_Address)
    except (msgspec.DecodeError, ValueError, RecursionError):
        found = _ID.search(raw)
        return RejectedFrame(bool(_MAY_BE_CHUNK.search(raw)), found[1].decode() if found else None)
    return RejectedFrame(
        address.type == "chunk" or len(address.text) > 0,
        address.id if isinstance(address.id, str) else None,
        _count(address.ref),
        _count(address.attempt),
    )


def _count(value: object) -> int | None:
    return value if type(value) is int and 0 <= value <= 2**53 else None
