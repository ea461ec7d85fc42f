import asyncio
import logging

import pytest

from handoff_gateway import (
    Cancelled,
    ChannelEnd,
    Cutover,
    End,
    Failed,
    GatewayError,
    Refused,
    Text,
    TimedOut,
    Unreachable,
    connect,
)
from tests.support.gateway import eventually
from tests.support.secrets import GITHUB_MARKER, github_token, leaks

TOKEN = github_token()


async def joined(texts):
    return "".join([text async for text in texts])


async def echo(task):
    await task.reply(task.text())
    return "echoed"


async def test_text_follows_the_pointer_by_itself_in_both_directions(gateway):
    caller, callee = await gateway.agent("researcher"), await gateway.agent("writer")
    handoff = await caller.hand_off("writer", summary="Draft", stream=list(f"use {TOKEN} now"))
    task = await anext(callee.inbox())
    assert (task.sender, task.summary, task.mode) == ("researcher", "Draft", "stream")
    assert await joined(task.text()) == f"use {GITHUB_MARKER} now"
    await task.reply(list(f"mine is {TOKEN}."))
    await task.complete({"words": 3000})
    assert await joined(handoff.reply()) == f"mine is {GITHUB_MARKER}."
    assert await handoff.result() == {"words": 3000}


async def test_the_reader_gets_text_before_the_writer_has_finished(gateway):
    await gateway.serve("writer", echo)
    handoff = await (await gateway.agent("researcher")).hand_off("writer", "Draft")
    await handoff.send("first ")
    assert await anext(handoff.reply()) == "first "
    await handoff.send("second")
    await handoff.end()
    assert await joined(handoff.reply()) == "second"


async def test_events_show_channels_and_the_cutover(gateway):
    caller, callee = await gateway.agent("researcher"), await gateway.agent("writer")
    stream = [Text("hm", "think"), ChannelEnd("think"), f"use {TOKEN} now", Text("{}", "call")]
    await caller.hand_off("writer", "Draft", id="h1", stream=stream)
    task = await anext(callee.inbox())
    events = [event async for event in task.events()]
    assert events.index(Text("hm", "think")) < events.index(ChannelEnd("think"))
    assert [event for event in events if event != ChannelEnd("think")] == [
        Text("hm", "think"),
        Text("use ghp_"),
        Cutover("output/researcher/h1", ("github-token",)),
        Text("{}", "call", live=False),
        ChannelEnd("call"),
        Text("[REDACTED:github-token] now", live=False),
        End("output/researcher/h1"),
    ]


@pytest.mark.parametrize("mode", ["push", "pointer"])
async def test_data_arrives_the_same_way_in_each_mode(gateway, mode):
    async def handler(task):
        return [await joined(task.text()), task.data]

    await gateway.serve("writer", handler)
    caller = await gateway.agent("researcher")
    done = await caller.run_subtask("writer", "Draft", mode=mode, data={"k": TOKEN})
    assert done.result == [f'{{"k":"{GITHUB_MARKER}"}}', {"k": GITHUB_MARKER}]


async def test_a_stream_that_raises_fails_the_handoff_on_both_sides(gateway):
    caller, callee = await gateway.agent("researcher"), await gateway.agent("writer")
    accepted = asyncio.Event()

    async def tokens():
        yield "so far "
        await accepted.wait()
        raise ValueError(f"bad key {TOKEN}")

    handoff = await caller.hand_off("writer", "Draft", stream=tokens())
    text = (await anext(callee.inbox())).text()
    assert await anext(text) == "so far "
    accepted.set()
    for waiting in (anext(text), handoff.result()):
        with pytest.raises(Failed) as raised:
            await waiting
        assert raised.value.message == f"ValueError: bad key {GITHUB_MARKER}"


async def test_a_handler_that_raises_fails_its_task_and_serving_goes_on(gateway, caplog):
    caplog.set_level(logging.DEBUG)

    async def handler(task):
        if task.summary == "Break":
            raise RuntimeError(TOKEN)
        return "fine"

    await gateway.serve("writer", handler, concurrency=1)
    caller = await gateway.agent("researcher")
    with pytest.raises(Failed, match="RuntimeError"):
        await caller.run_subtask("writer", "Break")
    assert (await caller.run_subtask("writer", "Work")).result == "fine"
    assert "RuntimeError" in caplog.text
    assert not leaks(TOKEN[4:], caplog.text)
    assert not leaks(await gateway.token("writer"), caplog.text)


