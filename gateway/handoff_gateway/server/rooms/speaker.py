"""What one member sends: the relay's pump, with the member at one end and the room at the other."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable
from typing import Any

from aiohttp import WSCloseCode, WSMsgType, web
from multidict import CIMultiDict

from handoff_filters.dialects.catalog import UNKNOWN
from handoff_filters.dialects.guard import Guard
from handoff_filters.dialects.table import Message, Stop
from handoff_gateway.protocol.errors import Code
from handoff_gateway.server.relay import entries, failures
from handoff_gateway.server.relay.call import Call, Closing
from handoff_gateway.server.relay.pump import Pump
from handoff_gateway.server.rooms.member import Frame
from handoff_gateway.server.rooms.scanning import Scanning
from handoff_gateway.server.socket import Socket
from handoff_gateway.server.state import GATEWAY

_FRAMES_PER_TURN = 64  # Reading frames that have already arrived never yields to other tasks.
_MAX_REASON_BYTES = 123
_CLOSE_CODES: dict[str, int] = {
    Code.BLOCKED: WSCloseCode.POLICY_VIOLATION,
    Code.FORBIDDEN: WSCloseCode.POLICY_VIOLATION,
    Code.BINARY_FRAME: WSCloseCode.UNSUPPORTED_DATA,
    Code.BAD_JSON: WSCloseCode.INVALID_TEXT,
    Code.TOO_DEEP: WSCloseCode.INVALID_TEXT,
    Code.STREAM_TOO_LARGE: WSCloseCode.MESSAGE_TOO_BIG,
    Code.TOO_MANY_CHANNELS: WSCloseCode.MESSAGE_TOO_BIG,
}


class Speaker:
    def __init__(
        self,
        request: web.Request,
        room: str,
        agent: str,
        socket: Socket,
        scanning: Scanning,
        say: Callable[[Frame], Awaitable[None]],
    ) -> None:
        gateway = request.app[GATEWAY]
        self._observer = gateway.observer
        self._socket = socket
        self._say = say
        self._may_send = scanning.room.may_send(agent)
        self._frames = 0
        self._guard = scanning.new_guard(lambda: f"rooms/{room}/{agent}/{secrets.token_hex(8)}")
        call = Call(request, "", "", CIMultiDict(), cutovers=entries.on_board(gateway, agent))
        self._pump = Pump(self, call, "requests", self, self)  # type: ignore[arg-type]

    async def run(self) -> Closing | None:
        """Pass the member's messages on until it leaves, or say how it is to be closed."""
        pump = self._pump
        try:
            return await pump.run()
        except Exception as error:
            stop = failures.explain(error)
            await pump.send(stop.released)
            if pump.events.dialect is not UNKNOWN:  # Its readers wait for the reply to end.
                await pump.send([Message(pump.events.error(stop.problem).data)])
            code, message, _ = stop.problem
            reason = f"{code}: {message}".encode()[:_MAX_REASON_BYTES]
            return Closing(_CLOSE_CODES.get(code, WSCloseCode.INTERNAL_ERROR), reason)
        finally:
            self._guard.report(self._observer)

    # As the pump's link

    def guard(self, direction: str, call: Call) -> Guard:
        return self._guard

    def scans(self, direction: str) -> bool:
        return True

    enforces = scans

    # As the pump's source and sink

    async def receive(self, patience_s: float | None) -> tuple[WSMsgType, Any, Any]:
        self._guard.report(self._observer)
        self._frames += 1
        if self._frames % _FRAMES_PER_TURN == 0:
            await asyncio.sleep(0)
        if patience_s is None:
            return await self._next_message()
        async with asyncio.timeout(patience_s):
            return await self._next_message()

    async def send_frame(self, data: bytes, kind: WSMsgType) -> None:
        self._socket.paused = True
        await self._say(Frame(kind.value, data))
        self._socket.paused = False

    async def _next_message(self) -> tuple[WSMsgType, Any, Any]:
        """Pings stop here: a room has no one peer to pass them to."""
        socket = self._socket
        while True:
            kind, data, extra = await socket.response.receive()
            socket.heard = True
            if socket.closing:  # By the gateway, so the text is cut off and not ended.
                return WSMsgType.CLOSED, None, None
            if kind is WSMsgType.TEXT or kind is WSMsgType.BINARY:
                if not self._may_send:
                    raise Stop(Code.FORBIDDEN, "a listener may not send", 403)
                self._observer.chunks += 1
            elif socket.control(kind, data):
                continue
            return kind, data, extra
