import asyncio

from tests.server.api.clients import accepted, client
from tests.support.gateway import eventually, text_of
from tests.support.secrets import github_token


async def test_resuming_from_any_event_repeats_nothing_and_loses_nothing(pair):
    caller, callee = await accepted(*pair)
    operator = await client(pair.near, "operator")
    live = await operator.events()
    for writer, reply in ((caller, False), (callee, True)):
        for channel in ("plan", "tool"):
            await writer.do("chunk", text=f"{channel} é ", channel=channel, reply=reply)
            await writer.do("end", channel=channel, reply=reply)
        await writer.do("chunk", text=f"use {github_token()} now", reply=reply)
        await writer.do("end", reply=reply)
    await callee.do("complete")

    def by_stream(frames):
        """Chunks keep their order, and so do marks; how they interleave depends on timing."""
        return sorted(frames, key=lambda f: (f["type"], f.get("reply", False)))

    for whole in (live, await operator.events()):
        frames = await whole.all()
        assert [frame["type"] for frame in frames].count("end") == 6
        for seen, event_id in enumerate(whole.ids[:-1], 1):
            rest = await (await operator.events(after=event_id)).all()
            assert by_stream(frames[:seen] + rest) == by_stream(frames)
    await operator.get("/v1/handoffs/h1/events", 204, last_event_id=live.ids[-1])


async def test_a_reader_resumes_across_a_restart(pair):
    caller, callee = await accepted(*pair)
    events = await callee.events()
    await caller.do("chunk", text="one ")
    await events.expect("chunk")
    await pair.restart()
    assert (await events.all())[-1]["code"] == "draining"
    assert (await caller.do("chunk", 409, text="two"))["code"] == "resume_required"
    resumed = await callee.events(after=events.ids[-1])
    assert (await caller.open(200))["next_seq"] == 1
    await caller.do("chunk", text="one two")
    await caller.do("end")
    assert text_of(await resumed.until("end")) == "two"


async def test_a_reader_goes_on_when_the_writer_moves_to_another_node(start_gateway, redis_url):
    near, far = [await start_gateway(server={"store": redis_url}) for _ in range(2)]
    caller, callee = await accepted(near, near)
    events = await callee.events()
    await caller.do("chunk", text="one ")
    moved = await client(far, "researcher")
    await moved.open(200)
    for text in ("one ", "two"):
        await moved.do("chunk", text=text)
    await moved.do("end")
    assert text_of(await events.until("end")) == "one two"


async def test_an_id_of_other_text_is_an_error(gateway):
    caller, callee = await accepted(gateway, gateway)
    await caller.open(id="h2")
    await callee.do("accept", id="h2")
    await caller.do("chunk", text="this")
    await caller.do("chunk", id="h2", text="that")
    other = await callee.events("/v1/handoffs/h2/events")
    await other.expect("chunk")
    frames = await (await callee.events(after=other.ids[0])).all()
    assert [frame["code"] for frame in frames] == ["replay_mismatch"]
    await callee.get("/v1/handoffs/h1/events", 400, last_event_id="7")


async def test_a_reader_that_stalls_holds_nobody_up_and_loses_nothing(gateway):
    caller, callee = await accepted(gateway, gateway)
    events, text = await callee.events(), "lorem ipsum " * 1000
    await caller.call("PUT", "/v1/handoffs/h1/request?end=false", data=text * 80)
    await caller.do("cancel")
    assert text_of(await events.all()) == text * 80


async def test_an_idle_response_is_kept_alive(start_gateway):
    node = await start_gateway(limits={"heartbeat_s": 0.02})
    caller, _ = await accepted(node, node)
    content = (await caller.events()).response.content
    assert await asyncio.wait_for(content.readexactly(42), 20) == b": keep-alive\n\n" * 3


async def test_responses_count_as_connections_until_their_client_leaves(start_gateway):
    node = await start_gateway(limits={"connections_per_agent": 1})
    caller, _ = await accepted(node, node)
    events = await caller.events()
    assert (await caller.get("/v1/watch", 429))["code"] == "too_many_connections"
    events.drop()

    async def has_room():
        async with caller.session.get("/v1/watch") as response:
            return response.status == 200

    await eventually(has_room)


async def test_revoking_a_token_ends_its_responses(pair):
    caller, _ = await accepted(*pair)
    events = await caller.events()
    await pair.far.core.tokens.revoke("researcher")
    assert [frame["code"] for frame in await events.all()] == ["unauthorized"]


async def test_a_watch_tells_of_the_keys_that_its_agent_may_read(pair):
    watcher, other = await client(pair.near, "writer"), await client(pair.far, "other")
    changes = await watcher.events("/v1/watch", prefix="output/")
    await other.call("PUT", "/v1/board/output/other/a", json=1)
    await (await client(pair.far, "writer")).call("PUT", "/v1/board/output/writer/a", json=1)
    await changes.expect("changed", key="output/writer/a", version=1)
    page = await (await client(pair.near, "operator")).get("/v1/board")
    assert [entry["author"] for entry in page["entries"]] == ["other", "writer"]