async def test_a_refusal_stops_the_reply_and_the_stream(gateway):
    stopped = asyncio.Event()

    async def endless():
        try:
            while True:
                yield "more "
                await asyncio.sleep(0.01)
        finally:
            stopped.set()

    caller, callee = await gateway.agent("researcher"), await gateway.agent("writer")
    handoff = await caller.hand_off("writer", "Draft", stream=endless())
    await (await anext(callee.inbox())).refuse("scope", "I only edit", "ask an author")
    with pytest.raises(Refused, match="I only edit; ask an author"):
        await joined(handoff.reply())
    await stopped.wait()


@pytest.mark.parametrize("ending", [Cancelled, TimedOut])
async def test_a_handler_is_cancelled_when_its_task_ends_from_outside(gateway, ending):
    started, stopped = asyncio.Event(), asyncio.Event()

    async def handler(task):
        started.set()
        try:
            await asyncio.Event().wait()
        finally:
            stopped.set()

    await gateway.serve("writer", handler)
    caller = await gateway.agent("researcher")
    handoff = await caller.hand_off("writer", "Draft", timeout_s=1 if ending is TimedOut else 60)
    await started.wait()
    if ending is Cancelled:
        await handoff.cancel()
    with pytest.raises(ending):
        await handoff.result()
    await stopped.wait()


async def test_a_busy_agent_leaves_offers_to_its_idle_twin(gateway):
    busy, caller = await gateway.agent("writer"), await gateway.agent("researcher")
    await gateway.agent("writer")  # Connected, and not listening.
    for summary in ("one", "two"):
        await caller.hand_off("writer", summary)
    assert (await anext(busy.inbox())).summary == "one"
    assert (await anext((await gateway.agent("writer")).inbox())).summary == "two"


async def test_leaving_the_block_waits_for_the_stream(gateway):
    async def slowly():
        for word in ("all ", "of ", "it"):
            await asyncio.sleep(0.01)
            yield word

    callee = await gateway.agent("writer")
    async with connect(gateway.url, token=await gateway.token("researcher")) as caller:
        await caller.hand_off("writer", "Draft", stream=slowly())
    assert await joined((await anext(callee.inbox())).text()) == "all of it"


async def test_text_of_any_size_and_split_surrogates_get_through(start_gateway):
    gateway = await start_gateway(limits={"frame_bytes": 4096})
    await gateway.serve("writer", echo)
    caller, text = await gateway.agent("researcher"), '雪 "quoted"\x01\n' * 2000
    done = await caller.run_subtask("writer", "Echo", stream=[text, "\ud83e", "\udd8a"])
    assert done.text == text + "🦊"
    with pytest.raises(GatewayError, match="frame_too_large"):
        await caller.hand_off("writer", "Echo", data=text)


async def test_a_stream_past_the_gateways_limit_fails_with_the_reason(start_gateway):
    gateway = await start_gateway(limits={"stream_chars": 20})
    await gateway.token("writer")
    caller = await gateway.agent("researcher")
    handoff = await caller.hand_off("writer", "Draft", stream=["word "] * 10)
    with pytest.raises(GatewayError, match="stream_too_large"):
        await handoff.result()

    async def has_failed():
        return (await handoff.info()).state == "failed"

    assert await eventually(has_failed)


@pytest.mark.parametrize("result_first", [True, False])
async def test_an_unread_stream_is_dropped_past_a_bound_and_resumed(gateway, result_first):
    chunks = [f"{number} {'x ' * 2000}" for number in range(700)]

    async def handler(task):
        await task.reply(chunks)
        return "done"

    await gateway.serve("writer", handler)
    handoff = await (await gateway.agent("researcher")).hand_off("writer", "Go", mode="push")

    async def is_paused():
        return handoff._participant._inbound.is_paused

    await (handoff.result() if result_first else eventually(is_paused))
    assert await is_paused()
    assert await joined(handoff.reply()) == "".join(chunks)
    assert await handoff.result() == "done"


