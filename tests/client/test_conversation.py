"""Conversations and watchers through the SDK, on SQLite and across two nodes."""

import asyncio

import pytest

from handoff_gateway import Cancelled, Cutover, End, GatewayError, Text, TimedOut, connect, sync
from tests.support.gateway import Pair, eventually
from tests.support.process import GatewayProcess
from tests.support.secrets import GITHUB_MARKER, github_token, leaks

KEY = github_token()


async def begin(pair, **options):
    planner, coder = await pair.near.agent("planner"), await pair.far.agent("coder")
    talk = await planner.hand_off("coder", "Pair", conversation=True, **options)
    task = await anext(coder.inbox())
    await task.accept()
    return talk, task


async def transcript(events):
    """Each turn that has ended, as its sender and text."""
    turns, texts = [], {}
    async for event in events:
        if isinstance(event, Text):
            texts[event.sender] = texts.get(event.sender, "") + event.text
        elif isinstance(event, End) and event.sender in texts:
            turns.append((event.sender, texts.pop(event.sender)))
    return turns


async def endless(text):
    yield text
    await asyncio.Event().wait()


def drop(side):
    transport = side._transport if hasattr(side, "_transport") else side._participant.transport
    transport.current._socket.transport.abort()


async def test_turns_go_both_ways_and_each_is_sealed(pair):
    talk, task = await begin(pair, stream=["Deploy ", "it"])
    assert await task.hear() == "Deploy it"
    asking = asyncio.create_task(task.ask("Which region?"))
    assert await talk.hear() == "Which region?"
    await talk.say("")
    assert await asking == ""
    await talk.say("eu-west")
    await talk.end()
    assert [await task.hear(), await task.hear(), await task.hear()] == ["eu-west", None, None]
    assert (await task._agent.board.get(f"output/planner/{talk.id}/3")).value["text"] == "eu-west"
    await task.complete("done")
    assert await talk.hear() is None
    assert await talk.result() == "done"
    order = [(turn.reply, turn.turn) for turn in (await talk.info()).turns]
    assert order == [(False, 1), (True, 1), (False, 2), (False, 3), (False, 4), (True, 2)]


async def test_a_cutover_lasts_one_turn(pair):
    talk, task = await begin(pair)
    await talk.say(f"Use {KEY} now, or {KEY}")
    turns = task.turns()
    first = await anext(turns)
    assert "".join([text async for text in first]) == f"Use {GITHUB_MARKER} now, or {GITHUB_MARKER}"
    assert first.cutover.rules == ("github-token",)
    saying = asyncio.create_task(talk.say(endless("Still live ")))
    assert await anext((await anext(turns)).events()) == Text("Still live ")
    saying.cancel()


@pytest.mark.parametrize("restart", [False, True])
async def test_values_carry_over_and_a_split_key_is_hidden(pair, restart):
    talk, task = await begin(pair, on_risk="redact")
    other = github_token(1)
    await talk.say(f"Use {KEY} and {other[:7]}")
    if restart:
        await pair.restart()
    await talk.say(f"{other[7:]} too")
    await talk.say(f"Again: {KEY[4:]}.")
    heard = [await task.hear() for _ in range(3)]
    assert heard[1:] == ["[REDACTED:github-token] too", "Again: [REDACTED:github-token]."]


async def test_a_value_that_one_side_gave_away_is_hidden_from_the_other_sides_turns(gateway):
    talk, task = await begin(Pair(gateway, gateway), on_risk="redact")
    await task.say("Ready")
    await talk.say(f"Use {KEY} now")
    await task.say(f"Is it {KEY[4:]}?")
    assert [await talk.hear(), await talk.hear()] == ["Ready", "Is it [REDACTED:github-token]?"]


async def test_an_interrupt_ends_the_turn_and_the_caller_steers(pair):
    talk, task = await begin(pair)
    saying = asyncio.create_task(task.say(endless("I will drop the table ")))
    turn = await anext(talk.turns())
    await talk.say("Careful")
    assert await task.hear() == "Careful"
    assert not saying.done()
    await talk.interrupt()
    assert await saying is False
    assert "".join([text async for text in turn]) == "I will drop the table "
    assert turn.interrupted
    assert await task.say("I will keep it") is True
    assert await talk.hear() == "I will keep it"


