"""Socket.IO: packets of Engine.IO, whose first digits say what follows, as in `42["token",{}]`.

On a WebSocket each frame is a packet. The body of a long poll holds several.
"""

import base64
import re

from handoff_filters.dialects.spec import Message, Problem, StreamAborted
from handoff_filters.messages import codec
from handoff_filters.messages.carriers import BINARY, Carried

PROBED, UPGRADE, NOOP = b"3probe", b"5", b"6"
# These are about the transport, and have no place in the order of messages.
TRANSPORT_PACKETS = (b"2probe", PROBED, UPGRADE, NOOP)

# The packet's kinds, its number of attachments, its namespace and the id of its acknowledgement.
_HEAD = re.compile(rb"(?:0|4[0-6](?:\d{1,9}-)?(/[^,]{0,256},)?\d{0,18})(?=[\[{])")
# What no other protocol's message starts with.
_SIGN = re.compile(rb'0\{"sid"|40(?:/[^,]*,)?\{"|4[2356](?:\d+-)?(?:/[^,]*,)?\d*\[["{]')
_SESSION_KEYS = {"sid", "pid", "upgrades", "pingInterval", "pingTimeout", "maxPayload"}
_SEPARATOR = b"\x1e"
_BASE64 = {"3": b"b4", "4": b"b"}
_LENGTH = re.compile(r"(\d{1,9}):")


def unwrap(packet: bytes, *, is_expected: bool) -> Carried | None:
    """None for a packet without JSON. Raises StreamAborted if it should have some."""
    if not (is_expected or _SIGN.match(packet)) or not (head := _HEAD.match(packet)):
        return None
    data = packet[head.end() :]
    if codec.loads_or_none(data) is None:
        if is_expected:
            raise StreamAborted("bad_json", "a Socket.IO packet is not valid JSON")
        return None
    return Carried(data, head[0].__add__)


def namespace(packet: bytes) -> bytes | None:
    head = _HEAD.match(packet)
    return head[1] if head else None


def is_connect(packet: bytes) -> bool:
    return packet.startswith((b"0", b"40"))


def is_event(packet: bytes) -> bool:
    return packet.startswith((b"42", b"45"))


def is_session(data: bytes) -> bool:
    """Whether this is the server's answer to a new connection, with nothing else in it."""
    message = codec.loads(data)
    is_known = isinstance(message, dict) and message.keys() <= _SESSION_KEYS
    return is_known and not codec.hides_text(data, message)


def error(problem: Problem) -> bytes:
    """A packet that clients report as `connect_error`."""
    return b"44" + codec.dumps({"message": problem.message, "data": {"code": problem.code}})


def split(body: bytes, version: str) -> list[Message]:
    """The packets of a poll, as the frames that they would be on a WebSocket."""
    return [_decode(packet, version) for packet in _split(body, version)]


def _decode(packet: bytes, version: str) -> Message:
    if not packet.startswith(_BASE64[version]):
        return Message(packet)
    try:
        return Message(base64.b64decode(packet[len(_BASE64[version]) :], validate=True), BINARY)
    except ValueError:
        raise StreamAborted("bad_encoding", "a Socket.IO poll holds malformed base64") from None


def _split(body: bytes, version: str) -> list[bytes]:
    """Before version 4, each packet follows its length in UTF-16 units."""
    try:
        text = body.decode()
    except UnicodeDecodeError:
        raise StreamAborted("bad_encoding", "a Socket.IO poll is not UTF-8") from None
    if version == "4":
        return body.split(_SEPARATOR) if body else []
    units, packets, at = text.encode("utf-16-le"), [], 0
    while at < len(units):
        length = _LENGTH.match(units[at : at + 20].decode("utf-16-le", "replace"))
        start = at + 2 * length.end() if length else 0
        if not length or (at := start + 2 * int(length[1])) > len(units):
            raise StreamAborted("bad_request", "a Socket.IO poll's lengths do not fit its size")
        packets.append(units[start:at].decode("utf-16-le", "replace").encode())
    return packets


def join(frames: list[Message], version: str) -> bytes:
    packets = [_BASE64[version] + base64.b64encode(data) if name else data for data, name in frames]
    if version == "4":
        return _SEPARATOR.join(packets)
    return b"".join(b"%d:%b" % (len(it.decode().encode("utf-16-le")) // 2, it) for it in packets)
