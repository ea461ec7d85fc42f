"""A value that is found in one part of a handoff is removed from all the others."""

from contextlib import suppress

import pytest

from handoff_gateway.store import StoreError, locate
from tests.support.findings import listed, say
from tests.support.gateway import Pair, eventually, text_of
from tests.support.secrets import github_token, random_text

V = random_text(20, 5)
BARE, TELLING = f"log in with {V} as admin.", f"So password={V} it is."
HIDDEN = "log in with [REDACTED:"


async def stored(node):
    """All of the data directory's bytes, or all that Redis gives."""
    if not node.core.store.shared:
        return node.stored_bytes()
    while True:
        with suppress(StoreError):  # It changed meanwhile.
            items = []
            await locate(node.core.config.server.store, node.data_dir).dump(items.append)
            return repr(items).encode()


async def is_gone(node):
    async def check():
        return V.encode() not in await stored(node)

    return await eventually(check)


async def exposures(node, count):
    async def check():
        found = {(it["place"], it["to"]) for it in await listed(node, exposed="true")}
        return len(found) >= count and found

    return await eventually(check)


@pytest.mark.parametrize("place", ["request", "reply", "result", "failure"])
async def test_the_envelope_and_request_lose_a_value_that_is_found_later(pair, place):
    caller, callee = await pair.accepted(facts={"how": BARE}, on_risk="redact")
    await say(caller, *BARE, *(TELLING if place == "request" else ""))
    if place != "request":
        assert V.encode() in await stored(pair.near)
    if place == "reply":
        await say(callee, TELLING, reply=True)
    elif place == "result":
        await callee.ask("complete", id="h1", result={"password": V})
    elif place == "failure":
        await callee.ask("fail", id="h1", message=TELLING)
    assert await is_gone(pair.near)
    entry = await caller.ask("get", key="output/researcher/h1")
    assert (entry["version"], entry["value"]["revised"]) == (1, True)
    assert entry["value"]["text"].startswith(HIDDEN)
    assert (await caller.ask("inspect", id="h1"))["envelope"]["facts"]["how"].startswith(HIDDEN)
    assert await exposures(pair.near, 2) == {("envelope", "writer"), ("request", "writer")}


async def test_data_loses_a_value_that_the_reply_gives_away(pair):
    caller, callee = await pair.accepted(mode="pointer", data={"steps": [BARE]})
    await say(callee, TELLING, reply=True)
    assert await is_gone(pair.near)
    assert (await caller.ask("get", key="output/researcher/h1"))["value"]["steps"][0].startswith(
        HIDDEN
    )
    assert await exposures(pair.near, 1) == {("data", "writer")}


async def test_earlier_turns_of_both_sides_lose_a_value_from_a_later_one(pair):
    ann, bob = await pair.near.agent("ann"), await pair.far.agent("bob")
    talk = await ann.hand_off("bob", "Pair", id="h1", conversation=True)
    task = await anext(bob.inbox())
    for speaker, hearer, text in [(talk, task, BARE), (task, talk, BARE), (talk, task, TELLING)]:
        await speaker.say(text)
        await hearer.hear()
    assert await is_gone(pair.near)
    assert (await ann.board.get("output/bob/h1/reply")).value["text"].startswith(HIDDEN)
    assert await exposures(pair.near, 2) == {("request", "bob"), ("reply", "ann")}


async def test_a_stream_under_way_hides_what_the_other_has_just_found(start_gateway):
    node = await start_gateway()
    caller, callee = await Pair(node, node).accepted(on_risk="redact")
    await callee.ask("chunk", id="h1", text="Well, ", reply=True)
    await caller.ask("chunk", id="h1", text=TELLING)
    await say(callee, *BARE, reply=True)
    await caller.ask("inspect", id="h1")
    assert text_of(caller.frames).startswith(f"Well, {HIDDEN}")


