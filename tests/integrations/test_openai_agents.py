import asyncio
import json

import pytest
from agents import (
    Agent,
    OpenAIChatCompletionsModel,
    RunConfig,
    Runner,
    SQLiteSession,
    function_tool,
    handoff,
)
from agents.run import ModelInputData
from agents.testing import ScriptedModel, assistant_message, function_call
from aiohttp import web
from aiohttp.test_utils import TestServer
from openai import AsyncOpenAI
from pydantic import create_model
from scripted import Call
from scripted.openai_agents import model

from handoff_gateway import Refused
from handoff_gateway.integrations.openai_agents import guard, handler, remote
from tests.integrations import contract
from tests.integrations.contract import KEY, arrives, with_and_without


def config(guarded):
    return guard() if guarded else None


@with_and_without
async def test_a_tools_result_on_its_way_to_the_callee(guarded):
    billing = Agent("billing", model=model("Done."))
    script = model(Call("fetch_key"), Call("transfer_to_billing"))
    tools = [function_tool(contract.fetch_key)]
    triage = Agent("triage", model=script, tools=tools, handoffs=[billing])
    await Runner.run(triage, "Refund me", run_config=config(guarded))
    arrives(billing.model.script.heard, guarded=guarded)


@with_and_without
async def test_the_history_that_a_session_brings_back_past_an_input_filter(guarded):
    billing = Agent("billing", model=model("Done.", "Again."))
    filtered = handoff(billing, input_filter=lambda data: data.clone(input_history="Refund me"))
    triage = Agent("triage", model=model(Call("transfer_to_billing")), handoffs=[filtered])
    session = SQLiteSession("one")
    await Runner.run(triage, f"Use {KEY}", session=session, run_config=config(guarded))
    await Runner.run(billing, "Once more", session=session, run_config=config(guarded))
    first, second = billing.model.script.heard
    assert KEY not in str(first)
    arrives(second, guarded=guarded)
    assert KEY in str(await session.get_items())


@with_and_without
async def test_an_agent_used_as_a_tool_with_instructions_from_the_context(guarded):
    billing = Agent("billing", instructions=lambda run, _: run.context, model=model("Done."))
    script = model(Call("billing", f'{{"input": "Use {KEY}"}}'), "Done.")
    triage = Agent("triage", model=script, tools=[billing.as_tool("billing", "Refunds.")])
    await Runner.run(triage, "Go", context=f"Key: {KEY}", run_config=config(guarded))
    instructions, request = billing.model.script.heard[0]
    arrives(instructions, guarded=guarded)
    arrives(request, guarded=guarded)


async def test_a_trusted_agent_keeps_the_key_and_an_earlier_filter_still_runs():
    def add_key(call):
        return ModelInputData(call.model_data.input, f"Key: {KEY}")

    billing = Agent("billing", model=model("Done."))
    triage = Agent("triage", model=model(Call("transfer_to_billing")), handoffs=[billing])
    own = RunConfig(call_model_input_filter=add_key)
    await Runner.run(triage, "Go", run_config=guard(own, trusted=["triage"]))
    arrives(triage.model.script.heard, guarded=False)
    arrives(billing.model.script.heard, guarded=True)
    assert own.call_model_input_filter is add_key


