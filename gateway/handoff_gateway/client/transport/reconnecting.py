"""A connection that comes back by itself, and the retries that go with it."""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, TypeVar

from handoff_gateway.client.errors import Unreachable
from handoff_gateway.client.transport.connection import Connection
from handoff_gateway.protocol import events, requests
from handoff_gateway.protocol.errors import Code, GatewayError

T = TypeVar("T")

# These are retryable too, but whether to wait for room is the program's decision.
_NOT_RETRIED = (Code.QUEUE_FULL, Code.TOO_MANY_HANDOFFS)


def backoff(failures: int) -> float:
    """Full jitter, so that the clients of a restarted gateway do not all return at once."""
    return random.uniform(0, min(2.0, 0.05 * 2 ** min(failures, 10)))


class ReconnectingConnection:
    """Holds the current `Connection`, and replaces it when it drops."""

    def __init__(
        self, connection: Connection, dial: Callable[[], Awaitable[Connection]], retry_s: float
    ) -> None:
        self.hello = connection.hello
        self.error: GatewayError | None = None  # Why it has closed for good.
        self._connection = connection
        self._dial = dial
        self._retry_s = retry_s
        self._changed = asyncio.Event()
        self._tasks: set[asyncio.Task[Any]] = set()

    def start(
        self,
        on_event: Callable[[events.Event], None],
        on_reconnect: Callable[[], None],
        on_close: Callable[[GatewayError], None],
    ) -> None:
        self._on_close = on_close
        self.spawn(self._stay_connected(on_event, on_reconnect))

    @property
    def current(self) -> Connection:
        return self._connection

    async def connected(self) -> Connection:
        while self.error or not self._connection.is_open:
            if self.error:
                raise self.error
            self._changed.clear()
            await self._changed.wait()
        return self._connection

    async def call(self, request: requests.Request) -> Any:
        """For a request that does no harm if it is applied twice."""
        return await self.retry(lambda: self.call_once(request))

    async def call_once(self, request: requests.Request) -> Any:
        return await (await self.connected()).call(request)

    async def retry(self, attempt: Callable[[], Awaitable[T]]) -> T:
        failures, give_up_at = 0, None
        while True:
            try:
                return await attempt()
            except GatewayError as error:
                give_up_at = give_up_at or time.monotonic() + self._retry_s
                is_transient = error.retryable and error.code not in _NOT_RETRIED and not self.error
                if not is_transient or time.monotonic() >= give_up_at:
                    raise
            await asyncio.sleep(backoff(failures))
            failures += 1

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def notify(self, request: requests.Request) -> None:
        """Send, without waiting, something that a new connection would not need."""
        self._connection.posted.append(request)
        self.spawn(self._connection.send_posted())

    async def close(self) -> None:
        self._fail(GatewayError("closed", "this agent's connection has been closed"))
        await self._connection.close()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await self._connection.close()  # A reconnect may have got through meanwhile.

    async def _stay_connected(
        self, on_event: Callable[[events.Event], None], on_reconnect: Callable[[], None]
    ) -> None:
        try:
            while True:
                await self._connection.read(on_event)
                if self.error:
                    return
                await asyncio.sleep(backoff(0))
                self._connection = await self.retry(self._dial)
                self.hello = self._connection.hello
                self._changed.set()
                on_reconnect()
        except GatewayError as error:
            self._fail(error)
        finally:
            self._fail(Unreachable("the connection's reader has stopped"))

    def _fail(self, error: GatewayError) -> None:
        if self.error is None:
            self.error = error
            self._changed.set()
            self._on_close(error)
