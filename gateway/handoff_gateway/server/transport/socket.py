"""An accepted WebSocket whose frames are sent without waiting."""

import asyncio
import struct
from collections.abc import Iterable

from aiohttp import WSMsgType, web
from multidict import MultiMapping

from handoff_gateway.core.scheduler import SENDER
from handoff_gateway.protocol.codec import encode
from handoff_gateway.protocol.errors import Close, Code, GatewayError
from handoff_gateway.protocol.events import Chunk, Event
from handoff_gateway.server.transport import fast_paths_enabled
from handoff_gateway.server.transport.send_queue import HIGH_WATER, MAX_BACKLOG, SendQueue

_CLOSE_S = 2.0
_HANDSHAKE_HEADERS = ("Upgrade", "Connection", "Sec-WebSocket-Version", "Sec-WebSocket-Key")

_QUEUED_FROM = 1 << 16  # A larger frame goes by the queue, where it is charged until it is read.
_GATHERED_BYTES = 8192  # Beyond this, a write of its own costs a frame little.
_FINAL = 0x80
_TEXT = WSMsgType.TEXT.value
_short_header = struct.Struct("!BB").pack
_medium_header = struct.Struct("!BBH").pack


def subprotocols(headers: MultiMapping[str]) -> list[str]:
    offers = ",".join(headers.getall("Sec-WebSocket-Protocol", ())).split(",")
    return [offer.strip() for offer in offers if offer.strip()]


