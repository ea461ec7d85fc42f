"""Rooms: `agent.room(name)`, and the messages that are heard there."""

import asyncio
import json
from collections import deque
from collections.abc import AsyncIterable, AsyncIterator, Coroutine, Iterable
from contextlib import asynccontextmanager, suppress
from ssl import SSLContext
from typing import Any
from urllib.parse import quote

import msgspec
from websockets.asyncio.client import ClientConnection
from websockets.exceptions import ConnectionClosed

from handoff_gateway.client.errors import Unreachable
from handoff_gateway.client.participant import items_of
from handoff_gateway.client.transport.connection import open_socket, socket_url
from handoff_gateway.protocol import rooms
from handoff_gateway.protocol.errors import Close, Code, GatewayError

MAX_UNREAD = 16 << 20  # In characters, of the messages that the program has yet to come to.
_MESSAGE_COST = 256
_ANSWER_S = 600.0
# Escaped, a character takes up to 12 bytes.
_FRAME_OVERHEAD, _BYTES_PER_CHAR = 32, 12

_decode = msgspec.json.Decoder(rooms.Event).decode


class Message:
    """What one member says. Iterate for its text as it arrives, or `read` it whole.

    `sender` is set by the gateway. `status` is None until the end, and then "complete",
    "interrupted" or "blocked". `partial` says that some of the text is missing: it was under way
    when you joined, or is too long for the history.
    """

    def __init__(self, sender: str, *, partial: bool = False) -> None:
        self.sender = sender
        self.partial = partial
        self.from_history = False
        self.status: str | None = None
        self.pointer: str | None = None  # Where the whole text is, after a cutover.
        self.data: bytes | None = None  # A raw member's binary frame.
        self._pieces: list[str] = []
        self._unread: int | None = _MESSAGE_COST  # None once the program has the message.
        self._error: GatewayError | None = None
        self._changed = asyncio.Event()

    def __repr__(self) -> str:
        return f"<Message from {self.sender}>"

    async def __aiter__(self) -> AsyncIterator[str]:
        position = 0
        while position < len(self._pieces) or self.status is None:
            if position < len(self._pieces):
                position += 1
                yield self._pieces[position - 1]
            elif self._error:
                raise self._error
            else:
                self._changed.clear()
                await self._changed.wait()

    async def read(self) -> str:
        """Wait for the end, and give all of the text."""
        return "".join([text async for text in self])


