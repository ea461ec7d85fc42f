"""Showing one side's stream as it arrives, for `send` and `listen`."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from dataclasses import asdict

from handoff_gateway.cli.terminal import TextOutput, write_json
from handoff_gateway.client import (
    Cancelled,
    ChannelEnd,
    Cutover,
    End,
    Failed,
    HandoffError,
    Refused,
    Text,
    TimedOut,
)
from handoff_gateway.client.stream_events import StreamEvent
from handoff_gateway.protocol import events
from handoff_gateway.protocol.envelope import Failure, State

_TYPES = {Text: "text", ChannelEnd: "channel_end", Cutover: "cutover", End: "end"}
_STATES = {Failed: State.FAILED, Cancelled: State.CANCELLED, TimedOut: State.TIMED_OUT}


async def show_stream(
    handoff_id: str, stream: AsyncIterator[StreamEvent], output: TextOutput, as_json: bool
) -> None:
    def show(event: StreamEvent) -> None:
        match event:
            case _ if as_json:
                write_json({"type": _TYPES[type(event)], "id": handoff_id, **asdict(event)})
            case Text(channel=None):
                output.write(event.text)
            case Cutover():
                output.note(cutover_note(event.rules, event.pointer))

    try:
        async for event in stream:
            # Off the loop, so that a full pipe does not stop heartbeats and lease renewals.
            await asyncio.to_thread(show, event)
    finally:
        output.end_line()


def cutover_note(rules: Iterable[str], pointer: str) -> str:
    return f"[cut over at {', '.join(rules)}; the rest follows from {pointer}]"


def outcome_of(handoff_id: str, error: HandoffError) -> events.Outcome:
    if isinstance(error, Refused):
        return events.Outcome(id=handoff_id, state=State.REFUSED, refusal=error.refusal)
    assert isinstance(error, Failed | Cancelled | TimedOut)
    failure = Failure(error.code, error.message)
    return events.Outcome(id=handoff_id, state=_STATES[type(error)], error=failure)