class Socket:
    """An accepted WebSocket, which is an `Outlet` and a `Connection`.

    aiohttp's `send_*` are coroutines, which would cost each token a switch of tasks. So while the
    peer keeps up, frames are written straight to the transport; otherwise they are queued.
    Events other than chunks come in bursts, and those of one turn of the loop share a write.
    """

    __slots__ = (
        "_closer",
        "_gathered",
        "_grace_s",
        "_queue",
        "_writer",
        "_writes_directly",
        "closing",
        "heard",
        "paused",
        "request",
        "response",
        "transport",
    )

    def __init__(
        self,
        request: web.Request,
        *,
        max_frame: int,
        protocols: Iterable[str] = (),
        max_backlog: int = MAX_BACKLOG,
        grace_s: float = 0,
    ) -> None:
        # aiohttp's handshake raises a bare ValueError for these.
        if not all(request.headers.get(name, "").isascii() for name in _HANDSHAKE_HEADERS):
            raise GatewayError(Code.BAD_REQUEST, "a header of the handshake is not ASCII")
        self.response = web.WebSocketResponse(
            protocols=tuple(protocols),
            compress=False,
            autoping=False,
            decode_text=False,
            max_msg_size=max_frame + 1,  # aiohttp refuses a frame of exactly this size.
            timeout=_CLOSE_S,
        )
        self.heard = True  # The reading loop sets this for every frame.
        self.paused = False  # The reading loop sets this while it waits for something else.
        self.closing = False
        self.transport: asyncio.Transport | None = None
        self.request = request
        self._grace_s = grace_s
        self._writes_directly = fast_paths_enabled()
        self._queue = SendQueue[tuple[bytes, int]](
            self.dismiss, max_backlog, SENDER.get().charge.another()
        )
        self._writer: asyncio.Task[None] | None = None  # Set while anything waits to be written.
        self._closer: asyncio.Task[None] | None = None
        self._gathered = b""  # Frames that the end of this turn of the loop will write.

    async def accept(self) -> None:
        await self.response.prepare(self.request)
        self.transport = self.request.transport
        if self.transport:
            self.transport.set_write_buffer_limits(HIGH_WATER)
        if self.closing:  # It was told to close during the handshake.
            self.abort()

    def send(self, event: Event, encoded: bytes | None = None) -> bool:
        return self.send_frame(encoded or encode(event), _TEXT, type(event) is not Chunk)

    def send_frame(self, payload: bytes, opcode: int = _TEXT, may_wait: bool = False) -> bool:
        """Queue one frame, and say whether the peer is keeping up."""
        transport = self.transport
        if not transport or self._queue.ended or self.response.closed or transport.is_closing():
            return True
        size = len(payload)
        if self._writer or size >= _QUEUED_FROM or not self._writes_directly:
            self._write_gathered()
            self._writer = self._writer or asyncio.create_task(self._write_queued())
            return self._queue.put((payload, opcode), size) and not self._is_stalled()
        if size < 126:
            header = _short_header(_FINAL | opcode, size)
        else:
            header = _medium_header(_FINAL | opcode, 126, size)
        frames = self._gathered + header + payload
        if not may_wait or len(frames) > _GATHERED_BYTES:
            return self._write(transport, frames)
        if not self._gathered:
            asyncio.get_running_loop().call_soon(self._write_gathered)
        self._gathered = frames
        return True

    def _write_gathered(self) -> None:
        transport = self.transport
        if self._gathered and transport and not (self.response.closed or transport.is_closing()):
            self._write(transport, self._gathered)

    def _write(self, transport: asyncio.Transport, frames: bytes) -> bool:
        self._gathered = b""
        transport.write(frames)
        if transport.get_write_buffer_size() <= HIGH_WATER:
            return True
        self._writer = asyncio.create_task(self._write_queued())
        return False

    async def drained(self) -> None:
        if self._writer and not self.closing:
            await asyncio.wait([self._writer])  # Unlike a plain `await`, this never cancels it.

    def control(self, kind: WSMsgType, payload: object) -> bool:
        """Handle a message that is neither text nor binary; false when it ends the connection."""
        if kind is WSMsgType.PING and isinstance(payload, bytes | bytearray):
            self.send_frame(bytes(payload), WSMsgType.PONG)
        return kind in (WSMsgType.PING, WSMsgType.PONG)

    def probe(self) -> None:
        # Frames are not being read while paused, so silence then says nothing of the peer.
        if not self.heard and (not self.paused or self._is_stalled()):
            self.abort()
            return
        self.heard = False
        self.send_frame(b"", WSMsgType.PING)

    def dismiss(self, code: Close, reason: str) -> None:
        """Drop what is queued, and close once the peer has had `grace_s` to read the rest."""
        if not self._queue.ended:
            self._queue.clear()
            self._queue.end()
            self._closer = asyncio.create_task(self._close_after_grace(code, reason))

    def close(self, code: int, reason: str) -> None:
        if not self.closing:
            self._stop_sending()
            if self.transport:
                self._closer = asyncio.create_task(self._close(code, reason))

    def abort(self) -> None:
        self._stop_sending()
        if self.transport:
            self.transport.abort()

    async def finish(self) -> None:
        """Call when reading has ended. A peer that does not read must not keep the buffers."""
        if self._closer and not self.closing:
            self._closer.cancel()  # The peer left during its grace period.
        elif self._closer:
            await asyncio.wait([self._closer])
        self._stop_sending()
        self._queue.clear()
        if self.transport and self._unwritten():
            asyncio.get_running_loop().call_later(_CLOSE_S, self.transport.abort)

    def _unwritten(self) -> int:
        transport = self.request.transport  # None once the connection is lost.
        return transport.get_write_buffer_size() if transport else 0

    def _is_stalled(self) -> bool:
        return self._unwritten() > HIGH_WATER

    def _stop_sending(self) -> None:
        self._write_gathered()
        self.closing = True
        self._queue.end()
        if self._is_stalled():  # The peer would not get through a backlog to the close code.
            self._queue.clear()

    async def _write_queued(self) -> None:
        try:
            while True:
                if self._is_stalled():
                    await self.request.writer.drain()
                    self.heard = True  # A slow reader is alive, though our ping is far behind.
                if not (frames := self._queue.take()):
                    return
                for payload, opcode in frames:
                    await self.response.send_frame(payload, WSMsgType(opcode))
        except ConnectionError:
            self._queue.end()
            self._queue.clear()
        finally:
            self._writer = None

    async def _close_after_grace(self, code: Close, reason: str) -> None:
        if self._writer:
            await asyncio.wait([self._writer], timeout=self._grace_s)
        self.close(code, reason)

    async def _close(self, code: int, reason: str) -> None:
        timer = asyncio.get_running_loop().call_later(_CLOSE_S, self.abort)
        if self._writer:
            await asyncio.wait([self._writer])
        await self.response.close(code=code, message=reason.encode(), drain=False)
        if not self._unwritten():
            timer.cancel()
