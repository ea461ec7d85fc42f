"""What one member sends: a pump, with the member as its source and the room as its sink."""

import asyncio
import logging
import secrets
import time
from collections.abc import Awaitable, Callable
from typing import Any

from aiohttp import WSMsgType

from handoff_filters import Redactor
from handoff_filters.messages import Guard, Policy, StreamAborted, custom
from handoff_gateway.config import Config, ConfigError
from handoff_gateway.config.rooms import Room
from handoff_gateway.core.failures import as_gateway_error
from handoff_gateway.core.findings.records import Origin
from handoff_gateway.core.observer import TIME_ONE_IN, Observer, Place
from handoff_gateway.protocol.errors import Code
from handoff_gateway.server.api.routes import GATEWAY
from handoff_gateway.server.filtering.call import Closing, Cutovers, advice
from handoff_gateway.server.filtering.findings import watch
from handoff_gateway.server.filtering.pump import Pump, closing_for
from handoff_gateway.server.rooms.registry import Frame
from handoff_gateway.server.transport.socket import Socket

_FRAMES_PER_TURN = 64  # Reading frames that have already arrived never yields to other tasks.

logger = logging.getLogger("handoff_gateway.rooms")


class RoomPolicy:
    """What the members of a room share. Raises ConfigError for a malformed path."""

    def __init__(
        self, config: Config, redactor: Redactor, observer: Observer, label: str, room: Room
    ) -> None:
        self.room = room
        try:
            path = room.text_path
            dialect = None if path is None else custom(path, room.key_path, room.end_when)
        except ValueError as error:
            raise ConfigError(f"`{label}`: {error}") from None
        # A guard keeps a text in order to seal it, or else only to match a message that repeats it.
        is_sealed = room.on_risk == "cutover"
        kept = config.limits.stream_chars if is_sealed else room.max_message_bytes
        self.policy = Policy(
            redactor,
            observer,
            on_risk=room.on_risk,
            low_findings=config.risk.low_findings,
            block_binary=room.binary == "block",
            whole_messages=room.whole_messages,
            join_ms=room.join_ms,
            dialect=dialect,
            max_event_bytes=room.max_message_bytes,
            max_body_bytes=kept,
            on_unknown_json=advice(logger, f"{label}: messages"),
        )


class MemberInput:
    """Reads one member's messages, scans them, and broadcasts what is safe."""

    def __init__(
        self,
        observer: Observer,
        cutovers: Cutovers,
        origin: Origin,
        socket: Socket,
        room_policy: RoomPolicy,
        broadcast: Callable[[Frame], Awaitable[None]],
    ) -> None:
        gateway, room, agent = socket.request.app[GATEWAY], origin.receiver, origin.sender
        self._observer = observer
        self._socket = socket
        self._broadcast = broadcast
        self._may_send = room_policy.room.may_send(agent)
        self._frames = 0
        self._place = Place("room", room)
        self._timed_since = 0.0
        self.guard = guard = Guard(
            room_policy.policy, lambda: f"rooms/{room}/{agent}/{secrets.token_hex(8)}"
        )
        watch(gateway.findings, origin, guard)
        self._pump = Pump(
            guard,
            cutovers,
            scheduler=gateway.background.scheduler,
            source=self,
            sink=self,
        )

    async def run(self) -> Closing | None:
        """Pass the member's messages on until it leaves, or say how it is to be closed."""
        pump = self._pump
        try:
            return await pump.run()
        except Exception as error:
            stop = error if isinstance(error, StreamAborted) else _unexpected(error)
            await pump.send(stop.released)
            if ending := pump.frames.error(stop.problem):  # Its readers wait for the reply to end.
                await pump.send([ending])
            return closing_for(stop.problem)

    async def receive(self, timeout_s: float | None) -> tuple[WSMsgType, Any, Any]:
        if timeout_s is None:
            return await self._next_message()
        async with asyncio.timeout(timeout_s):
            return await self._next_message()

    async def send_frame(self, data: bytes, kind: WSMsgType) -> None:
        self._socket.paused = True
        await self._broadcast(Frame(kind.value, data))
        self._socket.paused = False

    async def _next_message(self) -> tuple[WSMsgType, Any, Any]:
        """Pings stop here: a room has no one peer to pass them to."""
        socket = self._socket
        if self._timed_since:  # The last message has been dealt with.
            seconds, self._timed_since = time.perf_counter() - self._timed_since, 0.0
            self._observer.relayed(seconds)
            self._observer.answered(self._place, seconds)
        while True:
            self._frames += 1
            if self._frames % _FRAMES_PER_TURN == 0:
                await asyncio.sleep(0)
            kind, data, extra = await socket.response.receive()
            socket.heard = True
            if socket.closing:  # The gateway is closing it, so held text must not be released.
                return WSMsgType.CLOSED, None, None
            if kind is WSMsgType.TEXT or kind is WSMsgType.BINARY:
                if not self._may_send:
                    raise StreamAborted(Code.FORBIDDEN, "a listener may not send", 403)
                self._observer.chunks += 1
                self._observer.called(self._place)
                if self._frames % TIME_ONE_IN == 1:
                    self._timed_since = time.perf_counter()
            elif socket.control(kind, data):
                continue
            return kind, data, extra


def _unexpected(error: Exception) -> StreamAborted:
    coded = as_gateway_error(error)
    return StreamAborted(coded.code, coded.message)
