"""One direction of a JSON-RPC session.

A message that cannot go on is replaced by an error for whoever would wait for it, and the session
continues: a request fails at its sender, an answer at its receiver, and a notification fails the
request that it reports on.
"""

import asyncio
import re
from collections import deque
from collections.abc import Iterator
from typing import Any

from aiohttp import WSCloseCode, WSMsgType

from handoff_filters import Finding
from handoff_filters.engine import RiskGate
from handoff_filters.messages import MCP, Policy, Problem, dumps, get, loads_or_none
from handoff_gateway.core.observer import UnscannedLog, logger
from handoff_gateway.protocol.errors import Code
from handoff_gateway.server.stdio.pipes import Line, Reader, Writer

_MAX_OPEN_REQUESTS = 4096  # Beyond, the oldest gets no error if the server dies.
_MAX_ID_CHARS = 256
_FIELD = rb'"(?:jsonrpc|id|method)"\s*:\s*(?:"[^"\\]{0,256}"|-?\d{1,20})'
_FIRST_FIELDS = re.compile(rb"\s*\{((?:\s*%b\s*,)*)" % _FIELD)
_LAST_FIELDS = re.compile(rb"((?:,\s*%b\s*){1,3})\}\s*\Z" % _FIELD)
_LAST_BYTES = 1024
_JSON_START = re.compile(rb'\s*(?:\{|\[\s*[{["])')

Id = str | int


class LaneObserver(UnscannedLog):
    """Logs a lane's findings, and says when they call for a block."""

    def __init__(self, direction: str, on_risk: str) -> None:
        super().__init__(direction)
        self._on_risk = on_risk
        self.reset()

    def reset(self) -> None:
        self.gate = RiskGate(self._on_risk)

    def found(self, finding: Finding, handoff_id: str | None = None) -> None:
        super().found(finding)
        self.gate.weigh((finding,))
        if self.findings[finding.rule] == 1:
            verb = "passed, unredacted," if self._on_risk == "observe" else "hid"
            logger.info("%s: %s a value: %s", self._place, verb, finding.rule)


