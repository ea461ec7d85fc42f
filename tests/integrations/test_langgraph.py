import json

import pytest
from langchain_core.messages import AIMessage, AIMessageChunk
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import Command, interrupt
from pydantic import BaseModel
from scripted import Call, Thought
from scripted.langgraph import model
from with_langgraph import agent, in_sequence

from handoff_gateway import Failed, Refused
from handoff_gateway.integrations.langgraph import guard, handler, remote
from tests.integrations import contract
from tests.integrations.contract import KEY, arrives, with_and_without
from tests.support.secrets import GITHUB_MARKER, leaks

GO = {"messages": ["Go"]}


def compiled(builder, guarded, **options):
    graph = builder.compile(**options)
    return guard(graph) if guarded else graph


def with_tools(llm, *tools):
    builder = in_sequence(agent=agent(llm)).add_node("tools", ToolNode(tools))
    return builder.add_conditional_edges("agent", tools_condition).add_edge("tools", "agent")


@with_and_without
async def test_a_message_on_its_way_to_the_callee(guarded):
    def triage(state):
        return Command(goto="billing", update={"messages": [AIMessage(f"Use {KEY}")]})

    billing = model("Done.")
    builder = in_sequence(triage=triage).add_node("billing", agent(billing))
    await compiled(builder, guarded).ainvoke(GO)
    arrives(billing.script.heard, guarded=guarded)


@with_and_without
async def test_the_tokens_of_a_node_that_cleans_what_it_returns(guarded):
    async def triage(state):
        answer = await model(["Use ", KEY[:9], KEY[9:], " now"]).ainvoke(state["messages"])
        return {"messages": [answer.model_copy(update={"content": "(cleaned)"})]}

    stream = compiled(in_sequence(triage=triage), guarded).astream(GO, stream_mode="messages")
    tokens = [chunk.text async for chunk, _ in stream]
    assert tokens[0] == "Use "
    assert "".join(tokens) == f"Use {GITHUB_MARKER if guarded else KEY} now"


@pytest.mark.parametrize("version", ["v1", "v2"])
@pytest.mark.parametrize("subgraphs", [False, True])
@pytest.mark.parametrize("mode", ["messages", ["messages", "values", "updates", "debug"]])
async def test_every_stream_format_is_redacted_and_keeps_its_shape(mode, subgraphs, version):
    def chunks_in(part):
        if isinstance(part, AIMessageChunk):
            return [part]
        inner = part["data"] if isinstance(part, dict) and "ns" in part else part
        return [it for each in inner for it in chunks_in(each)] if type(inner) is tuple else []

    head, tail = KEY[:11], KEY[11:]
    call = Call("search", '{"query":"' + head, tail + '"}')
    llm = model([Thought(head), Thought(tail), head, tail, call])
    graph = guard(in_sequence(triage=agent(llm)).compile()).with_config(tags=["a copy"])
    stream = graph.astream(GO, stream_mode=mode, subgraphs=subgraphs, version=version)
    parts = [part async for part in stream]
    assert not leaks(KEY, str(parts))
    first, *rest = [chunk for part in parts for chunk in chunks_in(part)]
    whole = first + rest
    assert whole.text == whole.additional_kwargs["reasoning_content"] == GITHUB_MARKER
    assert [(it["name"], it["args"]) for it in whole.tool_calls] == [
        ("search", {"query": GITHUB_MARKER})
    ]


async def test_held_text_comes_out_when_the_message_ends():
    llm = model(["It starts ghp_", "ab", Call("search", '{"query":"ghp_', "ab")])
    stream = guard(in_sequence(triage=agent(llm)).compile()).astream(GO, stream_mode="messages")
    first, *rest = [chunk async for chunk, _ in stream]
    assert (first + rest).text == "It starts ghp_ab"
    assert [call["args"] for call in (first + rest).tool_call_chunks] == ['{"query":"ghp_ab']


@with_and_without
async def test_a_tools_result_inside_a_subgraph(guarded):
    llm = model(Call("fetch_key"), "Done.")
    builder = in_sequence(billing=with_tools(llm, contract.fetch_key).compile())
    await compiled(builder, guarded).ainvoke(GO)
    arrives(llm.script.heard, guarded=guarded)


def test_a_blocking_run_with_typed_state_a_trusted_node_and_an_interrupt():
    class State(BaseModel):
        note: str

    seen = []
    builder = StateGraph(State).add_edge(START, "vault")
    builder.add_sequence(
        [
            ("vault", lambda state: seen.append(state.note)),
            ("billing", lambda state, config: seen.extend([interrupt("Sure?"), state.note])),
        ]
    )
    graph = guard(builder.compile(checkpointer=InMemorySaver()), trusted=["vault"])
    thread = {"configurable": {"thread_id": "1"}}
    assert graph.invoke({"note": KEY}, thread)["__interrupt__"][0].value == "Sure?"
    assert graph.invoke(Command(resume="yes"), thread) == {"note": GITHUB_MARKER}
    assert graph.invoke({"note": KEY}, thread, version="v2").value.note == GITHUB_MARKER
    assert seen[:3] == [KEY, "yes", GITHUB_MARKER]


