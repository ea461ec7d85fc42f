"""One direction of a WebSocket connection.

The source is read no faster than the sink takes it, and pings travel end to end.
"""

import asyncio
import re
from collections.abc import Iterable
from typing import Any, Protocol

import aiohttp
from aiohttp import WSCloseCode, WSMsgType

from handoff_filters.messages import EventFilter, Guard, Message, Problem, Rewrite, StreamAborted
from handoff_gateway.core.quotas import Charge
from handoff_gateway.core.scheduler import SENDER, Scheduler
from handoff_gateway.protocol.errors import Code
from handoff_gateway.server.filtering.call import Closing, Cutovers, store_cuts
from handoff_gateway.server.transport import FRAME_COST, INLINE_BYTES

_BINARY = b"binary"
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
_CONTROL_CHARACTER = re.compile(rb"[\x00-\x08\x0e-\x1a\x1c-\x1f]")
_CONTINUATIONS = bytes(range(0x80, 0xC0))


class Source(Protocol):
    async def receive(self, timeout_s: float | None, /) -> tuple[WSMsgType, Any, Any]: ...


class Sink(Protocol):
    async def send_frame(self, data: bytes, kind: WSMsgType, /) -> None: ...


def closing_for(problem: Problem) -> Closing:
    code = _CLOSE_CODES.get(problem.code, WSCloseCode.INTERNAL_ERROR)
    return Closing(code, f"{problem.code}: {problem.message}".encode())


class Pump:
    """Moves messages from a source to a sink, through a guard."""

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
    ) -> None:
        self.guard = guard
        self.events = EventFilter(guard, multiplexed=True)
        self._cutovers, self._source, self._sink = cutovers, source, sink
        self._scans, self._enforces = scans, enforces
        self._scheduler = scheduler

    async def run(self) -> Closing | None:
        """Forward until the source closes. None means that it vanished. May raise StreamAborted."""
        with SENDER.get().charge.another() as charge:
            return await self._forward(charge)

    async def _forward(self, charge: Charge) -> Closing | None:
        guard, receive, send = self.guard, self._source.receive, self._sink.send_frame
        turn, limit = 0, guard.policy.max_event_bytes
        while True:
            if turn > INLINE_BYTES:  # Reading from a full buffer never suspends.
                turn, data, rewrite, safe = 0, None, None, None  # Hold no large message while idle.
                charge.set(0)
                await asyncio.sleep(0)
            try:
                kind, data, extra = await receive(
                    self._quiet_timeout_s() if guard.pointer else None
                )
            except TimeoutError:
                reason = f"continued at {guard.pointer}".encode()
                await self._finish()
                return Closing(WSCloseCode.OK, reason)
            if kind is WSMsgType.TEXT or kind is WSMsgType.BINARY:
                if len(data) > limit:
                    raise self._too_large()
                if kind is WSMsgType.TEXT and not (data.isascii() or _is_utf8(data)):
                    raise StreamAborted(Code.BAD_ENCODING, "a text frame is not UTF-8")
                if len(data) <= INLINE_BYTES:
                    rewrite = self._scan(kind, data)
                else:
                    charge.set(len(data))
                    rewrite = await self._scheduler.run(self._scan, kind, data, size=len(data))
                if guard.cuts:
                    await store_cuts(self._cutovers, guard)
                if rewrite is None:
                    await send(data, kind)
                else:
                    before, safe = rewrite
                    if before:
                        await self.send(before)
                    if safe:
                        await send(safe, kind)
            elif kind is WSMsgType.PING or kind is WSMsgType.PONG:
                await send(self._scan_control(bytes(data))[:_MAX_CONTROL_BYTES], kind)
            elif kind is WSMsgType.CLOSE:
                if data in _NORMAL_CLOSES:
                    await self._finish()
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

    def _scan(self, kind: WSMsgType, data: bytes) -> Rewrite | None:
        if not self._scans:
            self.guard.observer.passed(self.guard.policy.unscanned_as, len(data))
            return None
        try:
            rewrite = self.events.feed(data) if kind is WSMsgType.TEXT else self._scan_binary(data)
        except StreamAborted:
            if self._enforces:
                raise
            self.guard.observer.passed("unreadable", len(data))
            return None
        return rewrite if self._enforces else None

    def _scan_binary(self, data: bytes) -> Rewrite | None:
        if not _CONTROL_CHARACTER.search(data):
            if _is_utf8(data, may_be_cut=self.events.is_plain_text or len(data) > 8):
                return self.events.feed(data, _BINARY)
        elif _is_utf8(data):
            # Silence in PCM audio is valid UTF-8 too, and holding any back would shift the rest.
            clean = self.guard.redact_bytes(data)
            return None if clean == data else ((), clean)
        self.guard.binary(data)
        return None

    def _scan_control(self, data: bytes) -> bytes:
        return self.guard.redact_bytes(data) if self._enforces and data else data

    async def _finish(self) -> None:
        try:
            released = self.events.close()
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


def _is_utf8(data: bytes, *, may_be_cut: bool = False) -> bool:
    """A frame from a stream of bytes may start or end in the middle of a character."""
    if may_be_cut:
        data = data[:3].lstrip(_CONTINUATIONS) + data[3:]
    try:
        data.decode()
    except UnicodeDecodeError as error:
        return may_be_cut and error.reason == "unexpected end of data"
    return True
