"""The OpenAI Agents SDK: `pip install 'handoff-gateway[openai-agents]'`."""

import copy
import inspect
import itertools
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing
from typing import Any, Unpack

from handoff_gateway.client import HandoffError, Task
from handoff_gateway.client.delegation import Delegator, Options
from handoff_gateway.client.serving import Handler
from handoff_gateway.integrations import _shared
from handoff_gateway.integrations._shared import GuardOptions, Message, Remote, Reply, Scrubber
from handoff_gateway.integrations._split_secrets import join_parts

with _shared.requires("openai-agents"):
    from agents import (
        Agent,
        FunctionTool,
        Model,
        ModelResponse,
        RunConfig,
        RunContextWrapper,
        Runner,
        TResponseInputItem,
        Usage,
        default_tool_error_function,
    )
    from agents.items import TResponseStreamEvent
    from agents.models.fake_id import FAKE_RESPONSES_ID
    from agents.run import CallModelData, ModelInputData
    from openai.types import responses

__all__ = ["guard", "handler", "remote"]


def guard(run_config: RunConfig | None = None, **options: Unpack[GuardOptions]) -> RunConfig:
    """A run config under which every agent but the `trusted` gets redacted input.

    It filters each model call rather than each handoff, since a session brings the original
    history back on the next turn. A filter that `run_config` already has runs first.
    """
    scrub = Scrubber(options)
    guarded = copy.copy(run_config) if run_config else RunConfig()
    _shared.require_hooks(guarded, "call_model_input_filter")
    earlier = guarded.call_model_input_filter

    async def redact(call: CallModelData[Any]) -> ModelInputData:
        filtered = earlier(call) if earlier else call.model_data
        data = await filtered if inspect.isawaitable(filtered) else filtered
        return data if call.agent.name in scrub.trusted else scrub(data)

    guarded.call_model_input_filter = redact
    return guarded


def handler(agent: Agent[Any], **run_options: Any) -> Handler:
    """For `serve`: runs the agent on each task. `run_options` go to `Runner.run_streamed`."""

    async def handle(task: Task) -> Any:
        history, prompt = await _shared.read_task(task)
        messages = [*history, Message("user", prompt)]
        items: list[Any] = [{"role": role, "content": text} for role, text in messages]
        run = Runner.run_streamed(agent, items, **run_options)
        writer = _ResponseWriter(Reply(task))
        try:
            async for event in run.stream_events():
                if event.type == "raw_response_event":
                    await writer.write(event.data)
        except BaseException:
            run.cancel()  # The run is a task of its own.
            raise
        if run.interruptions:
            raise _shared.needs_a_person()
        # Text that a model wrote is in the reply. A tool's output may also end a run.
        return None if run.final_output == writer.last_text else _shared.as_json(run.final_output)

    return handle


def remote(
    gateway: Delegator,
    to: str,
    *,
    name: str | None = None,
    description: str | None = None,
    **options: Unpack[Options],
) -> Agent[Any]:
    """An agent behind the gateway, for `handoffs=` or `.as_tool()`.

    After a handoff, a refusal raises `Refused` from the run. As a tool, it is the tool's output.
    """
    target = Remote(gateway, to, options)
    return _Agent(name or target.identifier, handoff_description=description, model=_Model(target))


class _Agent(Agent[Any]):
    def as_tool(self, *args: Any, **kwargs: Any) -> FunctionTool:
        return super().as_tool(*args, **{"failure_error_function": _explain, **kwargs})


def _explain(context: RunContextWrapper[Any], error: Exception) -> str:
    # The SDK hides errors from the model. These have been through the gateway's scanner.
    if isinstance(error, HandoffError):
        return _shared.explain(error)
    return default_tool_error_function(context, error)


