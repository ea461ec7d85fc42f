"""Google's Agent Development Kit: `pip install 'handoff-gateway[adk]'`."""

import json
import re
from collections import defaultdict
from collections.abc import AsyncGenerator, Hashable, Iterable, Iterator
from contextlib import aclosing
from importlib import import_module, metadata
from typing import Any, Unpack

from handoff_gateway.client import HandoffError, Refused, Task
from handoff_gateway.client.delegation import Delegator, Options
from handoff_gateway.client.serving import Handler
from handoff_gateway.integrations import _shared
from handoff_gateway.integrations._shared import GuardOptions, Message, Remote, Reply, Scrubber
from handoff_gateway.integrations._split_secrets import join_parts

with _shared.requires("adk"):
    from google.adk.agents import BaseAgent, InvocationContext, LlmAgent
    from google.adk.agents.callback_context import CallbackContext
    from google.adk.agents.run_config import RunConfig, StreamingMode  # type: ignore[attr-defined]
    from google.adk.apps import App
    from google.adk.events import Event
    from google.adk.models import BaseLlm
    from google.adk.models.llm_request import LlmRequest
    from google.adk.models.llm_response import LlmResponse
    from google.adk.plugins import BasePlugin
    from google.adk.runners import InMemoryRunner
    from google.genai import types

__all__ = ["guard", "handler", "remote"]

_PLUGIN_NAME = "handoff_gateway_guard"
_PATH_STEP = re.compile(r"""\[(\d+)\]|\['(.*?)'\]|\["(.*?)"\]|\.([^.\[]+)""")


def guard(**options: Unpack[GuardOptions]) -> BasePlugin:
    """A plugin under which every agent but the `trusted` gets redacted input.

    That includes a `RemoteA2aAgent`, which calls no model and so meets no model callback.
    """
    _shared.require_hooks(BasePlugin, "before_model_callback", "before_agent_callback")
    return _Guard(Scrubber(options), _a2a_agent_types())


def handler(agent: BaseAgent | App, *, run_config: RunConfig | None = None) -> Handler:
    """For `serve`: runs the agent on each task, in a session made from the task's thread."""
    app = agent if isinstance(agent, App) else App(name="handoff_gateway", root_agent=agent)
    runner = InMemoryRunner(app=app)
    sessions = runner.session_service
    config = (run_config or RunConfig()).model_copy(update={"streaming_mode": StreamingMode.SSE})

    async def handle(task: Task) -> None:
        history, prompt = await _shared.read_task(task)
        session = await sessions.create_session(app_name=app.name, user_id=task.sender)
        ids: dict[str, Any] = {"user_id": task.sender, "session_id": session.id}
        writer = _EventWriter(Reply(task))
        try:
            for role, text in history:
                author, role = ("user", "user") if role == "user" else (runner.agent.name, "model")
                earlier = Event(author=author, content=_content(role, text))
                await sessions.append_event(session, earlier)
            run = runner.run_async(**ids, new_message=_content("user", prompt), run_config=config)
            async with aclosing(run):
                async for event in run:
                    await writer.write(event)
            await writer.close()
        finally:
            await sessions.delete_session(app_name=app.name, **ids)

    return handle


def remote(
    gateway: Delegator,
    to: str,
    *,
    name: str | None = None,
    description: str = "",
    **options: Unpack[Options],
) -> LlmAgent:
    """An agent behind the gateway, for `sub_agents=` or an `AgentTool`.

    A refusal is an event with the error code `REFUSED` and `custom_metadata["refusal"]`.
    """
    target = Remote(gateway, to, options)
    # As a model, so that ADK decides what it sees: branches, rewinds and compaction all apply.
    return LlmAgent(
        name=name or target.identifier,
        description=description,
        model=_Model(model=to, target=target),
        disallow_transfer_to_parent=True,
        disallow_transfer_to_peers=True,
    )


