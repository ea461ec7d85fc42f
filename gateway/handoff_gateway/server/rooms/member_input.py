"""What one member sends: the relay's pump, with the member at one end and the room at the other."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable
from typing import Any

from aiohttp import WSMsgType

from handoff_filters.dialects.catalog import UNKNOWN
from handoff_filters.dialects.spec import Message, StreamAborted
from handoff_gateway.core.gateway import Gateway
from handoff_gateway.protocol.errors import Code
from handoff_gateway.server.filtering import entries
from handoff_gateway.server.filtering.call import Closing
from handoff_gateway.server.filtering.pump import Pump, closing_for
from handoff_gateway.server.relay import failures
from handoff_gateway.server.rooms.member import Frame
from handoff_gateway.server.rooms.scanning import Scanning
from handoff_gateway.server.transport.socket import Socket

_FRAMES_PER_TURN = 64  # Reading frames that have already arrived never yields to other tasks.


class MemberInput:
    def __init__(
        self,
        gateway: Gateway,
        room: str,
        agent: str,
        socket: Socket,
        scanning: Scanning,
        say: Callable[[Frame], Awaitable[None]],
    ) -> None:
        self._observer = gateway.observer
        self._socket = socket
        self._say = say
        self._may_send = scanning.room.may_send(agent)
        self._frames = 0
        self._tally = scanning.new_tally()
        guard = scanning.new_guard(
            self._tally, lambda: f"rooms/{room}/{agent}/{secrets.token_hex(8)}"
        )
        self._pump = Pump(guard, entries.on_board(gateway, agent), source=self, sink=self)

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
            return closing_for(stop.problem)
        finally:
            self._tally.report(self._observer)

    async def receive(self, patience_s: float | None) -> tuple[WSMsgType, Any, Any]:
        self._tally.report(self._observer)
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
                    raise StreamAborted(Code.FORBIDDEN, "a listener may not send", 403)
                self._observer.chunks += 1
            elif socket.control(kind, data):
                continue
            return kind, data, extra
