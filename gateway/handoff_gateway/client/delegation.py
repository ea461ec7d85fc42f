"""Handing work on, which an agent and a task do in the same way."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

from handoff_gateway.client.handoff import Handoff
from handoff_gateway.client.stream_events import Source
from handoff_gateway.client.subtasks import Subtask, SubtaskResult, run_one
from handoff_gateway.client.tool import Tool
from handoff_gateway.protocol.envelope import Mode, OnRisk

if TYPE_CHECKING:
    from handoff_gateway.client.agent import Agent
    from handoff_gateway.client.task import Task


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


class Delegator(ABC):
    @abstractmethod
    def _parentage(self) -> tuple["Agent", "Task | None"]: ...

    async def hand_off(
        self, to: str, summary: str, *, stream: Source | None = None, **options: Unpack[Options]
    ) -> Handoff:
        """Open a handoff to an agent or a route, or with `mode="pull"` a queue.

        This returns once the gateway has stored it, and sends `stream` in the background. With
        neither `stream` nor `data`, write the request with `send` and `end`.
        """
        agent, parent = self._parentage()
        if parent:
            if not parent._participant.over.is_set():
                await parent.accept()
            options = {"parent": parent.id, "traceparent": parent.traceparent, **options}
        return await agent._open(to, summary, stream, options)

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
