"""Dropped sockets, restarts and takeovers, in raw frames."""

import asyncio
import zlib

import pytest

from handoff_gateway.core.direction import REQUEST
from tests.support.gateway import eventually, text_of
from tests.support.secrets import GITHUB_MARKER, github_token

pytestmark = pytest.mark.usefixtures("both_paths")

TOKEN = github_token()
ENVELOPE = {"id": "h1", "to": "writer", "summary": "Draft"}


def seqs(frames):
    return [frame["seq"] for frame in frames if frame["type"] == "chunk"]


def checksum(frames):
    return zlib.crc32(text_of(frames).encode())


@pytest.mark.parametrize("when", ["during the stream", "after its end"])
async def test_a_reader_that_resumes_gets_the_rest_once(pair, when):
    caller, callee = await pair.accepted()
    for number in range(1, 21):
        await caller.send("chunk", id="h1", text=f"{number} ")
    had = await callee.until("chunk", seq=12)
    callee.drop()

    async def write_the_rest():
        for number in range(21, 41):
            await caller.send("chunk", id="h1", text=f"{number} ")
        await caller.ask("end", id="h1")

    if when == "after its end":
        await write_the_rest()
    again = await pair.near.wire("writer")
    await again.send("resume", id="h1", after=12, checksum=checksum(had))
    if when == "during the stream":
        await write_the_rest()
    assert seqs(await again.until("end")) == list(range(13, 41))
    assert (await again.ask("complete", id="h1"))["type"] == "ok"


async def test_a_resume_repeats_the_cutover_the_end_and_the_outcome(pair):
    caller, callee = await pair.accepted()
    await caller.send("chunk", id="h1", text=f"use {TOKEN} ")
    await caller.ask("end", id="h1")
    await callee.ask("complete", id="h1")
    await pair.restart()
    again = await pair.far.wire("writer")
    await again.send("resume", id="h1", after=1)
    assert [each["type"] for each in await again.until("outcome")] == ["cutover", "end", "outcome"]


@pytest.mark.parametrize("position", [{"after": 1, "checksum": 1}, {"after": 9}])
async def test_a_reader_whose_text_differs_is_told_so(pair, position):
    caller, callee = await pair.accepted()
    await caller.send("chunk", id="h1", text="one ")
    await caller.send("end", id="h1")
    await callee.until("end")
    await callee.send("resume", id="h1", **position)
    await callee.expect("error", id="h1", code="replay_mismatch")


async def test_a_writer_continues_where_it_was_if_its_scanner_lives(pair):
    caller, callee = await pair.accepted(on_risk="redact")
    await caller.ask("chunk", id="h1", seq=1, text=f"use {TOKEN[:12]}")
    caller.drop()
    again = await pair.near.wire("researcher")
    assert (await again.ask("open", **ENVELOPE, on_risk="redact"))["next_seq"] == 2
    await again.send("chunk", id="h1", seq=2, text=f"{TOKEN[12:]} now")
    await again.send("end", id="h1")
    assert text_of(await callee.until("end")) == f"use {GITHUB_MARKER} now"


@pytest.mark.parametrize("on_risk", ["redact", "cutover"])
async def test_after_a_restart_a_writer_starts_again_and_nothing_is_repeated(pair, on_risk):
    caller, callee = await pair.accepted(on_risk=on_risk)
    await caller.ask("chunk", id="h1", text=f"use {TOKEN} or {TOKEN[:12]}")
    had = await callee.until("chunk")
    await pair.restart()

    caller, callee = await pair.far.wire("researcher"), await pair.near.wire("writer")
    await callee.send("resume", id="h1", after=1, checksum=checksum(had))
    assert (await caller.ask("chunk", id="h1", text="x"))["code"] == "superseded"
    assert (await caller.ask("open", **ENVELOPE, on_risk=on_risk))["next_seq"] == 1
    for letter in f"use {TOKEN} or {TOKEN}.":  # Cut differently this time.
        await caller.send("chunk", id="h1", text=letter)
    await caller.send("end", id="h1")
    live = text_of(had + await callee.until("end"))
    sealed = (await callee.ask("get", key="output/researcher/h1"))["value"]
    assert live + sealed["rest"] == sealed["text"] == f"use {GITHUB_MARKER} or {GITHUB_MARKER}."


