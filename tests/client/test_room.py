"""Rooms in the SDK, on one gateway and on two, and beside raw members."""

import asyncio
import json
import random

import pytest

from handoff_filters import Redactor
from handoff_gateway import GatewayError, Unreachable, connect, sync
from handoff_gateway.client import room as room_module
from handoff_gateway.protocol.rooms import SUBPROTOCOL
from handoff_gateway.server.rooms.history import MAX_CHARS
from handoff_gateway.store.contract import Unavailable
from tests.server.rooms.helpers import KEY, join, receive, text_until, until_closed
from tests.support.gateway import WAIT_S, eventually
from tests.support.process import GatewayProcess
from tests.support.secrets import GITHUB_MARKER, leaks


def team(**settings):
    return {"team": {"members": ["ann", "bob", "cat", "raw"], "listeners": ["eve"], **settings}}


async def heard(room):
    return await asyncio.wait_for(anext(aiter(room)), WAIT_S)


async def said(room):
    message = await heard(room)
    return message.sender, await asyncio.wait_for(message.read(), WAIT_S)


async def until_present(room, *names):
    async def is_so():
        return room.present == set(names)

    await eventually(is_so)


async def test_two_speak_at_once_and_each_text_is_a_stream_of_its_own(start_pair):
    near, far = await start_pair(rooms=team())
    ann, bob, eve = await near.agent("ann"), await far.agent("bob"), await far.agent("eve")
    texts = {name: f"{name} has {KEY} and “more” " * 5 for name in ("ann", "bob")}

    async def typed(text):
        cuts = random.Random(text)
        while text:
            size = cuts.randint(1, 7)
            yield text[:size]
            text = text[size:]
            await asyncio.sleep(0)

    async with eve.room("team") as ear:
        async with ann.room("team") as first, bob.room("team") as second:
            await until_present(first, "ann", "bob", "eve")
            await asyncio.gather(first.say(typed(texts["ann"])), second.say(typed(texts["bob"])))
            expected = {name: Redactor().redact(text) for name, text in texts.items()}
            assert dict([await said(ear), await said(ear)]) == expected
            assert await said(first) == ("bob", expected["bob"])
        await until_present(ear, "eve")
        with pytest.raises(GatewayError, match="a listener may not send"):
            await ear.say("hello")


async def test_a_raw_member_shares_the_room_and_cannot_pass_for_another(start_pair):
    near, far = await start_pair(rooms=team())
    raw = await join(far, "raw")
    async with (await near.agent("ann")).room("team") as room:
        await until_present(room, "ann", "raw")
        forged = json.dumps({"type": "text", "id": "1", "sender": "bob", "seq": 0, "text": "Hi."})
        await raw.send(forged)
        assert await said(room) == ("raw", forged)
        await raw.send(b"\xff\x00")
        assert (await heard(room)).data == b"\xff\x00"
        await room.say(["use ", KEY[:9], KEY[9:], " now"])
        assert await text_until(raw, " now") == f"use {GITHUB_MARKER} now"


async def test_a_chat_gives_raw_members_a_message_as_one_frame(start_gateway):
    node = await start_gateway(rooms=team(whole_messages=True))
    raw = await join(node, "raw")
    async with (await node.agent("ann")).room("team") as room:
        await room.say(["one ", "line"])
        assert await receive(raw) == "one line"


async def test_a_late_joiner_gets_a_bounded_history_of_redacted_text(start_pair):
    pair = await start_pair(rooms=team(), retention={"versions": 4})
    password = KEY[4:20]
    async with (await pair.near.agent("ann")).room("team") as room:
        for text in ("gone", "", f"{password} is it: password={password} ", f"{KEY}"):
            await room.say(text)
        await room.say("word " * MAX_CHARS)
    await pair.restart()
    bob = await pair.far.agent("bob")
    async with bob.room("team", history=50) as room:
        past = [await heard(room) for _ in range(4)]
        texts = [await each.read() for each in past]
        assert {(each.sender, each.from_history) for each in past} == {("ann", True)}
        assert (texts[0], texts[2], len(texts[3])) == ("", GITHUB_MARKER, MAX_CHARS)
        assert texts[1].count("[REDACTED:") == 2
        assert [each.partial for each in past] == [False, False, False, True]
    async with bob.room("team", history=1) as one, bob.room("team") as none:
        await one.say("live")
        assert (await heard(one)).partial
        assert await said(none) == ("bob", "live")
    assert not leaks(password, pair.near.stored_bytes().decode("latin-1"))


async def test_a_room_can_keep_no_history(start_gateway):
    node = await start_gateway(rooms=team(history=False))
    async with (await node.agent("ann")).room("team") as room:
        await room.say("not kept")
    assert await node.core.board.read("rooms/team/history") is None


