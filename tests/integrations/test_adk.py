import asyncio
import json

import pytest
from google.adk.agents import LlmAgent, ParallelAgent
from google.adk.agents.remote_a2a_agent import RemoteA2aAgent
from google.adk.agents.run_config import RunConfig, StreamingMode
from google.adk.apps import App
from google.adk.models import BaseLlm, LlmResponse
from google.adk.runners import InMemoryRunner
from google.adk.tools import AgentTool, FunctionTool
from google.genai import types
from scripted import Call
from scripted.adk import model

from handoff_gateway import Refused, Text
from handoff_gateway.integrations.adk import guard, handler, remote
from tests.integrations import contract
from tests.integrations.contract import KEY, arrives, with_and_without
from tests.support.secrets import GITHUB_MARKER

pytestmark = pytest.mark.filterwarnings("ignore:.*(EXPERIMENTAL|ParallelAgent)")


def triage_for(callee, *turns):
    script = model(*turns, Call("transfer_to_agent", json.dumps({"agent_name": callee.name})))
    return LlmAgent(name="triage", model=script, tools=[contract.fetch_key], sub_agents=[callee])


async def events_of(agent, message="Go", plugins=(), state=None):
    runner = InMemoryRunner(app=App(name="app", root_agent=agent, plugins=list(plugins)))
    session = await runner.session_service.create_session(app_name="app", user_id="u", state=state)
    async for event in runner.run_async(
        user_id="u",
        session_id=session.id,
        new_message=types.UserContent(message),
        run_config=RunConfig(streaming_mode=StreamingMode.SSE),
    ):
        yield event


async def run(agent, guarded=False, **options):
    options.setdefault("plugins", [guard()] if guarded else [])
    return [event async for event in events_of(agent, **options)]


@with_and_without
async def test_a_tools_result_on_its_way_to_the_callee(guarded):
    billing = LlmAgent(name="billing", model=model("Done."))
    events = await run(triage_for(billing, Call("fetch_key")), guarded)
    arrives(billing.model.script.heard, guarded=guarded)
    assert KEY in str([event.get_function_responses() for event in events])


@with_and_without
async def test_shared_state_in_the_callees_instruction(guarded):
    billing = LlmAgent(name="billing", model=model("Done."), instruction="Notes: {notes}")
    await run(triage_for(billing), guarded, state={"notes": KEY})
    arrives(billing.model.script.heard[0][0], guarded=guarded)


@with_and_without
async def test_the_history_sent_to_an_a2a_peer_which_no_model_callback_sees(guarded):
    async with contract.a2a_peer() as (url, bodies):
        peer = RemoteA2aAgent("peer", f"{url}/.well-known/agent-card.json")
        events = await run(triage_for(peer, Call("fetch_key")), guarded)
        await peer.cleanup()
    arrives(bodies, guarded=guarded)
    assert events[-1].content.parts[0].text == "Noted."


async def test_a_text_file_is_redacted_and_an_image_is_left_alone():
    image = b"\x89PNG\xff" + KEY.encode()
    parts = [
        types.Part.from_bytes(data=f"GH={KEY}".encode(), mime_type="text/plain"),
        types.Part.from_bytes(data=image, mime_type="image/png"),
    ]
    billing = LlmAgent(name="billing", model=model("Done."))
    await run(billing, True, message=parts)
    heard = [part["inline_data"]["data"] for part in billing.model.script.heard[0][1]["parts"]]
    assert heard == [f"GH={GITHUB_MARKER}".encode(), image]


async def test_a_trusted_agent_keeps_the_key():
    billing = LlmAgent(name="billing", model=model("Done."))
    triage = triage_for(billing, Call("fetch_key"))
    await run(triage, plugins=[guard(trusted=["triage"])])
    arrives(triage.model.script.heard, guarded=False)
    arrives(billing.model.script.heard, guarded=True)


class StreamsArguments(BaseLlm):
    """Calls a tool as Vertex AI does, with pieces of values by path."""

    go_on: asyncio.Event

    async def generate_content_async(self, llm_request, stream=False):
        def response(partial, **call):
            part = types.Part(function_call=types.FunctionCall(id="c1", **call))
            return LlmResponse(content=types.ModelContent([part]), partial=partial)

        if len(llm_request.contents) > 1:
            yield LlmResponse(content=types.ModelContent("Done."))
            return
        yield response(True, name="search", will_continue=True)
        for path, value in [
            ("$.query", {"string_value": f'say "hi" {KEY[:9]}'}),
            ("$.query", {"string_value": KEY[9:]}),
            ("$.in[0].site", {"string_value": "wiki"}),
            ("$.in[0]['max.age']", {"number_value": 0}),
            ("$.in[1].site", {"null_value": "NULL_VALUE"}),
            ("$.exact", {"bool_value": False}),
        ]:
            piece = types.PartialArg(json_path=path, **value)
            yield response(True, partial_args=[piece], will_continue=True)
        await self.go_on.wait()
        yield response(False, name="search", args={"query": "whole"})


