"""Turns, interrupts and watchers in raw frames, over HTTP and on a socket."""

import asyncio

from tests.server.api.clients import client
from tests.support.gateway import Pair, text_of
from tests.support.secrets import github_token


async def test_a_conversation_over_http_with_a_watcher_that_resumes(pair):
    caller, callee = await client(pair.near, "researcher"), await client(pair.far, "writer")
    watcher = await client(pair.far, "editor")
    await caller.open(conversation=True, watchers=["editor"])
    await callee.do("accept", conversation=True)
    heard, stop = await callee.events(), asyncio.Event()

    async def endless():
        yield b"One "
        await stop.wait()

    path = "/v1/handoffs/h1/request?more=true"
    upload = asyncio.create_task(caller.call("PUT", path, data=endless()))
    await heard.expect("chunk", text="One ", turn=None)
    await callee.do("interrupt")
    await heard.expect("end", more=True, interrupted=True, pointer="output/researcher/h1")
    stop.set()
    await upload
    await callee.do("chunk", text="Why?", reply=True)
    await callee.do("end", reply=True, more=True)
    await caller.do("chunk", text=f"Two {github_token()}")
    await caller.do("end", more=True)
    await callee.do("complete")

    watched = await watcher.events()
    frames = await watched.all()
    assert [(each["type"], each.get("from"), each.get("turn")) for each in frames] == [
        *[(kind, "researcher", None) for kind in ("chunk", "end")],
        *[(kind, "writer", None) for kind in ("chunk", "end")],
        *[(kind, "researcher", 2) for kind in ("chunk", "cutover", "end")],
        ("end", "writer", 2),
        ("outcome", None, None),
    ]
    for seen, event_id in enumerate(watched.ids[:-1], 1):
        assert await (await watcher.events(after=event_id)).all() == frames[seen:]
    assert (await watcher.do("chunk", 403, text="Three"))["code"] == "forbidden"


async def conversing(pair):
    callee, caller = await pair.far.wire("writer"), await pair.near.wire("researcher")
    await caller.ask("open", id="h1", to="writer", summary="Draft", conversation=True)
    await callee.expect("offer", conversation=True)
    await callee.ask("accept", id="h1", conversation=True)
    return caller, callee


async def test_a_later_turn_goes_out_without_the_store(gateway, monkeypatch):
    caller, callee = await conversing(Pair(gateway, gateway))
    await caller.ask("end", id="h1", more=True)
    await callee.expect("end", more=True)
    with monkeypatch.context() as patch:
        for method in ("commit", "append", "get"):
            patch.setattr(gateway.core.store, method, lambda *_: asyncio.Event().wait())
        await caller.send("chunk", id="h1", turn=2, seq=1, text="At once ")
        await callee.expect("chunk", turn=2, seq=1, text="At once ")


async def test_turns_are_fenced_and_bounded(start_pair):
    pair = await start_pair(limits={"turns": 2})
    old, callee = await conversing(pair)
    await old.ask("end", id="h1", more=True)
    caller = await pair.far.wire("researcher")
    envelope = {"id": "h1", "to": "writer", "summary": "Draft", "conversation": True}
    assert (await caller.ask("open", **envelope))["turn"] == 2
    await caller.ask("chunk", id="h1", turn=1, seq=1, text="A repeat ")
    await caller.ask("chunk", id="h1", turn=2, seq=1, text="Two ")
    for _ in range(2):
        assert (await caller.ask("end", id="h1", turn=2, more=True))["type"] == "ok"
    assert (await old.ask("chunk", id="h1", text="Late "))["code"] == "superseded"
    assert (await caller.ask("chunk", id="h1", turn=4, text="Early "))["code"] == "seq_gap"
    assert (await caller.ask("chunk", id="h1", text="Three "))["code"] == "too_many_turns"
    assert (await caller.ask("end", id="h1", more=True))["code"] == "too_many_turns"
    assert (await caller.ask("end", id="h1"))["type"] == "ok"
    assert (await caller.ask("chunk", id="h1", text="More "))["code"] == "wrong_state"
    assert (await caller.ask("end", id="h1", more=True))["code"] == "wrong_state"
    assert text_of(await callee.until("end", turn=3)) == "Two "


async def test_a_plain_handoff_has_no_turns(pair):
    caller, _ = await pair.accepted()
    for kind in ("end", "interrupt", "listen"):
        assert "`conversation`" in (await caller.ask(kind, id="h1", more=True))["message"]