async def test_a_joiner_of_a_busy_room_gets_each_message_once_and_whole_or_marked(start_gateway):
    node = await start_gateway(rooms=team())
    bob = await node.agent("bob")

    async def listen(delay_s):
        await asyncio.sleep(delay_s)
        async with bob.room("team", history=100) as room:
            messages = [await heard(room) for _ in range(30)]
            return [None if each.partial else await each.read() for each in messages]

    async with (await node.agent("ann")).room("team") as room:
        listeners = asyncio.gather(*(listen(number * 0.01) for number in range(8)))
        for number in range(30):
            await room.say(f"line {number}.")
        for lines in await listeners:
            assert lines.count(None) <= 1  # The one that was under way.
            assert all(line in (None, f"line {number}.") for number, line in enumerate(lines))


async def test_a_failing_source_interrupts_its_message_and_drops_held_text(start_gateway):
    node = await start_gateway(rooms=team())

    def failing():
        yield f"use {KEY[:10]}"
        raise OSError

    ann, bob = await node.agent("ann"), await node.agent("bob")
    async with ann.room("team") as speaker, bob.room("team") as ear:
        with pytest.raises(OSError):
            await speaker.say(failing())
        await speaker.say("again")
        message = await heard(ear)
        assert (await message.read(), message.status) == ("use ghp_", "interrupted")
        assert await said(ear) == ("ann", "again")


@pytest.mark.parametrize("on_risk", ["cutover", "block"])
async def test_risk_actions(start_gateway, on_risk):
    node = await start_gateway(rooms=team(on_risk=on_risk))
    ann, bob = await node.agent("ann"), await node.agent("bob")
    async with ann.room("team") as speaker, bob.room("team") as ear:
        saying = asyncio.create_task(speaker.say(f"use {KEY} now"))
        message = await heard(ear)
        assert "now" not in await message.read()
        if on_risk == "block":
            assert message.status == "blocked"
            with pytest.raises(GatewayError, match=r"^blocked"):
                await saying
        else:
            assert (await bob.board.get(message.pointer)).value[
                "text"
            ] == f"use {GITHUB_MARKER} now"
            await saying
            await speaker.say("live again")
            assert await said(ear) == ("ann", "live again")


async def test_bad_input_gets_a_coded_error(start_gateway):
    node = await start_gateway(rooms=team(), limits={"stream_chars": 10})
    for frame, code in [
        ("nonsense", "bad_json"),
        ('{"type":"text","sender":"bob"}', "unknown_type"),
        ('{"type":"say","text":"eleven long"}', "stream_too_large"),
    ]:
        socket = await join(node, "ann", subprotocols=[SUBPROTOCOL])
        await socket.send(frame)
        assert json.loads((await until_closed(socket))[0][-1])["code"] == code
    for agent, name, code in [("dan", "team", "forbidden"), ("ann", "other", "not_found")]:
        with pytest.raises(GatewayError, match=f"^{code}"):
            async with (await node.agent(agent)).room(name):
                pass


async def test_a_history_that_cannot_be_stored_is_a_retryable_error(start_gateway, monkeypatch):
    node = await start_gateway(rooms=team())

    async def fail(*_, **__):
        raise Unavailable

    async with (await node.agent("ann")).room("team") as room:
        monkeypatch.setattr(node.core.store, "commit", fail)
        with pytest.raises(GatewayError, match=r"^store_unavailable") as raised:
            await room.say("hello")
        monkeypatch.undo()
    assert raised.value.retryable


async def test_unread_messages_are_bounded(start_gateway, monkeypatch):
    monkeypatch.setattr(room_module, "MAX_UNREAD", 1000)
    node = await start_gateway(rooms=team())
    ann, bob = await node.agent("ann"), await node.agent("bob")
    async with ann.room("team") as speaker, bob.room("team") as idle:
        for _ in range(5):
            await speaker.say("hello")
        await until_present(speaker, "ann")
        with pytest.raises(GatewayError, match=r"^overloaded"):
            _ = [message async for message in idle]


async def test_a_killed_gateways_members_do_not_stay_present(start_gateway, redis_url, tmp_path):
    (config := tmp_path / "c.toml").write_text("[limits]\nheartbeat_s = 0.5")
    node = await start_gateway(
        server={"store": redis_url, "open": True}, limits={"heartbeat_s": 0.5}
    )
    ann = await node.agent("ann")
    flags = "--open", "--store", redis_url, "--config", config
    with GatewayProcess(tmp_path / "other", *flags) as other:
        async with (
            connect(other.url, name="bob") as bob,
            bob.room("team"),
            ann.room("team") as room,
        ):
            await until_present(room, "ann", "bob")
            other.kill()
            with pytest.raises(Unreachable, match="join again"):
                await heard(room)
    async with ann.room("team") as room:
        assert room.present == {"ann"}


async def test_the_blocking_sdk(start_gateway):
    node = await start_gateway(server={"open": True})

    def program():
        with (
            sync.connect(node.url, name="ann") as ann,
            sync.connect(node.url, name="bob") as bob,
            ann.room("team") as first,
        ):
            first.say(word for word in ("use ", KEY))
            with bob.room("team", history=5) as second:
                first.say("live")
                messages = iter(second)
                past, live = next(messages), next(messages)
                return past.sender, "".join(past), live.read(), second.present

    assert await asyncio.to_thread(program) == (
        "ann",
        f"use {GITHUB_MARKER}",
        "live",
        {"ann", "bob"},
    )
