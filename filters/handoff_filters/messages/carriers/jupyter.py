"""Jupyter's binary kernel frames: a count, a table of offsets, and the parts that it points to.

The v1 protocol has a channel's name and four JSON objects, with 64-bit little-endian numbers. The
older one has a single object, with 32-bit big-endian numbers. Binary buffers follow in both.
"""

import struct
from itertools import accumulate, pairwise

from handoff_filters.dialects.spec import StreamAborted
from handoff_filters.messages import codec
from handoff_filters.messages.carriers import Carried

_OBJECTS = ("header", "parent_header", "metadata", "content")
_V1_PARTS = 1 + len(_OBJECTS)


def unwrap(frame: bytes, *, is_expected: bool) -> Carried | None:
    """None if this is no kernel frame. Raises StreamAborted for a malformed one."""
    if len(frame) >= 16:
        count, first = struct.unpack_from("<2Q", frame)
        if count > _V1_PARTS and first == 8 * (count + 1):
            return _unwrap_v1(frame, count)
    if frame[:2] == b"\0\0" and len(frame) > 8:
        count, first = struct.unpack_from("!2I", frame)
        if count and first == 4 * (count + 1) and frame[first : first + 1] == b"{":
            return _unwrap_legacy(frame, count)
    if is_expected:
        raise _malformed()
    return None


def _unwrap_v1(frame: bytes, count: int) -> Carried:
    if 8 * (count + 1) > len(frame):
        raise _malformed()
    offsets = struct.unpack_from(f"<{count}Q", frame, 8)
    # JupyterLab's own frames, like the server's, end their table with the frame's length.
    channel, *parts = _parts(frame, offsets)
    objects, buffers = parts[: len(_OBJECTS)], parts[len(_OBJECTS) :]
    if not channel.isalpha() or len(channel) > len("control"):
        raise _malformed()
    for part in objects:
        _check_object(part)
    members = (b'"%b":%b' % (key.encode(), it) for key, it in zip(_OBJECTS, objects, strict=True))
    data = b"{%b}" % b",".join(members)

    def wrap(safe: bytes) -> bytes:
        if safe == data:
            return frame
        message = codec.loads(safe)
        sent = map(codec.rewrite, objects, (message[key] for key in _OBJECTS))
        pieces = [channel, *sent, *buffers]
        table = accumulate(map(len, pieces), initial=offsets[0])
        return struct.pack(f"<{count + 1}Q", count, *table) + b"".join(pieces)

    return Carried(data, wrap, tuple(buffers))


def _unwrap_legacy(frame: bytes, count: int) -> Carried:
    offsets = struct.unpack_from(f"!{count}I", frame, 4)
    data, *buffers = _parts(frame, (*offsets, len(frame)))
    _check_object(data)

    def wrap(safe: bytes) -> bytes:
        pieces = [safe, *buffers]
        table = accumulate(map(len, pieces[:-1]), initial=offsets[0])
        return struct.pack(f"!{count + 1}I", count, *table) + b"".join(pieces)

    return Carried(data, wrap, tuple(buffers))


def _parts(frame: bytes, offsets: tuple[int, ...]) -> list[bytes]:
    if offsets[-1] != len(frame) or any(start > end for start, end in pairwise(offsets)):
        raise _malformed()
    return [frame[start:end] for start, end in pairwise(offsets)]


def _check_object(part: bytes) -> None:
    if not isinstance(codec.loads_or_none(part), dict):
        raise StreamAborted("bad_json", "a part of a Jupyter kernel frame is not a JSON object")


def _malformed() -> StreamAborted:
    return StreamAborted("bad_request", "a Jupyter kernel frame's offsets do not fit its size")
