"""One connection, which sends commands in order and each at most once."""

import asyncio
from collections import deque
from collections.abc import Sequence
from typing import Any, TypeAlias

from redis.exceptions import ReadOnlyError, ResponseError

from handoff_gateway.store.contract import Unavailable
from handoff_gateway.store.redis.address import Address

Argument: TypeAlias = str | bytes | int

# Commands that may wait at once: two for each of 10,000 connections.
MAX_WAITING = 20_000
# Commands that wait together share a round trip, and the server's fsync.
_BATCH_SIZE = 256


class Pipeline:
    """Sends the commands that are waiting as one batch, and gives each its reply."""

    def __init__(self, address: Address) -> None:
        self._address = address
        self._pool = address.pool()
        self._waiting: deque[tuple[bytes, asyncio.Future[Any]]] = deque()
        self._sender: asyncio.Task[None] | None = None
        self._closed = False

    async def call(self, *command: Argument) -> Any:
        """The server's reply. Any failure, a reply that is an error too, is `Unavailable`."""
        if self._closed:
            raise Unavailable("the store is closed")
        if len(self._waiting) >= MAX_WAITING:
            raise Unavailable(f"{MAX_WAITING} calls are already waiting for Redis")
        reply = asyncio.get_running_loop().create_future()
        self._waiting.append((_encode(command), reply))
        if self._sender is None or self._sender.done():
            self._sender = asyncio.create_task(self._send_all())
        try:
            async with asyncio.timeout(self._address.timeout):
                return await reply
        except TimeoutError as error:
            raise Unavailable(self._address.explain(error)) from None

    async def close(self) -> None:
        self._closed = True
        if self._sender is not None:
            await asyncio.wait([self._sender])
        await self._pool.disconnect()

    async def _send_all(self) -> None:
        while self._waiting:
            batch = [self._waiting.popleft() for _ in range(min(len(self._waiting), _BATCH_SIZE))]
            # What nobody waits for is not sent, so an outage leaves no backlog to apply late.
            batch = [(command, reply) for command, reply in batch if not reply.cancelled()]
            try:
                async with asyncio.timeout(self._address.timeout):
                    await self._exchange(batch)
            except Exception as error:
                for _, reply in batch:
                    self._fail(reply, error)

    async def _exchange(self, batch: list[tuple[bytes, asyncio.Future[Any]]]) -> None:
        # The pool replaces a connection that the server has closed, before anything is sent.
        connection = await self._pool.get_connection()  # type: ignore[no-untyped-call]
        reusable = demoted = False
        try:
            await connection.send_packed_command([command for command, _ in batch])
            for _, reply in batch:
                try:
                    result = await connection.read_response()
                except ResponseError as error:
                    # After a failover, the same host name leads to the new primary.
                    demoted |= isinstance(error, ReadOnlyError)
                    self._fail(reply, error)
                else:
                    if not reply.done():
                        reply.set_result(result)
            reusable = not demoted
        finally:
            if not reusable:
                await connection.disconnect(nowait=True)
            await self._pool.release(connection)

    def _fail(self, reply: asyncio.Future[Any], error: Exception) -> None:
        if not reply.done():
            reply.set_exception(Unavailable(self._address.explain(error)))


def _encode(command: Sequence[Argument]) -> bytes:
    """Encode in the caller's task, so that a bad argument fails only its own call."""
    parts = [b"*%d\r\n" % len(command)]
    for argument in command:
        data = str(argument).encode() if isinstance(argument, str | int) else argument
        parts += b"$%d\r\n" % len(data), data, b"\r\n"
    return b"".join(parts)
