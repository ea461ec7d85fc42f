import asyncio

import pytest

from handoff_gateway import Cancelled, Cutover, Text, TimedOut
from tests.client.scenarios.helpers import KEY, endless, fails, joined, slowly, transcript
from tests.compat import release
from tests.support.gateway import eventually
from tests.support.process import GatewayProcess
from tests.support.secrets import GITHUB_MARKER


@pytest.mark.parametrize("first", [{"stream": ["Deploy ", "it"]}, {"data": "Deploy it"}], ids=str)
async def test_a_question_and_its_answer(team, first):
    async def code(task):
        return [await task.hear(), await task.ask("Which region?"), await task.hear()]

    await team.serve("coder", code)
    planner, reviewer = await team.agent("planner"), await team.agent("reviewer")
    talk = await planner.hand_off("coder", "Go", conversation=True, watchers=["reviewer"], **first)
    live = team.spawn(transcript(reviewer.watch(talk.id)))
    assert await talk.hear() == "Which region?"
    await talk.say("eu-west")
    await talk.end()
    assert await talk.hear() is None
    assert await talk.result() == ["Deploy it", "eu-west", None]
    turns = [("planner", "Deploy it"), ("coder", "Which region?"), ("planner", "eu-west")]
    assert await live == await transcript(reviewer.watch(talk.id)) == turns


async def test_an_interrupt_stops_a_stalled_speaker(team):
    talk, task = await team.begin(conversation=True)
    saying = team.spawn(task.say(endless("I will drop the table ")))
    turn = await anext(talk.turns())
    await talk.interrupt()
    assert await saying is False
    assert (await joined(turn), turn.interrupted) == ("I will drop the table ", True)
    assert await task.say("I will keep it") is True
    assert await talk.hear() == "I will keep it"


async def test_a_cutover_lasts_one_turn(team):
    talk, task = await team.begin(conversation=True)
    await talk.say(["Use ", KEY[:10], KEY[10:], " now"])
    turns = task.turns()
    first = await anext(turns)
    assert await joined(first) == f"Use {GITHUB_MARKER} now"
    assert first.cutover == Cutover(f"output/planner/{talk.id}", ("github-token",))
    team.spawn(talk.say(endless("Still live ")))
    assert await anext((await anext(turns)).events()) == Text("Still live ")


async def test_a_cancelled_hear_loses_nothing_and_a_failed_say_ends_its_turn(team):
    talk, task = await team.begin(conversation=True)
    await talk.send("One ")
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(task.hear(), 0.2)
    with pytest.raises(TypeError):
        await talk.say(["two", 3])
    await talk.say("")
    assert [await task.hear(), await task.hear()] == ["One two", ""]


async def test_two_hears_at_once_get_a_turn_each(team):
    talk, task = await team.begin(conversation=True)
    hears = [team.spawn(task.hear()), team.spawn(task.hear())]
    await talk.say(slowly("One ", "two ", "three"))
    await talk.say(["Four ", "five"])
    assert await asyncio.gather(*hears) == ["One two three", "Four five"]


async def test_an_end_waits_for_the_turn_that_is_being_spoken(team):
    talk, task = await team.begin(conversation=True)
    saying = team.spawn(task.say(slowly("One ", "two")))
    turn = await anext(talk.turns())
    await task.end()
    assert (await saying, await joined(turn), await talk.hear()) == (True, "One two", None)


async def test_a_turn_under_review_waits_for_the_operator(team):
    talk, task = await team.begin(conversation=True, on_risk="review")
    operator = await team.agent("operator")
    hearing = team.spawn(task.hear())
    await talk.say(f"Use {KEY}")
    assert (await operator.inspect(talk.id)).waiting_for == "review"
    assert not hearing.done()
    await operator.decide(talk.id, "release")
    assert await hearing == f"Use {GITHUB_MARKER}"


async def test_misuse_gets_a_coded_error(team):
    await team.start(limits={"turns": 2})
    talk, task = await team.begin(conversation=True)
    with fails("wrong_state"):
        await talk.interrupt()
    await talk.say("One")
    await talk.say("Two")
    with fails("too_many_turns"):
        await talk.say("Three")
    await task.end()
    with fails("wrong_state"):
        await task.say("More")
    with fails("unknown_id"):
        await anext((await team.agent("stranger")).watch(talk.id))
    with fails("wrong_state"):
        await (await (await team.agent("planner")).hand_off("coder", "No turns")).hear()


