"""The answers that wait on a task: whole, or streamed. The task goes on if the client leaves."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing

from aiohttp import web

from handoff_gateway.core.handoffs.repository import ActiveHandoff
from handoff_gateway.protocol.errors import Close, GatewayError
from handoff_gateway.server.a2a import rpc, shapes
from handoff_gateway.server.a2a.rpc import CallId, Json
from handoff_gateway.server.transport.responses import has_left
from handoff_gateway.server.transport.sse import EventStream, closing_error


class Waiting:
    """A request that waits for its task's outcome, or for a question."""

    def __init__(self, request: web.Request) -> None:
        self._request = request
        self._changed = asyncio.Event()
        self._closed_by: GatewayError | None = None

    def probe(self) -> None:
        self._changed.set()

    def close(self, code: Close, reason: str) -> None:
        self._closed_by = closing_error(code, reason)
        self._changed.set()

    async def until_ended(self, active: ActiveHandoff) -> None:
        active.watchers.append(self._changed.set)
        try:
            while not (active.handoff.verdict or shapes.asks(active.handoff)):
                if self._closed_by or has_left(self._request):
                    break
                self._changed.clear()
                await self._changed.wait()
        finally:
            active.watchers.remove(self._changed.set)
        if self._closed_by:
            raise rpc.as_rpc_error(self._closed_by, taskId=active.handoff.id)


class ResultStream(EventStream):
    """Server-sent events that are each a JSON-RPC response, the last one too if it is an error."""

    def __init__(self, request: web.Request, call_id: CallId) -> None:
        super().__init__(request)
        self._call_id = call_id

    def close(self, code: Close, reason: str) -> None:
        self._fail(closing_error(code, reason))
        self.end()
        super().close(code, reason)

    async def relay(self, results: AsyncGenerator[Json, None]) -> None:
        async with asyncio.TaskGroup() as tasks:
            sending = tasks.create_task(self._send_all(results))
            await self.run()
            sending.cancel()

    async def _send_all(self, results: AsyncGenerator[Json, None]) -> None:
        try:
            async with aclosing(results):
                async for result in results:
                    self.send(rpc.success(self._call_id, result))
                    await self.drained()
        except Exception as error:
            self._fail(error)
        self.end()

    def _fail(self, error: Exception) -> None:
        self.send(rpc.failure(self._call_id, rpc.as_rpc_error(error)))
