"""The main job, in raw frames."""

import json
import logging

import pytest

from handoff_gateway.core.direction import REQUEST
from tests.support.gateway import eventually, text_of
from tests.support.secrets import GITHUB_MARKER, github_token, leaks, random_text

TOKEN = github_token()
MARKER = GITHUB_MARKER.removeprefix("ghp_")
POINTER = "output/researcher/h1"


async def entry(wire, key=POINTER):
    return (await wire.ask("get", key=key))["value"]


async def test_the_whole_conversation(pair):
    callee, caller = await pair.far.wire("writer"), await pair.near.wire("researcher")
    await caller.send("open", id="h1", to="writer", summary="Draft the post")
    await caller.send("chunk", id="h1", seq=1, text=f"Log in with {TOKEN[:6]}")
    assert await caller.next() == {"type": "opened", "id": "h1", "next_seq": 1}
    assert await callee.next() == {
        "type": "offer",
        "id": "h1",
        "attempt": 1,
        "from": "researcher",
        "to": "writer",
        "mode": "stream",
        "summary": "Draft the post",
    }
    await callee.send("accept", id="h1")
    assert await callee.next() == {"type": "accepted", "id": "h1", "next_seq": 1}
    assert await callee.next() == {
        "type": "chunk",
        "id": "h1",
        "seq": 1,
        "text": "Log in with ghp_",
    }

    await caller.send("chunk", id="h1", seq=2, text=f"{TOKEN[6:]} today")
    for side in (caller, callee):
        await side.expect("cutover", id="h1", pointer=POINTER, rules=["github-token"])
    await caller.send("end", id="h1")
    for side in (caller, callee):
        await side.expect("end", id="h1", pointer=POINTER)
    value = await entry(callee)
    assert value["text"] == f"Log in with {GITHUB_MARKER} today"
    assert value["rest"] == f"{MARKER} today"
    assert [finding["rule"] for finding in value["findings"]] == ["github-token"]
    assert value["revised"] is False

    await callee.send("complete", id="h1", result={"words": 3000})
    outcome = {"type": "outcome", "id": "h1", "state": "completed", "result": {"words": 3000}}
    assert [await caller.next(), await callee.next()] == [outcome, outcome]


@pytest.mark.parametrize("on_risk", ["redact", "cutover", "block"])
async def test_a_key_sent_letter_by_letter_is_in_no_frame_file_or_log(gateway, caplog, on_risk):
    caplog.set_level(logging.DEBUG)
    logging.getLogger("test.wire").setLevel(logging.INFO)
    quiet = {"logger": logging.getLogger("test.wire")}
    callee, caller = (
        await gateway.wire("writer", **quiet),
        await gateway.wire("researcher", **quiet),
    )
    await caller.send("open", id="h1", to="writer", summary="Draft", on_risk=on_risk)
    await callee.expect("offer")
    await callee.send("accept", id="h1")
    for letter in "use ":
        await caller.send("chunk", id="h1", text=letter)
    await callee.until("chunk", seq=1)  # The writer has not even begun the key.
    for letter in f"{TOKEN} now":
        await caller.send("chunk", id="h1", text=letter)
    await caller.send("end", id="h1")
    last = "outcome" if on_risk == "block" else "end"
    await callee.until(last)
    await caller.until(last)

    delivered = f"use {GITHUB_MARKER} now" if on_risk == "redact" else "use ghp_"
    assert text_of(callee.frames) == delivered
    stored = gateway.stored_bytes()
    await gateway.stop()
    for place in (
        json.dumps(caller.frames + callee.frames),
        (stored + gateway.stored_bytes()).decode("latin-1"),
        caplog.text,
    ):
        assert not leaks(TOKEN[4:], place, run=6)


@pytest.mark.parametrize("size", [1, 3, 7, 1000])
async def test_the_cut_falls_in_the_same_place_for_every_chunk_size(gateway, size):
    caller, callee = await gateway.agent("researcher"), await gateway.wire("writer")
    text = f"first this, then {TOKEN}, then {github_token(1)}."
    chunks = [text[at : at + size] for at in range(0, len(text), size)]
    await caller.hand_off("writer", "Draft", id="h1", stream=chunks)
    await callee.expect("offer")
    await callee.send("accept", id="h1")
    frames = await callee.until("end")
    assert text_of(frames) == "first this, then ghp_"
    seqs = [frame["seq"] for frame in frames if frame["type"] == "chunk"]
    assert seqs == list(range(1, len(seqs) + 1))
    assert (await entry(callee))["rest"] == f"{MARKER}, then {GITHUB_MARKER}."


async def test_block_fails_the_handoff_after_the_clean_text(pair):
    caller, callee = await pair.accepted(on_risk="block")
    await caller.send("chunk", id="h1", text=f"use {TOKEN} now")
    frames = await callee.until("outcome", state="failed")
    assert text_of(frames) == "use ghp_"
    assert frames[-1]["error"]["code"] == "blocked"
    assert (await callee.ask("get", key=POINTER))["code"] == "not_found"


