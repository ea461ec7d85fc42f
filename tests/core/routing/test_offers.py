"""A handoff whose callee is waiting is offered by the commit that stores it."""

import asyncio

import pytest

from handoff_gateway.core import indexes
from handoff_gateway.core.peer import Peer
from handoff_gateway.core.routing import offers
from handoff_gateway.protocol import requests
from handoff_gateway.store.contract import Unavailable
from tests.support.gateway import eventually

CLAIMING = "/v1/ws?offers=claimed"


async def waiting_callee(gateway, claims=1):
    callee = await gateway.wire("writer", CLAIMING)
    for _ in range(claims):
        await callee.ask("claim")

    async def has_looked():
        return indexes.inbox("writer") in gateway.core.offers._empty

    await eventually(has_looked)
    return callee


async def hand_off(caller, handoff_id):
    await caller.send("open", id=handoff_id, to="writer", summary="Draft", mode="push", data=1)


async def test_opening_and_offering_are_one_commit(gateway):
    callee, caller = await waiting_callee(gateway), await gateway.wire("researcher")
    await hand_off(caller, "h1")
    await callee.expect("offer", id="h1", attempt=1)
    assert (await gateway.core.repository.current("h1")).version == 1


async def test_a_handoff_waits_for_a_look_at_the_inbox_that_is_under_way(gateway, monkeypatch):
    callee, caller = await gateway.wire("writer", CLAIMING), await gateway.wire("researcher")
    members, dispatch = gateway.core.store.members, gateway.core.routing.dispatch
    is_routed = asyncio.Event()

    async def slow_members(index, **bounds):
        if index == indexes.inbox("writer"):
            await is_routed.wait()
        return await members(index, **bounds)

    async def noted_dispatch(*arguments):
        proposal = await dispatch(*arguments)
        is_routed.set()
        return proposal

    monkeypatch.setattr(offers, "_SETTLE_S", 30)
    monkeypatch.setattr(gateway.core.store, "members", slow_members)
    monkeypatch.setattr(gateway.core.routing, "dispatch", noted_dispatch)
    await callee.ask("claim")
    await hand_off(caller, "h1")
    await callee.expect("offer", id="h1")
    assert (await gateway.core.repository.current("h1")).version == 1


async def test_a_handoff_does_not_wait_for_a_look_that_takes_too_long(gateway, monkeypatch):
    callee, caller = await gateway.wire("writer", CLAIMING), await gateway.wire("researcher")
    members, may_answer = gateway.core.store.members, asyncio.Event()

    async def stuck_members(index, **bounds):
        if index == indexes.inbox("writer"):
            await may_answer.wait()
        return await members(index, **bounds)

    monkeypatch.setattr(gateway.core.store, "members", stuck_members)
    await callee.ask("claim")
    await hand_off(caller, "h1")
    await caller.expect("opened", id="h1")
    may_answer.set()
    await callee.expect("offer", id="h1")
    assert (await gateway.core.repository.current("h1")).version == 2


async def test_a_handoff_that_overtakes_another_goes_through_the_inbox(gateway, monkeypatch):
    callee, caller = await waiting_callee(gateway), await gateway.wire("researcher")

    async def choose(handoff):
        if handoff.id == "slow":
            await asyncio.Event().wait()
        return "writer"

    monkeypatch.setattr(gateway.core.routing, "choose", choose)
    slow = requests.Open(id="slow", to="writer", summary="Draft")
    opening = asyncio.create_task(gateway.core.opener.open(Peer(agent="researcher"), slow))
    await hand_off(caller, "h1")
    await callee.expect("offer", id="h1")
    assert (await gateway.core.repository.current("h1")).version == 2
    opening.cancel()


@pytest.mark.parametrize("claims", [1, 3])
async def test_offers_keep_their_order_and_their_number(gateway, claims):
    callee, caller = await waiting_callee(gateway, claims), await gateway.wire("researcher")
    ids = [f"h{number}" for number in range(30)]

    async def open_all():
        for handoff_id in ids:
            await hand_off(caller, handoff_id)
            await caller.expect("opened", id=handoff_id)

    opening = asyncio.create_task(open_all())
    for number, handoff_id in enumerate(ids[:-1]):
        await callee.expect("offer", id=handoff_id)
        if number + claims < len(ids) - 1:
            await callee.send("claim")
    await opening
    assert await gateway.core.store.count(indexes.inbox("writer")) == [1]


@pytest.mark.parametrize("was_stored", [False, True])
async def test_a_commit_with_no_answer_loses_neither_claim_nor_offer(
    gateway, monkeypatch, was_stored
):
    callee, caller = await waiting_callee(gateway), await gateway.wire("researcher")
    commit = gateway.core.store.commit

    async def fail_once(changes):
        monkeypatch.setattr(gateway.core.store, "commit", commit)
        if was_stored:
            await commit(changes)
        raise Unavailable("no answer")

    monkeypatch.setattr(gateway.core.store, "commit", fail_once)
    await hand_off(caller, "h1")
    await caller.expect("error", code="store_unavailable")
    await hand_off(caller, "h1")
    await callee.expect("offer", id="h1")
    assert (await callee.ask("accept", id="h1"))["type"] == "accepted"
