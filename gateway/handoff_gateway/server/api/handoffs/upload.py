"""`/v1/handoffs/{id}/request` and `/reply`: a body of plain text, forwarded as it arrives."""

import asyncio
from contextlib import suppress

from aiohttp import web

from handoff_filters.text import Transcoder
from handoff_gateway.core.direction import Direction
from handoff_gateway.core.handoffs import lifecycle
from handoff_gateway.core.handoffs.repository import ActiveHandoff
from handoff_gateway.core.peer import Peer
from handoff_gateway.protocol import events, requests
from handoff_gateway.protocol.errors import Close, Code, GatewayError
from handoff_gateway.server.api.handoffs.operations import (
    check_sole_attempt,
    identify_writer,
    write_chunk,
)
from handoff_gateway.server.api.handoffs.turns import TURNS
from handoff_gateway.server.api.queries import UploadQuery, read_query
from handoff_gateway.server.api.routes import GATEWAY, TEXT, Route, Routes
from handoff_gateway.server.auth.access import (
    Caller,
)
from handoff_gateway.server.auth.connections import CONNECTIONS
from handoff_gateway.server.transport.responses import json_response
from handoff_gateway.server.transport.sse import closing_error

routes = Routes("handoffs")

_PIECE_BYTES = 16 * 1024
# After these the client cannot know how much got through, and nobody else will end the stream.
_BEYOND_REPAIR = (Code.BAD_REQUEST, Code.STREAM_TOO_LARGE, Code.OVERLOADED, Code.UNAUTHORIZED)


def _route(stream: str) -> Route:
    summary = f"Write the {stream} from a body of UTF-8 text, as it arrives"
    details = {"who": identify_writer, "query": UploadQuery, "body": str, "takes": TEXT}
    line = f"PUT /v1/handoffs/{{id}}/{stream}"
    return routes.add(line, summary, events.Ok, name=f"upload_{stream}", **details)


@_route("request")
@_route("reply")
async def upload(request: web.Request, caller: Caller) -> web.Response:
    gateway, turns = request.app[GATEWAY], request.app[TURNS]
    peer, handoff_id = Peer(agent=caller.agent), request.match_info["id"]
    reply, has_begun = request.path.endswith("/reply"), False
    try:
        gateway.quotas.count_request(peer.agent)
        query = read_query(request, UploadQuery)
        # Only a party gets to keep a request waiting on the handoff.
        active, _ = await gateway.handoffs.resume(
            peer, requests.Resume(id=handoff_id, attempt=query.attempt, reply=not reply)
        )
        if reply and query.attempt is None:
            check_sole_attempt(active.handoff, peer)
        body = _Body(request, active, Direction.of(reply))
        with request.app[CONNECTIONS].hold(caller, body):
            while text := await body.read():
                chunk = requests.Chunk(
                    id=handoff_id,
                    attempt=query.attempt,
                    text=text,
                    channel=query.channel,
                    reply=reply,
                    turn=body.turn,
                )
                async with turns.take(peer, handoff_id):
                    await write_chunk(gateway, peer, chunk)
                has_begun = True
    except Exception as error:
        await turns.halt(peer, handoff_id)
        if has_begun and isinstance(error, GatewayError) and error.code in _BEYOND_REPAIR:
            failure = requests.Fail(id=handoff_id, attempt=query.attempt, message=error.message)
            with suppress(GatewayError):
                await gateway.perform(peer, failure)
        raise
    if query.end:
        end = requests.End(
            id=handoff_id,
            attempt=query.attempt,
            channel=query.channel,
            reply=reply,
            turn=body.turn,
            more=query.more,
        )
        async with turns.take(peer, handoff_id):
            await gateway.perform(peer, end)
    return json_response(events.Ok())


class _Body:
    """A request's body as text. It stops at an interrupt, and when the handoff ends."""

    def __init__(self, request: web.Request, active: ActiveHandoff, direction: Direction) -> None:
        self.turn = active.handoff.turn(direction)
        self._direction = direction
        self._content = request.content
        self._active = active
        self._decoder = Transcoder("utf-8", strict=True)
        self._waiting: asyncio.Timeout | None = None
        self._closed_by: GatewayError | None = None

    async def read(self) -> str:
        """Some text, or "" at the end."""
        while True:
            if (data := await self._read_bytes()) is None:
                return ""
            text, flawed = self._decoder.read(data, final=not data)
            if flawed:
                raise GatewayError(Code.BAD_REQUEST, "the upload is not valid UTF-8")
            if text or not data:
                return text

    def probe(self) -> None:
        """There is no way to ping a client that is still sending its request."""

    def close(self, code: Close, reason: str) -> None:
        self._closed_by = closing_error(code, reason)
        self._interrupt()

    async def _read_bytes(self) -> bytes | None:
        self._active.watchers.append(self._interrupt)
        try:
            while not self._closed_by and not self._active.handoff.verdict:
                turn = self._active.handoff.stream(self._direction, self.turn)
                if turn and turn.interrupted:
                    return None
                with suppress(TimeoutError):
                    async with asyncio.timeout(None) as self._waiting:
                        return await self._content.read(_PIECE_BYTES)
                if self._content.exception():
                    raise ConnectionError
        except (OSError, web.RequestPayloadError):
            raise GatewayError(Code.BAD_REQUEST, "the upload was cut off") from None
        finally:
            self._waiting = None
            self._active.watchers.remove(self._interrupt)
        raise self._closed_by or lifecycle.wrong_state(self._active.handoff, "write")

    def _interrupt(self) -> None:
        if self._waiting and not self._waiting.expired():
            self._waiting.reschedule(0)
