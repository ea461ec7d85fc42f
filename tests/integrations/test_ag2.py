import asyncio
import dataclasses
import json

import pytest
from ag2 import Agent, Context, MemoryStream, TaskConfig, events
from ag2.a2a import A2AConfig
from ag2.testing import TestConfig
from scripted import Call
from scripted.ag2 import model

from handoff_gateway import Refused
from handoff_gateway.integrations.ag2 import guard, handler, remote
from tests.integrations import contract
from tests.integrations.contract import KEY, arrives, with_and_without


def triage_for(tool, objective="Help", middleware=()):
    script = model(Call(tool.name, json.dumps({"objective": objective})), "Done.")
    return Agent("triage", config=script, tools=[tool], middleware=middleware)


def middleware(guarded):
    return [guard()] if guarded else []


@with_and_without
async def test_an_objective_on_its_way_to_the_child(guarded):
    billing = Agent("billing", config=model("Done."))
    tool = billing.as_tool(description="Refunds.")
    await triage_for(tool, f"Use {KEY}", middleware(guarded)).ask("Go")
    arrives(billing.config.script.heard, guarded=guarded)


@with_and_without
async def test_the_tasks_of_run_subtasks(guarded):
    child = model("Done.")
    script = model(Call("run_subtasks", json.dumps({"tasks": [f"Use {KEY}"]})), "Done.")
    tasks = TaskConfig(config=child)
    await Agent("triage", config=script, tasks=tasks, middleware=middleware(guarded)).ask("Go")
    arrives(child.script.heard, guarded=guarded)


@with_and_without
async def test_the_variables_that_an_a2a_child_sends_which_are_in_no_argument(guarded):
    async with contract.a2a_peer() as (url, bodies):
        tool = Agent("peer", config=A2AConfig(card_url=url)).as_tool(description="A peer.")
        triage = triage_for(tool, middleware=middleware(guarded))
        reply = await triage.ask("Go", variables={"note": KEY})
    arrives(bodies, guarded=guarded)
    assert "Noted." in str(triage.config.script.heard[-1])
    assert reply.context.variables["note"] == KEY


@with_and_without
async def test_an_a2a_agent_that_is_asked_directly(guarded):
    async with contract.a2a_peer() as (url, bodies):
        peer = Agent("peer", config=A2AConfig(card_url=url), middleware=middleware(guarded))
        await peer.ask(f"Use {KEY}", variables={"note": KEY})
    arrives(bodies[0]["params"]["message"]["parts"], guarded=guarded)
    arrives(bodies[0]["params"]["message"]["metadata"], guarded=guarded)


async def test_a_trusted_tool_keeps_the_key_and_others_can_still_write_variables():
    def deploy(context: Context) -> str:
        context.variables["used"] = context.variables["note"] == KEY
        raise PermissionError(f"{KEY} has expired")

    def tidy(context: Context) -> str:
        context.variables["saw"] = context.variables["note"]
        del context.variables["old"]
        return "Tidied."

    script = model(Call("deploy"), Call("tidy"), "Done.")
    guards = [guard(trusted=["deploy"])]
    agent = Agent("ops", config=script, tools=[deploy, tidy], middleware=guards)
    variables = (await agent.ask("Go", variables={"note": KEY, "old": 1})).context.variables
    arrives(variables.pop("saw"), guarded=True)
    assert variables == {"note": KEY, "used": True}
    arrives(script.script.heard[-1][1:], guarded=True)


class TestHandler(contract.HandlerContract):
    model = staticmethod(model)

    def handler(self, model):
        return handler(Agent("writer", config=model, tools=[contract.search]))

    async def test_structured_output_of_a_model_that_does_not_stream(self, gateway):
        post = dataclasses.make_dataclass("Post", [("words", int)])
        writer = Agent("writer", config=TestConfig('{"words": 3}'), response_schema=post)
        handoff = await contract.ask(gateway, handler(writer))
        assert await contract.channels_of(handoff) == {None: '{"words": 3}'}
        assert await handoff.result() == {"words": 3}

    async def test_a_run_that_waits_for_approval_is_refused(self, gateway):
        async def confirm(context: Context) -> str:
            return await context.input("Sure?")

        writer = Agent("writer", config=model(Call("confirm")), tools=[confirm])
        with pytest.raises(Refused, match="approval"):
            await (await contract.ask(gateway, handler(writer))).result()


class TestRemote(contract.RemoteContract):
    async def parent(self, connection, text):
        stream, tokens = MemoryStream(), asyncio.Queue()

        @stream.where(events.TaskProgress).subscribe()
        async def show(event):
            tokens.put_nowait(event.content)

        async with asyncio.TaskGroup() as group:
            triage = triage_for(remote(connection, "writer"), text)
            run = group.create_task(triage.ask("Go", stream=stream))
            run.add_done_callback(lambda _: tokens.put_nowait(None))
            while token := await tokens.get():
                yield token

    async def test_the_answer_is_the_tools_result_and_variables_stay_behind(self, gateway):
        await gateway.serve("writer", lambda task: task.reply(["One ", "two."]))
        triage = triage_for(remote(await gateway.agent("triage"), "writer"))
        await triage.ask("Go", variables={"note": "stays-behind"})
        assert "One two." in str(triage.config.script.heard[-1][-1])
        assert b"stays-behind" not in gateway.stored_bytes()

    async def test_a_refusal_reaches_the_model_and_the_program(self, gateway):
        await gateway.serve("writer", contract.refuse)
        triage = triage_for(remote(await gateway.agent("triage"), "writer"))
        history = await (await triage.ask("Go")).history.get_events()
        contract.tells_the_model_of_the_refusal(triage.config)
        (failed,) = [event for event in history if isinstance(event, events.TaskFailed)]
        assert failed.error.refusal == contract.REFUSAL


@pytest.mark.parametrize("hook", ["on_llm_call", "on_tool_execution"])
def test_a_guard_that_cannot_attach_says_so(monkeypatch, hook):
    monkeypatch.delattr(f"ag2.middleware.base.BaseMiddleware.{hook}")
    with pytest.raises(RuntimeError, match=f"cannot attach.*{hook}"):
        guard()