class TestHandler(contract.HandlerContract):
    model = staticmethod(model)

    def handler(self, model):
        return handler(Agent("writer", model=model, tools=[function_tool(contract.search)]))

    async def test_the_sdks_own_event_sequence_gives_each_text_once(self, gateway):
        call = function_call("search", '{"query":"a"}', call_id="c1")
        steps = [[assistant_message("One moment."), call], [assistant_message("Here.")]]
        handoff = await contract.ask(gateway, self.handler(ScriptedModel(steps)))
        channels = await contract.channels_of(handoff)
        assert channels == {None: "One moment.\n\nHere.", "tool/1/search": '{"query":"a"}'}

    async def test_a_chat_completions_provider(self, gateway):
        def call(index, arguments, **function):
            head = {"id": f"c{index}", "type": "function"} if function else {}
            function = {**function, "arguments": arguments}
            return {"tool_calls": [{"index": index, "function": function, **head}]}

        first = [{"reasoning_content": "Hm."}, {"content": "One "}, {"content": "moment."}]
        first += [call(0, "", name="search"), call(1, '{"query":', name="search")]
        first += [call(0, '{"query":"a"}'), call(1, '"b"}')]
        turns = [first, [{"content": "Here."}]]

        async def complete(request):
            choices = [{"delta": delta} for delta in turns.pop(0)]
            choices.append({"delta": {}, "finish_reason": "stop"})
            chunks = [{"id": "1", "created": 0, "choices": [{"index": 0, **it}]} for it in choices]
            body = "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks)
            return web.Response(text=body, content_type="text/event-stream")

        app = web.Application()
        app.router.add_post("/chat/completions", complete)
        async with (
            TestServer(app) as server,
            AsyncOpenAI(base_url=str(server.make_url("/")), api_key="none") as client,
        ):
            provider = OpenAIChatCompletionsModel("any", client)
            channels = await contract.channels_of(
                await contract.ask(gateway, self.handler(provider))
            )
        assert channels == {
            "reasoning": "Hm.",
            None: "One moment.\n\nHere.",
            "tool/1/search": '{"query":"a"}',
            "tool/2/search": '{"query":"b"}',
        }

    async def test_structured_output_is_the_result(self, gateway):
        post = create_model("Post", words=int)
        writer = Agent("writer", model=model('{"words": 3}'), output_type=post)
        assert await (await contract.ask(gateway, handler(writer))).result() == {"words": 3}

    async def test_a_run_that_waits_for_approval_is_refused(self, gateway):
        tools = [function_tool(contract.fetch_key, needs_approval=True)]
        writer = Agent("writer", model=model(Call("fetch_key")), tools=tools)
        with pytest.raises(Refused, match="approval"):
            await (await contract.ask(gateway, handler(writer))).result()


class TestRemote(contract.RemoteContract):
    def triage(self, connection):
        script = model(Call("transfer_to_writer"))
        return Agent("triage", model=script, handoffs=[remote(connection, "writer")])

    async def parent(self, connection, text):
        async for event in Runner.run_streamed(self.triage(connection), text).stream_events():
            if event.type == "raw_response_event" and event.data.type.endswith("output_text.delta"):
                yield event.data.delta

    async def test_the_answer_is_the_final_output(self, gateway):
        await gateway.serve("writer", lambda task: task.reply(["One ", "two."]))
        run = await Runner.run(self.triage(await gateway.agent("triage")), "Go")
        assert (run.last_agent.name, run.final_output) == ("writer", "One two.")

    async def test_a_refused_handoff_raises(self, gateway):
        with pytest.raises(Refused) as refused:
            await anext(await self.tokens(gateway, contract.refuse))
        assert refused.value.refusal == contract.REFUSAL

    async def test_a_refusal_is_a_tools_output(self, gateway):
        await gateway.serve("writer", contract.refuse)
        tool = remote(await gateway.agent("triage"), "writer").as_tool("write", "Writes.")
        triage = Agent("triage", model=model(Call("write", '{"input": "x"}'), "Ok."), tools=[tool])
        await Runner.run(triage, "Go")
        contract.tells_the_model_of_the_refusal(triage.model)

    async def test_cancelling_a_streamed_run_cancels_the_handoff(self, gateway):
        stall = contract.Stall()
        await gateway.serve("writer", lambda task: asyncio.gather(task.accept(), stall()))
        run = Runner.run_streamed(self.triage(await gateway.agent("triage")), "Go")
        await contract.soon(stall.reached.wait())
        run.cancel()
        await contract.soon(stall.cancelled.wait())
        assert run.final_output is None


def test_a_guard_that_cannot_attach_says_so(monkeypatch):
    config = RunConfig()
    del config.call_model_input_filter
    monkeypatch.delattr(RunConfig, "call_model_input_filter")
    with pytest.raises(RuntimeError, match=r"cannot attach.*call_model_input_filter"):
        guard(config)
