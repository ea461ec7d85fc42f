import asyncio
import json

import jsonschema_rs
import pytest

from handoff_gateway import Cancelled, Failed, GatewayError, Refusal, Refused, Subtask
from tests.support.gateway import eventually


@pytest.mark.parametrize("parallel", [True, False])
async def test_results_come_in_order_and_a_failure_loses_no_other(gateway, parallel):
    async def square(task):
        number = task.params["n"]
        await asyncio.sleep(0.01 * (4 - number))
        if number == 2:
            raise ArithmeticError("unlucky")
        await task.reply(f"squaring {number}")
        task.params["n"] = "changed"
        return number**2

    await gateway.serve("worker", square)
    boss, live, params = await gateway.agent("boss"), {}, [{"n": n} for n in range(4)]
    subtasks = [Subtask("worker", "Square", params=each) for each in params]
    results = await boss.run_subtasks(
        [*subtasks, Subtask("nobody", "Square"), Subtask("worker", "Square", data=object())],
        parallel=parallel,
        on_text=live.__setitem__,
    )
    assert [each.result for each in results] == [0, 1, None, 9, None, None]
    assert [type(each.error) for each in results if not each.ok] == [
        Failed,
        GatewayError,
        TypeError,
    ]
    assert live == {0: "squaring 0", 1: "squaring 1", 3: "squaring 3"}
    assert params == [{"n": n} for n in range(4)]


async def test_agents_that_hand_off_to_each_other_without_end_are_stopped(start_gateway):
    gateway, agents = await start_gateway(limits={"delegation_depth": 4}), {}
    for name, other in (("ping", "pong"), ("pong", "ping")):

        async def pass_on(task, name=name, other=other):
            return await agents[name].run_subtask(other, "Your turn")

        agents[name] = await gateway.serve(name, pass_on)
    with pytest.raises(Refused) as raised:
        await (await gateway.agent("boss")).run_subtask("ping", "Begin")
    assert raised.value.refusal.kind == "budget"
    assert "boss -> ping -> pong -> ping -> pong -> ping" in raised.value.refusal.evidence


async def test_an_agent_may_delegate_to_itself_on_one_connection(gateway):
    async def count_down(task):
        number = int("".join([text async for text in task.text()]))
        below = await task.run_subtask("solo", "Count", stream=str(number - 1)) if number else None
        await task.reply(f"{number}{below.text if below else ''}")

    solo = await gateway.serve("solo", count_down)
    assert (await solo.run_subtask("solo", "Count", stream="3")).text == "3210"


async def test_cancellation_and_deadlines_pass_down(gateway):
    boss, middle = await gateway.agent("boss"), await gateway.agent("middle")
    worker = await gateway.agent("worker")
    parent = await boss.hand_off("middle", "Plan", timeout_s=100)
    task = await anext(middle.inbox())
    children = [await task.hand_off("worker", "Part", timeout_s=500) for _ in range(3)]
    grandchild = await (await anext(worker.inbox())).hand_off("boss", "Detail")
    assert (await grandchild.info()).deadline == (await parent.info()).deadline
    assert (await parent.info()).children == [child.id for child in children]

    await parent.cancel()
    for descendant in (*children, grandchild):
        with pytest.raises(Cancelled, match="parent_ended"):
            await descendant.result()
    with pytest.raises(GatewayError, match="the parent is cancelled"):
        await task.hand_off("worker", "Too late")


async def test_cancelling_the_coroutine_cancels_the_child(gateway):
    boss, worker = await gateway.agent("boss"), await gateway.agent("worker")
    running = asyncio.create_task(boss.run_subtasks([Subtask("worker", "Wait", id="child")]))
    await anext(worker.inbox())
    running.cancel()

    async def is_cancelled():
        return (await boss.inspect("child")).state == "cancelled"

    assert await eventually(is_cancelled)


async def test_a_child_holds_no_grant_that_its_parent_lacks(gateway):
    boss, middle = await gateway.agent("boss"), await gateway.agent("middle")
    await gateway.token("worker")
    inbox, tasks = middle.inbox(), []
    for key in ("output/boss/a", "output/boss/b"):
        await boss.hand_off("middle", "Plan", keys=[key])
        tasks.append(await anext(inbox))
        await tasks[-1].accept()
    await tasks[0].hand_off("worker", "Part", keys=["output/boss/a", "output/middle/own"])
    with pytest.raises(GatewayError, match="grant_denied"):
        await tasks[0].hand_off("worker", "Part", keys=["output/boss/b"])
    with pytest.raises(GatewayError, match="unknown_id"):
        await (await gateway.agent("worker")).hand_off("boss", "Pose", parent=tasks[0].id)


async def test_an_agent_as_a_tool(gateway):
    async def writer(task):
        if "poem" in task.summary:
            raise Refused(Refusal("scope", "prose only", "ask the poet"))
        await task.reply(task.text())

    await gateway.serve("writer", writer)
    tool = (await gateway.agent("boss")).as_tool("writer")
    arguments = {"objective": "Draft it", "context": "For engineers."}
    assert jsonschema_rs.is_valid(tool.parameters, arguments)
    assert not jsonschema_rs.is_valid(tool.parameters, {"context": "only"})
    assert (tool.name, await tool(**arguments)) == ("task_writer", "Draft it\n\nFor engineers.")
    assert await tool("word " * 300) == "word " * 300
    assert json.loads(await tool("A poem"))["refused"]["recovery"] == "ask the poet"
