"""A participant is the caller or the callee of one handoff, kept going across connections.

Caller and callee are mirror images: each writes one stream, reads the other, and joins with one
frame, `open` or `accept`. On a new connection it resumes its reading, joins again, and sends
what the gateway says it lacks.
"""

import asyncio
import time
from collections.abc import AsyncIterable, AsyncIterator, Callable, Sequence
from contextlib import suppress
from typing import Any

import msgspec

from handoff_gateway.client.errors import HandoffError, error_of
from handoff_gateway.client.stream_events import ChannelEnd, Cutover, End, Source, StreamEvent, Text
from handoff_gateway.client.transport.buffers import ReadBuffer, ReplayBuffer, fetch_rest
from handoff_gateway.client.transport.connection import Connection, OnAnswer
from handoff_gateway.client.transport.reconnecting import ReconnectingConnection, backoff
from handoff_gateway.protocol import events, requests
from handoff_gateway.protocol.envelope import Mode
from handoff_gateway.protocol.errors import Code, GatewayError

_MAX_CHUNK_CHARS = 64 * 1024
_MAX_MESSAGE_CHARS = 2000
_FRAME_RESERVE = 512
_MAX_BYTES_PER_CHAR = 6  # As a JSON escape.
_SENDS_PER_TURN = 64  # Sending on a fast socket never yields, and would starve the reader.
_BACKOFF_RESET_S = 5.0  # Failures that are this far apart do not add to the backoff.

# After these errors the gateway ignores the participant; after others it can still send `fail`.
_LOST = (Code.SUPERSEDED, Code.UNKNOWN_ID)