async def test_a_cancelled_hear_loses_nothing_and_a_failed_say_ends_its_turn(pair):
    talk, task = await begin(pair)
    await talk.send("One ")
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(task.hear(), 0.2)
    with pytest.raises(TypeError):
        await talk.say(["two", 3])
    await talk.say("Four")
    assert [await task.hear(), await task.hear()] == ["One two", "Four"]


async def test_data_is_the_first_turn(pair):
    reviewer = await pair.far.agent("reviewer")
    talk, task = await begin(pair, data={"job": 1}, watchers=["reviewer"])
    await talk.say("And quickly")
    assert [await task.hear(), await task.hear()] == ['{"job":1}', "And quickly"]
    await task.complete()
    said = await transcript(reviewer.watch(talk.id))
    assert said == [("planner", '{"job":1}'), ("planner", "And quickly")]


@pytest.mark.parametrize("fault", ["caller", "callee", "watcher", "restart"])
async def test_no_turn_is_lost_or_repeated(pair, fault):
    reviewer = await pair.far.agent("reviewer")
    talk, task = await begin(pair, watchers=["reviewer"])
    watching = asyncio.create_task(transcript(reviewer.watch(talk.id)))

    async def disturb():
        if fault == "restart":
            await pair.restart()
        else:
            drop({"caller": talk, "callee": task, "watcher": reviewer}[fault])

    async def faulty(text):
        yield text[:20]
        await disturb()
        yield text[20:]

    expected = []
    for number, text in enumerate(
        ["A first turn of plain words", f"Use {KEY} now", "And a last one, also plain"]
    ):
        speaker, hearer, name = (task, talk, "coder") if number == 1 else (talk, task, "planner")
        await speaker.say("Listen")
        await speaker.say(faulty(text))
        clean = text.replace(KEY, GITHUB_MARKER)
        assert [await hearer.hear(), await hearer.hear()] == ["Listen", clean]
        expected += [(name, "Listen"), (name, clean)]
    await task.complete()
    assert await watching == expected
    assert await transcript(reviewer.watch(talk.id)) == expected


async def test_review_holds_one_turn_from_the_reader_and_the_watcher(pair):
    reviewer, operator = await pair.far.agent("reviewer"), await pair.near.agent("operator")
    talk, task = await begin(pair, on_risk="review", watchers=["reviewer"])
    watch = reviewer.watch(talk.id)
    for text in ("Hello", f"Use {KEY} now", "Thanks"):
        await talk.say(text)
    assert await task.hear() == "Hello"
    hearing = asyncio.create_task(task.hear())
    while not isinstance(cut := await anext(watch), Cutover):
        pass
    for agent in (reviewer, task._agent):
        with pytest.raises(GatewayError, match="forbidden"):
            await agent.board.get(cut.pointer)
    assert not hearing.done()
    await operator.decide(talk.id, "release")
    assert [await hearing, await task.hear()] == [f"Use {GITHUB_MARKER} now", "Thanks"]
    assert await anext(watch) == Text("[REDACTED:github-token] now", None, False, "planner")
    await talk.cancel()
    with pytest.raises(Cancelled):
        await transcript(watch)


async def test_watchers_by_glob_follow_a_plain_handoff(start_pair):
    pair = await start_pair(
        watchers=["audit-*"], routes={"fix": {"to": "coder", "watchers": ["qa?"]}}
    )
    await pair.far.serve("coder", lambda task: task.reply(f"Use {KEY} now"))
    planner = await pair.near.agent("planner")
    handoff = await planner.hand_off("fix", "Fix", data="the bug")
    for name in ("audit-1", "qa1"):
        said = await transcript((await pair.near.agent(name)).watch(handoff.id))
        assert said == [("planner", "the bug"), ("coder", f"Use {GITHUB_MARKER} now")]
    stranger = await pair.near.agent("qa22")
    with pytest.raises(GatewayError, match="unknown_id"):
        await anext(stranger.watch(handoff.id))
    with pytest.raises(GatewayError, match="forbidden"):
        await stranger.board.get(f"output/planner/{handoff.id}")


async def test_slow_watchers_delay_nobody_and_catch_up(pair):
    stalled, idle = await pair.near.wire("stalled"), await pair.far.agent("idle")
    talk, task = await begin(pair, watchers=["stalled", "idle"])
    await stalled.ask("follow", id=talk.id)
    stalled.socket.transport.pause_reading()
    await talk.say("Start")
    watch = idle.watch(talk.id)
    assert (await anext(watch)).text == await task.hear()
    text = "many plain words " * 40_000
    for _ in range(3):
        await talk.say(text)
        assert await task.hear() == text
    await task.complete()
    assert await transcript(watch) == [("planner", text)] * 3