class Room:
    """Made by `Agent.room`. Iterate for the other members' messages, in the order that they begin.

    `present` has the names of the agents in the room, on every gateway, and is kept up to date.
    """

    def __init__(self, name: str, socket: ClientConnection, joined: rooms.Joined) -> None:
        self.name = name
        self.present = frozenset(joined.present)
        self._socket, self._joined = socket, joined
        self._waiting: deque[Message] = deque()
        self._open: dict[str, Message] = {}
        self._unread = 0
        self._known = {past.id for past in joined.history}
        self._error: GatewayError | None = None
        self._has_left = False
        self._changed = asyncio.Event()
        self._failed = asyncio.Event()
        self._speaking = asyncio.Lock()
        self._ended = self._answered = 0
        for past in joined.history:
            message = self._whole(past.sender, past.text)
            message.from_history, message.partial = True, past.truncated

    def __repr__(self) -> str:
        return f"<Room {self.name}>"

    async def __aiter__(self) -> AsyncIterator[Message]:
        while not self._has_left:
            if self._waiting:
                message = self._waiting.popleft()
                self._unread -= message._unread or 0
                message._unread = None
                yield message
            else:
                await self._wait()

    async def say(self, stream: str | Iterable[str] | AsyncIterable[str]) -> None:
        """Send one message: a string, or its pieces as they come. Calls take turns.

        This returns once the gateway has passed all of it on. If `stream` raises, or the call is
        cancelled, the others see the message end as interrupted.
        """
        if not self._joined.may_send:
            raise GatewayError(Code.FORBIDDEN, "a listener may not send")
        async with self._speaking:
            try:
                await self._unless_failed(self._speak(stream))
            except BaseException:
                with suppress(GatewayError):
                    await self._end(interrupted=True)
                raise
            number = await self._end(interrupted=False)
        try:
            async with asyncio.timeout(_ANSWER_S):
                while self._answered < number:
                    if self._has_left:
                        raise _left()
                    await self._wait()
        except TimeoutError:
            raise Unreachable("the gateway did not confirm the message") from None

    async def _unless_failed(self, work: Coroutine[Any, Any, None]) -> None:
        """A source that has stalled would not notice that the connection has gone."""
        working, failing = asyncio.create_task(work), asyncio.create_task(self._failed.wait())
        try:
            await asyncio.wait([working, failing], return_when=asyncio.FIRST_COMPLETED)
        finally:
            failing.cancel()
            was_stopped = working.cancel()
        if was_stopped and self._error:
            raise self._error
        working.result()

    async def _speak(self, stream: str | Iterable[str] | AsyncIterable[str]) -> None:
        size = max(1, (self._joined.max_frame_bytes - _FRAME_OVERHEAD) // _BYTES_PER_CHAR)
        half = ""  # A room takes no split surrogate pair, so its first half waits for the second.
        async for text in items_of(stream):
            if not isinstance(text, str):
                raise TypeError(f"a message is made of strings, not {type(text).__name__}")
            for start in range(0, len(text), size):
                piece = half + text[start : start + size]
                half = piece[-1] if "\ud800" <= piece[-1] <= "\udbff" else ""
                await self._send(rooms.Say(text=piece.removesuffix(half)))
        if half:
            await self._send(rooms.Say(text=half))

    async def _end(self, *, interrupted: bool) -> int:
        self._ended += 1
        await self._send(rooms.Finish(interrupted=interrupted))
        return self._ended

    async def _send(self, request: rooms.Request) -> None:
        if not self._error:
            with suppress(ConnectionClosed):
                return await self._socket.send(json.dumps(msgspec.to_builtins(request)))
        while not self._error:  # The reader is about to learn why.
            await self._wait()
        raise self._error

    async def _wait(self) -> None:
        if self._error:
            raise self._error
        self._changed.clear()
        await self._changed.wait()

    async def _read(self) -> None:
        try:
            while self._unread <= MAX_UNREAD:
                frame = await self._socket.recv(decode=False)
                with suppress(msgspec.ValidationError):  # From a later version of the protocol.
                    self._on_event(_decode(frame))
                self._changed.set()
            self._fail(GatewayError(Code.OVERLOADED, "too many of the room's messages are unread"))
        except ConnectionClosed as closed:
            reason = closed.rcvd and closed.rcvd.reason
            if closed.rcvd and closed.rcvd.code >= Close.REVOKED:
                self._fail(GatewayError(Code.UNAUTHORIZED, closed.rcvd.reason))
            self._fail(Unreachable(reason or "the room's connection dropped; join again"))
        finally:
            self._fail(_left())
            self._socket.transport.abort()

    def _fail(self, error: GatewayError) -> None:
        self._error = self._error or error
        self._failed.set()
        self._changed.set()
        for message in self._open.values():
            message._error = self._error
            message._changed.set()

    def _on_event(self, event: rooms.Event) -> None:
        match event:
            case rooms.Text() | rooms.End() if event.id in self._known:
                pass  # It ended while this member was joining, and came with the history.
            case rooms.Text():
                if event.id not in self._open:
                    self._open[event.id] = self._begin(event.sender, partial=event.seq > 0)
                self._add(self._open[event.id], event.text)
            case rooms.End():
                message = self._open.pop(event.id, None)
                if message is None and event.status == "complete":
                    message = self._begin(event.sender, partial=event.seq > 0)
                if message:
                    message.status, message.pointer = event.status, event.pointer
                    message._changed.set()
            case rooms.Raw():
                message = self._whole(event.sender, event.text or "", len(event.data or b""))
                message.data = event.data
            case rooms.Presence(agent=agent, present=present):
                self.present = self.present | {agent} if present else self.present - {agent}
            case rooms.Said():
                self._answered += 1
            case rooms.Error():
                self._fail(GatewayError(event.code, event.message))

    def _begin(self, sender: str, *, partial: bool = False) -> Message:
        self._waiting.append(message := Message(sender, partial=partial))
        self._unread += _MESSAGE_COST
        return message

    def _whole(self, sender: str, text: str, other_size: int = 0) -> Message:
        message = self._begin(sender)
        self._add(message, text, other_size)
        message.status = "complete"
        return message

    def _add(self, message: Message, text: str, other_size: int = 0) -> None:
        if text:
            message._pieces.append(text)
            message._changed.set()
        if message._unread is not None:
            message._unread += len(text) + other_size
            self._unread += len(text) + other_size


def _left() -> Unreachable:
    return Unreachable("the room has been left")


@asynccontextmanager
async def join(
    url: str, token: str | None, agent: str | None, ssl: SSLContext | None, name: str, history: int
) -> AsyncIterator[Room]:
    if history < 0:
        raise ValueError("history must be 0 or more")
    url = socket_url(url, agent, f"/v1/rooms/{quote(name, safe='')}", {"history": str(history)})
    socket, joined = await open_socket(url, token, ssl, _decode, rooms.SUBPROTOCOL)
    if not isinstance(joined, rooms.Joined):
        socket.transport.abort()
        if isinstance(joined, rooms.Error):
            raise GatewayError(joined.code, joined.message)
        raise Unreachable("this gateway has only raw rooms; upgrade it")
    room = Room(name, socket, joined)
    reader = asyncio.create_task(room._read())
    try:
        yield room
    finally:
        room._has_left = True
        room._fail(_left())
        try:
            await socket.close()
        finally:
            reader.cancel()
