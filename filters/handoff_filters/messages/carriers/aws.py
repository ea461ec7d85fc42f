"""AWS event streams (`application/vnd.amazon.eventstream`), as Bedrock answers in.

A frame is its size, the size of its headers and a CRC of those; then typed headers, the payload,
and a CRC of it all.
"""

import base64
import re
import string
import struct
from collections.abc import Iterable
from typing import NamedTuple
from zlib import crc32

from handoff_filters.dialects.spec import Problem, StreamAborted
from handoff_filters.messages.carriers import Carried

PRELUDE_BYTES = 12
_CRC_BYTES = 4
_BYTES, _STRING = 6, 7
# The size of a header's value, by its type. The two that are missing give their own.
_SIZES = {0: 0, 1: 0, 2: 1, 3: 2, 4: 4, 5: 8, 8: 8, 9: 16}
# Bedrock hides an event's length with the start of the alphabet.
_ALPHABET = (string.ascii_letters + string.digits).encode()
_PADDING = re.compile(rb'(?<=[{,])"p": ?"([A-Za-z0-9]++)"')
_NO_PADDING = b'"p":""'
_WRAPPED = re.compile(rb'(\{(?:"p":"", ?)?"bytes": ?")([A-Za-z0-9+/=\\]*+)("(?:, ?"p":"")?\})')


class Header(NamedTuple):
    name: bytes
    kind: int
    value: bytes


def frame_size(prelude: bytes) -> int:
    size, headers_size, crc = struct.unpack("!3I", prelude)
    if crc32(prelude[:8]) != crc:
        raise _malformed("has a wrong CRC in its prelude")
    if size < PRELUDE_BYTES + headers_size + _CRC_BYTES:
        raise _malformed("is shorter than its headers")
    return int(size)


def decode(frame: bytes) -> tuple[list[Header], bytes]:
    if crc32(frame[:-_CRC_BYTES]) != int.from_bytes(frame[-_CRC_BYTES:]):
        raise _malformed("has a wrong CRC")
    end = PRELUDE_BYTES + int.from_bytes(frame[4:8])
    headers, at = [], PRELUDE_BYTES
    while at < end:
        name = frame[at + 1 : at + 1 + frame[at]]
        at += len(name) + 2
        kind = frame[at - 1] if at <= end else -1
        if kind in (_BYTES, _STRING):
            at, size = at + 2, int.from_bytes(frame[at : at + 2])
        else:
            size = _SIZES.get(kind, end)
        if at + size > end:
            raise _malformed("has a malformed header")
        headers.append(Header(name, kind, frame[at : at + size]))
        at += size
    return headers, frame[end:-_CRC_BYTES]


def encode(headers: Iterable[Header], payload: bytes) -> bytes:
    head = b"".join(
        bytes([len(name), *name, kind]) + (b"" if kind in _SIZES else len(it).to_bytes(2)) + it
        for name, kind, it in headers
    )
    sizes = struct.pack("!2I", PRELUDE_BYTES + len(head) + len(payload) + _CRC_BYTES, len(head))
    frame = sizes + crc32(sizes).to_bytes(4) + head + payload
    return frame + crc32(frame).to_bytes(4)


def unwrap(payload: bytes) -> Carried:
    """A payload without its padding, or the model's own event that InvokeModel puts in base64."""
    padding = _PADDING.search(payload)
    filled = padding[0] if padding and _ALPHABET.startswith(padding[1]) else _NO_PADDING
    data = payload.replace(filled, _NO_PADDING, 1)
    if not (wrapped := _WRAPPED.fullmatch(data.strip())):
        return Carried(data, lambda safe: safe.replace(_NO_PADDING, filled, 1))
    head, tail = (part.replace(_NO_PADDING, filled) for part in wrapped.group(1, 3))
    try:
        event = base64.b64decode(wrapped[2].replace(b"\\/", b"/"), validate=True)
    except ValueError:
        raise _malformed("holds malformed base64") from None
    return Carried(event, lambda safe: head + base64.b64encode(safe) + tail)


def error(problem: Problem) -> bytes:
    """A frame that the AWS SDKs raise as an error."""
    fields = {":message-type": "error", ":error-code": problem.code}
    fields[":error-message"] = problem.message
    return encode((Header(name.encode(), _STRING, it.encode()) for name, it in fields.items()), b"")


def _malformed(flaw: str) -> StreamAborted:
    return StreamAborted("bad_encoding", f"a frame of the AWS event stream {flaw}")
