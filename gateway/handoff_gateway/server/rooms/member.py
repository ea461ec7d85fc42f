"""What a room sends to one member.

Nobody ever waits for a member. What its socket cannot take is queued, and once the queue is past
its bound the member is closed: it gets an unbroken start of the messages and then the code.
"""

import asyncio
from collections import deque
from contextlib import suppress
from typing import NamedTuple

from handoff_gateway.core.gateway import Gateway
from handoff_gateway.protocol.errors import Close, GatewayError
from handoff_gateway.server.transport.socket import Socket

_FRAME_OVERHEAD = 128  # What a queued frame costs beyond its bytes.


class Frame(NamedTuple):
    opcode: int
    data: bytes

    @property
    def cost(self) -> int:
        return len(self.data) + _FRAME_OVERHEAD


class Member:
    def __init__(self, gateway: Gateway, agent: str, socket: Socket, max_backlog: int) -> None:
        self._agent = agent
        self._gateway = gateway
        self._socket = socket
        self._max_backlog = max_backlog
        self._backlog: deque[Frame] = deque()
        self._backlog_bytes = 0
        self._waiter: asyncio.Task[None] | None = None  # Set while the socket is full.
        self._is_out = False

    def deliver(self, frame: Frame) -> None:
        if self._is_out:
            return
        if self._waiter:
            self._queue(frame)
        elif not self._socket.send_frame(frame.data, frame.opcode):
            self._waiter = self._gateway.background.spawn(self._send_backlog())

    def dismiss(self, code: Close, reason: str) -> None:
        if not self._is_out:
            self.leave()
            self._waiter = self._gateway.background.spawn(self._close(code, reason))

    def leave(self) -> None:
        self._is_out = True
        if self._waiter:
            self._waiter.cancel()
        self._backlog.clear()
        self._release(self._backlog_bytes)

    def _queue(self, frame: Frame) -> None:
        if self._backlog_bytes > self._max_backlog:
            self.dismiss(Close.TOO_SLOW, f"too slow: over {self._max_backlog} bytes were unread")
            return
        try:
            self._gateway.quotas.reserve(self._agent, frame.cost)
        except GatewayError:
            self.dismiss(Close.TOO_SLOW, "too slow: the gateway has no room for what is unread")
            return
        self._backlog.append(frame)
        self._backlog_bytes += frame.cost

    def _release(self, size: int) -> None:
        if size:
            self._backlog_bytes -= size
            self._gateway.quotas.release(self._agent, size)

    async def _send_backlog(self) -> None:
        await self._socket.drained()
        while self._backlog:
            frame = self._backlog.popleft()
            self._release(frame.cost)
            if not self._socket.send_frame(frame.data, frame.opcode):
                await self._socket.drained()
        self._waiter = None

    async def _close(self, code: Close, reason: str) -> None:
        # The code comes after what the socket holds, so a stalled member gets time to reach it.
        with suppress(TimeoutError):
            async with asyncio.timeout(self._gateway.config.limits.grace_s):
                await self._socket.drained()
        self._socket.close(code, reason)
