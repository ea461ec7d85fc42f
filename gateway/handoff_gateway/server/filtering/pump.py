"""One direction of a WebSocket connection.

The source is read no faster than the sink takes it, and pings travel end to end.
"""

import asyncio
from collections.abc import Iterable, Sequence
from typing import Any, Protocol

import aiohttp
from aiohttp import WSCloseCode, WSMsgType

from handoff_filters.messages import (
    BINARY,
    Guard,
    Message,
    Problem,
    SocketFilter,
    StreamAborted,
    is_utf8,
)
from handoff_gateway.core.observer import Observer
from handoff_gateway.core.quotas import Charge
from handoff_gateway.core.scheduler import SENDER, Scheduler
from handoff_gateway.protocol.errors import Code
from handoff_gateway.server.filtering.call import Closing, Cutovers, store_cuts
from handoff_gateway.server.transport import FRAME_COST, INLINE_BYTES

_NORMAL_CLOSES = (0, WSCloseCode.OK, WSCloseCode.GOING_AWAY)
_CLOSE_CODES: dict[str, int] = {
    Code.BLOCKED: WSCloseCode.POLICY_VIOLATION,
    Code.FORBIDDEN: WSCloseCode.POLICY_VIOLATION,
    Code.BINARY_FRAME: WSCloseCode.UNSUPPORTED_DATA,
    Code.BAD_JSON: WSCloseCode.INVALID_TEXT,
    Code.BAD_ENCODING: WSCloseCode.INVALID_TEXT,
    Code.BAD_REQUEST: WSCloseCode.PROTOCOL_ERROR,
    Code.FRAME_TOO_LARGE: WSCloseCode.MESSAGE_TOO_BIG,
    Code.UPSTREAM_CUT_OFF: WSCloseCode.BAD_GATEWAY,
    Code.OVERLOADED: WSCloseCode.TRY_AGAIN_LATER,
    Code.DRAINING: WSCloseCode.SERVICE_RESTART,
}
_MAX_CONTROL_BYTES = 125
# Bare text has no end marker, so after a cutover this much silence counts as its end.
_QUIET_AFTER_CUT_S = 2.0


class Source(Protocol):
    async def receive(self, timeout_s: float | None, /) -> tuple[WSMsgType, Any, Any]: ...


class Sink(Protocol):
    async def send_frame(self, data: bytes, kind: WSMsgType, /) -> None: ...


def closing_for(problem: Problem) -> Closing:
    code = _CLOSE_CODES.get(problem.code, WSCloseCode.INTERNAL_ERROR)
    return Closing(code, f"{problem.code}: {problem.message}".encode())