class _ResponseWriter:
    """Writes Responses events to a reply."""

    def __init__(self, reply: Reply) -> None:
        self.last_text = ""
        self._reply = reply
        self._calls: dict[int, str] = {}  # Call ids by output index. Item ids may all be alike.
        self._streamed: set[str] = set()

    async def write(self, event: TResponseStreamEvent) -> None:
        reply = self._reply
        match event.type:
            case "response.output_text.delta" | "response.refusal.delta":
                await reply.text.write(event.delta)
            case "response.reasoning_text.delta" | "response.reasoning_summary_text.delta":
                await reply.reasoning.write(event.delta)
            case "response.reasoning_summary_part.added" if event.summary_index:
                await reply.reasoning.end()
            case "response.output_item.added" if event.item.type == "message":
                await reply.text.end()
            case "response.output_item.added" if event.item.type == "function_call":
                self._calls[event.output_index] = event.item.call_id
                await reply.call(event.item.call_id, event.item.name, "")
            case "response.function_call_arguments.delta" if event.output_index in self._calls:
                self._streamed.add(self._calls[event.output_index])
                await reply.call(self._calls[event.output_index], None, event.delta)
            case "response.completed":
                await self._complete(event.response)

    async def _complete(self, response: responses.Response) -> None:
        thoughts: list[str] = []
        for item in response.output:
            if item.type == "function_call" and item.call_id not in self._streamed:
                await self._reply.call(item.call_id, item.name, item.arguments)
            elif item.type == "reasoning":
                thoughts += [part.text for part in item.content or item.summary]
        self.last_text = response.output_text
        await self._reply.end(self.last_text, "\n\n".join(thoughts))
        self._calls.clear()
        self._streamed.clear()


class _Model(Model):
    def __init__(self, target: Remote) -> None:
        self._target = target

    async def get_response(
        self, system_instructions: str | None, input: Any, *_: Any, **__: Any
    ) -> ModelResponse:
        deltas = self._target.ask(list(_messages(system_instructions, input)))
        return ModelResponse([_answer("".join([text async for text in deltas]))], Usage(), None)

    async def stream_response(
        self, system_instructions: str | None, input: Any, *_: Any, **__: Any
    ) -> AsyncIterator[TResponseStreamEvent]:
        said, numbers = [], itertools.count()
        async with aclosing(self._target.ask(list(_messages(system_instructions, input)))) as texts:
            async for text in texts:
                said.append(text)
                yield responses.ResponseTextDeltaEvent(
                    type="response.output_text.delta",
                    delta=text,
                    item_id=FAKE_RESPONSES_ID,
                    output_index=0,
                    content_index=0,
                    logprobs=[],
                    sequence_number=next(numbers),
                )
        response = responses.Response(
            id=FAKE_RESPONSES_ID,
            object="response",
            created_at=time.time(),
            model=self._target.to,
            output=[_answer("".join(said))],
            status="completed",
            tools=[],
            tool_choice="none",
            parallel_tool_calls=False,
        )
        yield responses.ResponseCompletedEvent(
            type="response.completed", response=response, sequence_number=next(numbers)
        )


def _answer(text: str) -> responses.ResponseOutputMessage:
    # The SDK drops this id before it sends the message on to a provider, which never issued it.
    return responses.ResponseOutputMessage(
        id=FAKE_RESPONSES_ID,
        type="message",
        role="assistant",
        status="completed",
        content=[responses.ResponseOutputText(type="output_text", text=text, annotations=[])],
    )


def _messages(instructions: str | None, input: str | list[TResponseInputItem]) -> Iterator[Message]:
    yield Message("system", instructions or "")
    items: list[Any] = [{"role": "user", "content": input}] if isinstance(input, str) else input
    for item in items:
        match item:
            case {"role": role, "content": content}:
                yield Message(role, _text(content))
            case {"type": "function_call", "name": name, "arguments": arguments}:
                yield Message("tool call", f"{name} {arguments}")
            case {"type": "function_call_output", "output": output}:
                yield Message("tool result", _text(output))


def _text(content: str | list[dict[str, Any]]) -> str:
    if isinstance(content, str):
        return content
    return join_parts(part.get("text", f"[{part.get('type')} left out]") for part in content)