async def test_two_sides_that_both_wait_are_told_so(team):
    talk, task = await team.begin(conversation=True, timeout_s=1.5)
    for error in await asyncio.gather(talk.hear(), task.hear(), return_exceptions=True):
        assert isinstance(error, TimedOut)
        assert "both" in error.message


async def test_a_slow_watcher_gets_everything_and_then_the_outcome(team):
    talk, task = await team.begin(conversation=True, watchers=["reviewer"])
    watch, text = (await team.agent("reviewer")).watch(talk.id), "All work, no play. " * 70_000
    await talk.say("Go ")
    assert await anext(watch) == Text("Go ", sender="planner")
    await task.say(text)
    await talk.cancel()
    seen = []
    with pytest.raises(Cancelled):
        async for event in watch:
            seen.append(event.text if isinstance(event, Text) else "|")
    assert "".join(seen) == f"|{text}|"


async def test_a_released_gateway_is_refused_what_it_would_ignore(connect, tmp_path):
    with GatewayProcess(tmp_path, "--open", env={"PYTHONPATH": release.python_path()}) as old:
        async with connect(old.url, name="ann") as ann:
            for options in ({"conversation": True}, {"watchers": ["bob"]}, {"lend": ["github"]}):
                with fails("unsupported"):
                    await ann.hand_off("ann", "Pair", **options)
            with fails("unsupported"):
                await anext(ann.watch("h1"))
            with fails("unsupported"):
                await ann.room("team").__aenter__()
            await ann.hand_off("ann", "Plain", stream="still works")
            assert await joined((await anext(ann.inbox())).text()) == "still works"


async def test_a_room(team):
    await team.start(rooms={"team": {"members": ["ann", "bob", "raw"], "listeners": ["eve"]}})
    ann, bob, eve = [await team.agent(name) for name in ("ann", "bob", "eve")]
    async with ann.room("team") as first:
        await first.say(["Use ", KEY[:9], KEY[9:], " \ud83d", "\ude00"])
        async with bob.room("team", history=5) as second, eve.room("team") as third:
            messages = aiter(second)
            past = await anext(messages)
            assert (past.sender, past.from_history) == ("ann", True)
            assert await past.read() == f"Use {GITHUB_MARKER} 😀"
            assert set(third.present) == {"ann", "bob", "eve"}
            with fails("forbidden"):
                await third.say("Psst")
            with pytest.raises(TypeError):
                await first.say(["Half ", 2])
            broken = await anext(messages)
            assert (await broken.read(), broken.status) == ("Half ", "interrupted")
            await (await team.gateway.wire("raw", "/v1/rooms/team")).socket.send(b"\xff\x00")
            raw = await anext(messages)
            assert (raw.sender, raw.data) == ("raw", b"\xff\x00")

        async def others_have_left():
            await ann.agents()
            return set(first.present) == {"ann", "raw"}

        await eventually(others_have_left)
    with fails("not_found"):
        await ann.room("other").__aenter__()
    with fails("forbidden"):
        await (await team.agent("stranger")).room("team").__aenter__()


async def test_a_room_that_drops_stops_its_speaker_and_its_readers(team):
    await team.start(rooms={"team": {"members": ["*"]}})
    ann, bob = await team.agent("ann"), await team.agent("bob")
    async with ann.room("team") as first, bob.room("team") as second:
        saying = team.spawn(first.say(endless("Live ")))
        messages = aiter(second)
        message = await anext(messages)
        team.drop()
        for waiting in (message.read(), anext(messages), saying):
            with fails("unreachable"):
                await waiting


async def test_a_room_bounds_what_is_unread(team):
    settings = {"members": ["*"], "max_backlog_bytes": 64 << 20}
    await team.start(rooms={"team": settings})
    async with (await team.agent("ann")).room("team") as room:
        raw = await team.gateway.wire("raw", "/v1/rooms/team")
        for _ in range(18):
            await raw.socket.send(b"\xff" * 1_000_000)

        async def has_given_up():
            return len(team.proxy.pipes) == 1

        await eventually(has_given_up)
        with fails("overloaded"):
            await room.say("Hello")
