"""Filters, and decisions that two operators make at once."""

import asyncio

import aiohttp
import pytest

from handoff_gateway.core import indexes
from handoff_gateway.store.contract import Delete, Remove
from tests.support.gateway import Pair, eventually
from tests.support.process import GatewayProcess
from tests.support.secrets import github_token


async def ids(node, **query):
    answer = await (await node.http("operator")).get("/v1/handoffs", params=query)
    return [each["id"] for each in (await answer.json())["handoffs"]]


async def info(node, handoff_id="h1"):
    return await node.core.operator.inspect("operator", handoff_id)


async def at_once(pair, *decisions):
    """One on each node. The answers, the successful one first."""
    sessions = [await node.http("operator") for node in pair]
    answers = await asyncio.gather(
        *(
            http.post(f"/v1/handoffs/h1/{action}", json=body)
            for http, (action, body) in zip(sessions, decisions, strict=True)
        )
    )
    return [(each.status, await each.json()) for each in sorted(answers, key=lambda a: a.status)]


async def dead_letter(start_pair, **options):
    pair = await start_pair(queues={"jobs": {"max_deliveries": 1}})
    caller, worker = await pair.near.wire("planner"), await pair.far.wire("worker")
    await caller.ask("open", id="h1", to="jobs", summary="Job", mode="pull", data=7, **options)
    await worker.send("claim", queue="jobs")
    await worker.until("offer")
    refusal = {"kind": "precondition", "evidence": "", "recovery": "", "disposition": "retryable"}
    await worker.ask("refuse", id="h1", refusal=refusal)
    assert (await info(pair.near)).waiting_for == "dead_letter"
    return pair, caller


async def test_two_releases_of_the_request_leave_the_reply_held(pair):
    caller, callee = await pair.accepted(on_risk="review")
    for wire in (caller, callee):
        await wire.send("chunk", id="h1", text=github_token(), reply=wire is callee)
        await wire.ask("end", id="h1", reply=wire is callee)
    release = "release", {"waiting_id": (await info(pair.near)).waiting_id}
    assert [status for status, _ in await at_once(pair, release, release)] == [200, 412]
    after = await info(pair.far)
    assert (after.request.in_review, after.reply.in_review) == (False, True)


async def test_of_many_decisions_across_two_workers_one_is_taken(
    start_gateway, redis_url, tmp_path
):
    node = await start_gateway(server={"store": redis_url})
    caller, callee = await Pair(node, node).accepted(on_risk="review")
    for wire in (caller, callee):
        await wire.send("chunk", id="h1", text=github_token(), reply=wire is callee)
        await wire.ask("end", id="h1", reply=wire is callee)
    workers = GatewayProcess(tmp_path / "workers", "--store", redis_url, "--workers", 2)
    with workers:
        headers = {"Authorization": f"Bearer {workers.operator_token}"}
        async with aiohttp.ClientSession(workers.url, headers=headers) as http:
            seen = {"waiting_id": "request-1"}
            releases = (http.post("/v1/handoffs/h1/release", json=seen) for _ in range(16))
            statuses = sorted(each.status for each in await asyncio.gather(*releases))
    assert statuses == [200, *[412] * 15]
    assert (await info(node)).waiting_id == "reply-1"


@pytest.mark.parametrize(
    "other, named",
    [
        (("retry", {}), True),
        (("retry", {}), False),
        (("reroute", {"to": "b"}), True),
        (("deny", {}), True),
    ],
)
async def test_an_expired_dead_letter_is_decided_once(start_pair, other, named):
    pair, caller = await dead_letter(start_pair, timeout_s=1)
    await caller.until("outcome")
    seen = {"waiting_id": (await info(pair.near)).waiting_id} if named else {}
    (won, answer), (lost, _) = await at_once(pair, ("retry", seen), (other[0], other[1] | seen))
    assert (won, lost in (409, 412)) == (200, True)
    assert set(await ids(pair.far)) == {"h1", answer["id"]}
    old = await info(pair.far)
    assert (old.waiting_for, old.retried_as or "h1") == (None, answer["id"])


async def test_a_retry_that_cannot_be_opened_leaves_the_dead_letter_to_be_denied(start_pair):
    pair, caller = await dead_letter(start_pair, timeout_s=1)
    await caller.until("outcome")
    operator = await pair.near.http("operator")
    await operator.delete(f"/v1/board/{(await info(pair.near)).request.pointer}")
    assert (await operator.post("/v1/handoffs/h1/retry")).status == 404
    assert (await operator.post("/v1/handoffs/h1/deny")).status == 200


@pytest.mark.parametrize("serves_a_queue, mode", [(False, "pointer"), (True, "pull")])
async def test_a_name_is_an_agents_unless_it_is_in_use_as_a_queues(
    start_pair, serves_a_queue, mode
):
    pair, caller = await dead_letter(start_pair)
    await pair.near.token("backup")
    if serves_a_queue:
        await caller.ask("open", id="h2", to="backup", summary="Job", mode="pull", data=1)
    await (await pair.near.http("operator")).post("/v1/handoffs/h1/reroute", json={"to": "backup"})
    assert (await info(pair.far)).envelope.mode == mode


async def test_a_filtered_page_is_full_or_the_last(start_pair):
    node = (await start_pair(routes={"writing": {"to": "offline"}})).near
    caller = await node.wire("planner")
    await node.token("offline")
    await caller.ask("open", id="old", to="writing", summary="Old")
    await caller.ask("cancel", id="old")
    await caller.ask("open", id="queued", to="jobs", summary="Job", mode="pull", data=1)
    for number in range(5):
        await caller.ask("open", id=f"new{number}", to="offline", summary="New")
        await caller.ask("fail", id=f"new{number}", message="No")
    assert await ids(node, agent="planner", state="cancelled", limit=2) == ["old"]
    assert await ids(node, agent="planner", state="offered", limit=2) == ["queued"]
    assert await ids(node, agent="offline", state="cancelled", limit=2) == ["old"]
    assert (await ids(node, agent="writing"), await ids(node, agent="jobs")) == (
        ["old"],
        ["queued"],
    )

    for _ in range(3):
        await node.core.store.commit(node.core.audit.note("other", "read", handoff="old"))
    page = await node.core.audit.query(agent="planner", handoff="old", limit=2)
    assert [record.action for record in page.records] == ["cancelled", "open"]


async def test_handoffs_from_before_an_index_are_added_to_it(gateway):
    caller, store = await gateway.wire("planner"), gateway.core.store
    await caller.ask("open", id="h1", to="jobs", summary="Job", mode="pull", data=1)
    await caller.ask("cancel", id="h1")
    (member,) = await store.members(indexes.ALL, limit=1)
    newer = indexes.party("jobs"), indexes.ended_with("jobs", "cancelled")
    await store.commit([Delete("backfilled/parties"), *(Remove(it, member) for it in newer)])
    assert await ids(gateway, agent="jobs") == []
    await gateway.restart()
    assert await eventually(lambda: ids(gateway, agent="jobs", state="cancelled")) == ["h1"]