class _Guard(BasePlugin):
    def __init__(self, scrub: Scrubber, a2a_agent_types: tuple[type, ...]) -> None:
        super().__init__(_PLUGIN_NAME)
        self._a2a_agent_types = a2a_agent_types
        self.scrub = scrub

    async def before_model_callback(
        self, *, callback_context: CallbackContext, llm_request: LlmRequest
    ) -> None:
        if callback_context.agent_name not in self.scrub.trusted:
            config = llm_request.config  # An instruction may quote the shared state.
            llm_request.contents, config.system_instruction = self.scrub(
                (llm_request.contents, config.system_instruction)
            )

    async def before_agent_callback(
        self, *, agent: BaseAgent, callback_context: CallbackContext
    ) -> None:
        if isinstance(agent, self._a2a_agent_types):
            _intercept_requests(agent)


def _a2a_agent_types() -> tuple[type, ...]:
    if not any(metadata.distributions(name="a2a-sdk")):
        return ()  # Without ADK's A2A extra, no such agent can be made.
    module = import_module("google.adk.agents.remote_a2a_agent")
    _shared.require_hooks(module, "RemoteA2aAgent")
    return (module.RemoteA2aAgent,)


def _intercept_requests(agent: Any) -> None:
    from google.adk.a2a.agent.config import RequestInterceptor

    # ADK takes interceptors only in the constructor, so this sets a private field.
    _shared.require_hooks(agent, "_config")
    _shared.require_hooks(agent._config, "request_interceptors")
    interceptors = agent._config.request_interceptors or []
    if not any(each.before_request is _redact_request for each in interceptors):
        interceptors = [*interceptors, RequestInterceptor(before_request=_redact_request)]
        agent._config = agent._config.model_copy(update={"request_interceptors": interceptors})


async def _redact_request(context: InvocationContext, message: Any, params: Any) -> tuple[Any, Any]:
    from google.protobuf.json_format import MessageToDict, ParseDict

    plugin = context.plugin_manager.get_plugin(_PLUGIN_NAME)  # Apps may share an agent.
    if (
        isinstance(plugin, _Guard)
        and context.agent
        and context.agent.name not in plugin.scrub.trusted
    ):
        fields, params.request_metadata = plugin.scrub(
            (MessageToDict(message), params.request_metadata)
        )
        message = ParseDict(fields, type(message)())
    return message, params


class _Arguments:
    """Turns a call's `partial_args`, which are pieces of values by path, into JSON text."""

    def __init__(self) -> None:
        self._path: list[str | int] = []
        self._in_string = False

    def add(self, piece: types.PartialArg) -> str:
        steps = _PATH_STEP.findall(piece.json_path or "")
        path = [int(index) if index else "".join(names) for index, *names in steps]
        if not path:
            return ""
        text = "" if path == self._path else self._move_to(path)
        if piece.string_value is not None:
            text += json.dumps(piece.string_value, ensure_ascii=False)[self._in_string : -1]
            self._in_string = True
        elif text:
            text += json.dumps(
                piece.bool_value if piece.number_value is None else piece.number_value
            )
        return text

    def close(self) -> str:
        return self._leave(0) if self._path else "{}"

    def _move_to(self, path: list[str | int]) -> str:
        pairs = enumerate(zip(self._path, path, strict=False))
        fork = next((depth for depth, (old, new) in pairs if old != new), 0)
        text = self._leave(fork + 1) + "," if self._path else "{"
        for depth, step in enumerate(path[fork:]):
            if depth:
                text += "[" if isinstance(step, int) else "{"
            if isinstance(step, str):
                text += json.dumps(step, ensure_ascii=False) + ":"
        self._path, self._in_string = path, False
        return text

    def _leave(self, depth: int) -> str:
        brackets = ["]" if isinstance(step, int) else "}" for step in self._path[depth:]]
        return '"' * self._in_string + "".join(reversed(brackets))


