"""Past each limit comes a coded refusal, and other agents go on."""

import pytest

from handoff_gateway import GatewayError
from tests.support.gateway import eventually, text_of
from tests.support.secrets import github_token


async def opened(start_gateway, **limits):
    gateway = await start_gateway(limits=limits)
    await gateway.token("writer")
    caller = await gateway.wire("researcher")
    await caller.ask("open", id="h1", to="writer", summary="Draft")
    return gateway, caller


async def assert_others_can_work(gateway):
    other = await gateway.wire("other")
    assert (await other.ask("open", id="o1", to="writer", summary="Mine"))["type"] == "opened"


async def test_a_stream_over_its_size_is_halted_and_can_still_be_ended(start_gateway):
    gateway, caller = await opened(start_gateway, stream_chars=10)
    await caller.send("chunk", id="h1", text="123456 ")
    assert (await caller.ask("chunk", id="h1", text="7890 "))["code"] == "stream_too_large"
    await caller.ask("open", id="h1", to="writer", summary="Draft")
    await caller.ask("end", id="h1")
    assert (await caller.ask("get", key="output/researcher/h1"))["value"]["text"] == "123456 "
    await assert_others_can_work(gateway)


async def test_channels(start_gateway):
    _, caller = await opened(start_gateway, channels=2)
    answers = [await caller.ask("chunk", id="h1", channel=name, text="x") for name in "abc"]
    assert [answer.get("code") for answer in answers] == [None, None, "too_many_channels"]


async def test_open_handoffs(start_gateway):
    gateway, caller = await opened(start_gateway, open_handoffs_per_agent=1)
    second = {"id": "h2", "to": "writer", "summary": "More"}
    refusal = await caller.ask("open", **second)
    assert (refusal["code"], refusal["retryable"]) == ("too_many_handoffs", True)
    await assert_others_can_work(gateway)
    await caller.ask("cancel", id="h1")
    assert (await caller.ask("open", **second))["type"] == "opened"


async def test_envelope_size(start_gateway):
    _, caller = await opened(start_gateway, envelope_bytes=100)
    refusal = await caller.ask("open", id="h2", to="writer", summary="Big", facts=["x " * 60])
    assert refusal["code"] == "frame_too_large"
    assert "`data`" in refusal["message"]


async def test_connections(start_gateway):
    gateway, _ = await opened(start_gateway, connections_per_agent=1)
    with pytest.raises(GatewayError, match="too_many_connections"):
        await gateway.agent("researcher")
    await assert_others_can_work(gateway)


async def test_request_rate(start_gateway):
    gateway, caller = await opened(start_gateway, requests_per_second_per_agent=5)
    for _ in range(100):
        await caller.send("agents")
    assert (await caller.until("error"))[-1]["code"] == "rate_limited"
    await assert_others_can_work(gateway)


@pytest.mark.parametrize("limit", ["buffered_bytes", "buffered_bytes_per_agent"])
async def test_text_behind_a_cutover_is_bounded_and_given_back(start_gateway, limit):
    gateway, caller = await opened(start_gateway, **{limit: 5000})
    await caller.ask("chunk", id="h1", text=f"{github_token()} ")
    answers = [await caller.ask("chunk", id="h1", text="word " * 200) for _ in range(5)]
    assert next(each["code"] for each in answers if "code" in each) == "overloaded"
    await assert_others_can_work(gateway)
    await caller.ask("cancel", id="h1")

    async def is_empty():
        return gateway.core.quotas.buffered == 0

    assert await eventually(is_empty)


async def test_a_frame_far_over_the_limit_closes_only_its_connection(start_gateway):
    gateway, caller = await opened(start_gateway, frame_bytes=1000)
    await caller.send("chunk", id="h1", text="x" * (1 << 20))
    await caller.socket.wait_closed()
    assert caller.socket.close_code in (1006, 1009)
    await assert_others_can_work(gateway)


async def test_a_burst_that_fills_the_lanes_is_slowed_and_not_lost(gateway):
    await gateway.token("writer")
    caller = await gateway.wire("researcher")
    for number in range(600):
        await caller.send("open", id=f"h{number}", to="writer", summary="Draft")
        await caller.send("chunk", id=f"h{number}", text=f"number {number} " * 400)
        await caller.send("end", id=f"h{number}")
    ended = {(await caller.until("end"))[-1]["id"] for _ in range(600)}
    assert len(ended) == 600
    await caller.send("resume", id="h599")
    assert text_of(await caller.until("end")) == "number 599 " * 400


async def test_retention_removes_old_handoffs_with_all_that_they_stored(start_pair):
    pair = await start_pair(retention={"handoffs_s": 0.001, "audit_s": 0.001})
    caller, callee = await pair.accepted()
    await caller.send("chunk", id="h1", text="soon gone")
    await caller.ask("end", id="h1")
    await caller.ask("open", id="h2", to="writer", summary="Unfinished")
    await callee.ask("complete", id="h1")
    core = pair.near.core

    async def is_gone():
        await core.maintenance.apply_retention()
        return (await caller.ask("inspect", id="h1")).get("code") == "unknown_id"

    await eventually(is_gone)
    assert await core.store.read("log/h1/request", 0, 10) == []
    assert await core.store.count("handoffs", "keys", "grants/writer", "ended") == [1, 0, 0, 0]
    assert (await caller.ask("open", id="h1", to="writer", summary="Anew"))["type"] == "opened"
