"""Taking turns, which a `Handoff` and a `Task` do alike."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import nullcontext, suppress

from handoff_gateway.client.errors import HandoffError
from handoff_gateway.client.participant import Participant
from handoff_gateway.client.stream_events import Cutover, End, Source, StreamEvent, Text
from handoff_gateway.protocol import requests
from handoff_gateway.protocol.errors import Code, GatewayError

# `listen` costs the gateway a commit, so it is sent only when the other side is not quick.
_LISTEN_AFTER_S = 0.05


class Turn:
    """One turn of the other side. Iterating gives its default channel's text as it arrives."""

    def __init__(
        self, first: StreamEvent, next_event: Callable[[], Awaitable[StreamEvent | None]]
    ) -> None:
        self.interrupted = False  # Known once the turn has ended.
        self.cutover: Cutover | None = None
        self._first: StreamEvent | None = first
        self._next_event = next_event
        self._has_ended = False

    async def __aiter__(self) -> AsyncIterator[str]:
        async for event in self.events():
            if isinstance(event, Text) and event.channel is None:
                yield event.text

    async def events(self) -> AsyncIterator[StreamEvent]:
        """The turn with its channels and its cutover."""
        while not self._has_ended:
            event, self._first = self._first or await self._next_event(), None
            if isinstance(event, Cutover):
                self.cutover = event
            elif event is None or isinstance(event, End):
                self._has_ended, self.interrupted = True, event is None or event.interrupted
            if event:
                yield event


class Speaker:
    """The base of `Handoff` and `Task`. Its methods need `conversation=True` at `hand_off`."""

    def __init__(self, participant: Participant) -> None:
        self.conversation = participant.has_turns
        self._participant = participant
        self._speaking, self._hearing = asyncio.Lock(), asyncio.Lock()
        self._data_turn: deque[StreamEvent] = deque()  # A task's `data`, until it has been heard.
        self._turn: Turn | None = None
        self._heard: list[str] | None = None  # What a `hear` that was cancelled had of its turn.

    async def say(self, source: Source) -> bool:
        """Speak one turn, from a string or a stream. False if the other side interrupted it."""
        await self._join_conversation()
        self._data_turn.clear()  # What is heard from now on answers this.
        participant = self._participant
        async with self._speaking:
            participant.check_may_speak()
            try:
                is_whole = not participant.is_interrupted and await self._speak(source)
            except BaseException:
                participant.abandon_turn()
                raise
            participant.check_may_speak()
            await participant.end_turn()
        return is_whole

    async def hear(self) -> str | None:
        """The other side's next turn, whole, or None when it has ended."""
        async with self._hearing:
            if self._heard is None:
                if await self._next_turn() is None:
                    return None
                self._heard = []
            assert self._turn is not None
            async for text in self._turn:
                self._heard.append(text)
            heard, self._heard = self._heard, None
        return "".join(heard)

    async def turns(self) -> AsyncIterator[Turn]:
        """The other side's turns, each as it begins. What is left unread of one is skipped."""
        while turn := await self._next_turn():
            yield turn

    async def ask(self, source: Source) -> str | None:
        """Say, then hear."""
        await self.say(source)
        return await self.hear()

    async def interrupt(self) -> None:
        """Make the other side's `say` return early. Raises `wrong_state` if it is not speaking."""
        await self._join_conversation()
        await self._participant.tell(requests.Interrupt)

    async def _end(self, channel: str | None) -> None:
        """The whole stream's end waits for a turn that is being spoken."""
        async with nullcontext() if channel else self._speaking:
            await self._participant.end(channel)

    async def _join_conversation(self) -> None:
        if not self.conversation:
            message = "this handoff has no turns; open it with `conversation=True`"
            raise GatewayError(Code.WRONG_STATE, message)

    async def _speak(self, source: Source) -> bool:
        participant = self._participant
        if isinstance(source, str):
            await participant.send(source, None)
            return True
        pumping = asyncio.create_task(participant.pump(source))
        participant.on_interrupt = stop = pumping.cancel
        participant.on_over.append(stop)
        try:
            await asyncio.wait([pumping])
        finally:
            stop()
            participant.on_interrupt = None
            with suppress(ValueError):
                participant.on_over.remove(stop)
        if not pumping.cancelled():
            pumping.result()
        return not pumping.cancelled()

    async def _next_turn(self) -> Turn | None:
        await self._join_conversation()
        self._heard = None
        if self._turn:
            async for _ in self._turn.events():
                pass
        spawn, later = self._participant.transport.spawn, asyncio.get_running_loop().call_later
        listening = later(_LISTEN_AFTER_S, lambda: spawn(self._listen()))
        try:
            first = await self._next_event()
        finally:
            listening.cancel()
        if first is None or (isinstance(first, End) and not first.more):
            return None
        self._turn = Turn(first, self._next_event)
        return self._turn

    async def _next_event(self) -> StreamEvent | None:
        if self._data_turn:
            return self._data_turn.popleft()
        return await self._participant.next_event()

    async def _listen(self) -> None:
        with suppress(GatewayError, HandoffError):  # The wait itself reports what went wrong.
            await self._participant.tell(requests.Listen)
