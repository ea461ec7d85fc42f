"""`/v1/ws`: the native protocol."""

import asyncio
import re

from aiohttp import WSMsgType, web

from handoff_gateway.core.peer import Generation
from handoff_gateway.core.session import Session
from handoff_gateway.protocol.errors import Code, GatewayError
from handoff_gateway.server.api.routes import GATEWAY, Routes
from handoff_gateway.server.auth.access import (
    SUBPROTOCOL,
    Caller,
)
from handoff_gateway.server.auth.connections import CONNECTIONS
from handoff_gateway.server.transport import FRAME_COST, INLINE_BYTES
from handoff_gateway.server.transport.fast_paths import FastFrameReader
from handoff_gateway.server.transport.socket import Socket

routes = Routes("other protocols")

# A frame somewhat over the limit gets an error, and the connection goes on. One far over it is
# not worth holding in memory: the connection is closed with 1009.
_OVERSIZE_FACTOR = 4
_MIN_READ_LIMIT = 1 << 20


@routes.add(
    "GET /v1/ws", "A WebSocket of the frames in /v1/schema.json", {101: None}, name="socket"
)
async def connect(request: web.Request, caller: Caller) -> web.StreamResponse:
    gateway = request.app[GATEWAY]
    generation = _generation(request.query.get("generation"))
    max_frame = max(gateway.config.limits.frame_bytes * _OVERSIZE_FACTOR, _MIN_READ_LIMIT)
    socket = Socket(request, max_frame=max_frame, protocols=[SUBPROTOCOL])
    with request.app[CONNECTIONS].hold(caller, socket):
        await socket.accept()
        claims = request.query.get("offers") == "claimed"
        session = Session(gateway, caller.agent, socket, claims=claims, generation=generation)
        try:
            await _read(socket, session)
        finally:
            await socket.finish()
            await session.close()
    return socket.response


def _generation(given: str | None) -> Generation | None:
    if given is None:
        return None
    if not (numbers := re.fullmatch(r"([0-9]{1,18})\.([0-9]{1,18})", given)):
        message = "`generation` is two numbers of up to 18 digits, joined by a dot"
        raise GatewayError(Code.BAD_REQUEST, message)
    return Generation(client=int(numbers[1]), count=int(numbers[2]))


async def _read(socket: Socket, session: Session) -> None:
    reader, lanes = FastFrameReader(socket, session.receive), session.lanes
    turn = 0
    while not socket.closing:
        kind, payload = await reader.receive()
        if kind is WSMsgType.TEXT:
            session.receive(payload)
        elif kind is WSMsgType.BINARY:
            session.reject(payload, GatewayError(Code.BINARY_FRAME, "send JSON in text frames"))
        elif not socket.control(kind, payload):
            return
        # Reading from a full buffer never suspends, so give other connections a turn.
        if (turn := turn + len(payload) + FRAME_COST) > INLINE_BYTES:
            turn = 0
            await asyncio.sleep(0)
        if lanes.busy and lanes.is_full:
            socket.paused = True
            await lanes.room()
            socket.paused = False
