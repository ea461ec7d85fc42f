"""A response of server-sent events, whose frames are queued without waiting."""

import asyncio
from contextlib import suppress

from aiohttp import web

from handoff_gateway.core.scheduler import SENDER
from handoff_gateway.protocol import events
from handoff_gateway.protocol.codec import encode
from handoff_gateway.protocol.errors import Close, Code, GatewayError
from handoff_gateway.server.transport.responses import has_left
from handoff_gateway.server.transport.send_queue import SendQueue

_CLOSE_S = 2.0
_RECONNECT_MS = 500  # After a restart. A browser's default is three seconds.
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
    """A response of server-sent events, which is an `Outlet` and a `Connection`.

    Events have no `event:` name, so that `EventSource.onmessage` gets them all.
    """

    def __init__(self, request: web.Request) -> None:
        self.response = web.StreamResponse(headers=_HEADERS)
        self._request = request
        self._queue = SendQueue[bytes](self.close, charge=SENDER.get().charge.another())
        self._abort_timer: asyncio.TimerHandle | None = None

    def send(
        self, event: object, encoded: bytes | None = None, *, event_id: str | None = None
    ) -> bool:
        """Queue any value as JSON, and say whether the client is keeping up."""
        head = b"data: " if event_id is None else b"id: %b\ndata: " % event_id.encode()
        return self._put(head + (encoded or encode(event)) + b"\n\n")

    async def drained(self) -> None:
        await self._queue.drained()

    def end(self) -> None:
        """Take no more events. `run` returns once those that are queued have gone out."""
        self._queue.end()

    def discard(self) -> None:
        self._queue.end()
        self._queue.clear()

    def probe(self) -> None:
        if not self._queue:
            self._put(_KEEP_ALIVE)

    def close(self, code: Close, reason: str) -> None:
        error = encode(events.Error.of(closing_error(code, reason)))
        self._put(b"retry: %d\ndata: %b\n\n" % (_RECONNECT_MS, error))
        self.end()
        if (transport := self._request.transport) and not self._abort_timer:
            self._abort_timer = asyncio.get_running_loop().call_later(_CLOSE_S, transport.abort)

    async def run(self) -> None:
        """Begin the response, and write events until `end` is called or the client leaves."""
        try:
            await self.response.prepare(self._request)
            self.probe()  # Some clients and proxies show the headers only with a first byte.
            while not has_left(self._request):
                if batch := self._queue.take():
                    await self.response.write(b"".join(batch))
                elif self._queue.ended:
                    await self.response.write_eof()
                    return
                else:
                    with suppress(TimeoutError):
                        async with asyncio.timeout(_GONE_CHECK_S):
                            await self._queue.changed()
        except ConnectionError:
            pass
        finally:
            self.discard()
            if self._abort_timer:
                self._abort_timer.cancel()

    def _put(self, data: bytes) -> bool:
        return self._queue.put(data, len(data))
