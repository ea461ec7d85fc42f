"""Forwarding a streamed body from the upstream socket's own read callback.

Waking a task for each event costs about as much as scanning the event. So the task sleeps while
events come one by one and the client keeps up, and is woken for anything else.
"""

import asyncio
from collections.abc import Callable

import aiohttp

from handoff_gateway.server.transport import INLINE_BYTES, fast_paths_enabled
from handoff_gateway.server.transport.interposer import Interposer
from handoff_gateway.server.transport.send_queue import HIGH_WATER


async def forward(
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


class _FastBodyReader(Interposer):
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
