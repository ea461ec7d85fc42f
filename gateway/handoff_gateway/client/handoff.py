"""A handoff as its caller sees it."""

from collections.abc import AsyncIterator
from typing import Any

from handoff_gateway.client.conversation import Speaker
from handoff_gateway.client.participant import Participant
from handoff_gateway.client.stream_events import StreamEvent, Text
from handoff_gateway.protocol import requests
from handoff_gateway.protocol.events import HandoffInfo


class Handoff(Speaker):
    """Made by `Agent.hand_off`."""

    def __init__(self, participant: Participant, to: str) -> None:
        super().__init__(participant)
        self.id = participant.id
        self.to = to

    def __repr__(self) -> str:
        return f"<Handoff {self.id} to {self.to}>"

    async def send(self, text: str, *, channel: str | None = None) -> None:
        """Write more of the request. Text sent after the callee has completed is dropped."""
        await self._participant.send(text, channel)

    async def end(self, *, channel: str | None = None) -> None:
        """End one channel, or the whole request, which returns once it is sealed."""
        await self._end(channel)

    async def reply(self) -> AsyncIterator[str]:
        """The reply's default channel as it arrives, and after a cutover the rest."""
        async for event in self._participant.read():
            if isinstance(event, Text) and event.channel is None:
                yield event.text

    def events(self) -> AsyncIterator[StreamEvent]:
        """The reply with its channels and its cutover."""
        return self._participant.read()

    async def result(self) -> Any:
        """Wait for the outcome. Raises `Refused`, `Failed`, `Cancelled` or `TimedOut`."""
        participant = self._participant
        await participant.over.wait()
        participant.check()
        assert participant.outcome is not None
        return participant.outcome.result

    async def cancel(self) -> None:
        """Cancel the handoff and all of its sub-tasks, unless it has ended."""
        await self._participant.call_unjoined(requests.Cancel(id=self.id))

    async def fail(self, message: str = "") -> None:
        await self._participant.fail(message)

    async def info(self) -> HandoffInfo:
        """Its state now, and every attempt with the reason that it ended."""
        info: HandoffInfo = await self._participant.transport.call(requests.Inspect(id=self.id))
        return info