class Lane:
    """The source and the sink of one direction's pump. `back` is the other direction."""

    back: "Lane"

    def __init__(
        self, reader: Reader, writer: Writer, policy: Policy, observer: LaneObserver, changes: bool
    ) -> None:
        self.policy, self.observer, self.writer = policy, observer, writer
        self._reader, self._changes = reader, changes
        # Lines that are not JSON, such as a server's greeting, are one text.
        self._stray, self._stray_rest = policy.redactor.byte_stream(), b""
        self._in_pump: deque[bytes] = deque()
        # Requests from this lane's sender that have no answer yet, and the labels by which
        # notifications refer to each. None once the request has been failed.
        self.unanswered: dict[Id, set[Id] | None] = {}
        self._next: asyncio.Task[bytes | None] | None = None

    async def receive(self, timeout_s: float | None, /) -> tuple[WSMsgType, Any, Any]:
        self._next = self._next or asyncio.create_task(self._next_message())
        data = await asyncio.wait_for(asyncio.shield(self._next), timeout_s)
        self._next = None
        if data is None:
            return WSMsgType.CLOSE, WSCloseCode.OK, ""
        self._in_pump.append(data)
        return WSMsgType.TEXT, data, None

    async def send_frame(self, data: bytes, kind: WSMsgType, /) -> None:
        is_changed = not self._in_pump or self._in_pump.popleft() != data
        gate, messages = self.observer.gate, list(_messages(loads_or_none(data)))
        if gate.is_due and not self._in_pump:
            self.observer.reset()
        if gate.is_due and is_changed:
            reason = f"blocked a message that holds a credential ({gate.rules[-1]})"
            for message in messages:
                await self._refuse(message, Problem(Code.BLOCKED, reason, 422))
            return
        answered = [_id(it) for it in messages if "method" not in it]
        is_awaited = [
            self.back.unanswered.pop(each, ()) is not None for each in answered if each is not None
        ]
        if all(is_awaited) or len(messages) > 1:
            await self.writer.write(data + b"\n")

    async def fail_all(self, problem: Problem) -> None:
        """Answer every open request of this lane's sender with an error."""
        for request in list(self.unanswered):
            await self.fail(request, problem)

    def stop(self) -> None:
        if self._next:
            self._next.cancel()

    async def _next_message(self) -> bytes | None:
        limit = self.policy.max_event_bytes
        while line := await self._reader.line(limit):
            if line.is_too_long:
                reason = f"a line is longer than --max-event-bytes ({limit})"
                await self._refuse(_envelope(line), Problem(Code.FRAME_TOO_LARGE, reason, 413))
            elif isinstance(parsed := loads_or_none(line.data), dict | list):
                self._note_requests(parsed)
                # A carriage return would make a message of exactly the limit too long for the pump.
                return line.data if len(line.data) <= limit else line.data[:-1]
            elif not self._changes:
                self.observer.passed("unreadable", len(line.data))
                await self.writer.write(line.data + b"\n")
            elif _JSON_START.match(line.data):
                problem = Problem(Code.BAD_JSON, "a line is not valid JSON", 400)
                await self._refuse(_envelope(line), problem)
            else:
                await self._write_stray(self._stray.feed(line.data + b"\n"))
        await self._write_stray(self._stray.close())
        if self._stray_rest:
            await self._write_stray(b"\n")
        return None

    async def _write_stray(self, safe: bytes) -> None:
        lines, newline, self._stray_rest = (self._stray_rest + safe).rpartition(b"\n")
        if newline:
            await self.writer.write(lines + newline)

    def _note_requests(self, parsed: Any) -> None:
        for message in _messages(parsed):
            if "method" in message and (request := _id(message)) is not None:
                self.unanswered[request] = _labels(message)
                if len(self.unanswered) > _MAX_OPEN_REQUESTS:
                    del self.unanswered[next(iter(self.unanswered))]

    async def _refuse(self, message: dict[str, Any], problem: Problem) -> None:
        logger.warning("%s: %s: %s", self.policy.direction, problem.code, problem.message)
        own, others, labels = _id(message), self.back.unanswered, _labels(message)
        if "method" in message and own is not None:
            self.unanswered.pop(own, None)
            return await self.back.send_error(own, problem)
        if "method" in message:
            requests = [each for each, known in others.items() if known and known & labels]
        else:
            # With no id to be found in it, it may have been the answer to any request.
            requests = [each for each in others if own in (each, None)]
        for request in requests:
            await self.back.fail(request, problem)
        if own is not None:
            others.pop(own, None)
        if not requests:
            to_client = self if self.policy.direction == "responses" else self.back
            await to_client.send_error(None, problem)
        return None

    async def fail(self, request: Id, problem: Problem) -> None:
        if self.unanswered.get(request) is not None:
            self.unanswered[request] = None
            await self.back.send_error(request, problem)

    async def send_error(self, request: Id | None, problem: Problem) -> None:
        await self.writer.write(dumps(MCP.error(problem, {"id": request})) + b"\n")


def _messages(parsed: Any) -> Iterator[dict[str, Any]]:
    return (it for it in (parsed if isinstance(parsed, list) else [parsed]) if isinstance(it, dict))


def _as_id(value: Any) -> Id | None:
    return value if isinstance(value, Id) and len(str(value)) <= _MAX_ID_CHARS else None


def _id(message: dict[str, Any]) -> Id | None:
    return _as_id(message.get("id"))


def _labels(message: dict[str, Any]) -> set[Id]:
    """MCP's progress token, and ACP's session."""
    places = (("_meta", "progressToken"), ("progressToken",), ("sessionId",))
    values = (_as_id(get(message.get("params"), place)) for place in places)
    return {value for value in values if value is not None}


def _envelope(line: Line) -> dict[str, Any]:
    """The id and the method of a line that cannot be parsed, if they stand at its ends."""
    first, last = _FIRST_FIELDS.match(line.data), _LAST_FIELDS.search(line.data[-_LAST_BYTES:])
    fields = (first[1] if first else b"") + b'"":0' + (last[1] if last else b"")
    envelope: dict[str, Any] = loads_or_none(b"{%b}" % fields) or {}
    return envelope
