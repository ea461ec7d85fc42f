"""Push, pointer and pull, grants, review, and threads."""

import asyncio
import random
from collections import Counter

import pytest

from handoff_gateway import Failed, GatewayError, TimedOut, connect
from tests.support.gateway import eventually, text_of
from tests.support.secrets import GITHUB_MARKER, github_token

TOKEN = github_token()
POINTER = "output/researcher/h1"


async def deliver(pair, **envelope):
    callee, caller = await pair.far.wire("writer"), await pair.near.wire("researcher")
    await caller.ask("open", id="h1", to="writer", summary="Draft", **envelope)
    offer = await callee.expect("offer")
    assert "data" not in offer
    return callee, offer, await callee.ask("accept", id="h1")


async def test_push_brings_data_in_accepted(pair):
    _, _, accepted = await deliver(pair, mode="push", data={"rows": [1, 2]})
    assert accepted["data"] == {"rows": [1, 2]}


async def test_push_brings_a_pointer_when_there_is_risk(pair):
    callee, _, accepted = await deliver(pair, mode="push", data={"note": TOKEN})
    assert ("data" in accepted, accepted["pointer"]) == (False, POINTER)
    assert (await callee.ask("get", key=POINTER))["value"] == {"note": GITHUB_MARKER}


async def test_pointer_brings_a_key(pair):
    callee, offer, _ = await deliver(pair, mode="pointer", data=[1, 2])
    assert (await callee.ask("get", key=offer["pointer"]))["value"] == [1, 2]


async def test_every_string_of_the_envelope_is_scanned(pair):
    fields = {"done": [TOKEN], "todo": [TOKEN], "facts": {TOKEN: 1}, "params": {"a": [TOKEN]}}
    _, offer, _ = await deliver(pair, **fields)
    assert str({name: offer[name] for name in fields}) == str(fields).replace(TOKEN, GITHUB_MARKER)


async def test_block_fails_data_before_it_is_stored_or_offered(gateway):
    await gateway.token("writer")
    caller = await gateway.agent("researcher")
    handoff = await caller.hand_off("writer", "Draft", data=TOKEN, on_risk="block")
    with pytest.raises(Failed, match="blocked"):
        await handoff.result()
    assert [entry async for entry in caller.board.list()] == []


async def test_keys_grant_just_those_entries_and_only_the_callers_own(pair):
    caller, callee = await pair.near.agent("researcher"), await pair.far.agent("writer")
    for name in ("given", "given/not", "other"):
        await caller.board.put(f"output/researcher/{name}", name)
    with pytest.raises(GatewayError, match="grant_denied"):
        await caller.hand_off("writer", "Draft", id="h1", keys=["output/stranger/x"])
    await caller.hand_off("writer", "Draft", id="h1", keys=["output/researcher/given"])
    task = await anext(callee.inbox())
    await task.accept()
    assert (await callee.board.get(task.keys[0])).value == "given"
    for name in ("given/not", "other"):
        with pytest.raises(GatewayError, match="forbidden"):
            await callee.board.get(f"output/researcher/{name}")


async def test_the_floor_bounds_what_a_sender_may_choose(start_gateway):
    gateway = await start_gateway(routes={"writer": {"risk_floor": "block"}})
    caller = await gateway.agent("researcher")
    with pytest.raises(GatewayError, match="below_risk_floor"):
        await caller.hand_off("writer", "Draft", on_risk="cutover")
    with pytest.raises(Failed, match="blocked"):
        await (await caller.hand_off("writer", "Draft", stream=TOKEN)).result()


async def in_review(pair, **envelope):
    caller, callee = await pair.accepted(on_risk="review", **envelope)
    await caller.send("chunk", id="h1", text=f"use {TOKEN} now")
    await caller.ask("end", id="h1")
    assert text_of(await callee.until("cutover")) == "use ghp_"
    await callee.send("get", key=POINTER)
    await callee.expect("error", code="forbidden")
    return callee, await pair.near.agent("operator")


async def test_review_holds_the_end_and_the_entry_until_release(pair):
    callee, operator = await in_review(pair)
    assert (await operator.inspect("h1")).waiting_for == "review"
    await operator.decide("h1", "release")
    await callee.expect("end", pointer=POINTER)
    assert (await callee.ask("get", key=POINTER))["value"]["text"] == f"use {GITHUB_MARKER} now"


@pytest.mark.parametrize("state", ["failed", "timed_out"])
async def test_a_review_that_is_denied_or_times_out_never_opens_the_entry(pair, state):
    callee, operator = await in_review(pair, timeout_s=2 if state == "timed_out" else 600)
    if state == "failed":
        await operator.decide("h1", "deny")
    await callee.expect("outcome", state=state)
    assert (await callee.ask("get", key=POINTER))["code"] == "forbidden"


async def test_a_completion_waits_for_the_review_of_its_reply(pair):
    caller, callee = await pair.accepted(on_risk="review")
    await callee.send("chunk", id="h1", reply=True, text=TOKEN)
    await callee.ask("complete", id="h1", result="done")
    await caller.until("cutover")
    assert (await caller.ask("inspect", id="h1"))["result"] is None
    await (await pair.far.agent("operator")).decide("h1", "release")
    await caller.expect("end", reply=True)
    await caller.expect("outcome", state="completed", result="done")


async def test_data_in_review_is_not_offered_until_release(pair):
    callee, caller = await pair.far.wire("writer"), await pair.near.agent("researcher")
    await caller.hand_off("writer", "Draft", id="h1", data=TOKEN, on_risk="review")
    await callee.send("accept", id="h1")
    await callee.expect("error", code="unknown_id")
    await (await pair.near.agent("operator")).decide("h1", "release")
    await callee.expect("offer", id="h1")


