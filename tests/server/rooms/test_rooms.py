import asyncio
import json
import re
import socket as sockets

import pytest
from websockets.asyncio.client import connect
from websockets.exceptions import InvalidStatus

from handoff_gateway.config import ConfigError
from tests.server.rooms.helpers import KEY, join, receive, text_until, until_closed, url_of
from tests.support.gateway import eventually
from tests.support.secrets import GITHUB_MARKER, leaks

pytestmark = pytest.mark.usefixtures("both_paths")


def chat_event(text=None, finish=None):
    delta = {} if text is None else {"content": text}
    choice = {"index": 0, "delta": delta, "finish_reason": finish}
    return json.dumps({"id": "c1", "object": "chat.completion.chunk", "choices": [choice]})


async def pair(node):
    return await join(node, "ann"), await join(node, "bob")


async def status_of(joining):
    with pytest.raises(InvalidStatus) as raised:
        await joining
    return raised.value.response.status_code


async def test_clean_frames_reach_the_others_unchanged(start_room):
    node = await start_room()
    (ann, bob), cat = await pair(node), await join(node, "cat")
    frames = ["héllo 🙂 ", "", '{"a": 1 ,"b":[]}', b"\x00\xff\xfe", b"bytes ", "word " * 20_000]
    for frame in frames:
        await ann.send(frame)
    for reader in (bob, cat):
        assert [await receive(reader) for _ in frames] == frames
    await bob.send("back ")
    assert await receive(ann) == "back "  # Nothing of its own came first.
    await asyncio.wait_for(await ann.ping(b"here"), 5)


async def test_key_is_hidden_at_every_cut_while_another_member_talks(start_room):
    node = await start_room()
    (ann, bob), cat = await pair(node), await join(node, "cat")
    text = f"use {KEY} now\n"
    for cut in range(1, len(text)):
        await ann.send(text[:cut])
        await cat.send("~")
        heard = await text_until(bob, "~")
        await ann.send(text[cut:])
        heard += await text_until(bob, "\n")
        assert heard.replace("~", "") == f"use {GITHUB_MARKER} now\n"


@pytest.mark.parametrize(("code", "expected"), [(1000, "ab"), (1001, "ab"), (1011, ""), (None, "")])
async def test_held_text_is_released_only_by_a_normal_close(start_room, code, expected):
    node = await start_room()
    ann, bob = await pair(node)
    await ann.send("see ghp_ab")
    assert await receive(bob) == "see ghp_"
    await ann.close(code) if code else ann.transport.abort()
    await (await join(node, "cat")).send("|")
    assert await text_until(bob, "|") == f"{expected}|"


async def test_whole_messages_hold_nothing_back(start_room):
    ann, bob = await pair(await start_room(whole_messages=True))
    for message in ("see ghp_ab", f"key {KEY}", "next"):
        await ann.send(message)
    assert [await receive(bob) for _ in range(3)] == ["see ghp_ab", f"key {GITHUB_MARKER}", "next"]


async def test_known_dialect_is_scanned_across_messages(start_room):
    ann, bob = await pair(await start_room())
    for event in (chat_event(f"use {KEY[:9]}"), chat_event(KEY[9:]), chat_event(finish="stop")):
        await ann.send(event)
    text, choice = "", {}
    while not choice.get("finish_reason"):
        (choice,) = json.loads(await receive(bob))["choices"]
        text += choice["delta"].get("content", "")
    assert text == f"use {GITHUB_MARKER}"


async def test_text_path_joins_an_own_protocol(start_room):
    ann, bob = await pair(await start_room(text_path="delta.text", end_when="done"))
    for text in (f"use {KEY[:9]}", f"{KEY[9:]} or ghp_ab"):
        await ann.send(json.dumps({"delta": {"text": text}}))
    await ann.send('{"done": true}')
    text = ""
    while "done" not in (event := json.loads(await receive(bob))):
        text += event["delta"]["text"]
    assert text == f"use {GITHUB_MARKER} or ghp_ab"


async def test_unjoined_json_stays_json_and_is_mentioned_once(start_room, caplog):
    ann, bob = await pair(await start_room(join_ms=0))
    for sender, reader in ((ann, bob), (bob, ann)):
        await sender.send(json.dumps({"note": KEY}))
        assert json.loads(await receive(reader)) == {"note": GITHUB_MARKER}
    assert caplog.text.count("set text_path") == 1


async def test_block_closes_the_sender_and_ends_its_reply_in_the_dialect(start_room):
    ann, bob = await pair(await start_room(on_risk="block"))
    await ann.send(chat_event(f"use {KEY} now"))
    assert await until_closed(ann) == ([], 1008)
    assert "github-token" in ann.close_reason
    assert json.loads(await receive(bob))["choices"][0]["delta"]["content"] == "use ghp_"
    assert json.loads(await receive(bob))["error"]["code"] == "blocked"


async def test_cutover_points_members_at_the_rest(start_room):
    node = await start_room(on_risk="cutover", members=["ann", "bob"])
    ann, bob = await pair(node)
    await ann.send(f"use {KEY} and")
    await ann.send(" more")
    heard = await receive(bob)
    await ann.close()
    pointer = re.fullmatch(rf"use {re.escape(GITHUB_MARKER)} \[continued at (\S+)\]", heard)[1]
    member, outsider = await node.http("bob"), await node.http("eve")

    async def entry():
        response = await member.get(f"/v1/board/{pointer}")
        assert response.status != 403
        return response.ok and await response.json()

    assert (await eventually(entry))["value"]["text"] == f"use {GITHUB_MARKER} and more"
    assert (await outsider.get(f"/v1/board/{pointer}")).status == 403
    assert not leaks(KEY[4:], node.stored_bytes().decode("latin-1"))


