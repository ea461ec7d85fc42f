"""LangGraph: `pip install 'handoff-gateway[langgraph]'`."""

import uuid
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping
from contextlib import aclosing, closing
from typing import Any, NoReturn, TypeAlias, TypeVar, Unpack, cast

from handoff_filters import render
from handoff_gateway.client import Refused, Task
from handoff_gateway.client.delegation import Delegator, Options
from handoff_gateway.client.serving import Handler
from handoff_gateway.integrations import _shared
from handoff_gateway.integrations._shared import GuardOptions, Message, Remote, Reply, Scrubber

with _shared.requires("langgraph"):
    from langchain_core.language_models import BaseChatModel
    from langchain_core.language_models.chat_models import agenerate_from_stream
    from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage, ToolCallChunk
    from langchain_core.outputs import ChatGenerationChunk, ChatResult
    from langchain_core.runnables import Runnable, RunnableConfig, RunnableLambda
    from langgraph.constants import START
    from langgraph.graph.state import CompiledStateGraph

__all__ = ["guard", "handler", "remote"]

_Graph: TypeAlias = CompiledStateGraph[Any, Any, Any, Any]
_G = TypeVar("_G", bound=_Graph)

_ROLES = {"human": "user", "ai": "assistant", "tool": "tool result"}


def guard(graph: _G, **options: Unpack[GuardOptions]) -> _G:
    """A copy of a compiled graph in which every node but the `trusted` gets redacted state.

    What the graph streams and returns is redacted too: a model's tokens leave by a way of their
    own, whatever its node does with them afterwards.
    """
    if not isinstance(graph, CompiledStateGraph):
        raise TypeError("guard() takes a compiled graph: guard(builder.compile())")
    _shared.require_hooks(CompiledStateGraph, "stream", "astream")
    scrub = Scrubber(options)
    fields = {**vars(graph), "nodes": _guard_nodes(graph, scrub), "scrub": scrub}
    return cast(_G, _GuardedGraph(**fields))


def handler(graph: _Graph, **run_options: Any) -> Handler:
    """For `serve`: runs a graph of `messages` on each task. `run_options` go to `astream`."""

    async def handle(task: Task) -> Any:
        history, prompt = await _shared.read_task(task)
        messages = [
            # LangGraph tells old messages from new ones by their ids.
            {"role": role, "content": text, "id": uuid.uuid4().hex}
            for role, text in [*history, Message("user", prompt)]
        ]
        # The gateway keeps the thread, so a checkpointer starts afresh for each attempt.
        run: Any = graph.with_config(configurable={"thread_id": uuid.uuid4().hex}).astream(
            {"messages": messages},
            stream_mode=["messages", "values"],
            subgraphs=True,
            version="v2",
            **run_options,
        )
        writer = _PartWriter(Reply(task), known={message["id"] for message in messages})
        async with aclosing(run):
            async for part in run:
                await writer.write(part)
        return await writer.close()

    return handle


def remote(gateway: Delegator, to: str, **options: Unpack[Options]) -> Runnable[Any, Any]:
    """An agent behind the gateway, as a node that reads `messages` and adds its answer.

    A refusal is a message with `response_metadata["refusal"]`, for an edge to route on.
    """
    target = Remote(gateway, to, options)
    model = _Model(target=target)

    async def node(state: Any) -> dict[str, Any]:
        try:
            answer = await model.ainvoke(_field(state, "messages"))
        except Refused as refused:
            metadata = _shared.refusal_metadata(refused)
            answer = AIMessage(_shared.explain(refused), response_metadata=metadata)
        return {"messages": [answer]}

    return RunnableLambda(node, name=target.identifier)


def _field(state: Any, name: str) -> Any:
    return state.get(name) if isinstance(state, Mapping) else getattr(state, name, None)


def _reasoning(message: AIMessage) -> str:
    blocks = message.content_blocks
    return "".join(block.get("reasoning", "") for block in blocks if block["type"] == "reasoning")


def _call_key(call: ToolCallChunk) -> int | str | None:
    return call["id"] if call["index"] is None else call["index"]


class _PartWriter:
    """Writes a run's `messages` and `values` parts to a reply."""

    def __init__(self, reply: Reply, known: set[str]) -> None:
        self._reply = reply
        self._known = known  # The ids of messages that have been in the state.
        self._step_spoke = False
        self._refused: Refused | None = None
        self._state: Any = None

    async def write(self, part: Mapping[str, Any]) -> None:
        if part["type"] == "messages" and isinstance(part["data"][0], AIMessage):
            self._step_spoke = True
            await self._write_message(part["data"][0])
        elif part["type"] == "values" and not part["ns"]:
            if part.get("interrupts"):
                raise _shared.needs_a_person()
            self._state = part["data"]
            await self._end_step()

    async def close(self) -> Any:
        if self._refused:
            raise self._refused
        await self._reply.close()
        return _shared.as_json(_field(self._state, "structured_response"))

    async def _end_step(self) -> None:
        # A message that a node returned as a tuple or a dict shows only in the state.
        for message in _field(self._state, "messages") or ():
            if isinstance(message, AIMessage) and message.id and message.id not in self._known:
                self._known.add(message.id)
                if not self._step_spoke:
                    await self._write_message(message)
        self._step_spoke = False

    async def _write_message(self, message: AIMessage) -> None:
        reply, speaker = self._reply, message.id
        self._refused = _shared.refusal_in(message.response_metadata)
        if isinstance(message, AIMessageChunk):
            await reply.reasoning.write(_reasoning(message), speaker)
            await reply.text.write(message.text, speaker)
            for piece in message.tool_call_chunks:
                await reply.call(_call_key(piece), piece["name"], piece["args"], speaker)
            if message.chunk_position == "last":
                await reply.end(speaker=speaker)
        elif not self._refused:
            for number, call in enumerate(message.tool_calls):
                await reply.call(number, call["name"], _shared.as_text(call["args"]), speaker)
            await reply.end(message.text, _reasoning(message), speaker)


