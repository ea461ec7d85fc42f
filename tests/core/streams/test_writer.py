"""The writer alone, over a real log and store: what it admits, logs, holds and leaves to do."""

import random
from contextlib import suppress

import pytest

from handoff_filters import Redactor
from handoff_gateway.config import Config
from handoff_gateway.core.direction import REQUEST
from handoff_gateway.core.findings.records import Origin
from handoff_gateway.core.gateway import Gateway
from handoff_gateway.core.peer import Peer
from handoff_gateway.core.streams.writer import StreamWriter
from handoff_gateway.protocol.errors import Code, GatewayError
from handoff_gateway.protocol.limits import Limits
from handoff_gateway.protocol.requests import Chunk
from handoff_gateway.store import open_store
from tests.support.secrets import GITHUB_MARKER, github_token

KEY = github_token()
CALLER = Peer(agent="caller")


@pytest.fixture
async def core(tmp_path):
    core = Gateway(Config(), await open_store(None, tmp_path), Redactor())
    yield core
    await core.close()


@pytest.fixture
def new_writer(core):
    made = []

    def new_writer(on_risk="cutover", logged=(), was_cut=False, is_informed=False, **limits):
        log = core.logs.get(f"h{len(made)}", REQUEST)
        log.assign("scanner", len(logged))
        made.append(log)
        return StreamWriter(
            handoff_id="h",
            direction=REQUEST,
            owner=CALLER,
            log=log,
            scanner=core.value_scanner.scanner(),
            on_risk=on_risk,
            logged=logged,
            was_cut=was_cut,
            is_informed=is_informed,
            origin=lambda: Origin("handoff", "request", "caller", "callee", "h"),
            value_scanner=core.value_scanner,
            limits=Limits(**limits),
            quotas=core.quotas,
            observer=core.observer,
        )

    return new_writer


def write(writer, *texts, **fields):
    for text in texts:
        writer.write(Chunk(id="h", text=text, **fields))


def rejection(writer, text, **fields):
    with pytest.raises(GatewayError) as raised:
        write(writer, text, **fields)
    return raised.value.code


async def appended(writer, channel=""):
    pieces = await writer.log.read(writer.log.committed)
    return "".join(text for text, on in pieces if on == channel)


async def test_key_is_hidden_wherever_the_chunks_split_it(new_writer):
    text = f"use {KEY} today"
    for split in range(len(text) + 1):
        writer = new_writer("redact")
        write(writer, text[:split], text[split:])
        writer.end()
        assert await appended(writer) == f"use {GITHUB_MARKER} today"
        assert not writer.has_pending_work


async def test_cut_keeps_the_rest_for_the_seal_and_counts_it_until_retired(new_writer, core):
    writer = new_writer()
    write(writer, f"use {KEY} ")
    assert (writer.cut_by, writer.is_ready_for(CALLER, None)) == (("github-token",), False)

    write(writer, "today.")
    writer.end()
    assert await appended(writer) == "use ghp_"
    assert writer.rest[""].getvalue() == "[REDACTED:github-token] today."
    assert core.quotas.buffered == len("today.")
    writer.retire()
    assert (core.quotas.buffered, writer.has_pending_work) == (0, False)


async def test_block_logs_nothing_from_the_finding_on(new_writer):
    writer = new_writer("block")
    write(writer, f"use {KEY} today.")
    assert (writer.failure.code, await appended(writer)) == (Code.BLOCKED, "use ghp_")


async def test_repeat_is_ignored_and_a_gap_halts_until_resume(new_writer):
    writer = new_writer()
    write(writer, "one. ", "again. ", seq=1)
    assert rejection(writer, "three. ", seq=3) == Code.SEQ_GAP
    assert rejection(writer, "two. ", seq=2) == Code.RESUME_REQUIRED
    write(writer, "two. ", seq=writer.resume())
    assert await appended(writer) == "one. two. "


async def test_after_a_lost_frame_only_a_numbered_chunk_is_taken(new_writer):
    numbered, unnumbered = new_writer(), new_writer()
    numbered.require_seq()
    unnumbered.require_seq()
    write(numbered, "one. ", seq=1)
    write(numbered, "two. ")
    assert await appended(numbered) == "one. two. "
    assert rejection(unnumbered, "one. ") == Code.RESUME_REQUIRED


@pytest.mark.parametrize(
    ("limits", "channel", "code"),
    [
        ({"stream_chars": 5}, "a", Code.STREAM_TOO_LARGE),
        ({"channels": 1}, "b", Code.TOO_MANY_CHANNELS),
        ({}, KEY, Code.BAD_NAME),
    ],
    ids=["size", "channels", "key as a name"],
)
async def test_chunk_past_a_bound_is_rejected_and_takes_no_seq(new_writer, limits, channel, code):
    writer = new_writer(**limits)
    write(writer, "five.", channel="a")
    assert (rejection(writer, ".", channel=channel), writer.next_seq) == (code, 2)


async def test_ending_a_channel_releases_its_held_text_and_closes_it(new_writer):
    writer = new_writer()
    write(writer, "see ghp_abc", channel="notes")
    assert "abc" not in await appended(writer, "notes")
    writer.end_channel("notes")
    assert await appended(writer, "notes") == "see ghp_abc"
    assert rejection(writer, "more", channel="notes") == Code.WRONG_STATE


