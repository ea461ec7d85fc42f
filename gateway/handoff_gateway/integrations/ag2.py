"""AG2: `pip install 'handoff-gateway[ag2]'`."""

import dataclasses
import uuid
from collections.abc import Awaitable, Callable, Sequence
from contextlib import aclosing
from typing import Any, TypeVar, Unpack

from handoff_gateway.client import HandoffError, Task
from handoff_gateway.client.delegation import Delegator, Options
from handoff_gateway.client.serving import Handler
from handoff_gateway.integrations import _shared
from handoff_gateway.integrations._shared import GuardOptions, Message, Remote, Reply, Scrubber

with _shared.requires("ag2"):
    from ag2 import Agent, Context, MemoryStream, events, tool
    from ag2.exceptions import HumanInputNotProvidedError
    from ag2.middleware.base import BaseMiddleware, LLMCall, Middleware, ToolExecution
    from ag2.tools.final import FunctionTool
    from ag2.utils import AGENT_CONTEXT_DEPENDENCY_KEY

__all__ = ["guard", "handler", "remote"]

_E = TypeVar("_E")
_R = TypeVar("_R")


def guard(**options: Unpack[GuardOptions]) -> Middleware:
    """Middleware under which an agent's model and tools, but for the `trusted`, get no credential.

    A child is a tool. Its `variables` are redacted with its arguments, since it inherits them
    and an A2A child sends them to its peer.
    """
    _shared.require_hooks(BaseMiddleware, "on_llm_call", "on_tool_execution")
    return Middleware(_Guard, scrub=Scrubber(options, records=(events.BaseEvent,)))


def handler(agent: Agent[Any], **ask_options: Any) -> Handler:
    """For `serve`: runs the agent on each task. `ask_options` go to `Agent.ask`."""

    async def handle(task: Task) -> Any:
        history, prompt = await _shared.read_task(task)
        stream, reply = MemoryStream(), Reply(task)
        await stream.history.replace([_event(message) for message in history])

        async def write(event: events.BaseEvent) -> None:
            match event:
                case events.ModelMessageChunk():
                    await reply.text.write(event.content)
                case events.ModelReasoning():
                    await reply.reasoning.write(event.content)
                case events.ModelResponse():
                    for call in event.tool_calls.calls:
                        await reply.call(call.id, call.name, call.arguments)
                    await reply.end(event.content)

        stream.subscribe(write)
        try:
            answer = await agent.ask(prompt, stream=stream, **ask_options)
        except HumanInputNotProvidedError:
            raise _shared.needs_a_person() from None
        content = await answer.content()
        return None if content == answer.body else _shared.as_json(content)

    return handle


def remote(
    gateway: Delegator,
    to: str,
    *,
    name: str | None = None,
    description: str | None = None,
    **options: Unpack[Options],
) -> FunctionTool:
    """An agent behind the gateway, as a tool like those of `Agent.as_tool`.

    Its tokens are `TaskProgress` events on the parent's stream. A refusal is the tool's result,
    and the `error` of a `TaskFailed`.
    """
    target = Remote(gateway, to, options)
    spec = gateway.as_tool(to, name=name, description=description)

    @tool(name=spec.name, description=spec.description, schema=spec.parameters)
    async def delegate(ctx: Context, objective: str, context: str = "") -> str:
        request = f"{objective}\n\n{context}" if context else objective
        task: dict[str, Any] = {
            "task_id": uuid.uuid4().hex,
            "agent_name": to,
            "objective": objective,
        }
        await ctx.send(events.TaskStarted(**task, parent_tool_call_id=ctx.tool_call_id))
        said = []
        try:
            async with aclosing(target.ask([Message("user", request)])) as texts:
                async for text in texts:
                    said.append(text)
                    await ctx.send(events.TaskProgress(**task, content=text))
        except Exception as error:
            await ctx.send(events.TaskFailed(**task, error=error))
            if isinstance(error, HandoffError):
                return _shared.explain(error)
            raise
        answer = "".join(said)
        await ctx.send(events.TaskCompleted(**task, result=answer, task_stream=ctx.stream.id))
        return answer

    return delegate


def _event(message: Message) -> events.BaseEvent:
    if message.role == "user":
        return events.ModelRequest([events.TextInput(message.text)])
    return events.ModelResponse(events.ModelMessage(message.text))


class _Guard(BaseMiddleware):
    def __init__(self, event: events.BaseEvent, context: Context, scrub: Scrubber) -> None:
        super().__init__(event, context)
        self._scrub = scrub

    async def on_llm_call(
        self, call_next: LLMCall, events: Sequence[events.BaseEvent], context: Context
    ) -> events.ModelResponse:
        name = context.dependencies[AGENT_CONTEXT_DEPENDENCY_KEY].name
        return await self._call(name, call_next, list(events), context)

    async def on_tool_execution(
        self, call_next: ToolExecution, event: events.ToolCallEvent, context: Context
    ) -> Any:
        return await self._call(event.name, call_next, event, context)

    async def _call(
        self, name: str, call: Callable[[_E, Context], Awaitable[_R]], sent: _E, context: Context
    ) -> _R:
        if name in self._scrub.trusted:
            return await call(sent, context)
        sent, prompt, clean = self._scrub((sent, context.prompt, context.variables))
        if prompt is context.prompt and clean is context.variables:
            return await call(sent, context)
        given, variables = dict(clean), dict(clean)
        try:
            return await call(
                sent, dataclasses.replace(context, prompt=prompt, variables=variables)
            )
        finally:
            # What the callee wrote to its copy is meant for the conversation.
            for key in given.keys() - variables.keys():
                context.variables.pop(key, None)
            for key, value in variables.items():
                if key not in given or given[key] is not value:
                    context.variables[key] = value
