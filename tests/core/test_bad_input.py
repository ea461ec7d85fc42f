"""Each bad frame gets a coded error that does not echo it, and other handoffs go on."""

import json

import pytest

from tests.support.gateway import text_of
from tests.support.secrets import github_token, leaks, random_text

TOKEN = github_token()
DEEP = "[" * 30000 + "]" * 30000
OPEN = {"type": "open", "id": "h2", "to": "writer", "summary": "Draft"}


def nested(depth):
    return json.loads("[" * depth + "]" * depth)


BAD_FRAMES = {
    "not JSON": (f"use {TOKEN}", "bad_json"),
    "cut short": ('{"type":"open","summary":"' + TOKEN, "bad_json"),
    "not finite": ('{"type":"put","key":"output/researcher/a","value":NaN}', "bad_json"),
    "not an object": (json.dumps([TOKEN]), "bad_request"),
    "no type": ({"note": TOKEN}, "bad_request"),
    "unknown type": ({"type": TOKEN}, "unknown_type"),
    "unknown id": ({"type": "cancel", "id": TOKEN}, "unknown_id"),
    "missing field": ({"type": "open", "id": "h2"}, "bad_request"),
    "wrong type": ({**OPEN, "timeout_s": TOKEN}, "bad_request"),
    "wrong choice": ({**OPEN, "on_risk": TOKEN}, "bad_request"),
    "binary": (TOKEN.encode(), "binary_frame"),
    "oversized": ({**OPEN, "summary": TOKEN * 2000}, "frame_too_large"),
    "secret as id": ({**OPEN, "id": TOKEN}, "bad_name"),
    "secret as callee": ({**OPEN, "to": TOKEN}, "bad_name"),
    "secret as key": ({"type": "get", "key": f"output/researcher/{TOKEN}"}, "bad_key"),
    "path as id": ({**OPEN, "id": "../h1"}, "bad_name"),
    "unknown route": ({**OPEN, "to": "nobody"}, "unknown_route"),
    "long summary": ({**OPEN, "summary": "word " * 201}, "summary_too_long"),
    "data in a stream": ({**OPEN, "data": TOKEN}, "bad_request"),
    "short secret": ({**OPEN, "secrets": ["abc"]}, "bad_request"),
    "deep": ({**OPEN, "facts": nested(80)}, "too_deep"),
    "deeper than a stack": ('{"type":"put","key":"k","value":' + "[" * 30000, "too_deep"),
    "past the recursion limit": ('{"type":"put","key":"k","value":' + "[" * 1200, "too_deep"),
    "deep and closed": (
        '{"type":"put","key":"output/researcher/a","value":' + DEEP + "}",
        "too_deep",
    ),
    "brackets in a string": (
        '{"type":"put","key":"k","value":"\\"' + DEEP[:5000] + '",',
        "bad_json",
    ),
    "taken id": ({**OPEN, "id": "h1", "summary": "Other"}, "id_conflict"),
    "the callee's move": ({"type": "complete", "id": "h1"}, "forbidden"),
    "the operator's move": ({"type": "decide", "id": "h1", "action": "deny"}, "forbidden"),
}


@pytest.fixture
async def sides(start_gateway):
    gateway = await start_gateway(limits={"frame_bytes": 65536})
    callee, caller = await gateway.wire("writer"), await gateway.wire("researcher")
    await caller.ask("open", id="h1", to="writer", summary="Draft", on_risk="redact")
    await callee.expect("offer")
    return caller, callee


@pytest.mark.parametrize("case", BAD_FRAMES)
async def test_a_bad_frame_gets_its_code_and_the_handoff_goes_on(sides, case):
    caller, callee = sides
    frame, code = BAD_FRAMES[case]
    await caller.socket.send(json.dumps(frame) if isinstance(frame, dict) else frame)
    error = await caller.expect("error", code=code, retryable=False)
    assert error["message"]
    assert not leaks(TOKEN[4:], json.dumps(error))

    await caller.send("chunk", id="h1", text="still here")
    await callee.send("accept", id="h1")
    assert text_of(await callee.until("chunk")) == "still here"


async def test_a_text_frame_that_is_not_utf_8_is_refused_and_the_connection_goes_on(sides):
    caller, _ = sides
    await caller.socket.send(b'{"type":"chunk","id":"h1","text":"\xff"}', text=True)
    await caller.expect("error", code="bad_json", message="not valid UTF-8 at byte 34")
    assert (await caller.ask("open", id="h2", to="writer", summary="Draft"))["type"] == "opened"


async def test_moves_in_the_wrong_state_are_refused(sides):
    caller, callee = sides
    assert (await callee.ask("complete", id="h1"))["code"] == "wrong_state"
    assert (await callee.ask("chunk", id="h1", reply=True, text="x"))["code"] == "wrong_state"
    await caller.ask("end", id="h1")
    assert (await caller.ask("chunk", id="h1", text="late"))["code"] == "wrong_state"
    await callee.ask("accept", id="h1")
    await callee.ask("complete", id="h1")
    assert (await callee.ask("complete", id="h1"))["code"] == "wrong_state"
    assert (await caller.ask("cancel", id="h1"))["code"] == "wrong_state"


LOST = "DB_PASSWORD="
LOSSES = {
    "gap": json.dumps({"type": "chunk", "id": "h1", "seq": 5, "text": LOST}),
    "wrong type": json.dumps({"type": "chunk", "id": "h1", "seq": "x", "text": LOST}),
    "bad channel": json.dumps({"type": "chunk", "id": "h1", "channel": "\n", "text": LOST}),
    "malformed": '{"type":"chunk","id":"h1","text":"' + LOST,
    "malformed, no id": '{"text":"' + LOST,
    "a Python repr": str({"type": "chunk", "id": "h1", "text": LOST}),
    "binary": json.dumps({"type": "chunk", "id": "h1", "text": LOST}).encode(),
    "oversized": json.dumps({"type": "chunk", "id": "h1", "text": " " * 70000 + LOST}),
}


@pytest.mark.parametrize("loss", LOSSES)
async def test_a_lost_chunk_does_not_free_the_value_after_it(sides, loss):
    caller, callee = sides
    value = random_text(20)
    await caller.send("chunk", id="h1", text="set ")
    await caller.socket.send(LOSSES[loss])
    await caller.expect("error")
    await caller.send("chunk", id="h1", text=value)
    await caller.expect("error", id="h1", code="resume_required")

    await caller.send("open", id="h1", to="writer", summary="Draft", on_risk="redact")
    await caller.expect("opened", next_seq=2)
    await caller.send("chunk", id="h1", seq=1, text="a repeat is ignored")
    await caller.send("chunk", id="h1", seq=2, text=LOST + value)
    await caller.send("end", id="h1")
    await callee.send("accept", id="h1")
    assert text_of(await callee.until("end")).startswith(f"set {LOST}[REDACTED:")


async def test_losing_the_first_chunk_of_a_reply_does_not_free_its_value(sides):
    _, callee = sides
    await callee.ask("accept", id="h1")
    await callee.socket.send('{"type":"chunk","id":"h1","reply":true,"text":"' + LOST)
    await callee.expect("error", code="bad_json")
    await callee.send("chunk", id="h1", reply=True, text=random_text(20))
    await callee.expect("error", code="resume_required")
