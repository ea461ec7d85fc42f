"""Notices a client that has left, an upstream that has gone quiet, or a gateway that is stopping.

A timeout around each read would cost more than scanning the event does. One slow timer looks
at a flag instead.
"""

import asyncio
from types import TracebackType

from handoff_gateway.server.filtering.call import Call
from handoff_gateway.server.relay import failures
from handoff_gateway.server.transport.responses import has_left

_TICK_S = 0.5


class Watchdog:
    """Within `async with`, raises TimeoutError once the client leaves or a read takes too long.

    For a call that is out of time, it raises StreamAborted.
    """

    def __init__(self, call: Call, timeout_s: float) -> None:
        # How long the upstream has been awaited, or None while it is not. Set it to 0 to start.
        self.waited: float | None = 0.0
        self._call = call
        self._timeout_s = timeout_s
        self._tick_s = min(_TICK_S, timeout_s / 4)
        self._timeout = asyncio.timeout(None)

    async def __aenter__(self) -> "Watchdog":
        await self._timeout.__aenter__()
        self._timer = asyncio.get_running_loop().call_later(self._tick_s, self._tick)
        return self

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        at: TracebackType | None,
    ) -> None:
        self._timer.cancel()
        try:
            await self._timeout.__aexit__(kind, error, at)
        except TimeoutError:
            if self._call.is_out_of_time:
                raise failures.out_of_time() from None
            raise

    def _tick(self) -> None:
        if self.waited is not None:
            self.waited += self._tick_s
        call = self._call
        if has_left(call.request) or call.is_out_of_time or (self.waited or 0) > self._timeout_s:
            self._timeout.reschedule(0)
        else:
            self._timer = asyncio.get_running_loop().call_later(self._tick_s, self._tick)