async def test_channels_are_scanned_apart_and_cut_together(pair):
    caller, callee = await pair.accepted()
    await caller.send("chunk", id="h1", channel="think", text="hmm")
    await caller.send("end", id="h1", channel="think")
    await caller.send("chunk", id="h1", channel="a", text='{"k":"' + TOKEN[:9])
    await caller.send("chunk", id="h1", channel="b", text='{"city":')
    await caller.send("chunk", id="h1", channel="a", text=TOKEN[9:] + '"}')
    await caller.send("chunk", id="h1", channel="b", text='"Oslo"}')
    await caller.send("chunk", id="h1", text="done")
    await caller.send("end", id="h1")
    frames = await callee.until("end", pointer=POINTER)
    assert [text_of(frames, name) for name in ("think", "a", "b", None)] == [
        "hmm",
        '{"k":"ghp_',
        '{"city":',
        "",
    ]
    assert {"type": "end", "id": "h1", "channel": "think"} in frames
    value = await entry(callee)
    assert json.loads(value["channels"]["a"]["text"]) == {"k": GITHUB_MARKER}
    assert value["channels"]["b"] == {"text": '{"city":"Oslo"}', "rest": '"Oslo"}'}
    assert value["rest"] == "done"


async def test_a_reply_is_cut_and_sealed_and_comes_before_the_outcome(pair):
    caller, callee = await pair.accepted()
    await callee.send("chunk", id="h1", reply=True, text=f"it is {TOKEN}!")
    await callee.send("complete", id="h1", result={"note": TOKEN})
    pointer = "output/writer/h1/reply"
    await caller.expect("chunk", reply=True, seq=1, text="it is ghp_")
    await caller.expect("cutover", reply=True, pointer=pointer)
    await caller.expect("end", reply=True, pointer=pointer)
    await caller.expect("outcome", state="completed", result={"note": GITHUB_MARKER})
    assert (await entry(caller, pointer))["rest"] == f"{MARKER}!"


async def test_an_offer_waits_for_an_offline_agent_and_brings_no_content(pair):
    await pair.far.token("writer")
    caller = await pair.near.wire("researcher")
    await caller.send("open", id="h1", to="writer", summary="Draft")
    await caller.send("chunk", id="h1", text="early")
    await caller.send("end", id="h1")
    await caller.until("end")
    await caller.socket.close()

    callee = await pair.far.wire("writer")
    await callee.expect("offer")
    await callee.send("get", key=POINTER)
    await callee.expect("error", code="forbidden")
    await callee.send("resume", id="h1")
    await callee.expect("error", code="wrong_state")
    await callee.send("accept", id="h1")
    assert text_of(await callee.until("end")) == "early"


async def test_hindsight_hides_a_value_that_went_out_before_it_was_known(gateway):
    value = random_text(24, seed=5)
    callee, caller = await gateway.wire("writer"), await gateway.wire("researcher")
    await caller.send("open", id="h1", to="writer", summary="Draft", on_risk="redact")
    for text in ("try ", value[:10], value[10:], " first. ", f"DB_PASSWORD={value}\n"):
        await caller.send("chunk", id="h1", text=text)
    await caller.send("end", id="h1")
    await caller.until("end")
    sealed = await entry(caller)
    assert sealed["revised"] is True
    assert not leaks(value, gateway.stored_bytes().decode("latin-1"))

    await callee.send("accept", id="h1")
    assert text_of(await callee.until("end")) == sealed["text"]
    assert not leaks(value, sealed["text"])


async def test_declared_and_learned_values_are_hidden_in_both_directions(gateway):
    learned = random_text(24, seed=6)
    callee, caller = await gateway.wire("writer"), await gateway.wire("researcher")
    await caller.send(
        "open", id="h1", to="writer", summary="Go", on_risk="redact", secrets=["plum-otter-7391"]
    )
    for text in ("say plum-ot", "ter-7391 ", f"API_TOKEN={learned} "):
        await caller.send("chunk", id="h1", text=text)
    await caller.send("end", id="h1")
    await callee.expect("offer")
    await callee.send("accept", id="h1", secrets=["fig-heron-2208"])
    await callee.until("end")
    echo = f"plum-otter-7391 and {learned} and fig-heron-2208."
    await callee.send("chunk", id="h1", reply=True, text=echo)
    await callee.send("complete", id="h1", result=echo)
    await caller.until("outcome")
    everything = json.dumps(caller.frames + callee.frames)
    assert text_of(caller.frames).count("[REDACTED:") == 3
    assert not any(leaks(each, everything) for each in ("plum-otter", "fig-heron", learned))


