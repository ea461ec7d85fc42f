"""`/v1/handoffs/{id}/events`: one handoff's frames as server-sent events."""

import asyncio

from aiohttp import web
from msgspec.structs import replace

from handoff_gateway.core.direction import REPLY, REQUEST, Direction
from handoff_gateway.core.gateway import Gateway
from handoff_gateway.core.handoffs.feed import Feed
from handoff_gateway.core.handoffs.repository import ActiveHandoff
from handoff_gateway.core.peer import Peer
from handoff_gateway.protocol import events, requests
from handoff_gateway.protocol.envelope import OPERATOR
from handoff_gateway.protocol.errors import Code
from handoff_gateway.server.api.handoffs.cursor import CUT, ENDED, Cursor, Position
from handoff_gateway.server.api.queries import EventsQuery, read_query
from handoff_gateway.server.api.routes import GATEWAY, SSE, Routes
from handoff_gateway.server.auth.access import (
    Caller,
)
from handoff_gateway.server.auth.connections import event_stream
from handoff_gateway.server.transport.sse import EventStream

routes = Routes("handoffs")

_DIRECTIONS = {"request": [REQUEST], "reply": [REPLY], "both": [REQUEST, REPLY]}


@routes.add(
    "GET /v1/handoffs/{id}/events",
    "Follow a handoff to its outcome; 204 when resuming from that",
    {200: events.Event, 204: None},
    query=EventsQuery,
    headers=["Last-Event-ID"],
    gives=SSE,
)
async def follow(request: web.Request, caller: Caller) -> web.StreamResponse:
    gateway = request.app[GATEWAY]
    peer, query = Peer(agent=caller.agent), read_query(request, EventsQuery)
    last_id = request.headers.get("Last-Event-ID") or query.last_event_id
    cursor = Cursor.parse(last_id) if last_id else Cursor()
    resume = requests.Resume(
        id=request.match_info["id"], attempt=query.attempt, reply=query.stream != "request"
    )
    active, attempt = await gateway.repository.current(resume.id), None
    handoff = active.handoff
    is_party = peer.agent in (handoff.sender, handoff.callee, OPERATOR)
    watches = not is_party and handoff.is_watched_by(peer.agent)
    if watches:
        await gateway.handoffs.watch(peer.agent, handoff.id)
    else:
        active, attempt = await gateway.handoffs.resume(peer, resume)
    if cursor.has_outcome:
        return web.Response(status=204)  # This is how `EventSource` is told not to come back.
    usual = "request" if attempt else "both" if watches or peer.agent == OPERATOR else "reply"

    async with event_stream(request, caller) as stream:
        reader = _Reader(gateway, active, peer, stream, cursor)
        try:
            if watches:
                reader.feed.as_watcher(gateway.config.limits.watchers)
            elif attempt is None:
                reader.feed.as_caller()
            else:
                reader.feed.as_callee(attempt)
            for direction in _DIRECTIONS[query.stream or usual]:
                reader.read(direction)
            reader.feed.sync()
            await stream.run()
        finally:
            reader.feed.close()
    return stream.response


class _Reader:
    """A feed's outlet, which gives each frame an id and drops those that the client has."""

    def __init__(
        self,
        gateway: Gateway,
        active: ActiveHandoff,
        peer: Peer,
        stream: EventStream,
        cursor: Cursor,
    ) -> None:
        self.feed = Feed(gateway.repository, active, peer, self, stream.end)
        self._active = active
        self._stream = stream
        self._cursor = cursor
        self._directions: set[Direction] = set()

    def read(self, direction: Direction) -> None:
        position = self._cursor.of(direction is REPLY)
        self._directions.add(direction)
        checksum = position.checksum if position.seq else None
        self.feed.read(direction, position.seq, checksum, max(1, position.turn))

    async def drained(self) -> None:
        await self._stream.drained()

    def send(self, event: events.Event, encoded: bytes | None = None) -> bool:
        cursor = self._cursor
        match event:
            case events.Chunk():
                self._position(event).add(event.seq, event.text)
            case events.End() if event.channel:
                return self._end_channels(event)
            case events.Cutover() | events.End():
                stage = CUT if isinstance(event, events.Cutover) else ENDED
                if (position := self._position(event)).stage >= stage:
                    return True
                position.stage = stage
                if isinstance(event, events.End) and event.more:
                    position.begin(event.turn + 1)
            case events.Escalated():
                if cursor.escalated_after > (attempts := len(self._active.handoff.attempts)):
                    return True
                cursor.escalated_after = attempts + 1
            case events.Outcome():
                cursor.has_outcome = True
            case events.Error():
                self._recover(event)
                return True
        return self._stream.send(event, encoded, event_id=str(cursor))

    def _position(self, event: events.Chunk | events.Cutover | events.End) -> Position:
        position = self._cursor.of(event.reply)
        if event.turn > position.turn:
            position.begin(event.turn)
        return position

    def _end_channels(self, end: events.End) -> bool:
        """Channels are ended in the order of their commits, so that a count can say which were."""
        stream = self._active.handoff.stream(Direction.of(end.reply), end.turn)
        position = self._position(end)
        assert stream is not None
        oldest_first = list(reversed(stream.closed))
        for channel in oldest_first[position.channels_ended : oldest_first.index(end.channel) + 1]:
            position.channels_ended += 1
            self._stream.send(replace(end, channel=channel), event_id=str(self._cursor))
        return True

    def _recover(self, error: events.Error) -> None:
        if error.code != Code.RESUME_REQUIRED:
            self._stream.send(error)
            self._stream.end()
            return
        # The writer has moved to another node. Read on at once, or the outcome could come first.
        for direction in self._directions:
            self.read(direction)
        asyncio.get_running_loop().call_soon(self.feed.sync)