@pytest.mark.parametrize("replayed", ["one tw0 ", "one "])
async def test_a_replay_that_differs_fails_the_handoff(pair, replayed):
    caller, _ = await pair.accepted()
    await caller.ask("chunk", id="h1", text="one two ")
    await pair.restart()
    caller = await pair.near.wire("researcher")
    await caller.ask("open", **ENVELOPE)
    await caller.send("chunk", id="h1", text=replayed)
    await caller.send("end", id="h1")
    outcome = (await caller.until("outcome", state="failed"))[-1]
    assert outcome["error"]["code"] == "replay_mismatch"


async def test_an_old_connection_is_fenced_once_a_new_one_takes_over(pair):
    old, callee = await pair.accepted()
    await old.ask("chunk", id="h1", seq=1, text="one ")
    await callee.until("chunk")
    new = await pair.far.wire("researcher")
    next_seq = (await new.ask("open", **ENVELOPE))["next_seq"]
    await old.ask("inspect", id="h1")
    assert (await old.ask("chunk", id="h1", seq=2, text="STALE "))["code"] == "superseded"
    assert (await old.ask("end", id="h1"))["code"] == "superseded"
    for seq, text in enumerate(["one ", "two"], 1):
        if seq >= next_seq:
            await new.send("chunk", id="h1", seq=seq, text=text)
    await new.send("end", id="h1")
    await callee.until("end")
    assert text_of(callee.frames) == "one two"


async def test_an_old_callee_is_fenced_too(pair):
    caller, old = await pair.accepted()
    new = await pair.near.wire("writer")
    await new.ask("accept", id="h1")
    await old.expect("error", code="superseded")
    assert (await old.ask("chunk", id="h1", reply=True, text="STALE"))["code"] == "superseded"
    assert (await old.ask("complete", id="h1", result="stale"))["code"] == "superseded"
    await new.send("complete", id="h1", result="fresh")
    await caller.expect("outcome", result="fresh")


@pytest.mark.parametrize(
    ("agent", "move", "fields"),
    [
        ("researcher", "open", ENVELOPE),
        ("writer", "accept", {"id": "h1", "attempt": 1}),
        ("writer", "resume", {"id": "h1", "attempt": 1}),
    ],
)
async def test_only_a_clients_own_earlier_connection_cannot_take_over(pair, agent, move, fields):
    await pair.accepted()
    codes = []
    for node, generation in zip([*pair, *pair], ["7.2", "7.1", "7.10", "8.1"], strict=True):
        wire = await node.wire(agent, f"/v1/ws?generation={generation}")
        codes.append((await wire.ask(move, **fields)).get("code"))
    assert codes == [None, "superseded", None, None]


@pytest.mark.parametrize("generation", ["", "7", "7.x", "7." + "9" * 19])
async def test_a_malformed_generation_is_refused(gateway, generation):
    async with await gateway.http("writer") as http:
        response = await http.get("/v1/ws", params={"generation": generation})
        assert response.status == 400
        assert "`generation`" in (await response.json())["message"]


async def test_a_reader_whose_notices_are_lost_still_ends(start_gateway, redis_url, monkeypatch):
    monkeypatch.setattr("handoff_gateway.core.operations.maintenance._RECHECK_S", 0.05)
    near, far = [await start_gateway(server={"store": redis_url}) for _ in range(2)]
    callee, caller = await far.wire("writer"), await near.wire("researcher")
    await caller.send("open", **ENVELOPE)
    await callee.expect("offer")
    await callee.ask("accept", id="h1")
    far.core.store.listen(lambda topic, payload: None)
    await caller.send("chunk", id="h1", text="all of it")
    await caller.send("end", id="h1")
    assert text_of(await callee.until("end")) == "all of it"


async def test_a_writer_that_stays_away_fails_and_is_not_sealed(start_pair):
    pair = await start_pair(limits={"grace_s": 0.05})
    caller, callee = await pair.accepted()
    await caller.ask("chunk", id="h1", text=f"use {TOKEN[:10]}")
    caller.drop()
    frames = await callee.until("outcome", state="failed")
    assert (text_of(frames), frames[-1]["error"]["code"]) == ("use ghp_", "disconnected")
    assert (await callee.ask("get", key="output/researcher/h1"))["code"] == "not_found"


@pytest.mark.parametrize(
    ("ending", "state"),
    [("end", "completed"), ("fail", "failed"), ("cancel", "cancelled"), ("drop", "failed")],
)
async def test_each_way_of_ending_gives_one_outcome(start_pair, ending, state):
    pair = await start_pair(limits={"grace_s": 0.05})
    caller, callee = await pair.accepted()
    await caller.ask("chunk", id="h1", text="some text")
    if ending == "drop":
        caller.drop()
    else:
        await caller.ask(ending, id="h1", **{"message": "no"} if ending == "fail" else {})
    await callee.until("end" if ending == "end" else "outcome")

    for side in [callee] if ending == "drop" else [callee, caller]:
        await side.ask("complete" if side is callee else "cancel", id="h1")
        await side.ask("inspect", id="h1")
        assert [each["state"] for each in side.frames if each["type"] == "outcome"] == [state]
    assert sum(each["type"] == "end" for each in callee.frames) == (ending == "end")


