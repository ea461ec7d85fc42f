"""Reading a token in the socket's own read callback, with no switch of tasks.

Waking a task takes another turn of the event loop, which costs about as much as scanning the
token. So a protocol stands between the transport and aiohttp's own, and handles the simple case:

- On a WebSocket, a whole text frame that is alone in its read. aiohttp gets every other byte.
- In a relayed body, small pieces, for as long as the client keeps up.
"""

import asyncio
import logging
from collections.abc import Callable
from typing import Any, cast

import aiohttp
from aiohttp import WSMsgType

from handoff_gateway.diagnostics import log_exception
from handoff_gateway.server.transport import INLINE_BYTES, fast_paths_enabled
from handoff_gateway.server.transport.send_queue import HIGH_WATER
from handoff_gateway.server.transport.socket import Socket

try:
    from websockets.speedups import apply_mask
except ImportError:
    from websockets.utils import apply_mask

logger = logging.getLogger("handoff_gateway")

_WHOLE_TEXT = 0x81  # A frame's first byte: final, no extension, text.
_MASKED = 0x80
_SHORT, _MEDIUM = 126, 1 << 16  # Under these sizes, a client's header has 6 and 8 bytes.
_MEDIUM_START = bytes([_WHOLE_TEXT, _MASKED | _SHORT])


class _Interposer(asyncio.Protocol):
    """Passes every callback on. A subclass overrides those that it wants to see first."""

    __slots__ = ("_aiohttp",)

    def __init__(self, transport: asyncio.BaseTransport) -> None:
        self._aiohttp = cast(asyncio.Protocol, transport.get_protocol())
        transport.set_protocol(self)

    def data_received(self, data: bytes) -> None:
        self._aiohttp.data_received(data)

    def eof_received(self) -> bool | None:
        return self._aiohttp.eof_received()

    def connection_lost(self, exc: Exception | None) -> None:
        self._aiohttp.connection_lost(exc)

    def pause_writing(self) -> None:
        self._aiohttp.pause_writing()

    def resume_writing(self) -> None:
        self._aiohttp.resume_writing()


class FastFrameReader(_Interposer):
    """Gives a text frame to `take`, which says whether it can be given another.

    That happens only while `receive` is waiting and aiohttp holds no unreturned bytes, so frames
    keep their order.
    """

    __slots__ = ("_has_begun", "_is_direct", "_socket", "_take", "_unreturned")

    def __init__(self, socket: Socket, take: Callable[[bytes], bool]) -> None:
        self._socket = socket
        self._take = take
        self._is_direct = False
        # aiohttp may hold bytes that came with the handshake, so it reads the first message.
        self._has_begun = False
        # Bytes that aiohttp was given and has not returned as messages. A fragmented message has
        # more headers than are subtracted for it, so from then on aiohttp reads everything.
        self._unreturned = 0
        if socket.transport and fast_paths_enabled():
            super().__init__(socket.transport)

    async def receive(self) -> tuple[WSMsgType, Any]:
        """The next message that did not go to `take`."""
        self._is_direct = self._has_begun and self._unreturned == 0
        try:
            kind, payload, _ = await self._socket.response.receive()
        finally:
            self._is_direct = False
        self._socket.heard = self._has_begun = True
        if isinstance(payload, bytes | bytearray):
            size = len(payload)
            self._unreturned -= size + (6 if size < _SHORT else 8 if size < _MEDIUM else 14)
        return kind, payload

    def data_received(self, data: bytes) -> None:
        if self._is_direct and not self._socket.closing:
            size = len(data) - 6
            if 0 <= size < _SHORT and data[0] == _WHOLE_TEXT and data[1] == _MASKED | size:
                self._deliver(apply_mask(data[6:], data[2:6]))
                return
            if data[:2] == _MEDIUM_START and _SHORT <= size - 2 == int.from_bytes(data[2:4]):
                self._deliver(apply_mask(data[8:], data[4:8]))
                return
        self._is_direct = False
        self._unreturned += len(data)
        self._aiohttp.data_received(data)

    def _deliver(self, payload: bytes) -> None:
        self._socket.heard = True
        try:
            self._is_direct = self._take(payload)
        except Exception as error:  # Left to the event loop, its text would reach the log.
            log_exception(logger, "a frame could not be handled", error)
            self._socket.abort()


async def forward_body(
    upstream: aiohttp.ClientResponse,
    client: asyncio.Transport,
    scan: Callable[[bytes], bool],
    out: list[bytes],
) -> int:
    """Scan pieces of the body into `out`, and write them in chunked encoding, while that is simple.

    `scan` says whether `out` may be sent at once. Returns the size of the last piece if it was
    scanned and its output is still in `out`, and otherwise 0.
    """
    source = upstream.connection and upstream.connection.transport
    if source is None or source.is_closing() or not fast_paths_enabled():
        return 0
    reader = _FastBodyReader(source, upstream.content, client, scan, out)
    try:
        reader.drain()
        size = await reader.stopped
    finally:
        reader.detach()
    if size == INLINE_BYTES:
        await asyncio.sleep(0)  # More may be buffered, and other streams are due a turn.
    return size


class _FastBodyReader(_Interposer):
    __slots__ = ("_client", "_content", "_out", "_scan", "_source", "stopped")

    def __init__(
        self,
        source: asyncio.Transport,
        content: aiohttp.StreamReader,
        client: asyncio.Transport,
        scan: Callable[[bytes], bool],
        out: list[bytes],
    ) -> None:
        super().__init__(source)
        self.stopped: asyncio.Future[int] = asyncio.get_running_loop().create_future()
        self._source, self._content, self._client = source, content, client
        self._scan, self._out = scan, out

    def data_received(self, data: bytes) -> None:
        self._aiohttp.data_received(data)
        self.drain()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        if not self.stopped.done():
            self.stopped.set_result(0)

    def drain(self) -> None:
        if not self.stopped.done():
            try:
                piece = self._content.read_nowait(INLINE_BYTES)
                if piece and not (self._scan(piece) and len(piece) < INLINE_BYTES and self._send()):
                    self.stopped.set_result(len(piece))
                elif self._content.is_eof():
                    self.stopped.set_result(0)
                else:
                    return
            except Exception as error:
                self.stopped.set_exception(error)
        self.detach()  # Cannot wait: once the body has ended, another request may reuse the socket.

    def detach(self) -> None:
        if not self._source.is_closing() and self._source.get_protocol() is self:
            self._source.set_protocol(self._aiohttp)

    def _send(self) -> bool:
        client, data = self._client, b"".join(self._out)
        # An empty chunk would end the body.
        if not data or client.is_closing() or client.get_write_buffer_size() > HIGH_WATER:
            return False
        self._out.clear()
        client.write(b"%x\r\n%b\r\n" % (len(data), data))
        return True