async def test_bad_input_gets_a_code_and_changes_nothing(start_pair):
    pair = await start_pair(limits={"turns": 2, "watchers": 1})
    wire, reviewer = await pair.near.wire("reviewer"), await pair.near.agent("reviewer")
    talk, task = await begin(pair, watchers=["reviewer"])
    with pytest.raises(GatewayError, match="too_many_watchers"):
        await reviewer.hand_off("coder", "Pair", watchers=["a", "b"])
    assert (await wire.ask("follow", id=talk.id))["type"] == "following"
    with pytest.raises(GatewayError, match="too_many_watchers"):
        await anext(reviewer.watch(talk.id))
    writes = [("chunk", {"text": "x"}), ("chunk", {"text": "x", "reply": True})]
    for kind, fields in writes + [
        (kind, {}) for kind in ("end", "interrupt", "cancel", "fail", "accept")
    ]:
        assert (await wire.ask(kind, id=talk.id, **fields))["code"] == "forbidden"
    await talk.say("One")
    assert await task.hear() == "One"
    for side in (talk, task):
        with pytest.raises(GatewayError, match=r"wrong_state.*nothing to interrupt"):
            await side.interrupt()
    await talk.say("Two")
    with pytest.raises(GatewayError, match="too_many_turns"):
        await talk.say("Three")
    await talk.end()
    assert [await task.hear(), await task.hear()] == ["Two", None]
    await task.complete("done")
    assert await talk.result() == "done"
    for side in (talk, task):
        with pytest.raises(GatewayError, match=r"wrong_state.*after the end"):
            await side.say("More")


async def test_two_sides_that_both_wait_are_told_so(pair):
    talk, task = await begin(pair, timeout_s=4)
    for error in await asyncio.gather(talk.hear(), task.hear(), return_exceptions=True):
        assert isinstance(error, TimedOut)
        assert "both sides were waiting to hear" in error.message


async def test_retention_removes_every_turn(start_gateway):
    gateway = await start_gateway(retention={"handoffs_s": 0.01})
    talk, task = await begin(Pair(gateway, gateway))
    await talk.say("One")
    await talk.say(f"Two {KEY}")
    await task.complete()
    assert not leaks(KEY[4:], gateway.stored_bytes().decode("latin-1"))

    async def is_gone():
        await gateway.core.maintenance.apply_retention()
        return not await gateway.core.board.read(f"output/planner/{talk.id}/2")

    await eventually(is_gone)
    assert await gateway.core.store.read(f"log/{talk.id}/request/2", 0, 9) == []


async def test_the_blocking_sdk_converses_and_watches(gateway):
    tokens = {name: await gateway.token(name) for name in ("planner", "reviewer")}

    async def code(task):
        await task.say(endless("Dropping "))
        return await task.ask("Which table?")

    def plan():
        with sync.connect(gateway.url, token=tokens["planner"]) as planner:
            talk = planner.hand_off("coder", "Pair", conversation=True, watchers=["reviewer"])
            turn = next(talk.turns())
            talk.interrupt()
            assert (list(turn), turn.interrupted) == (["Dropping "], True)
            assert talk.hear() == "Which table?"
            assert talk.ask(iter(["us", "ers"])) is None
            assert talk.result() == "users"
        with sync.connect(gateway.url, token=tokens["reviewer"]) as reviewer:
            return [event.sender for event in reviewer.watch(talk.id) if isinstance(event, End)]

    await gateway.serve("coder", code)
    assert await asyncio.to_thread(plan) == ["coder", "coder", "planner", "coder"]


async def test_a_conversation_outlives_a_killed_gateway(tmp_path):
    with GatewayProcess(tmp_path, "--open") as gateway:
        async with (
            connect(gateway.url, name="planner") as planner,
            connect(gateway.url, name="coder") as coder,
        ):
            talk = await planner.hand_off("coder", "Pair", conversation=True, on_risk="redact")
            task = await anext(coder.inbox())
            await talk.say(f"Use {KEY} now")
            await task.hear()
            await talk.send(f"It is {KEY[4:]} and ")
            turn = await anext(task.turns())
            await asyncio.to_thread(gateway.kill)
            await asyncio.to_thread(gateway.start)
            await talk.say("no other")
            heard = "".join([text async for text in turn])
            assert heard == "It is [REDACTED:github-token] and no other"
