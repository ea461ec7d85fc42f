"""Handing work on, which an agent and a task do alike: as a handoff, a sub-task or a tool."""

import asyncio
import inspect
import re
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypedDict, Unpack

from handoff_gateway.client.errors import HandoffError, Refused
from handoff_gateway.client.handoff import Handoff
from handoff_gateway.client.stream_events import Source
from handoff_gateway.client.transport.reconnecting import ReconnectingConnection
from handoff_gateway.protocol import requests
from handoff_gateway.protocol.codec import encode
from handoff_gateway.protocol.envelope import MAX_SUMMARY_WORDS, Mode, OnRisk
from handoff_gateway.protocol.errors import GatewayError

_CANCEL_S = 5.0
_FAILURES = (HandoffError, GatewayError)


class Options(TypedDict, total=False):
    """The envelope's optional fields, and `secrets`: values that must not get through."""

    id: str
    mode: Mode
    data: Any
    done: Sequence[Any] | str
    todo: Sequence[Any] | str
    facts: Mapping[str, Any] | Sequence[Any] | str
    params: Mapping[str, Any]
    keys: Sequence[str]
    parent: str | None
    thread: str | None
    timeout_s: float
    on_risk: OnRisk | None
    traceparent: str | None
    secrets: Sequence[str]
    conversation: bool
    watchers: Sequence[str]
    lend: Sequence[str]


class Subtask:
    """The arguments of one `hand_off`. The child gets these and nothing else of its parent's."""

    def __init__(
        self, to: str, summary: str, *, stream: Source | None = None, **options: Unpack[Options]
    ) -> None:
        self.to = to
        self.summary = summary
        self.stream = stream
        self.options = options


@dataclass(frozen=True)
class SubtaskResult:
    """How a sub-task ended: its result and reply, or its error."""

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
        stream = ""  # Ends the request at once: the caller gets no handle to end it with.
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
        # Cancel by id: the gateway may have opened the handoff though no answer has come yet.
        with suppress(GatewayError, TimeoutError):
            async with asyncio.timeout(_CANCEL_S):
                await parent._transport.call(requests.Cancel(id=options["id"]))
        raise
    return SubtaskResult(options["id"], subtask.to, result, "".join(parts))


class Tool:
    """Made by `as_tool`. `name`, `description` and `parameters` are what a model's API asks for."""

    def __init__(
        self,
        parent: "Delegator",
        to: str,
        name: str | None,
        description: str | None,
        options: Options,
    ) -> None:
        self.name = name or re.sub(r"[^\w-]", "_", f"task_{to}")[:64]
        self.description = description or f"Hand a task to the agent {to}, and get its answer."
        self.parameters: dict[str, Any] = {
            "type": "object",
            "properties": {
                "objective": {"type": "string", "description": "What the agent is to achieve."},
                "context": {
                    "type": "string",
                    "description": "All that it needs to know. It sees none of this conversation.",
                },
            },
            "required": ["objective"],
            "additionalProperties": False,
        }
        self._parent = parent
        self._to = to
        self._options = options

    async def __call__(self, objective: str, context: str = "") -> str:
        """The answer as text. A refusal or failure is text too, so that the model can act on it."""
        request = f"{objective}\n\n{context}" if context else objective
        options: Options = {**self._options, "data": request}
        subtask = Subtask(self._to, summary_of(objective), **options)
        return answer_text(await run_one(self._parent, subtask, None))


def summary_of(text: str) -> str:
    """As much of a text as a summary can hold."""
    words = re.match(rf"\s*(?:\S+(?:\s+|\Z)){{0,{MAX_SUMMARY_WORDS}}}", text)
    assert words is not None
    return words[0].strip()


def answer_text(outcome: SubtaskResult) -> str:
    if isinstance(outcome.error, Refused):
        return encode({"refused": outcome.error.refusal}).decode()
    if isinstance(outcome.error, HandoffError):
        return encode({"error": str(outcome.error)}).decode()
    if outcome.error:
        raise outcome.error
    if outcome.text or outcome.result is None:
        return outcome.text
    return outcome.result if isinstance(outcome.result, str) else encode(outcome.result).decode()


class Delegator(ABC):
    """The base of `Agent` and `Task`, with every way of handing work on."""

    _transport: ReconnectingConnection

    @abstractmethod
    async def _with_parent(self, options: Options) -> Options:
        """The options of a child of the present task, if there is one."""

    @abstractmethod
    async def _open(
        self, to: str, summary: str, stream: Source | None, options: Options
    ) -> Handoff: ...

    async def hand_off(
        self, to: str, summary: str, *, stream: Source | None = None, **options: Unpack[Options]
    ) -> Handoff:
        """Open a handoff to an agent or a route, or with `mode="pull"` a queue.

        This returns once the gateway has stored it, and sends `stream` in the background. With
        neither `stream` nor `data`, write the request with `send` and `end`.
        """
        return await self._open(to, summary, stream, await self._with_parent(options))

    async def run_subtask(
        self,
        to: str,
        summary: str,
        *,
        stream: Source | None = None,
        on_text: Callable[[str], object] | None = None,
        **options: Unpack[Options],
    ) -> SubtaskResult:
        """Hand off and wait, raising as `Handoff.result` does. Cancelling this cancels it."""
        outcome = await run_one(self, Subtask(to, summary, stream=stream, **options), on_text)
        if outcome.error:
            raise outcome.error
        return outcome

    async def run_subtasks(
        self,
        subtasks: Iterable[Subtask],
        *,
        parallel: bool = True,
        on_text: Callable[[int, str], object] | None = None,
    ) -> list[SubtaskResult]:
        """One result per sub-task, in order. A child's failure is its result's `error`.

        `on_text` gets each child's index and reply text as it arrives, and may be async.
        """

        async def run(index: int, subtask: Subtask) -> SubtaskResult:
            return await run_one(self, subtask, on_text and (lambda text: on_text(index, text)))

        if not parallel:
            return [await run(*each) for each in enumerate(subtasks)]
        runs = [asyncio.ensure_future(run(*each)) for each in enumerate(subtasks)]
        try:
            return await asyncio.gather(*runs)
        except Exception:
            for each in runs:
                each.cancel()
            await asyncio.wait(runs)
            raise

    def as_tool(
        self,
        to: str,
        *,
        name: str | None = None,
        description: str | None = None,
        **options: Unpack[Options],
    ) -> Tool:
        """Another agent, as a tool that a model can call."""
        return Tool(self, to, name, description, options)