async def test_a_split_surrogate_pair_is_joined_and_a_lone_half_replaced(pair):
    caller, callee = await pair.accepted()
    for text in ("a\ud83e", "\udd8a", "\ud83e", "b\ud83e"):
        await caller.send("chunk", id="h1", text=text)
    await caller.send("end", id="h1")
    assert text_of(await callee.until("end")) == "a🦊\ufffdb\ufffd"
    again = await pair.far.wire("writer")
    await again.send("resume", id="h1", after=0)
    assert text_of(await again.until("end")) == "a🦊\ufffdb\ufffd"


async def test_one_large_chunk_is_scanned_and_sealed_in_a_worker(gateway):
    caller, callee = await gateway.wire("researcher"), await gateway.wire("writer")
    filler = "plain words. " * 30_000
    await caller.send("open", id="h1", to="writer", summary="Draft")
    await caller.send("chunk", id="h1", text=f"{filler}{TOKEN} {filler}")
    await caller.send("end", id="h1")
    await callee.expect("offer")
    await callee.send("accept", id="h1")
    assert text_of(await callee.until("end")) == f"{filler}ghp_"
    assert (await entry(callee))["rest"] == f"{MARKER} {filler}"


async def test_a_scanner_that_fails_ends_the_stream(gateway, expected_errors, caplog):
    expected_errors.append("the scanner failed")
    callee, caller = await gateway.wire("writer"), await gateway.wire("researcher")
    await caller.ask("open", id="h1", to="writer", summary="Draft")
    await callee.expect("offer")
    await callee.ask("accept", id="h1")

    class Broken:
        finding_count = 0

        def feed(self, text, channel):
            raise RuntimeError(text)

    gateway.core.repository.cached("h1").writers[REQUEST].scanner = Broken()
    await caller.send("chunk", id="h1", text=TOKEN)
    outcome = await callee.expect("outcome", state="failed")
    assert outcome["error"]["code"] == "internal"
    assert not leaks(TOKEN, caplog.text)


async def test_a_value_found_in_the_reply_is_hidden_in_the_result(pair):
    value = random_text(24, seed=7)
    caller, callee = await pair.accepted(on_risk="redact")
    await caller.send("chunk", id="h1", text=f"use {TOKEN} now")
    await callee.until("chunk")
    await callee.send("chunk", id="h1", reply=True, text=f"DB_PASSWORD={value}\n")
    await callee.ask("end", id="h1", reply=True)
    await caller.ask("end", id="h1")
    await callee.send("complete", id="h1", result=f"used {value}")
    assert (await caller.until("outcome"))[-1]["result"].startswith("used [REDACTED:")


async def test_hindsight_also_reaches_a_stream_that_is_never_sealed(pair):
    value = random_text(24, seed=8)
    caller, _ = await pair.accepted(on_risk="block")
    await caller.send("chunk", id="h1", text=f"try {value} first. DB_PASSWORD={value}\n")
    await caller.until("outcome", state="failed")

    async def is_gone():
        await caller.send("resume", id="h1")
        return text_of(await caller.until("outcome")).startswith("try [REDACTED:")

    assert await eventually(is_gone)


async def test_declared_values_count_from_a_repeated_open_and_in_names(pair):
    caller, callee = await pair.accepted(on_risk="redact")
    again = {
        "to": "writer",
        "summary": "Draft",
        "on_risk": "redact",
        "secrets": ["plum-otter-7391"],
    }
    assert (await caller.ask("open", id="h2", thread="plum-otter-7391", **again))[
        "code"
    ] == "bad_name"
    await caller.ask("open", id="h1", **again)
    await caller.send("chunk", id="h1", text="say plum-otter-7391 now.")
    assert text_of(await callee.until("chunk")) == "say [REDACTED:declared] now."
    assert (await caller.ask("chunk", id="h1", channel="plum-otter-7391", text="x"))[
        "code"
    ] == "bad_name"


@pytest.mark.parametrize(
    ("text", "result", "commits"), [("Done.", None, 1), ("Done.", 7, 2), (f"{TOKEN} ", None, 2)]
)
async def test_a_clean_reply_is_sealed_by_the_commit_that_completes_it(pair, text, result, commits):
    callee, caller = await pair.far.wire("writer"), await pair.near.wire("researcher")
    await caller.ask("open", id="h1", to="writer", summary="Draft", mode="push", on_risk="redact")
    await callee.expect("offer")
    await callee.ask("accept", id="h1")
    await callee.ask("chunk", id="h1", reply=True, text=text)
    active = await pair.far.core.repository.current("h1")
    before = active.version
    await callee.send("complete", id="h1", result=result)
    await callee.expect("end", reply=True, version=1)
    await callee.expect("outcome", state="completed")
    assert active.version == before + commits
    frames = await caller.until("outcome")
    assert [frame["type"] for frame in frames[-2:]] == ["end", "outcome"]
    assert text_of(frames) == text.replace(TOKEN, GITHUB_MARKER)