def _guard_nodes(graph: _Graph, scrub: Scrubber) -> dict[str, Any]:
    nodes = dict(graph.nodes)
    for name, node in graph.nodes.items():
        if name != START and name not in scrub.trusted:
            _shared.require_hooks(node, "bound")
            nodes[name] = node.copy({"bound": _guard_node(node.bound, scrub)})
    return nodes


def _guard_node(node: Runnable[Any, Any], scrub: Scrubber) -> Runnable[Any, Any]:
    if isinstance(node, CompiledStateGraph):
        node = node.copy({"nodes": _guard_nodes(node, scrub)})

    def invoke(state: Any, config: RunnableConfig) -> Any:
        return node.invoke(scrub(state), config)

    async def ainvoke(state: Any, config: RunnableConfig) -> Any:
        return await node.ainvoke(scrub(state), config)

    return RunnableLambda(invoke, ainvoke, name="handoff_gateway_guard")


class _GuardedGraph(_Graph):
    """`invoke` and `batch` are built on the two streams."""

    scrub: Scrubber

    def __init__(self, *, scrub: Scrubber, **fields: Any) -> None:
        super().__init__(**fields)
        vars(self).update(fields, scrub=scrub)  # The constructor drops fields it does not know.

    def stream(self, *args: Any, **kwargs: Any) -> Iterator[Any]:
        parts: Any = super().stream(*args, **kwargs)
        with closing(parts):
            yield from map(_StreamRedactor(self.scrub).redact, parts)

    async def astream(self, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        redactor = _StreamRedactor(self.scrub)
        parts: Any = super().astream(*args, **kwargs)
        async with aclosing(parts):
            async for part in parts:
                yield redactor.redact(part)

    def astream_events(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError("events would bypass the guard: use stream() or astream()")

    stream_events = astream_log = astream_events


class _StreamRedactor:
    """One run's stream, in any of LangGraph's formats. Each message's deltas are one text."""

    def __init__(self, scrub: Scrubber) -> None:
        self._scrub = scrub
        self._scanner = scrub.scanner()
        self._calls: defaultdict[str | None, dict[object, ToolCallChunk]] = defaultdict(dict)

    def redact(self, part: Any) -> Any:
        match part:
            case (AIMessageChunk() as chunk, metadata):
                return self._redact_chunk(chunk), self._scrub(metadata)
            case {"type": "messages", "data": data}:
                return {**part, "data": self.redact(data)}
            case (*labels, (AIMessageChunk(), _) as data):
                return *labels, self.redact(data)
        return self._scrub(part, self._scanner)

    def _redact_chunk(self, chunk: AIMessageChunk) -> AIMessageChunk:
        """A chunk made anew, since a provider's own fields may spell the text out again."""

        def scan(channel: object, delta: str | None) -> str:
            name = repr((chunk.id, channel))
            safe = render(self._scanner.feed(delta, name)) if delta else ""
            return safe + render(self._scanner.close(name)) if is_last else safe

        is_last = chunk.chunk_position == "last"
        open_calls = self._calls.pop(chunk.id, {}) if is_last else self._calls[chunk.id]
        calls: list[ToolCallChunk] = []
        for call in chunk.tool_call_chunks:
            calls.append({**call, "args": scan(_call_key(call), call["args"])})
            open_calls[_call_key(call)] = call
        for key, call in open_calls.items():
            if rest := scan(key, None):
                calls.append({**call, "name": None, "args": rest})
        reasoning = scan("reasoning", _reasoning(chunk))
        return AIMessageChunk(
            content=scan("text", chunk.text),
            id=chunk.id,
            name=chunk.name,
            additional_kwargs={"reasoning_content": reasoning} if reasoning else {},
            tool_call_chunks=calls,
            usage_metadata=chunk.usage_metadata,
            chunk_position=chunk.chunk_position,
        )


class _Model(BaseChatModel):
    """Only a chat model's tokens reach the `messages` stream."""

    target: Any

    @property
    def _llm_type(self) -> str:
        return "handoff-gateway"

    def _generate(self, *_: Any, **__: Any) -> NoReturn:
        raise NotImplementedError("a remote agent is async: use ainvoke() or astream()")

    async def _agenerate(self, messages: list[BaseMessage], *_: Any, **__: Any) -> ChatResult:
        return await agenerate_from_stream(self._astream(messages))

    async def _astream(
        self, messages: list[BaseMessage], *_: Any, **__: Any
    ) -> AsyncIterator[ChatGenerationChunk]:
        async with aclosing(self.target.ask(list(_messages(messages)))) as texts:
            async for text in texts:
                yield ChatGenerationChunk(message=AIMessageChunk(content=text))
        yield ChatGenerationChunk(message=AIMessageChunk(content="", chunk_position="last"))


def _messages(messages: Iterable[BaseMessage]) -> Iterator[Message]:
    for message in messages:
        yield Message(_ROLES.get(message.type, message.type), str(message.text))
        for block in message.content_blocks:
            if block["type"] == "tool_call":
                yield Message("tool call", f"{block['name']} {_shared.as_text(block['args'])}")
            elif block["type"] in ("image", "audio", "video", "file"):
                yield Message("attachment", f"[{block['type']} left out]")