async def test_an_unreachable_gateway_and_a_bad_url_are_named(gateway):
    await gateway.stop()
    with pytest.raises(Unreachable, match=r"cannot reach a gateway at 127\.0\.0\.1"):
        async with connect(gateway.url, name="a"):
            pass
    with pytest.raises(ValueError, match="ws://host:port"):
        async with connect("localhost:8765"):
            pass


async def test_giving_up_a_wait_does_not_undo_the_next_one(gateway):
    caller, callee = await gateway.agent("researcher"), await gateway.agent("writer")
    for number in range(3):
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(0.01):
                await anext(callee.inbox())
        sending = asyncio.create_task(caller.hand_off("writer", str(number)))
        assert (await anext(callee.inbox())).summary == str(number)
        await sending

        async with callee.board.watch("output/") as changes:
            await callee.board.put("output/writer/a", number)
            assert (await anext(changes)).version == number + 1
        async with callee.board.watch("output/") as changes:
            await callee.board.put("output/writer/b", number)
            assert (await anext(changes)).key == "output/writer/b"


async def test_a_handler_finds_its_data_and_grants_ready(gateway):
    async def handler(task):
        await task.accept(secrets=["blue-heron-42"])
        return [task.data, (await callee.board.get(task.keys[0])).value, "blue-heron-42"]

    callee, caller = await gateway.serve("writer", handler), await gateway.agent("researcher")
    await caller.board.put("output/researcher/notes", "notes")
    await caller.board.put("output/researcher/h1", "written beforehand")
    done = await caller.run_subtask(
        "writer", "Draft", id="h1", mode="pointer", keys=["output/researcher/notes"]
    )
    assert done.result == ["written beforehand", "notes", "[REDACTED:declared]"]


async def test_what_cannot_be_had_or_written_raises_at_once(gateway):
    caller, callee = await gateway.agent("researcher"), await gateway.agent("writer")
    handoff = await caller.hand_off("writer", "Draft", data=1)
    with pytest.raises(GatewayError, match="the stream has ended"):
        await handoff.send("more")
    task = await anext(callee.inbox())
    with pytest.raises(AttributeError, match=r"task\.accept"):
        _ = task.data
    await task.reply("a", channel="think")
    with pytest.raises(GatewayError, match="the channel has ended"):
        await task.reply("b", channel="think")


async def test_a_restarted_caller_gets_the_whole_reply_under_the_same_id(gateway):
    await gateway.serve("writer", echo)
    for _ in range(2):
        caller = await gateway.agent("researcher")
        handoff = await caller.hand_off("writer", "Echo", id="h1", stream="again")
        assert (await joined(handoff.reply()), await handoff.result()) == ("again", "echoed")


async def test_a_worker_that_stops_serving_hands_its_task_back(gateway):
    started = asyncio.Event()

    async def stall(task):
        started.set()
        await asyncio.Event().wait()

    serving = asyncio.create_task((await gateway.agent("first")).serve(stall, queue="jobs"))
    handoff = await (await gateway.agent("researcher")).hand_off("jobs", "Job", mode="pull")
    await started.wait()
    serving.cancel()
    await gateway.serve("second", echo, queue="jobs")
    assert await handoff.result() == "echoed"


async def test_a_handler_that_is_cancelled_from_within_fails_its_task(gateway):
    async def handler(task):
        raise asyncio.CancelledError

    await gateway.serve("writer", handler)
    with pytest.raises(Failed, match="without an answer"):
        await (await gateway.agent("researcher")).run_subtask("writer", "Draft")


async def test_an_offer_that_nobody_waits_for_any_more_goes_to_another_connection(gateway):
    first, caller = await gateway.agent("writer"), await gateway.agent("researcher")
    waiting = asyncio.create_task(anext(first.inbox()))
    await asyncio.sleep(0)
    mailbox = first._mailboxes[None]
    put = mailbox.put
    mailbox.put = lambda task: (waiting.cancel(), put(task))
    handoff = await caller.hand_off("writer", "Draft", stream="text")
    await asyncio.wait([waiting])
    await gateway.serve("writer", echo)
    assert await handoff.result() == "echoed"
    assert len((await handoff.info()).attempts) == 1
