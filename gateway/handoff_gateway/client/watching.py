"""Following a handoff as a watcher, across connections."""

from collections.abc import AsyncIterator

from handoff_gateway.client.errors import error_of
from handoff_gateway.client.stream_events import StreamEvent
from handoff_gateway.client.transport.buffers import ReadBuffer, Rest, Unread, data_text, fetch_rest
from handoff_gateway.client.transport.reconnecting import ReconnectingConnection
from handoff_gateway.protocol import events, requests
from handoff_gateway.protocol.errors import GatewayError


class Watch:
    """The state behind one `Agent.watch`: both directions, in one queue."""

    def __init__(self, transport: ReconnectingConnection, handoff_id: str) -> None:
        self._transport = transport
        self._id = handoff_id
        self._unread = Unread()
        self._request, self._reply = ReadBuffer(self._unread), ReadBuffer(self._unread)
        self._is_following = False
        self._has_data = False  # Whether the request's first turn is `data`, and not a stream.
        self._is_over = False
        self._error: Exception | None = None

    async def read(self) -> AsyncIterator[StreamEvent]:
        unread = self._unread
        while True:
            if event := unread.pop():
                yield event
            elif rest := unread.rest:
                await self._fetch(rest)
            elif self._error:
                raise self._error
            elif self._is_over:
                return
            elif not self._is_following:
                await self._transport.retry(self._follow)
            else:
                unread.arrived.clear()
                await unread.arrived.wait()

    def on_event(self, event: events.Event) -> None:
        if not self._is_following:
            return  # It is repeated after the next `follow`.
        match event:
            case events.Chunk():
                if not (self._reply if event.reply else self._request).add_chunk(event):
                    self.stop()
            case events.Cutover() | events.End():
                (self._reply if event.reply else self._request).add_boundary(event)
            case events.Outcome():
                self.end(error_of(event))
            case events.Error(retryable=True):
                self.on_reconnect()
            case events.Error():
                self.end(GatewayError(event.code, event.message, event.retryable))

    def on_reconnect(self) -> None:
        self._is_following = False
        self._unread.arrived.set()

    def stop(self) -> None:
        """Have the gateway send no more, until the program has read what is here."""
        self.on_reconnect()
        if not self._transport.error:
            self._transport.notify(requests.Unfollow(id=self._id))

    def end(self, error: Exception | None) -> None:
        if not self._is_over:
            self._is_over, self._error = True, error
            self.on_reconnect()

    async def _follow(self) -> None:
        request, reply = (
            requests.Position(each.turn, each.after, each.checksum if each.after else None)
            for each in (self._request, self._reply)
        )
        connection = await self._transport.connected()
        await connection.call(
            requests.Follow(id=self._id, request=request, reply=reply), self._begin
        )

    def _begin(self, answer: events.Following) -> None:
        self._is_following = not self._is_over
        self._has_data = answer.envelope.mode != "stream"
        self._request.is_stored |= self._has_data and self._request.turn == 1
        for stream in (self._request, self._reply):
            stream.is_paused = False
            stream.follow()

    async def _fetch(self, rest: Rest) -> None:
        end = rest.end
        if self._has_data and end.turn == 1 and not end.reply:
            entry = await self._transport.call(
                requests.Get(key=str(end.pointer), version=end.version)
            )
            self._unread.fill(rest, data_text(entry.value), {})
        else:
            await fetch_rest(self._transport, self._unread, rest)