async def test_a_guarded_subgraph_can_hand_off_to_its_parent():
    def leave(state):
        return Command(graph=Command.PARENT, goto="billing", update={"messages": [("ai", KEY)]})

    billing = model("Done.")
    builder = in_sequence(triage=in_sequence(leave=leave).compile())
    graph = guard(builder.add_node("billing", agent(billing)).compile())
    await graph.ainvoke(GO)
    arrives(billing.script.heard, guarded=True)
    assert [name for name, _ in graph.get_subgraphs()] == ["triage"]


def test_what_would_go_around_the_guard_is_refused():
    builder = in_sequence(triage=agent(model()))
    with pytest.raises(TypeError, match="compiled graph"):
        guard(builder)
    with pytest.raises(NotImplementedError, match="astream"):
        guard(builder.compile()).astream_events(GO)


class TestHandler(contract.HandlerContract):
    model = staticmethod(model)

    def handler(self, model):
        inner = with_tools(model, contract.search).compile()
        return handler(in_sequence(writer=inner).compile(checkpointer=InMemorySaver()))

    async def test_parallel_nodes_cannot_cut_each_others_key_apart(self, gateway):
        builder = in_sequence(a=agent(model([KEY[:2], KEY[2:12], KEY[12:]])))
        builder.add_node("b", agent(model(["One ", "two ", "three."]))).add_edge(START, "b")
        handoff = await contract.ask(gateway, handler(builder.compile()))
        channels = await contract.channels_of(handoff)
        assert sorted(channels[None].split("\n\n")) == ["One two three.", GITHUB_MARKER]

    async def test_a_whole_message_and_a_structured_response(self, gateway):
        class State(MessagesState):
            structured_response: dict

        answer = {"messages": [("ai", "Here.")], "structured_response": {"words": 1}}
        builder = StateGraph(State).add_node("a", lambda state: answer).add_edge(START, "a")
        handoff = await contract.ask(gateway, handler(builder.compile()))
        assert await contract.channels_of(handoff) == {None: "Here."}
        assert await handoff.result() == {"words": 1}

    async def test_a_run_that_waits_for_approval_is_refused(self, gateway):
        graph = in_sequence(a=lambda state: interrupt("Sure?")).compile(InMemorySaver())
        with pytest.raises(Refused, match="approval"):
            await (await contract.ask(gateway, handler(graph))).result()

    async def test_a_refusal_further_down_is_passed_up(self, gateway):
        await gateway.serve("editor", contract.refuse)
        graph = in_sequence(a=remote(await gateway.agent("other"), "editor")).compile()
        with pytest.raises(Refused) as refused:
            await (await contract.ask(gateway, handler(graph))).result()
        assert refused.value.refusal == contract.REFUSAL


class TestHandlerOfAGuardedGraph(contract.HandlerContract):
    model = staticmethod(model)

    def handler(self, model):
        return handler(guard(in_sequence(a=with_tools(model, contract.search).compile()).compile()))


class TestRemote(contract.RemoteContract):
    async def parent(self, connection, text):
        graph = in_sequence(writer=remote(connection, "writer")).compile()
        async for chunk, _ in graph.astream({"messages": [text]}, stream_mode="messages"):
            if chunk.text:
                yield chunk.text

    async def test_the_conversation_goes_as_a_transcript(self, gateway):
        await gateway.serve("writer", lambda task: task.reply(task.text()))
        graph = in_sequence(writer=remote(await gateway.agent("triage"), "writer")).compile()
        state = await graph.ainvoke({"messages": ["Hi", ("ai", "Hello."), "Bye"]})
        assert state["messages"][-1].text == "user: Hi\n\nassistant: Hello.\n\nuser: Bye"

    async def test_an_edge_can_route_on_a_refusal(self, gateway):
        def route(state):
            return "billing" if "refusal" in state["messages"][-1].response_metadata else END

        await gateway.serve("writer", contract.refuse)
        billing = model("Refunded.")
        builder = in_sequence(writer=remote(await gateway.agent("triage"), "writer"))
        builder.add_node("billing", agent(billing)).add_conditional_edges("writer", route)
        _, refusal, _ = (await builder.compile().ainvoke(GO))["messages"]
        assert json.loads(refusal.text)["refused"] == refusal.response_metadata["refusal"]
        contract.tells_the_model_of_the_refusal(billing)

    async def test_a_failure_raises(self, gateway):
        with pytest.raises(Failed, match="out of ink"):
            await anext(await self.tokens(gateway, lambda task: task.fail("out of ink")))


def test_a_guard_that_cannot_attach_says_so():
    graph = in_sequence(triage=agent(model("Done."))).compile()
    del graph.nodes["triage"].bound
    with pytest.raises(RuntimeError, match=r"cannot attach.*bound"):
        guard(graph)