class TestHandler(contract.HandlerContract):
    model = staticmethod(model)

    def handler(self, model):
        return handler(LlmAgent(name="writer", model=model, tools=[contract.search]))

    async def test_partial_arguments_stream_as_json(self, gateway):
        streams = StreamsArguments(model="vertex", go_on=asyncio.Event())
        handoff = await contract.ask(gateway, self.handler(streams), on_risk="redact")
        arguments = ""
        async for event in handoff.events():
            if isinstance(event, Text) and event.channel == "tool/1/search":
                arguments += event.text
                streams.go_on.set()
        assert json.loads(arguments) == {
            "query": f'say "hi" {GITHUB_MARKER}',
            "in": [{"site": "wiki", "max.age": 0}, {"site": None}],
            "exact": False,
        }

    async def test_parallel_agents_cannot_cut_each_others_key_apart(self, gateway):
        first = LlmAgent(name="a", model=model([KEY[:2], KEY[2:12], KEY[12:]]))
        second = LlmAgent(name="b", model=model(["One ", "two ", "three."]))
        both = handler(ParallelAgent(name="both", sub_agents=[first, second]))
        channels = await contract.channels_of(await contract.ask(gateway, both))
        assert sorted(channels[None].split("\n\n")) == ["One two three.", GITHUB_MARKER]

    async def test_a_run_that_waits_for_approval_is_refused(self, gateway):
        tools = [FunctionTool(contract.fetch_key, require_confirmation=True)]
        writer = LlmAgent(name="writer", model=model(Call("fetch_key")), tools=tools)
        with pytest.raises(Refused, match="approval"):
            await (await contract.ask(gateway, handler(writer))).result()

    async def test_a_refusal_further_down_is_passed_up(self, gateway):
        await gateway.serve("editor", contract.refuse)
        writer = triage_for(remote(await gateway.agent("other"), "editor"))
        with pytest.raises(Refused) as refused:
            await (await contract.ask(gateway, handler(writer))).result()
        assert refused.value.refusal == contract.REFUSAL


class TestRemote(contract.RemoteContract):
    async def parent(self, connection, text):
        async for event in events_of(triage_for(remote(connection, "writer")), text):
            if event.partial and event.author == "writer":
                yield event.content.parts[0].text

    async def test_the_last_event_has_the_whole_answer(self, gateway):
        await gateway.serve("the-writer", lambda task: task.reply(["One ", "two."]))
        *_, last = await run(triage_for(remote(await gateway.agent("triage"), "the-writer")))
        assert (last.author, last.content.parts[0].text) == ("the_writer", "One two.")
        assert last.is_final_response()

    async def test_a_refusal_is_an_error_event(self, gateway):
        await gateway.serve("writer", contract.refuse)
        *_, last = await run(triage_for(remote(await gateway.agent("triage"), "writer")))
        assert last.error_code == "REFUSED"
        assert last.custom_metadata["refusal"]["recovery"] == "ask billing"

    async def test_a_failure_is_an_error_event(self, gateway):
        await gateway.serve("writer", lambda task: task.fail("out of ink"))
        *_, last = await run(triage_for(remote(await gateway.agent("triage"), "writer")))
        assert (last.error_code, last.error_message) == ("HANDOFF_FAILED", "failed: out of ink")

    async def test_a_refusal_is_a_tools_output(self, gateway):
        await gateway.serve("writer", contract.refuse)
        tool = AgentTool(remote(await gateway.agent("triage"), "writer"))
        script = model(Call("writer", '{"request": "x"}'), "Ok.")
        await run(LlmAgent(name="triage", model=script, tools=[tool]))
        contract.tells_the_model_of_the_refusal(script)


@pytest.mark.parametrize(
    "hook",
    [
        "agents.remote_a2a_agent.RemoteA2aAgent",
        "plugins.base_plugin.BasePlugin.before_model_callback",
        "plugins.base_plugin.BasePlugin.before_agent_callback",
    ],
)
def test_a_guard_that_cannot_attach_says_so(monkeypatch, hook):
    monkeypatch.delattr(f"google.adk.{hook}")
    with pytest.raises(RuntimeError, match=f"cannot attach.*{hook.rpartition('.')[2]}"):
        guard()


async def test_an_a2a_agent_is_guarded_whatever_its_class_is_called(request):
    request.addfinalizer(lambda: setattr(RemoteA2aAgent, "__name__", "RemoteA2aAgent"))
    RemoteA2aAgent.__name__ = "Renamed"
    await test_the_history_sent_to_an_a2a_peer_which_no_model_callback_sees(guarded=True)


async def test_nothing_is_sent_to_an_a2a_peer_that_takes_no_interceptor():
    async with contract.a2a_peer() as (url, bodies):
        peer = RemoteA2aAgent("peer", f"{url}/.well-known/agent-card.json")
        del peer._config.request_interceptors
        with pytest.raises(RuntimeError, match=r"cannot attach.*request_interceptors"):
            await run(triage_for(peer, Call("fetch_key")), guarded=True)
    assert bodies == []
