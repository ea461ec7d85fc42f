"""An accepted WebSocket whose frames are sent without waiting."""

import asyncio
import struct
from collections.abc import Iterable
from contextlib import suppress

from aiohttp import WSMsgType, web

from handoff_gateway.protocol.codec import encode
from handoff_gateway.protocol.errors import Close, Code, GatewayError
from handoff_gateway.protocol.events import Event

_HIGH_WATER = 64 * 1024
# Streams stop at the high-water mark by themselves. This bounds the frames that cannot wait.
_MAX_BACKLOG = 64 * 1024 * 1024
_CLOSE_S = 2.0
_HANDSHAKE_HEADERS = ("Upgrade", "Connection", "Sec-WebSocket-Version", "Sec-WebSocket-Key")

_FINAL = 0x80
_short_header = struct.Struct("!BB").pack
_medium_header = struct.Struct("!BBH").pack
_long_header = struct.Struct("!BBQ").pack


class Socket:
    """aiohttp reads; frames are written straight to the transport, whole and uncompressed.

    aiohttp's `send_*` are coroutines, so using them would cost each token a switch of tasks.
    """

    def __init__(
        self, request: web.Request, *, max_frame: int, protocols: Iterable[str] = ()
    ) -> None:
        # aiohttp's handshake would raise ValueError.
        if not all(request.headers.get(name, "").isascii() for name in _HANDSHAKE_HEADERS):
            raise GatewayError(Code.BAD_REQUEST, "a header of the handshake is not ASCII")
        self.response = web.WebSocketResponse(
            protocols=tuple(protocols),
            compress=False,
            autoping=False,
            decode_text=False,
            max_msg_size=max_frame,
            timeout=_CLOSE_S,
        )
        self.heard = True  # The reading loop sets this for every frame.
        self.paused = False
        self.closing = False
        self.transport: asyncio.Transport | None = None
        self._request = request
        self._backlog = 0
        self._draining: asyncio.Task[None] | None = None
        self._closer: asyncio.Task[None] | None = None

    async def accept(self) -> None:
        await self.response.prepare(self._request)
        self.transport = self._request.transport
        if self.transport:
            self.transport.set_write_buffer_limits(_HIGH_WATER)
        if self.closing:  # It was told to close during the handshake.
            self.abort()

    def send(self, event: Event) -> bool:
        return self.send_frame(encode(event))

    def send_frame(self, payload: bytes, opcode: int = WSMsgType.TEXT.value) -> bool:
        """Queue one frame, and say whether the peer is keeping up."""
        transport = self.transport
        if transport is None or self.closing or self.response.closed or transport.is_closing():
            return True
        size = len(payload)
        if size < 126:
            header = _short_header(_FINAL | opcode, size)
        elif size < 65536:
            header = _medium_header(_FINAL | opcode, 126, size)
        else:
            header = _long_header(_FINAL | opcode, 127, size)
        transport.write(header + payload)
        if transport.get_write_buffer_size() <= _HIGH_WATER:
            self._backlog = 0
            return True
        if self._backlog > _MAX_BACKLOG:
            self.close(Close.TOO_SLOW, "the connection is not being read")
        self._backlog += size if self._backlog else 1  # One large frame is not a backlog.
        return False

    async def drained(self) -> None:
        transport = self.transport
        if transport and not self.closing and transport.get_write_buffer_size() > _HIGH_WATER:
            # aiohttp's waiters share a future, so cancelling one would cancel them all.
            self._draining = self._draining or asyncio.create_task(self._drain())
            await asyncio.shield(self._draining)

    def control(self, kind: WSMsgType, payload: object) -> bool:
        """Handle a message that is neither text nor binary; false when it ends the connection."""
        if kind is WSMsgType.PING and isinstance(payload, bytes | bytearray):
            self.send_frame(bytes(payload), WSMsgType.PONG)
        return kind in (WSMsgType.PING, WSMsgType.PONG)

    def probe(self) -> None:
        # Frames are not being read while paused, so silence then says nothing of the peer.
        if not self.heard and not (self.paused and not self._backlog):
            self.abort()
            return
        self.heard = False
        self.send_frame(b"", WSMsgType.PING)

    def close(self, code: Close, reason: str) -> None:
        if not self.closing:
            self.closing = True
            if self.transport:
                self._closer = asyncio.create_task(self._close(code, reason))

    def abort(self) -> None:
        self.closing = True
        if self.transport:
            self.transport.abort()

    async def finish(self) -> None:
        """Call when reading has ended. A peer that does not read must not keep the buffers."""
        self.closing = True
        if self._closer:
            await self._closer
        if self.transport and self.transport.get_write_buffer_size():
            asyncio.get_running_loop().call_later(_CLOSE_S, self.transport.abort)

    async def _drain(self) -> None:
        try:
            with suppress(ConnectionError):
                await self._request.writer.drain()
                self.heard = True  # A slow reader is alive, though our ping is far behind.
        finally:
            self._draining = None

    async def _close(self, code: Close, reason: str) -> None:
        timer = asyncio.get_running_loop().call_later(_CLOSE_S, self.abort)
        await self.response.close(code=code, message=reason.encode(), drain=False)
        if self.transport and not self.transport.get_write_buffer_size():
            timer.cancel()