class Participant:
    """The state behind one `Handoff` or one `Task`."""

    def __init__(
        self,
        transport: ReconnectingConnection,
        join: requests.Open | requests.Accept,
        replay_bytes: int,
        mode: Mode,
    ) -> None:
        self.id = join.id
        self.attempt = join.attempt if isinstance(join, requests.Accept) else None
        self.transport = transport
        self.joined: Any = None  # The first `opened` or `accepted`.
        self.outcome: events.Outcome | None = None
        self.error: GatewayError | HandoffError | None = None
        self.over = asyncio.Event()
        self.on_over: list[Callable[[], object]] = []
        self._join: requests.Open | requests.Accept | None = join
        self._reads_reply = self.attempt is None
        self.has_turns = join.conversation
        self.on_interrupt: Callable[[], object] | None = None
        self._interrupted_turn = 0
        self._outbound = ReplayBuffer(self.id, self.attempt, replay_bytes, self.has_turns)
        self._inbound = ReadBuffer()
        if mode != "stream" and self.has_turns:  # Its `data` was the request's first turn.
            (self._outbound if self._reads_reply else self._inbound).turn = 2
        elif mode != "stream":
            self._outbound.is_ending = self._reads_reply
        self._connection: Connection | None = None  # The one that it has joined on.
        self._lock = asyncio.Lock()
        self._joins = 0
        self.may_have_joined = False  # Under an id that the program chose, in an earlier run.
        self._attaching = False
        self._sends = 0
        self._failures, self._last_failure = 0, 0.0

    # What the program does

    async def join(self) -> None:
        if self.joined is None:
            try:
                await self.transport.retry(self._sync)
            except GatewayError:
                self.check()
                raise
        if self.joined is None:
            raise self.error or GatewayError(Code.WRONG_STATE, "the task has been turned down")

    async def declare(self, secrets: Sequence[str]) -> None:
        """Add declared secrets, and join again so that the gateway learns them."""
        self.check()
        if self._join:
            declared = [*self._join.secrets, *secrets]
            self._join, self._connection = (
                msgspec.structs.replace(self._join, secrets=declared),
                None,
            )
            if self.joined:
                await self.transport.retry(self._sync)

    async def send(self, text: str, channel: str | None) -> None:
        if not isinstance(text, str):
            raise TypeError(f"a stream's text must be str, not {type(text).__name__}")
        self._check_writable(channel)
        room = (self.transport.hello.limits.frame_bytes - _FRAME_RESERVE) // _MAX_BYTES_PER_CHAR
        step = max(1, min(room, _MAX_CHUNK_CHARS))
        for start in range(0, len(text), step):
            self._outbound.add_text(text[start : start + step], channel)
        await self.transport.retry(self._sync)

    async def end(self, channel: str | None) -> None:
        outbound = self._outbound
        if channel:
            if channel not in outbound.ended_channels:
                self._check_writable(channel)
                outbound.ended_channels.add(channel)
                outbound.unsent.append(outbound.end_frame(channel))
                await self.transport.retry(self._sync)
        elif not outbound.is_sealed:
            outbound.is_ending = True
            try:
                await self.call(outbound.end_frame())
            except GatewayError:
                if self.outcome is None:  # Else the callee has completed without the rest.
                    raise
            outbound.release()
        self.check()

    async def pump(self, source: Source, channel: str | None = None) -> None:
        async for item in items_of(source):
            match item:
                case str():
                    await self.send(item, channel)
                case Text():
                    await self.send(item.text, item.channel or channel)
                case ChannelEnd():
                    await self.end(item.channel)
                case Cutover() | End():
                    pass
                case _:
                    raise TypeError(f"a stream yields str or Text, not {type(item).__name__}")

    async def call(self, request: requests.Request) -> None:
        """Send a request behind all that was written."""

        async def attempt() -> None:
            self.check()
            connection = await self._sync()
            try:
                await connection.call(request)
            except GatewayError as error:
                if error.retryable:
                    self._connection = None
                elif error.code == Code.WRONG_STATE:
                    await self._expect_outcome()
                self.check()
                raise

        await self.transport.retry(attempt)

    async def call_unjoined(self, request: requests.Request) -> None:
        """Send a request that ends this participant, whatever has become of its stream."""

        async def attempt() -> None:
            connection = await self.transport.connected()
            if self.attempt and self._joins and self._connection is not connection:
                await connection.call(self._resume_frame())  # Takes the attempt over.
            await connection.call(request)

        try:
            await self.transport.retry(attempt)
        except GatewayError as error:
            if error.code not in (Code.WRONG_STATE, *_LOST):  # Else it has ended already.
                raise

    async def fail(self, reason: object) -> None:
        message = str(reason)
        if len(message) > _MAX_MESSAGE_CHARS:
            # At a space, since half of a credential might not be recognised as one.
            message = message[:_MAX_MESSAGE_CHARS].rpartition(" ")[0] + " …"
        await self.call_unjoined(requests.Fail(id=self.id, attempt=self.attempt, message=message))

    async def read(self) -> AsyncIterator[StreamEvent]:
        while event := self._inbound.unread.pop() or await self.next_event():
            yield event
            if isinstance(event, End) and not event.more:
                return

    async def next_event(self) -> StreamEvent | None:
        """None once the stream has ended. Cancelling the wait loses nothing."""
        inbound = self._inbound
        while True:
            if event := inbound.unread.pop():
                return event
            if rest := inbound.unread.rest:
                await fetch_rest(self.transport, inbound.unread, rest)
            elif inbound.is_finished:
                if (error := inbound.error or self.error) and not inbound.has_ended:
                    raise error
                return None
            elif inbound.is_paused or (self.outcome and not inbound.is_following):
                inbound.is_paused = False
                await self.transport.retry(self._resume_reading)
            else:
                inbound.arrived.clear()
                await inbound.arrived.wait()

    def check_may_speak(self) -> None:
        self.check()
        if self.over.is_set() or self._outbound.is_ending:
            raise GatewayError(Code.WRONG_STATE, "cannot speak after the end of the conversation")
        if self._outbound.turn > (limit := self.transport.hello.limits.turns):
            message = f"each side has up to {limit} turns; go on in a new handoff"
            raise GatewayError(Code.TOO_MANY_TURNS, message)

    @property
    def is_interrupted(self) -> bool:
        return self._interrupted_turn == self._outbound.turn

    async def end_turn(self) -> None:
        """Wait until the turn is sealed. Its `end` is queued first, so a cancel cannot lose it."""
        await self.call(self._outbound.end_turn(interrupted=False))

    def abandon_turn(self) -> None:
        if not self.over.is_set() and not self._outbound.is_ending:
            self._outbound.end_turn(interrupted=True)
            self.transport.spawn(self._recover())

    async def tell(self, kind: type[requests.Interrupt | requests.Listen]) -> None:
        """Send a request about the turn that is being received."""
        request = kind(id=self.id, attempt=self.attempt, turn=self._inbound.turn)

        async def attempt() -> None:
            self.check()
            await (await self._sync()).call(request)

        await self.transport.retry(attempt)

    def repeats(self, join: requests.Open) -> bool:
        return self._join == join

    def hand_back(self, request: requests.Request) -> None:
        """Send a last request and leave, without waiting for the answer."""
        if not self.over.is_set():
            self.transport.notify(request)
            self.leave(GatewayError(Code.SUPERSEDED, "the task was given up"))

    def check(self) -> None:
        """Raise if the handoff has ended badly, or this participant has left it."""
        if self.error:
            raise self.error

    # What the gateway says

    def on_event(self, event: events.Event) -> None:
        match event:
            case events.Chunk():
                if not self._inbound.add_chunk(event):
                    self.transport.notify(requests.Pause(id=self.id, reply=self._reads_reply))
            case events.Cutover() | events.End():
                self._inbound.add_boundary(event)
            case events.Interrupt():
                self._interrupted_turn = event.turn
                if self.is_interrupted and self.on_interrupt:
                    self.on_interrupt()
            case events.Outcome():
                self.outcome = event
                if self._inbound.is_following:
                    self._inbound.finish()
                self._conclude(error_of(event))
            case events.Error():
                self._on_error(GatewayError(event.code, event.message, event.retryable))

    def on_sealed(self) -> None:
        """The stream being written is stored, though the answer to its `end` was lost."""
        if self._outbound.is_ending:
            self._outbound.release()

    def on_reconnect(self) -> None:
        self._inbound.is_following = False
        self._inbound.arrived.set()
        if self.over.is_set():
            return
        if self._joins:
            self.transport.spawn(self._recover())
        elif self.attempt:
            self.leave(GatewayError(Code.SUPERSEDED, "the connection dropped; a new offer follows"))

    def leave(self, error: GatewayError | None) -> None:
        """Stop taking part, though the handoff may go on without this participant."""
        inbound = self._inbound
        if self.outcome and not inbound.is_finished:
            inbound.error = error
        inbound.finish()
        self._conclude(error)

    def _conclude(self, error: GatewayError | HandoffError | None) -> None:
        self._inbound.arrived.set()
        if not self.over.is_set():
            self.error = error
            self._join = None
            self._outbound.release()
            self.over.set()
            for callback in self.on_over:
                callback()
            self.on_over.clear()

    def _on_error(self, error: GatewayError) -> None:
        if error.retryable or error.code == Code.SEQ_GAP:
            # The gateway may have stopped sending to us too, so an outcome that comes
            # before the next resume does not mean that all the text has.
            self._inbound.is_following = False
            # Errors for chunks that were in flight come before the answer to a new join.
            if self._connection and not self._attaching:
                now = time.monotonic()
                self._failures = (
                    self._failures + 1 if now - self._last_failure < _BACKOFF_RESET_S else 1
                )
                self._connection, self._last_failure = None, now
                self.transport.spawn(self._recover())
        elif error.code != Code.WRONG_STATE:  # The handoff has ended, and its outcome follows.
            self._abandon(error)

    def _abandon(self, error: GatewayError) -> None:
        if not self.over.is_set() and error.code not in _LOST:
            self.transport.notify(
                requests.Fail(id=self.id, attempt=self.attempt, message=str(error))
            )
        self.leave(error)

    async def _expect_outcome(self) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self.over.wait(), 1.0)

    # Staying attached

    async def _recover(self) -> None:
        try:
            await self.transport.retry(self._sync)
        except GatewayError as error:
            self._abandon(error)

    async def _sync(self) -> Connection:
        """Attach to the present connection if need be, and send all that is unsent."""
        async with self._lock:
            connection, outbound = await self.transport.connected(), self._outbound
            while not self.over.is_set():
                if self._connection is not connection:
                    await self._attach(connection)
                elif outbound.unsent:
                    await connection.send(outbound.take())
                    self._sends += 1
                    if self._sends % _SENDS_PER_TURN == 0:
                        await asyncio.sleep(0)
                else:
                    break
            return connection

    async def _attach(self, connection: Connection) -> None:
        if time.monotonic() - self._last_failure < _BACKOFF_RESET_S:
            await asyncio.sleep(backoff(self._failures))
        self._attaching = True
        try:
            if self.joined is None:
                self._joins += 1
                is_first = self._joins == 1 and not self.may_have_joined
                await self._send_join(connection, self._inbound.follow if is_first else None)
                if not is_first:  # An earlier try may have got through unanswered.
                    await self._resume(connection)
            else:
                await self._resume(connection)
                # A gateway that has restarted needs declared values again, for the result too.
                if not self._outbound.is_sealed or (self._join and self._join.secrets):
                    await self._send_join(connection, None)
        except GatewayError as error:
            if self.joined is None or error.code != Code.WRONG_STATE:
                if (self.joined and not error.retryable) or (self.attempt and error.code in _LOST):
                    self._abandon(error)
                raise
        else:
            if not (self._inbound.is_following or self._inbound.is_paused or self.over.is_set()):
                return  # The reading was stopped again meanwhile, so `_sync` attaches once more.
        finally:
            self._attaching = False
        self._connection = connection

    async def _send_join(self, connection: Connection, on_answer: OnAnswer | None) -> None:
        if self._join:
            answer = await connection.call(self._join, on_answer)
            self.joined = self.joined or answer
            if not self._outbound.is_sealed:
                self._outbound.rewind(answer)

    async def _resume_reading(self) -> None:
        await self._resume(await self.transport.connected())

    async def _resume(self, connection: Connection) -> None:
        inbound = self._inbound
        inbound.is_paused = inbound.is_following = False
        await connection.call(
            self._resume_frame(verify=self._connection is not connection), inbound.follow
        )

    def _resume_frame(self, verify: bool = False) -> requests.Resume:
        return requests.Resume(
            id=self.id,
            attempt=self.attempt,
            reply=self._reads_reply,
            after=self._inbound.after,
            turn=self._inbound.turn,
            checksum=self._inbound.checksum if verify else None,
        )

    def _check_writable(self, channel: str | None) -> None:
        self.check()
        if self.outcome is None and self._outbound.is_ending:
            raise GatewayError(Code.WRONG_STATE, "the stream has ended")
        if channel in self._outbound.ended_channels:
            raise GatewayError(Code.WRONG_STATE, "the channel has ended")


async def items_of(source: Source) -> AsyncIterator[Any]:
    if isinstance(source, str):
        yield source
    elif isinstance(source, AsyncIterable):
        async for item in source:
            yield item
    else:
        for item in source:
            yield item