async def test_callees_budget_is_a_refusal(new_writer):
    writer = new_writer()
    writer.max_chars = 5
    write(writer, "one. ", "two. ")
    assert (writer.failure.kind, await appended(writer)) == ("budget", "one. ")


async def test_surrogate_halves_are_joined_and_a_lone_one_replaced(new_writer):
    writer = new_writer()
    write(writer, "a \ud83d", "\ude00 b \ud83d")
    writer.end()
    assert await appended(writer) == "a \U0001f600 b \ufffd"


async def test_large_chunk_is_scanned_in_slices(new_writer):
    writer, slices = new_writer("redact"), 0
    write(writer, f"use {KEY} today. " * 200)
    while writer.has_pending_work:
        writer.write_backlog()
        slices += 1
    writer.end()
    assert slices > 1
    assert await appended(writer) == f"use {GITHUB_MARKER} today. " * 200


async def test_replay_appends_only_what_the_log_lacks(new_writer):
    writer = new_writer(logged=[("one. ", ""), ("tw", "")])
    write(writer, "on", "e. two. ")
    writer.end()
    assert (writer.failure, await appended(writer)) == (None, "o. ")


@pytest.mark.parametrize(
    ("text", "was_cut"), [("two. ", False), ("one", False), ("one. more. ", True)]
)
async def test_replay_that_differs_stops_short_or_misses_the_cut_fails(new_writer, text, was_cut):
    writer = new_writer(logged=[("one. ", "")], was_cut=was_cut)
    write(writer, text)
    writer.end()
    assert (writer.failure.code, await appended(writer)) == (Code.REPLAY_MISMATCH, "")


async def test_informed_writer_commits_a_chunk_that_it_split_before_any_reader_gets_it(new_writer):
    writer = new_writer(is_informed=True)
    write(writer, "one. ", "see ghp_abc")
    assert (await appended(writer), writer.log.needs_flush) == ("one. ", True)


async def test_scanner_that_fails_ends_the_stream_with_nothing_logged(new_writer):
    writer = new_writer()
    writer.scanner = None
    write(writer, KEY)
    assert (writer.failure.code, writer.log.length) == (Code.INTERNAL, 0)


TOKENS = [" the", " plan", " is", "\n", "", "é", "\ud83d", "\ude00", " password", "=", "x" * 3000]
TOKENS += [KEY[:9], KEY[9:], f" {KEY} "]


async def play(writer, seed, *, forwards):
    """Treat a writer as a session would, and give all that can be seen of it after each step."""
    chance, seen, forwarded = random.Random(seed), [], 0
    rare = {"seq": [1, 99], "channel": ["notes"], "attempt": [1], "turn": [1, 2]}
    events = [writer.halt, writer.require_seq, writer.resume, writer.resume, writer.log.resign]
    events += [lambda: writer.end_channel("notes"), lambda: setattr(writer, "max_chars", 90)]
    for _ in range(60):
        text = chance.choice(TOKENS[: 3 if chance.random() < 0.8 else None])
        fields = {"seq": chance.choice([None, writer.next_seq])}
        fields |= {name: chance.choice(it) for name, it in rare.items() if chance.random() < 0.03}
        chunk = Chunk(id="h", text=text, **fields)
        peer = CALLER if chance.random() < 0.97 else Peer(agent="other")
        with suppress(GatewayError):
            if chance.random() < 0.03:
                chance.choice(events)()
            elif forwards and writer.forward(chunk, peer):
                forwarded += 1
            elif writer.is_ready_for(peer, chunk.attempt) and chunk.turn in (None, writer.turn):
                writer.write(chunk)
        writer.write_backlog()
        writer.cut_is_pending = False
        rest = {channel: text.getvalue() for channel, text in writer.rest.items()}
        pieces = await writer.log.read(writer.log.committed)
        seen.append((pieces, rest, writer.next_seq, writer.size, str(writer.failure)))
    return seen, forwarded


@pytest.mark.parametrize("on_risk", ["redact", "cutover", "block"])
async def test_forwarding_a_token_does_what_writing_it_would(new_writer, on_risk):
    forwarded = 0
    for seed in range(80):
        settings = {"stream_chars": 150 if seed % 5 == 0 else 10_000, "is_informed": seed % 2}
        settings["logged"] = [(" the", "")] * (seed % 7 == 0)
        plain, _ = await play(new_writer(on_risk, **settings), seed, forwards=False)
        short, count = await play(new_writer(on_risk, **settings), seed, forwards=True)
        assert short == plain
        forwarded += count
    assert forwarded > 500


async def test_nothing_is_forwarded_while_paused_or_once_retired(new_writer):
    writer, token = new_writer(), Chunk(id="h", text=" so")
    write(writer, "well", " now")
    assert writer.forward(token, CALLER)
    async with writer.paused():
        assert not writer.forward(token, CALLER)
    write(writer, " then")
    assert writer.forward(token, CALLER)
    writer.retire()
    assert not writer.forward(token, CALLER)
