"""What a member of the room protocol sends: messages, one at a time, each a stream of text."""

import asyncio
import secrets
from dataclasses import dataclass, field
from typing import Any, Literal

from aiohttp import WSMsgType

from handoff_filters.messages import StreamAborted
from handoff_gateway.config.rooms import Room
from handoff_gateway.core.failures import as_gateway_error
from handoff_gateway.core.gateway import Gateway
from handoff_gateway.protocol import rooms
from handoff_gateway.protocol.codec import convert, decode_json, encode
from handoff_gateway.protocol.errors import Code, GatewayError
from handoff_gateway.server.filtering.call import Closing, Cutovers, store_cuts
from handoff_gateway.server.filtering.pump import closing_for
from handoff_gateway.server.rooms import history
from handoff_gateway.server.rooms.member_input import MemberInput
from handoff_gateway.server.rooms.registry import Frame, Member, RoomRegistry

_SLICE_CHARS = 2048  # The most that is scanned without letting other streams have a turn.


@dataclass(eq=False)
class _Message:
    channel: Any  # The guard's.
    id: str = field(default_factory=lambda: secrets.token_hex(8))
    seq: int = 0
    received_chars: int = 0
    kept: list[str] = field(default_factory=list)  # For the history.
    kept_chars: int = 0
    unsent: bytearray = field(default_factory=bytearray)  # For raw members that take it whole.


@dataclass(eq=False)
class MessageInput:
    """Reads one member's frames, scans their text, and passes it on under the member's name."""

    _gateway: Gateway
    _registry: RoomRegistry
    _history: history.History
    _cutovers: Cutovers
    _room: Room
    _member: Member
    _frames: MemberInput  # For its guard, and its reading of the socket.
    _message: _Message | None = None

    async def run(self, history_count: int) -> Closing | None:
        """Until the member leaves. Held text is released only by the end of its message."""
        socket = self._member.socket
        try:
            await self._welcome(history_count)
            while True:
                try:
                    kind, data, _ = await self._frames.receive(self._frames.guard.stall_s)
                except TimeoutError:
                    self._frames.guard.block_now()
                    continue
                if kind not in (WSMsgType.TEXT, WSMsgType.BINARY):
                    await self._abandon("interrupted")
                    return None
                socket.paused = True
                request: rooms.Request = convert(decode_json(data), rooms.Request)  # type: ignore[arg-type]
                match request:
                    case rooms.Say(text=text):
                        await self._say(text)
                    case rooms.Finish(interrupted=interrupted):
                        await self._finish(interrupted)
                socket.paused = False
        except Exception as error:
            if not isinstance(error, StreamAborted):
                coded = as_gateway_error(error)
                error = StreamAborted(coded.code, coded.message)
            problem = error.problem
            await self._abandon("blocked" if problem.code == Code.BLOCKED else "interrupted")
            self._answer(rooms.Error(code=problem.code, message=problem.message))
            return closing_for(problem)

    async def _welcome(self, count: int) -> None:
        member, room = self._member, self._room
        count = count if room.history else 0
        past = await self._history.last(member.room, count, room.max_backlog_bytes // 2)
        self._registry.welcome(member, room.max_message_bytes, past)

    def _current(self) -> _Message:
        if self._message is None:
            guard = self._frames.guard
            # The connection may outlast a reload. Known values carry over, and rules do not.
            guard.scanner = self._gateway.redactor.adopt(guard.scanner)
            self._message = _Message(guard.open("text"))
        return self._message

    async def _say(self, text: str) -> None:
        message, limit = self._current(), self._gateway.config.limits.stream_chars
        message.received_chars += len(text)
        if message.received_chars > limit:
            raise GatewayError(Code.STREAM_TOO_LARGE, f"a message holds up to {limit} characters")
        for start in range(0, len(text), _SLICE_CHARS):
            if start:
                await asyncio.sleep(0)
            piece = text[start : start + _SLICE_CHARS]
            await self._send(message, self._frames.guard.feed(message.channel, piece))

    async def _finish(self, interrupted: bool) -> None:
        guard, member, message = self._frames.guard, self._member, self._current()
        if interrupted and not guard.pointer:
            # What is held may be the start of a value that would have gone on.
            guard.close(message.channel)
            guard.check()
        else:
            await self._send(message, guard.close(message.channel))
        pointer = guard.pointer
        guard.end_reply()
        await store_cuts(self._cutovers, guard)
        if self._room.history and not interrupted:
            # Before its end goes out, so that whoever joins has it from one place or the other.
            text = "".join(message.kept)
            await self._history.add(member.room, member.agent, message.id, text, guard.scanner)
        await self._end(message, "interrupted" if interrupted else "complete", pointer)
        self._answer(rooms.Said(id=message.id))

    async def _abandon(self, status: Literal["interrupted", "blocked"]) -> None:
        if self._message:
            await self._end(self._message, status, None)

    async def _send(self, message: _Message, text: str) -> None:
        if text:
            event = rooms.Text(id=message.id, sender=self._member.agent, seq=message.seq, text=text)
            message.seq += 1
            if message.kept_chars <= history.MAX_CHARS:
                message.kept.append(text)
                message.kept_chars += len(text)
            await self._registry.announce(self._member, event)
            message.unsent += text.encode()
            is_whole = self._room.whole_messages or self._room.text_path is not None
            if not is_whole or len(message.unsent) >= self._room.max_message_bytes:
                await self._send_raw(message)
        self._frames.guard.check()

    async def _send_raw(self, message: _Message) -> None:
        if message.unsent:
            frame = Frame(WSMsgType.TEXT.value, bytes(message.unsent))
            message.unsent.clear()
            await self._registry.broadcast(self._member, frame)

    async def _end(
        self,
        message: _Message,
        status: Literal["complete", "interrupted", "blocked"],
        pointer: str | None,
    ) -> None:
        self._message = None
        if status == "complete":
            await self._send_raw(message)
        sender = self._member.agent
        end = rooms.End(
            id=message.id, sender=sender, seq=message.seq, status=status, pointer=pointer
        )
        await self._registry.announce(self._member, end)

    def _answer(self, event: rooms.Event) -> None:
        self._member.socket.send_frame(encode(event))
