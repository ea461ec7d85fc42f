"""A response of server-sent events, whose frames are queued without waiting."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from aiohttp import web

from handoff_gateway.protocol import events
from handoff_gateway.protocol.codec import encode
from handoff_gateway.protocol.errors import Close, Code, GatewayError
from handoff_gateway.server.auth.access import Caller
from handoff_gateway.server.responses import has_left
from handoff_gateway.server.state import CONNECTIONS

_HIGH_WATER = 64 * 1024
# Streams stop at the high-water mark by themselves. This bounds the frames that cannot wait.
_MAX_BACKLOG = 64 * 1024 * 1024
_CLOSE_S = 2.0
_RECONNECT_MS = 500  # After a drain. A browser would wait for three seconds.
_GONE_CHECK_S = 0.5  # aiohttp does not tell an idle handler that its client has left.

_HEADERS = {
    "Content-Type": "text/event-stream",
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
    "X-Accel-Buffering": "no",  # Or nginx holds tokens back until its buffer fills.
}
_KEEP_ALIVE = b": keep-alive\n\n"
_CODES = {
    Close.RESTARTING: Code.DRAINING,
    Close.TOO_SLOW: Code.OVERLOADED,
    Close.REVOKED: Code.UNAUTHORIZED,
}


def closing_error(code: Close, reason: str) -> GatewayError:
    """What a WebSocket's close code is called over HTTP."""
    return GatewayError(_CODES[code], reason)


class EventStream:
    """An `Outlet` and a `Connection`. Make one with `event_stream`.

    Events have no `event:` name, so that `EventSource.onmessage` gets them all.
    """

    def __init__(self, request: web.Request) -> None:
        self.response = web.StreamResponse(headers=_HEADERS)
        self.ended = False
        self._request = request
        self._pending = bytearray()
        self._wake = asyncio.Event()
        self._room = asyncio.Event()
        self._abort_timer: asyncio.TimerHandle | None = None

    def send(self, event: object, event_id: str | None = None) -> bool:
        """Queue any value as JSON, and say whether the client is keeping up."""
        head = b"data: " if event_id is None else b"id: %b\ndata: " % event_id.encode()
        if len(self._pending) > _MAX_BACKLOG:
            self.close(Close.TOO_SLOW, "the response is not being read")
        self._queue(head + encode(event) + b"\n\n")
        return self.ended or len(self._pending) <= _HIGH_WATER

    async def drained(self) -> None:
        while len(self._pending) > _HIGH_WATER and not self.ended:
            self._room.clear()
            await self._room.wait()

    def end(self) -> None:
        """Take no more events. `run` returns once those that are queued have gone out."""
        self.ended = True
        self._wake.set()
        self._room.set()

    def probe(self) -> None:
        if not self._pending:
            self._queue(_KEEP_ALIVE)

    def close(self, code: Close, reason: str) -> None:
        error = encode(events.Error.of(closing_error(code, reason)))
        self._queue(b"retry: %d\ndata: %b\n\n" % (_RECONNECT_MS, error))
        self.end()
        if (transport := self._request.transport) and not self._abort_timer:
            self._abort_timer = asyncio.get_running_loop().call_later(_CLOSE_S, transport.abort)

    async def run(self) -> None:
        """Begin the response, and write events until `end` is called or the client leaves."""
        try:
            await self.response.prepare(self._request)
            self.probe()  # Some clients and proxies show the headers only with a first byte.
            while not has_left(self._request):
                if self._pending:
                    batch, self._pending = self._pending, bytearray()
                    self._room.set()
                    await self.response.write(batch)
                elif self.ended:
                    await self.response.write_eof()
                    return
                else:
                    await self._idle()
        except ConnectionError:
            pass
        finally:
            self.end()
            if self._abort_timer:
                self._abort_timer.cancel()

    def _queue(self, data: bytes) -> None:
        if not self.ended:
            self._pending += data
            self._wake.set()

    async def _idle(self) -> None:
        self._wake.clear()
        with suppress(TimeoutError):
            async with asyncio.timeout(_GONE_CHECK_S):
                await self._wake.wait()


@asynccontextmanager
async def event_stream(request: web.Request, caller: Caller) -> AsyncIterator[EventStream]:
    """A stream that counts as one of the caller's connections.

    Inside the block: subscribe, `await stream.run()`, unsubscribe. Then return `stream.response`.
    An error raised before `run` is an ordinary HTTP error.
    """
    stream = EventStream(request)
    with request.config_dict[CONNECTIONS].hold(caller, stream):
        try:
            yield stream
        finally:
            stream.end()
