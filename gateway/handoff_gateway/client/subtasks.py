"""A handoff that is run to its end."""

import asyncio
import inspect
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Unpack

from handoff_gateway.client.errors import HandoffError
from handoff_gateway.client.stream_events import Source
from handoff_gateway.protocol import requests
from handoff_gateway.protocol.errors import GatewayError

if TYPE_CHECKING:
    from handoff_gateway.client.delegation import Delegator, Options

_CANCEL_S = 5.0
_FAILURES = (HandoffError, GatewayError)


class Subtask:
    """The arguments of one `hand_off`. The child gets these and nothing else of its parent's."""

    def __init__(
        self, to: str, summary: str, *, stream: Source | None = None, **options: "Unpack[Options]"
    ) -> None:
        self.to = to
        self.summary = summary
        self.stream = stream
        self.options = options


@dataclass(frozen=True)
class SubtaskResult:
    id: str
    to: str
    result: Any
    text: str  # The reply, as far as it got.
    error: Exception | None = None

    @property
    def ok(self) -> bool:
        return self.error is None


async def run_one(
    parent: "Delegator", subtask: Subtask, on_text: Callable[[str], object] | None
) -> SubtaskResult:
    options: Options = {"id": uuid.uuid4().hex, **subtask.options}
    stream = subtask.stream
    if stream is None and options.setdefault("mode", "push") == "stream":
        stream = ""  # Nobody else could end it.
    parts: list[str] = []
    handoff = None
    try:
        handoff = await parent.hand_off(subtask.to, subtask.summary, stream=stream, **options)
        async for text in handoff.reply():
            parts.append(text)
            if on_text and inspect.isawaitable(shown := on_text(text)):
                await shown
        result = await handoff.result()
    except BaseException as error:
        if isinstance(error, Exception) and (handoff is None or isinstance(error, _FAILURES)):
            return SubtaskResult(options["id"], subtask.to, None, "".join(parts), error)
        # By id, as the gateway may have opened it without this having heard yet.
        agent, _ = parent._parentage()
        with suppress(GatewayError, TimeoutError):
            async with asyncio.timeout(_CANCEL_S):
                await agent._transport.call(requests.Cancel(id=options["id"]))
        raise
    return SubtaskResult(options["id"], subtask.to, result, "".join(parts))