async def test_a_new_attempt_reads_from_the_start_unless_a_reply_has_begun(start_pair):
    pair = await start_pair(limits={"grace_s": 0.05})
    caller, first = await pair.accepted()
    await caller.send("chunk", id="h1", text="from the start")
    await caller.ask("end", id="h1")
    first.drop()

    second = await pair.near.wire("writer")
    await second.expect("offer", attempt=2)
    await second.send("accept", id="h1")
    assert text_of(await second.until("end")) == "from the start"
    await second.ask("chunk", id="h1", reply=True, text="half an answer")
    second.drop()
    frames = await caller.until("outcome", state="failed")
    assert text_of(frames) == "half an answer"
    assert len((await caller.ask("inspect", id="h1"))["attempts"]) == 2


async def test_an_offer_that_was_never_answered_is_made_again(pair):
    first, caller = await pair.far.wire("writer"), await pair.near.wire("researcher")
    await caller.send("open", **ENVELOPE)
    await first.expect("offer", attempt=1)
    first.drop()
    await (await pair.near.wire("writer")).expect("offer", attempt=2)


async def test_a_deadline_outlives_its_gateway(pair):
    await pair.far.token("writer")
    caller = await pair.near.wire("researcher")
    await caller.ask("open", **ENVELOPE, mode="push", timeout_s=0.3)
    await pair.restart()
    caller = await pair.far.wire("researcher")
    await caller.send("resume", id="h1", reply=True)
    await caller.expect("outcome", state="timed_out")


async def test_a_node_that_was_wrongly_buried_keeps_its_handoffs(start_gateway, redis_url):
    near, far = [await start_gateway(server={"store": redis_url}) for _ in range(2)]
    await far.token("writer")
    caller = await near.wire("researcher")
    await caller.ask("open", **ENVELOPE)
    live = near.core.repository.cached("h1")
    await far.core.maintenance.release_dead_node(near.core.node)

    async def is_back():
        return live.version == 3 and live.handoff.caller_away_until is None

    assert await eventually(is_back)


async def test_a_heartbeat_finds_a_half_open_connection(start_gateway):
    gateway = await start_gateway(limits={"heartbeat_s": 0.2, "grace_s": 0.05})
    callee, silent = await gateway.wire("writer"), await gateway.wire("researcher")
    await silent.ask("open", **ENVELOPE)
    silent.socket.transport.pause_reading()
    outcome = (await callee.until("outcome"))[-1]
    assert outcome["error"]["code"] == "disconnected"


async def test_a_reader_that_never_reads_stalls_nobody_and_loses_nothing(gateway):
    count, padding = 20_000, " " * 400
    stalled, caller = await gateway.wire("writer"), await gateway.wire("researcher")
    await caller.ask("open", **ENVELOPE)
    await stalled.expect("offer")
    await stalled.ask("accept", id="h1")
    stalled.socket.transport.pause_reading()
    others = [await gateway.wire("operator") for _ in range(2)]
    for other in others:
        await other.ask("resume", id="h1")
    reading = asyncio.gather(*(other.until("end") for other in others))
    log = gateway.core.repository.cached("h1").logs[REQUEST]
    longest_tail = 0
    for number in range(count):
        await caller.send("chunk", id="h1", text=f"{number}{padding}")
        longest_tail = max(longest_tail, log.length - log.committed)
    await caller.send("end", id="h1")

    everything = list(range(1, count + 1))
    assert [seqs(frames) == everything for frames in await reading] == [True, True]
    assert longest_tail < 1000
    assert min(follower.after for follower in log.followers) < count
    stalled.socket.transport.resume_reading()
    assert seqs(await stalled.until("end")) == everything


@pytest.mark.parametrize(
    "move", [{"type": "chunk", "text": "x", "reply": True}, {"type": "complete"}]
)
async def test_a_gateway_that_has_lost_declared_secrets_takes_nothing_without_them(pair, move):
    _, callee = await pair.accepted()
    await callee.ask("accept", id="h1", secrets=["blue-heron-42"])
    await pair.restart()
    callee = await pair.far.wire("writer")
    await callee.ask("resume", id="h1")
    assert (await callee.ask(**move, id="h1"))["code"] == "resume_required"