async def test_a_queue_is_first_in_first_out_bounded_and_durable(start_pair):
    pair = await start_pair(queues={"jobs": {"capacity": 3}})
    caller = await pair.near.agent("researcher")
    for number in range(3):
        await caller.hand_off("jobs", "Job", mode="pull", data=number)
    with pytest.raises(GatewayError, match="queue_full"):
        await caller.hand_off("jobs", "Job", id="extra", mode="pull", data=3)
    assert len([entry async for entry in caller.board.list()]) == 3
    await pair.restart()

    inbox, order = (await pair.far.agent("worker")).inbox(queue="jobs"), []
    for _ in range(3):
        task = await anext(inbox)
        await task.complete()
        order.append(task.data)
    assert order == [0, 1, 2]


async def test_only_a_queues_workers_may_claim(start_gateway):
    gateway = await start_gateway(queues={"jobs": {"workers": ["worker-*"]}})
    with pytest.raises(GatewayError, match="forbidden"):
        await anext((await gateway.agent("stranger")).inbox(queue="jobs"))


async def test_an_expired_lease_redelivers_and_a_late_completion_is_superseded(pair):
    caller = await pair.near.agent("researcher")
    handoff = await caller.hand_off("jobs", "Job", id="h1", mode="pull", data=1)
    slow, fresh = await pair.near.wire("worker"), await pair.far.wire("worker")
    await slow.send("claim", queue="jobs", lease_s=0.3)
    await slow.expect("offer", attempt=1, lease_s=0.3, pointer=POINTER)
    await slow.send("accept", id="h1")
    await fresh.send("claim", queue="jobs")
    await fresh.expect("offer", attempt=2)
    await fresh.ask("accept", id="h1")

    for move in ("complete", "renew", "accept"):
        assert (await slow.ask(move, id="h1"))["code"] == "superseded"
    await fresh.send("complete", id="h1", result="fresh")
    assert await handoff.result() == "fresh"
    assert (await slow.ask("complete", id="h1", attempt=1))["code"] == "superseded"
    assert [each.ending for each in (await handoff.info()).attempts] == [
        "lease_expired",
        "completed",
    ]


async def test_the_sdk_renews_a_lease(gateway):
    await gateway.serve(
        "worker", lambda task: asyncio.sleep(2.5, "done"), queue="jobs", lease_s=1.5
    )
    handoff = await (await gateway.agent("researcher")).hand_off("jobs", "Job", mode="pull")
    assert await handoff.result() == "done"
    assert len((await handoff.info()).attempts) == 1


@pytest.mark.parametrize("timed_out", [False, True])
async def test_a_dead_letter_waits_for_an_operators_retry(start_pair, timed_out):
    pair = await start_pair(queues={"jobs": {"max_deliveries": 2, "lease_s": 0.02}})
    caller, operator = await pair.near.agent("researcher"), await pair.far.agent("operator")
    timeout_s = 1.5 if timed_out else 600
    handoff = await caller.hand_off("jobs", "Job", mode="pull", data=7, timeout_s=timeout_s)
    stuck = await pair.far.wire("stuck")
    for _ in range(2):
        await stuck.send("claim", queue="jobs")

    async def is_dead():
        return (await handoff.info()).waiting_for == "dead_letter"

    await eventually(is_dead)
    if timed_out:
        with pytest.raises(TimedOut):
            await handoff.result()
    retried = await operator.decide(handoff.id, "retry")
    task = await anext((await pair.near.agent("worker")).inbox(queue="jobs", lease_s=30))
    await task.complete()
    assert (task.id, task.data, task.id == handoff.id) == (retried.id, 7, not timed_out)
    assert (await handoff.info()).waiting_for is None


async def test_a_thousand_tasks_over_dying_workers_are_each_completed_once(start_pair):
    pair = await start_pair(limits={"grace_s": 0.05}, queues={"jobs": {"max_deliveries": 20}})
    caller, token = await pair.near.agent("researcher"), await pair.near.token("worker")
    chance, completed, deaths = random.Random(4), Counter(), 0

    async def work(node):
        nonlocal deaths
        while True:
            async with connect(node.url, token=token) as agent:
                async for task in agent.inbox(queue="jobs"):
                    if chance.random() < 0.03:
                        break
                    await task.accept()
                    if chance.random() < 0.03:
                        break
                    await task.complete(task.data)
                    completed[task.data] += 1
                agent._transport.current._socket.transport.abort()
                deaths += 1

    workers = [asyncio.create_task(work(node)) for node in pair * 3]
    handoffs = await asyncio.gather(
        *(caller.hand_off("jobs", "Job", mode="pull", data=number) for number in range(1000))
    )
    assert [await handoff.result() for handoff in handoffs] == list(range(1000))

    async def all_counted():
        return completed.total() >= 1000

    await eventually(all_counted)
    for worker in workers:
        worker.cancel()
    await asyncio.gather(*workers, return_exceptions=True)
    assert completed == Counter(range(1000))
    assert deaths > 20


async def test_a_thread_keeps_history_and_other_calls_start_with_none(pair):
    async def remember(task):
        await task.reply(f"re: {task.summary}")
        return [[turn.summary, turn.request, turn.reply] for turn in task.history]

    await pair.far.serve("writer", remember)
    caller, other = await pair.near.agent("researcher"), await pair.near.agent("other")
    await caller.run_subtask("writer", "one", data="first", thread="t")
    second = await caller.run_subtask("writer", "two", thread="t")
    assert second.result == [["one", "first", "re: one"]]
    assert (await caller.run_subtask("writer", "three")).result == []
    assert (await other.run_subtask("writer", "four", thread="t")).result == []
