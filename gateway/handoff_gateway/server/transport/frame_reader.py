"""Reading a WebSocket with no switch of tasks for each token.

Waking the task that waits in aiohttp's `receive` takes another turn of the event loop, which costs
more than scanning and storing a token. But a token nearly always arrives as one whole text frame,
alone in its read. Such a frame is handled where it is read; aiohttp gets every other byte.
"""

import logging
from collections.abc import Callable
from typing import Any

from aiohttp import WSMsgType

from handoff_gateway.diagnostics import log_exception
from handoff_gateway.server.transport import fast_paths_enabled
from handoff_gateway.server.transport.interposer import Interposer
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


class FastFrameReader(Interposer):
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