async def test_bare_text_that_falls_quiet_after_a_cutover_is_ended(start_room):
    ann, _ = await pair(await start_room(on_risk="cutover"))
    await ann.send(f"use {KEY} and")
    assert await until_closed(ann) == ([], 1000)
    assert ann.close_reason.startswith("continued at rooms/team/ann/")


@pytest.mark.parametrize(
    ("room", "message", "code"),
    [
        ({"binary": "block"}, b"\x00\xff\xfe", 1003),
        ({"max_message_bytes": 100}, "x " * 50 + "x", 1009),
        ({"members": ["bob"], "listeners": ["ann"]}, "hello ", 1008),
    ],
)
async def test_forbidden_message_closes_its_sender_and_reaches_nobody(
    start_room, room, message, code
):
    node = await start_room(**room)
    ann, bob = await pair(node)
    await ann.send(message)
    assert await until_closed(ann) == ([], code)
    await (await join(node, "operator")).send("y " * 50)
    assert await receive(bob) == "y " * 50


@pytest.mark.parametrize("text", [b"caf\xe9 ", b"cut \xe9\x9b", b'{"a": "\xed\xa0\x80"}'])
async def test_text_that_is_not_utf8_closes_its_sender_alone(start_room, text):
    node = await start_room()
    (ann, bob), cat = await pair(node), await join(node, "cat")
    await ann.send(text, text=True)
    assert await until_closed(ann) == ([], 1007)
    await cat.send(["still ", "here "])
    assert await receive(bob) == "still here "


async def test_message_of_exactly_the_limit_passes(start_room):
    ann, bob = await pair(await start_room(max_message_bytes=100))
    for message in ("é " * 33 + " ", b"\xff\x00" * 50):
        await ann.send(message)
        assert await receive(bob) == message


async def test_membership_is_by_config(start_room):
    node = await start_room(members=["writer-*"])
    await join(node, "writer-1")
    assert await status_of(join(node, "eve")) == 403
    assert await status_of(join(node, "writer-1", "other")) == 404
    assert await status_of(connect(url_of(node), proxy=None)) == 401
    assert await status_of(connect(url_of(node).replace("//", "//a:wrong@"), proxy=None)) == 401
    response = await (await node.http("writer-1")).get("/v1/rooms/team")
    assert "WebSocket" in (await response.json())["message"]


async def test_open_gateway_needs_no_config_and_keeps_rooms_apart(start_gateway):
    node = await start_gateway(server={"open": True})
    async with (
        connect(url_of(node, "one") + "?agent=ann", proxy=None) as ann,
        connect(url_of(node, "one") + "?agent=bob", proxy=None) as bob,
        connect(url_of(node, "two") + "?agent=cat", proxy=None) as cat,
    ):
        await cat.send("elsewhere ")
        await cat.close()
        await ann.send("here ")
        assert await receive(bob) == "here "


async def test_revocation_and_shutdown_close_members(start_room):
    node = await start_room()
    ann, bob = await pair(node)
    await ann.send("see ghp_ab")
    assert await receive(bob) == "see ghp_"
    await node.core.tokens.revoke("ann")
    assert await until_closed(ann) == ([], 4501)
    await node.stop()
    assert await until_closed(bob) == ([], 1012)


async def test_findings_and_characters_are_observed(start_room):
    node = await start_room()
    ann, bob = await pair(node)
    observer, found = node.core.observer, []
    observer.found = lambda finding: found.append(finding.rule)
    before, text = observer.scanned_chars, f"use {KEY} now"
    await ann.send(text)
    await receive(bob)
    assert (found, observer.scanned_chars - before) == (["github-token"], len(text))


@pytest.mark.parametrize(
    ("room", "named"),
    [({"members": []}, "members"), ({"end_when": "x"}, "text_path"), ({"text_path": "a["}, "team")],
)
async def test_unusable_room_stops_start_up(start_room, room, named):
    with pytest.raises(ConfigError, match=named):
        await start_room(**room)


async def test_reader_that_never_reads_is_closed_and_delays_nobody(start_room):
    backlog = 2**21
    node = await start_room(max_backlog_bytes=backlog)
    narrow = sockets.socket()
    narrow.setsockopt(sockets.SOL_SOCKET, sockets.SO_RCVBUF, 65536)
    narrow.connect(("127.0.0.1", int(node.url.rpartition(":")[2])))
    stalled = await join(node, "stalled", sock=narrow, max_queue=1)
    writer, *readers = [await join(node, name) for name in ("ann", "bob", "cat")]
    # 10 MB, which is more than the backlog and the kernel's buffers hold together.
    chunks = [f"{number} {'word ' * 100}" for number in range(20_000)]
    peak = 0
    for start in range(0, len(chunks), 500):
        batch = chunks[start : start + 500]
        for chunk in batch:
            await writer.send(chunk)
        for reader in readers:
            assert [await reader.recv() for _ in batch] == batch
        peak = max(peak, node.core.quotas.buffered)
    assert backlog / 2 < peak <= backlog + 1024
    assert node.core.quotas.buffered == 0
    messages, code = await until_closed(stalled)
    assert (messages, code) == (chunks[: len(messages)], 4001)


async def test_reader_that_pauses_within_its_backlog_loses_nothing(start_room):
    node = await start_room(max_backlog_bytes=2**25)
    ann, bob = await join(node, "ann"), await join(node, "bob", max_queue=1)
    frames = [bytes([0, 255, number]) * 30_000 for number in range(200)]
    for frame in frames:
        await ann.send(frame)
    await ann.close()
    assert node.core.quotas.buffered > 0
    assert [await receive(bob) for _ in frames] == frames
    assert node.core.quotas.buffered == 0