class _EventWriter:
    """Writes a run's events to a reply. A final event repeats the partial ones before it."""

    def __init__(self, reply: Reply) -> None:
        self._reply = reply
        self._calls: defaultdict[Hashable, dict[str, _Arguments]] = defaultdict(dict)
        self._unanswered: set[str | None] = set()
        self._error: Exception | None = None

    async def write(self, event: Event) -> None:
        if event.error_code:
            failure = RuntimeError(f"{event.error_code}: {event.error_message}")
            self._error = _shared.refusal_in(event.custom_metadata) or failure
            return
        self._unanswered.update(event.long_running_tool_ids or ())
        self._unanswered -= {response.id for response in event.get_function_responses()}
        if not event.content or event.content.role == "user":
            return
        self._error = None  # Another agent has carried on.
        speaker, parts = (event.branch, event.author), event.content.parts or []
        text = "".join(part.text or "" for part in parts if not part.thought)
        thought = "".join(part.text or "" for part in parts if part.thought)
        if event.partial:
            await self._reply.reasoning.write(thought, speaker)
            await self._reply.text.write(text, speaker)
            await self._stream_calls(event.get_function_calls(), speaker)
        else:
            await self._end_calls(event.get_function_calls(), speaker)
            await self._reply.end(text, thought, speaker)

    async def close(self) -> None:
        if self._error:
            raise self._error
        if self._unanswered:
            raise _shared.needs_a_person()
        await self._reply.close()

    async def _stream_calls(self, calls: Iterable[types.FunctionCall], speaker: Hashable) -> None:
        streaming = self._calls[speaker]
        for call in calls:
            if call.partial_args or call.will_continue:
                key = call.id or call.name or next(reversed(streaming), "")
                arguments = streaming.setdefault(key, _Arguments())
                text = "".join(map(arguments.add, call.partial_args or ()))
                await self._reply.call(key, call.name, text, speaker)

    async def _end_calls(self, calls: Iterable[types.FunctionCall], speaker: Hashable) -> None:
        streamed = self._calls.pop(speaker, {})
        for key, arguments in streamed.items():
            await self._reply.call(key, None, arguments.close(), speaker)
        for number, call in enumerate(calls):
            if call.id not in streamed and call.name not in streamed:
                await self._reply.call(number, call.name, _shared.as_text(call.args or {}), speaker)


class _Model(BaseLlm):
    target: Any

    async def generate_content_async(
        self, llm_request: LlmRequest, stream: bool = False
    ) -> AsyncGenerator[LlmResponse]:
        said = []
        # The callee pays for its own tokens, and ADK warns of a response with no counts.
        usage = types.GenerateContentResponseUsageMetadata(
            prompt_token_count=0, candidates_token_count=0
        )
        try:
            async with aclosing(self.target.ask(list(_messages(llm_request.contents)))) as texts:
                async for text in texts:
                    said.append(text)
                    if stream:
                        yield LlmResponse(content=_content("model", text), partial=True)
        except HandoffError as error:
            yield LlmResponse(
                content=_content("model", _shared.explain(error)),
                error_code="REFUSED" if isinstance(error, Refused) else "HANDOFF_FAILED",
                error_message=str(error),
                custom_metadata=_shared.refusal_metadata(error),
                usage_metadata=usage,
            )
        else:
            yield LlmResponse(content=_content("model", "".join(said)), usage_metadata=usage)


def _content(role: str, text: str) -> types.Content:
    return types.Content(role=role, parts=[types.Part(text=text)])


def _messages(contents: Iterable[types.Content]) -> Iterator[Message]:
    for content in contents:
        parts = [part for part in content.parts or () if not part.thought]
        text = join_parts("[media left out]" if part.text is None else part.text for part in parts)
        if content.role == "model":
            yield Message("assistant", text)
        else:  # ADK quotes what other agents did as user text, under these words.
            yield Message("context" if text.startswith("For context:") else "user", text)
