"""A handoff as its callee sees it."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import suppress
from typing import Any

from handoff_gateway.client.conversation import Speaker
from handoff_gateway.client.delegation import Delegator, Options
from handoff_gateway.client.handoff import Handoff
from handoff_gateway.client.participant import Participant
from handoff_gateway.client.stream_events import End, Source, StreamEvent, Text
from handoff_gateway.client.transport.buffers import data_text
from handoff_gateway.client.upstream import Upstream
from handoff_gateway.protocol import events, requests
from handoff_gateway.protocol.envelope import Disposition, Refusal, RefusalKind, Turn
from handoff_gateway.protocol.errors import GatewayError


class Task(Delegator, Speaker):
    """An offer, from `Agent.inbox` or `Agent.serve`. Reading, replying or completing accepts it.

    What it hands off becomes its child: bounded by its deadline, and cancelled with it.
    """

    def __init__(
        self,
        agent: Delegator,
        participant: Participant,
        offer: events.Offer,
        upstream: Callable[[str], Upstream],
    ) -> None:
        Speaker.__init__(self, participant)
        self.watchers = offer.watchers
        self.id = offer.id
        self.attempt = offer.attempt
        self.sender = offer.sender
        self.to = offer.to
        self.mode = offer.mode
        self.summary = offer.summary
        self.done = offer.done
        self.todo = offer.todo
        self.facts = offer.facts
        self.params = offer.params
        self.keys = offer.keys
        self.lend = offer.lend
        self.parent = offer.parent
        self.thread = offer.thread
        self.timeout_s = offer.timeout_s
        self.on_risk = offer.on_risk
        self.traceparent = offer.traceparent
        self.pointer = offer.pointer
        self._data: Any = None
        self._history: list[Turn] = []
        self._agent = agent
        self._upstream = upstream
        self._transport = agent._transport
        self._lease_s = offer.lease_s
        self._loaded = False
        self._finishing = False
        self._has_read_data = False

    def __repr__(self) -> str:
        return f"<Task {self.id} from {self.sender}>"

    @property
    def data(self) -> Any:
        if self.mode != "stream" and not self._loaded:
            raise AttributeError("`data` is there after `await task.accept()`")
        return self._data

    @property
    def history(self) -> list[Turn]:
        """The earlier turns of the task's thread."""
        if self.thread and not self._loaded:
            raise AttributeError("`history` is there after `await task.accept()`")
        return self._history

    def upstream(self, name: str) -> Upstream:
        """The base URL and headers for calls with a lent key, which work from `accept` on."""
        if name not in self.lend:
            raise ValueError(f"this task was lent no key for {name!r}; its `lend` is {self.lend}")
        return self._upstream(name)

    async def accept(self, *, secrets: Sequence[str] = ()) -> None:
        """Take the task on. `secrets` are values that must not get into the reply or result."""
        if secrets:
            await self._participant.declare(secrets)
        await self._participant.join()
        if not self._loaded:
            accepted: events.Accepted = self._participant.joined
            if accepted.pointer:
                get = requests.Get(key=accepted.pointer, version=accepted.version)
                self.pointer, self._data = (
                    accepted.pointer,
                    (await self._transport.call(get)).value,
                )
            elif self.mode == "push":
                self._data = accepted.data
            self._history, self._loaded = accepted.history, True

    async def text(self) -> AsyncIterator[str]:
        """The request's default channel as it arrives, and after a cutover the rest."""
        async for event in self.events():
            if isinstance(event, Text) and event.channel is None:
                yield event.text

    async def events(self) -> AsyncIterator[StreamEvent]:
        """The request with its channels and its cutover. `data` comes as one text."""
        await self.accept()
        if self.mode == "stream":
            async for event in self._participant.read():
                yield event
            return
        self._has_read_data = True
        for event in self._data_events():
            yield event

    def _data_events(self, *, more: bool = False) -> list[StreamEvent]:
        text = [] if self.data is None else [Text(data_text(self.data), live=False)]
        return [*text, End(self.pointer or f"output/{self.sender}/{self.id}", more)]

    async def _join_conversation(self) -> None:
        await super()._join_conversation()
        await self.accept()
        if self.mode != "stream" and not self._has_read_data:
            self._has_read_data = True
            self._data_turn += self._data_events(more=True)

    async def send(self, text: str, *, channel: str | None = None) -> None:
        """Write more of the reply."""
        await self.accept()
        await self._participant.send(text, channel)

    async def end(self, *, channel: str | None = None) -> None:
        """End one channel, or the whole reply, which returns once it is sealed."""
        await self.accept()
        await self._end(channel)

    async def reply(self, stream: Source, *, channel: str | None = None) -> None:
        """Write all of the reply, or of one of its channels, and end that."""
        await self.accept()
        await self._participant.pump(stream, channel)
        await self._end(channel)

    async def complete(self, result: Any = None) -> None:
        """Raises if the result did not count: the handoff had ended, or has a new attempt."""
        await self.accept()
        participant, self._finishing = self._participant, True
        await participant.call(requests.Complete(id=self.id, attempt=self.attempt, result=result))
        participant.leave(None)
        participant.check()

    async def refuse(
        self,
        kind: RefusalKind | Refusal | dict[str, Any],
        evidence: Any = "",
        recovery: Any = "",
        disposition: Disposition = "fatal",
    ) -> None:
        if isinstance(kind, dict):
            kind = Refusal(**kind)
        refusal = (
            kind if isinstance(kind, Refusal) else Refusal(kind, evidence, recovery, disposition)
        )
        self._finishing = True
        await self._participant.call_unjoined(
            requests.Refuse(id=self.id, attempt=self.attempt, refusal=refusal)
        )
        self._participant.leave(None)

    async def fail(self, message: str = "") -> None:
        self._finishing = True
        await self._participant.fail(message)
        self._participant.leave(None)

    async def _with_parent(self, options: Options) -> Options:
        if not self._participant.over.is_set():
            await self.accept()
        return {"parent": self.id, "traceparent": self.traceparent, **options}

    async def _open(
        self, to: str, summary: str, stream: Source | None, options: Options
    ) -> Handoff:
        return await self._agent._open(to, summary, stream, options)

    def _hold_lease(self) -> None:
        if self._lease_s:
            renewing = self._transport.spawn(self._renew(self._lease_s / 3))
            self._participant.on_over.append(renewing.cancel)

    async def _renew(self, period_s: float) -> None:
        renew = requests.Renew(id=self.id, attempt=self.attempt)
        while True:
            await asyncio.sleep(period_s)
            # A lost lease is reported on its own, and a new connection renews by resuming.
            with suppress(GatewayError):
                await self._transport.call_once(renew)
