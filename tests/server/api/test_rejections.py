"""A lost `password=` would free its value, so a rejected chunk stops its stream."""

import gc

import pytest

from tests.server.api.clients import accepted, client
from tests.support.gateway import eventually

CHUNK = "/v1/handoffs/h1/chunk"


@pytest.mark.parametrize(
    ("body", "status", "code"),
    [
        (b'{"text": "password=', 400, "bad_json"),
        (b'{"text": "password=\xff"}', 400, "bad_json"),
        (b'["password="]', 400, "bad_request"),
        (b'{"txet": "password="}', 400, "bad_request"),
        (b'{"text": "password=", "seq": 9}', 409, "seq_gap"),
        (b'{"text": "password=", "reply": true}', 403, "forbidden"),
        (b'{"text": "%b password="}' % (b"x" * 2000), 413, "frame_too_large"),
    ],
    ids=range(7),
)
async def test_no_more_is_taken_until_the_writer_resumes(start_gateway, body, status, code):
    node = await start_gateway(limits={"frame_bytes": 1024})
    caller, _ = await accepted(node, node)
    await caller.do("chunk", text="Log in with ")
    error = await caller.call("POST", CHUNK, status, data=body)
    assert error["code"] == code
    assert "password" not in error["message"]
    assert (await caller.do("chunk", 409, text="its value"))["code"] == "resume_required"
    assert (await caller.do("end", 409))["code"] == "resume_required"
    assert (await caller.open(200))["next_seq"] == 2
    await caller.do("chunk", text="a password", seq=2)


async def test_a_rejected_first_chunk_of_a_reply_is_not_forgotten(gateway):
    caller, callee = await client(gateway, "researcher"), await client(gateway, "writer")
    await caller.open(mode="push", data=1)
    await callee.do("accept")
    await callee.call("POST", CHUNK, 400, data=b"{")
    gc.collect()
    assert (await callee.do("chunk", 409, text="value", reply=True))["code"] == "resume_required"
    await callee.do("accept")
    await callee.do("chunk", text="again", reply=True)


async def test_a_chunk_that_another_node_rejected_stops_the_stream(start_gateway, redis_url):
    near, far = [await start_gateway(server={"store": redis_url}) for _ in range(2)]
    caller, _ = await accepted(near, far)
    await (await client(far, "researcher")).do("chunk", 409, text="password=")

    async def is_stopped():
        async with caller.session.post(CHUNK, json={"text": ""}) as response:
            return response.status == 409

    await eventually(is_stopped)


async def test_a_stranger_cannot_stop_a_stream(gateway):
    caller, _ = await accepted(gateway, gateway)
    await (await client(gateway, "stranger")).call("POST", CHUNK, 400, data=b"{")
    await (await client(gateway, None)).call("POST", CHUNK, 401, data=b"{")
    await caller.do("chunk", text="still open")


@pytest.mark.parametrize(
    ("action", "fields"),
    [
        ("chunk", {"text": "blue-heron-42 ", "reply": True}),
        ("complete", {"result": "blue-heron-42"}),
        ("fail", {"message": "blue-heron-42"}),
        ("refuse", {"refusal": {"kind": "scope", "evidence": "blue-heron-42"}}),
    ],
)
async def test_declared_values_are_asked_for_again_after_a_restart(gateway, action, fields):
    caller, callee = await accepted(gateway, gateway)
    await callee.do("accept", secrets=["blue-heron-42"])
    await gateway.restart()
    assert (await callee.do(action, 409, **fields))["code"] == "resume_required"
    await callee.do("accept", secrets=["blue-heron-42"])
    await callee.do(action, **fields)
    if action == "chunk":
        await callee.do("complete")
    assert "heron" not in str(await (await caller.events()).all())