class Pump:
    """Moves messages from a source to a sink, through a filter."""

    def __init__(
        self,
        guard: Guard,
        cutovers: Cutovers | None,
        source: Source,
        sink: Sink,
        *,
        scheduler: Scheduler,
        scans: bool = True,
        enforces: bool = True,
        frames: SocketFilter | None = None,
        timer: Observer | None = None,
    ) -> None:
        """`frames` is the guard's filter, if it has one already."""
        self.guard, self.frames = guard, frames or SocketFilter(guard)
        self.events = self.frames.events
        self.opposite: Pump | None = None  # The other direction of the same connection.
        self._cutovers, self._source, self._sink = cutovers, source, sink
        self._scans, self._enforces = scans, enforces
        self._scheduler = scheduler
        self._scan_small = timer.timed(self._scan) if timer else self._scan

    async def run(self) -> Closing | None:
        """Forward until the source closes. None means that it vanished. May raise StreamAborted."""
        with SENDER.get().charge.another() as charge:
            return await self._forward(charge)

    async def _forward(self, charge: Charge) -> Closing | None:
        guard, receive, send = self.guard, self._source.receive, self._sink.send_frame
        turn, limit = 0, guard.policy.max_event_bytes
        waiting = self.frames.waiting if self._enforces else ()
        may_block = guard.policy.on_risk == "block"
        while True:
            if turn > INLINE_BYTES:  # Reading from a full buffer never suspends.
                turn, data, safe = 0, None, None  # Hold no large message while idle.
                charge.set(0)
                await asyncio.sleep(0)
            quiet_s = self._quiet_timeout_s() if guard.pointer else None
            if may_block:
                quiet_s = guard.stall_s
            try:
                kind, data, extra = await receive(self.frames.wait_s if waiting else quiet_s)
            except TimeoutError:
                if waiting:
                    await self.send(self.frames.expire())
                    continue
                if may_block:
                    guard.block_now()
                    continue
                reason = f"continued at {guard.pointer}".encode()
                await self._finish()
                return Closing(WSCloseCode.OK, reason)
            if kind is WSMsgType.TEXT or kind is WSMsgType.BINARY:
                if len(data) > limit:
                    raise self._too_large()
                if kind is WSMsgType.TEXT and not (data.isascii() or is_utf8(data)):
                    raise StreamAborted(Code.BAD_ENCODING, "a text frame is not UTF-8")
                if self.opposite:
                    self.opposite.events.take_turn()
                if len(data) <= INLINE_BYTES:
                    safe = self._scan_small(kind, data)
                else:
                    charge.set(len(data))
                    safe = await self._scheduler.run(self._scan, kind, data, size=len(data))
                if guard.cuts:
                    await store_cuts(self._cutovers, guard)
                if safe is None:
                    await send(data, kind)
                else:
                    await self.send(safe)
            elif kind is WSMsgType.PING or kind is WSMsgType.PONG:
                await send(self._scan_control(bytes(data))[:_MAX_CONTROL_BYTES], kind)
            elif kind is WSMsgType.CLOSE:
                if data in _NORMAL_CLOSES:
                    await self._finish()
                elif waiting:  # They may say why it closed.
                    await self.send(self.frames.expire(everything=True))
                return Closing(data or WSCloseCode.OK, self._scan_control((extra or "").encode()))
            elif isinstance(data, aiohttp.WebSocketError):
                if data.code == WSCloseCode.MESSAGE_TOO_BIG:
                    raise self._too_large()
                raise StreamAborted(Code.BAD_REQUEST, "a frame breaks the WebSocket protocol")
            else:
                return None
            turn += len(data) + FRAME_COST

    async def send(self, messages: Iterable[Message]) -> None:
        for data, name in messages:
            await self._sink.send_frame(data, WSMsgType.BINARY if name else WSMsgType.TEXT)

    async def keep_cut(self) -> None:
        """The sink has left. It may hold a pointer, so store what there is."""
        if self.guard.pointer:
            self.events.close()
        await store_cuts(self._cutovers, self.guard)

    def _quiet_timeout_s(self) -> float | None:
        return None if any(end.final for end in self.events.dialect.ends) else _QUIET_AFTER_CUT_S

    def _scan(self, kind: WSMsgType, data: bytes) -> Sequence[Message] | None:
        if not self._scans:
            self.guard.observer.passed(self.guard.policy.unscanned_as, len(data))
            return None
        try:
            safe = self.frames.feed(data, None if kind is WSMsgType.TEXT else BINARY)
        except StreamAborted:
            if self._enforces:
                raise
            self.guard.observer.passed("unreadable", len(data))
            return None
        return safe if self._enforces else None

    def _scan_control(self, data: bytes) -> bytes:
        return self.guard.redact_bytes(data) if self._enforces and data else data

    async def _finish(self) -> None:
        try:
            released = self.frames.close()
        except StreamAborted:
            if self._enforces:
                raise
            return
        await store_cuts(self._cutovers, self.guard)
        if self._enforces:
            await self.send(released)

    def _too_large(self) -> StreamAborted:
        message = f"a message is larger than max_event_bytes ({self.guard.policy.max_event_bytes})"
        return StreamAborted(Code.FRAME_TOO_LARGE, message)