@pytest.mark.parametrize("restart", [False, True])
async def test_a_callee_that_comes_late_never_has_the_value(gateway, restart):
    envelope = {"id": "h1", "to": "writer", "summary": BARE, "on_risk": "redact"}
    caller, _ = await gateway.wire("researcher"), await gateway.token("writer")
    await caller.ask("open", **envelope)
    for text in (BARE[:17], BARE[17:], TELLING):
        await caller.ask("chunk", id="h1", text=text)
    callee = await gateway.wire("writer")
    await callee.ask("accept", id="h1")
    assert await is_gone(gateway)
    if restart:
        await gateway.restart()
        caller, callee = await gateway.wire("researcher"), await gateway.wire("writer")
        await callee.ask("resume", id="h1", attempt=1)
        await caller.ask("open", **envelope)
        await caller.send("chunk", id="h1", text=BARE + TELLING)
    await say(caller, " Bye.")
    await callee.until("end")
    assert V not in str(callee.frames)
    assert text_of(callee.frames) == f"{BARE}{TELLING} Bye.".replace(V, "[REDACTED:password]")
    assert await listed(gateway, exposed="true") == []


COPIED = random_text(20, 6)
START, REMAINDER = COPIED[:14], COPIED[14:]
NOTES = f"{github_token(1)} So password={COPIED} it is. {BARE}"
OPEN = {"id": "h1", "to": "writer", "summary": "Log in", "watchers": ["eve"]}
MENDED = "Try [REDACTED:password] now."


async def found_within_a_copy(node, on_risk, *early):
    """The log ends with the start of a bare copy, and another channel has given the value away."""
    caller, callee = await node.wire("researcher"), await node.wire("writer")
    await caller.ask("open", **OPEN, on_risk=on_risk)
    await callee.ask("accept", id="h1")
    await caller.ask("chunk", id="h1", text=f"Try {START}")
    await callee.until("chunk", text=f"Try {START}")
    await caller.ask("chunk", id="h1", text=NOTES, channel="notes")
    for text in early:
        await caller.ask("chunk", id="h1", text=text)
    return caller, callee


async def watch(node):
    watcher = await node.wire("eve")
    await watcher.ask("follow", id="h1")
    return watcher


@pytest.mark.parametrize("is_revised_again", [False, True])
@pytest.mark.parametrize(
    ("on_risk", "early"), [("redact", 0), ("cutover", 0), ("cutover", 3), ("cutover", 11)]
)
async def test_a_copy_that_a_new_reader_finds_unfinished_loses_its_remainder(
    pair, on_risk, early, is_revised_again
):
    node, following = pair.near, f"{REMAINDER} now."
    caller, callee = await found_within_a_copy(node, on_risk, *following[:early])
    watcher = await watch(node)
    for char in following[early:]:
        await caller.ask("chunk", id="h1", text=char)
        if is_revised_again and char == REMAINDER[3]:
            await caller.ask("chunk", id="h1", text=f" password={V} ", channel="notes")
            await watch(node)
    await caller.ask("end", id="h1")
    assert (await caller.ask("get", key="output/researcher/h1"))["value"]["text"] == MENDED
    for reader, start in [(watcher, "Try [REDACTED:password]"), (callee, f"Try {START}")]:
        await reader.until("end")
        chunks = [it for it in reader.frames if not it.get("channel")]
        assert text_of(chunks) == start + (" now." if on_risk == "redact" else "")


async def test_a_reply_without_findings_drops_the_remainder_of_the_requests_value(gateway):
    caller, callee = await gateway.wire("researcher"), await gateway.wire("writer")
    await caller.ask("open", **OPEN, on_risk="redact")
    await callee.ask("accept", id="h1")
    await callee.ask("chunk", id="h1", text=f"Try {START}", reply=True)
    await caller.ask("chunk", id="h1", text=NOTES)
    await watch(gateway)
    await say(callee, *f"{REMAINDER} now.", reply=True)
    assert (await caller.ask("get", key="output/writer/h1/reply"))["value"]["text"] == MENDED


