import asyncio

from tests.server.api.clients import client
from tests.support.gateway import eventually


async def test_an_offer_is_made_again_when_its_listener_leaves(pair):
    caller, callee = await client(pair.near, "researcher"), await client(pair.far, "writer")
    first = await callee.events("/v1/inbox")
    await first.expect("hello", agent="writer")
    await caller.open(mode="push", data={"n": 1})
    await first.expect("offer", id="h1", attempt=1)
    first.drop()
    second = await callee.events("/v1/inbox")
    await second.until("offer", id="h1", attempt=2)
    assert (await callee.do("accept", attempt=2))["data"] == {"n": 1}
    await caller.open(id="h2")
    await second.expect("offer", id="h2")
    second.drop()
    await callee.do("complete", attempt=2)


async def test_a_poll_waits_for_an_offer(pair):
    caller, callee = await client(pair.near, "researcher"), await client(pair.far, "writer")
    await callee.claim(204, wait_s=0)
    polling = asyncio.create_task(callee.claim())
    await caller.open()
    assert (await polling)["from"] == "researcher"
    await caller.open(id="h2")
    assert (await callee.claim(wait_s=0))["id"] == "h2"


async def test_a_claimed_offer_that_is_not_answered_is_made_again(pair):
    caller, callee = await client(pair.near, "researcher"), await client(pair.far, "writer")
    await caller.open()
    assert (await callee.claim(lease_s=0.05))["attempt"] == 1
    assert (await callee.claim())["attempt"] == 2
    await pair.restart()
    assert (await callee.claim())["attempt"] == 3


async def test_a_late_worker_of_the_same_agent_is_fenced(pair):
    caller, worker = await client(pair.near, "researcher"), await client(pair.far, "worker")
    await caller.open(to="jobs", mode="pull", data=7)
    assert (await worker.claim(queue="jobs", lease_s=0.05))["attempt"] == 1
    offer = await worker.claim(queue="jobs")
    assert (offer["attempt"], offer["lease_s"]) == (2, 30)
    await worker.do("renew", attempt=2)
    await worker.do("accept", attempt=2)
    assert (await worker.get(f"/v1/board/{offer['pointer']}"))["value"] == 7
    assert (await worker.do("complete", 409, attempt=1))["code"] == "superseded"
    assert "`attempt`" in (await worker.do("complete", 400))["message"]
    await worker.do("complete?attempt=2", result="fresh")
    assert (await caller.get("/v1/handoffs/h1"))["result"] == "fresh"


async def test_a_poll_whose_client_has_left_takes_nothing(gateway):
    caller, worker = await client(gateway, "researcher"), await client(gateway, "worker")

    async def is_polling():
        return "worker" in gateway.core.directory.connections

    async def has_left():
        return not await is_polling()

    polling = asyncio.create_task(worker.claim(queue="jobs", wait_s=60))
    await eventually(is_polling)
    polling.cancel()
    await eventually(has_left)
    await caller.open(to="jobs", mode="pull")
    assert (await worker.claim(queue="jobs"))["attempt"] == 1


async def test_each_task_goes_to_one_of_many_polls(pair):
    caller = await client(pair.near, "researcher")
    workers = [await client(node, "worker") for node in pair]
    polls = asyncio.gather(*(worker.claim(queue="jobs") for worker in workers * 10))
    for number in range(20):
        await caller.open(id=f"t{number}", to="jobs", mode="pull")
    assert len({offer["id"] for offer in await polls}) == 20


async def test_bids(start_pair):
    route = {"by": "bids", "candidates": ["ann", "bob", "cat"], "bid_deadline_s": 20}
    pair = await start_pair(routes={"any": route})
    bidders = {name: await client(pair.far, name) for name in route["candidates"]}
    inboxes = {name: await bidder.events("/v1/inbox") for name, bidder in bidders.items()}
    caller = await client(pair.near, "researcher")

    async def all_online():
        return sum(each["online"] for each in (await caller.get("/v1/agents"))["agents"]) == 3

    await eventually(all_online)
    opening = asyncio.create_task(caller.open(to="any"))
    for name, score in {"ann": 1, "bob": 2, "cat": None}.items():
        await inboxes[name].until("bid_request", summary="Draft")
        await bidders[name].do("propose", score=score)
    await opening
    await inboxes["bob"].expect("offer", id="h1")
