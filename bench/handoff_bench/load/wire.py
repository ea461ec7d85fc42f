"""Just enough HTTP and WebSocket for a generator that must be cheaper than what it measures.

A client library would cost as much per frame as the relay under test. Here frames are built
before a run, and parsed after it.
"""

import base64
import os
import socket
import ssl
import struct
from collections import deque
from functools import cache
from typing import Any, NamedTuple, Self
from urllib.parse import urlsplit

import orjson
from websockets.utils import accept_key

from handoff_bench.errors import BenchError

READ_BYTES = 1 << 16
TIMEOUT_S = 60

_TEXT, _CLOSE, _PING = 0x1, 0x8, 0x9
_ADVICE = {
    "401": "; --token or HANDOFF_TOKEN must hold a current token of this gateway",
    "403": "; --token or HANDOFF_TOKEN must hold an agent's token",
    "404": "; --url must be the address that `serve` prints",
}
_NO_MASK = bytes(4)  # A client must mask. The server does the same work for a key of zeros.
PING = b"\x89\x80" + _NO_MASK
PONG = b"\x8a\x80" + _NO_MASK  # Allowed unasked, and keeps a connection alive without reading.


class Endpoint(NamedTuple):
    """A server under test."""

    url: str
    token: str | None = None
    pids: tuple[int, ...] = ()  # The processes whose CPU time is its cost.


def dial(url: str) -> socket.socket:
    parts = urlsplit(url)
    secure = parts.scheme in ("https", "wss")
    address = parts.hostname, parts.port or (443 if secure else 80)
    try:
        sock = socket.create_connection(address, TIMEOUT_S)
        if secure:
            sock = _tls().wrap_socket(sock, server_hostname=parts.hostname)
    except OSError as error:
        raise BenchError(f"cannot reach {parts.netloc}: {error.strerror or error}") from None
    return _tuned(sock)


@cache
def _tls() -> ssl.SSLContext:
    return ssl.create_default_context()


def _tuned(sock: socket.socket) -> socket.socket:
    # Python's own timeouts would add a poll to every call, so the kernel keeps the time.
    sock.settimeout(None)
    for option in (socket.SO_RCVTIMEO, socket.SO_SNDTIMEO):
        sock.setsockopt(socket.SOL_SOCKET, option, struct.pack("ll", TIMEOUT_S, 0))
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return sock


@cache
def _listener() -> socket.socket:
    listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
    listener.settimeout(TIMEOUT_S)
    return listener


def own_url() -> str:
    """Where the generator is the server: for a direct connection, and behind a proxy."""
    return f"http://127.0.0.1:{_listener().getsockname()[1]}"


def accept_connection() -> socket.socket:
    return _tuned(_listener().accept()[0])


def read(sock: socket.socket) -> bytes:
    if not (data := sock.recv(READ_BYTES)):
        raise BenchError("the server under test closed a connection")
    return data


def read_until(sock: socket.socket, mark: bytes) -> tuple[bytes, bytes]:
    """What came before the mark, and what came after it."""
    data = b""
    while mark not in data:
        if len(data) > READ_BYTES:
            raise BenchError("the server does not speak HTTP")
        data += read(sock)
    before, _, after = data.partition(mark)
    return before, after


def request(endpoint: Endpoint, method: str, path: str, *headers: str) -> bytes:
    parts = urlsplit(endpoint.url)
    lines = [f"{method} {parts.path.rstrip('/')}{path} HTTP/1.1", f"Host: {parts.netloc}", *headers]
    if endpoint.token:
        lines.append(f"Authorization: Bearer {endpoint.token}")
    return "\r\n".join([*lines, "", ""]).encode()


def expect_status(sock: socket.socket, wanted: int) -> bytes:
    """Read a response's head, and return what followed it."""
    head, rest = read_until(sock, b"\r\n\r\n")
    status = head[9:12].decode() if head[9:12].isdigit() else "something other than HTTP"
    if status != str(wanted):
        raise BenchError(f"the server answered with {status}{_ADVICE.get(status, '')}")
    return rest


def frame(message: dict[str, Any]) -> bytes:
    payload = orjson.dumps(message)
    if (size := len(payload)) < 126:
        header = struct.pack("!BB", 0x81, 0x80 | size)
    elif size < 65536:
        header = struct.pack("!BBH", 0x81, 0x80 | 126, size)
    else:
        header = struct.pack("!BBQ", 0x81, 0x80 | 127, size)
    return header + _NO_MASK + payload


class WebSocket:
    """Exchanges JSON in unfragmented text frames."""

    def __init__(self, sock: socket.socket) -> None:
        self.sock = sock
        self._unparsed = b""
        self._unread: deque[dict[str, Any]] = deque()

    @classmethod
    def dial(cls, endpoint: Endpoint, path: str) -> Self:
        """Begin the handshake, which `established` completes."""
        sock = dial(endpoint.url)
        key = f"Sec-WebSocket-Key: {base64.b64encode(os.urandom(16)).decode()}"
        upgrade = "Upgrade: websocket", "Connection: Upgrade", "Sec-WebSocket-Version: 13"
        sock.sendall(request(endpoint, "GET", path, *upgrade, key))
        return cls(sock)

    def established(self) -> Self:
        self._unread.extend(self.parse(expect_status(self.sock, 101)))
        return self

    @classmethod
    def accept(cls) -> Self:
        sock = accept_connection()
        head, _ = read_until(sock, b"\r\n\r\n")
        fields = (line.partition(":") for line in head.decode().splitlines())
        key = next(value for name, _, value in fields if name.lower() == "sec-websocket-key")
        sock.sendall(
            b"HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
            b"Sec-WebSocket-Accept: %s\r\n\r\n" % accept_key(key.strip()).encode()
        )
        return cls(sock)

    def close(self) -> None:
        self.sock.close()

    def send(self, type: str, **fields: Any) -> None:
        self.sock.sendall(frame({"type": type, **fields}))

    def receive(self) -> dict[str, Any]:
        while not self._unread:
            self._unread.extend(self.parse(read(self.sock)))
        return self._unread.popleft()

    def until(self, type: str, **fields: Any) -> dict[str, Any]:
        """The next message of this type and with these fields. Others are dropped."""
        wanted = {"type": type, **fields}.items()
        while not wanted <= (message := self.receive()).items():
            pass
        return message

    def parse(self, data: bytes) -> list[dict[str, Any]]:
        """The messages that these bytes complete. An error from the gateway is raised."""
        data, at, messages = self._unparsed + data, 0, []
        while at + 2 <= len(data):
            opcode, size, start = data[at] & 0x0F, data[at + 1] & 0x7F, at + 2
            if size >= 126:
                start += 2 if size == 126 else 8
                size = int.from_bytes(data[at + 2 : start])
            if data[at + 1] & 0x80:  # Only the generator's own frames are masked.
                start += len(_NO_MASK)
            if start + size > len(data):
                break
            at = start + size
            if opcode == _TEXT:
                messages.append(_checked(data[start:at]))
            elif opcode == _PING:
                self.sock.sendall(PONG)
            elif opcode == _CLOSE:
                code = int.from_bytes(data[start:at][:2])
                raise BenchError(f"the server closed a connection with code {code}")
        self._unparsed = data[at:]
        return messages


def _checked(payload: bytes) -> dict[str, Any]:
    try:
        message: dict[str, Any] = orjson.loads(payload)
        kind = message["type"]
    except (ValueError, TypeError, KeyError):
        raise BenchError("the server does not speak the gateway's protocol") from None
    if kind == "error":
        raise BenchError(f"the gateway answered {message['code']}: {message['message']}")
    return message