async def test_a_remainder_is_not_left_in_the_log_of_a_stream_that_never_ends(gateway):
    caller, _ = await found_within_a_copy(gateway, "redact")
    await watch(gateway)
    await caller.ask("chunk", id="h1", text=f"{REMAINDER} now. ")
    await caller.ask("cancel", id="h1")
    late = await watch(gateway)
    await late.until("outcome")
    assert text_of([it for it in late.frames if not it.get("channel")]) == f"{MENDED} "


@pytest.mark.parametrize("following", [" now.", f"{REMAINDER[:2]} now."])
async def test_text_that_does_not_go_on_with_the_value_is_kept(gateway, following):
    caller, _ = await found_within_a_copy(gateway, "redact")
    await watch(gateway)
    await say(caller, following)
    text = (await caller.ask("get", key="output/researcher/h1"))["value"]["text"]
    assert text == f"Try [REDACTED:password]{following}"


@pytest.mark.parametrize("on_risk", ["redact", "cutover"])
async def test_a_writer_that_starts_again_leaves_out_the_same_remainder(gateway, on_risk):
    caller, _ = await found_within_a_copy(gateway, on_risk)
    await watch(gateway)
    await caller.ask("chunk", id="h1", text=f"{REMAINDER} now")
    await gateway.restart()
    caller = await gateway.wire("researcher")
    await caller.ask("open", **OPEN, on_risk=on_risk)
    await caller.ask("chunk", id="h1", text=f"Try {START}")
    await caller.ask("chunk", id="h1", text=NOTES, channel="notes")
    await say(caller, f"{REMAINDER} now.")
    assert (await caller.ask("get", key="output/researcher/h1"))["value"]["text"] == MENDED


async def test_what_another_node_stores_is_revised_by_the_node_that_knows(start_gateway, redis_url):
    nodes = [await start_gateway(server={"store": redis_url}) for _ in range(2)]
    caller, callee = await Pair(*nodes).accepted(on_risk="redact")
    await say(caller, TELLING)
    await say(callee, BARE, reply=True)
    await callee.ask("complete", id="h1", result=[BARE])
    assert await is_gone(nodes[0])
    assert await exposures(nodes[0], 2) == {("reply", "researcher"), ("result", "researcher")}


async def test_failure_records_refusals_and_a_stream_that_never_ended(start_gateway):
    fallback = [{"do": "record"}, {"do": "retry", "backoff_s": 0.001}]
    node = await start_gateway(routes={"r": {"to": "bob", "fallback": fallback}})
    ann, bob = await node.wire("ann"), await node.wire("bob")
    await ann.ask("open", id="h1", to="r", summary=BARE)
    await ann.ask("chunk", id="h1", text=BARE)
    await bob.until("offer")
    refusal = {"kind": "scope", "evidence": BARE, "disposition": "retryable"}
    await bob.send("refuse", id="h1", refusal=refusal)
    await bob.until("offer", attempt=2)
    await bob.ask("accept", id="h1")
    await bob.ask("complete", id="h1", result=TELLING)
    assert await is_gone(node)
    report = (await ann.ask("get", key="output/ann/h1/failure"))["value"]
    assert report["attempts"][0]["refusal"]["evidence"].startswith(HIDDEN)


async def test_neither_a_stranger_nor_a_declared_value_changes_the_callers_text(gateway):
    caller, callee = await Pair(gateway, gateway).accepted()
    await say(caller, BARE)
    await (await gateway.wire("stranger")).ask("fail", id="h1", message=TELLING)
    await callee.ask("accept", id="h1", secrets=[V])
    await callee.ask("complete", id="h1", result=f"password={random_text(20, 6)}")
    assert (await caller.ask("get", key="output/researcher/h1"))["value"]["text"] == BARE
