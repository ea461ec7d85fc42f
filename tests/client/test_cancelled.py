"""A handoff that its caller has given up does not keep a callee busy."""

import asyncio

import pytest

from handoff_gateway.core.operations.opening import Opener


async def outcome(callee):
    return (await callee.until("outcome"))[-1]["state"]


async def test_hand_off_is_cancelled_before_its_answer(gateway, monkeypatch):
    stored, answer, open_handoff = asyncio.Event(), asyncio.Event(), Opener.open

    async def slowly(*args):
        opening = await open_handoff(*args)
        stored.set()
        await answer.wait()
        return opening

    monkeypatch.setattr(Opener, "open", slowly)
    callee, caller = await gateway.wire("writer"), await gateway.agent("researcher")
    handing = asyncio.create_task(caller.hand_off("writer", "Draft"))
    await stored.wait()
    await callee.expect("offer")
    handing.cancel()
    with pytest.raises(asyncio.CancelledError):
        await handing
    answer.set()
    assert await outcome(callee) == "cancelled"


async def test_a_source_raises_cancelled_error(gateway):
    offered = asyncio.Event()

    async def tokens():
        yield "Some "
        await offered.wait()
        raise asyncio.CancelledError

    callee, caller = await gateway.wire("writer"), await gateway.agent("researcher")
    handoff = await caller.hand_off("writer", "Draft", stream=tokens())
    await callee.expect("offer")
    offered.set()
    assert await outcome(callee) == "cancelled"
    assert (await caller.inspect(handoff.id)).state == "cancelled"
