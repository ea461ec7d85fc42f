"""Connections that break, and gateways that restart."""

import asyncio
import random

import pytest

from handoff_gateway import Unreachable
from tests.client.scenarios.helpers import KEY, endless, fails, joined, transcript
from tests.support.secrets import GITHUB_MARKER


@pytest.mark.parametrize("restart", [False, True], ids=["drop", "restart"])
async def test_a_key_that_a_break_cuts_in_two_is_hidden(team, restart):
    talk, task = await team.begin(conversation=True, on_risk="redact")
    await talk.say("First 😀")
    await talk.send(f"Café 😀 {KEY[:12]}")
    assert await task.hear() == "First 😀"
    turn = await anext(task.turns())
    if restart:
        await team.gateway.restart()
    team.drop()
    await talk.say(f"{KEY[12:]} now")
    assert await joined(turn) == f"Café 😀 {GITHUB_MARKER} now"
    await task.complete("done")
    assert await talk.result() == "done"


@pytest.mark.parametrize("seed", range(3))
async def test_no_turn_is_lost_repeated_or_reordered(team, seed):
    rng, said = random.Random(seed), []

    async def speak(name):
        words = [f"{name} {len(said)} é😀 ", *(f"w{n} " for n in range(6))]
        if rng.random() < 0.3:
            words[3:3] = [KEY[:11], KEY[11:], " "]
        said.append((name, "".join(words).replace(KEY, GITHUB_MARKER)))
        for word in words:
            if rng.random() < 0.08 and team.proxy.pipes:
                pipe = rng.choice(team.proxy.pipes)
                pipe.cut() if rng.random() < 0.5 else pipe.lose_answers(0.03)
            yield word
            await asyncio.sleep(0.002)

    talk, task = await team.begin(conversation=True, watchers=["reviewer"])
    watched = team.spawn(transcript((await team.agent("reviewer")).watch(talk.id)))
    heard = []
    for _ in range(8):
        await talk.say(speak("planner"))
        heard.append(("planner", await task.hear()))
        await task.say(speak("coder"))
        heard.append(("coder", await talk.hear()))
    await task.complete()
    assert await talk.hear() is None
    assert heard == said
    assert await watched == said


async def test_an_interrupt_reaches_a_speaker_that_was_away(team):
    talk, task = await team.begin(conversation=True)
    saying = team.spawn(task.say(endless("On and on ")))
    await anext(talk.turns())
    team.proxy.pipes[1].lose_answers(0.2)
    await talk.interrupt()
    assert await saying is False


async def test_a_last_turn_that_was_heard_is_no_error_when_its_answer_is_lost(team):
    talk, task = await team.begin(conversation=True)
    planners = team.proxy.pipes[0]
    planners.deaf.add("client")
    saying = team.spawn(talk.say("Goodbye"))
    await task.complete(await task.hear())
    planners.cut()
    assert (await saying, await talk.result()) == (True, "Goodbye")


async def test_a_server_takes_tasks_again_after_a_drop(team):
    async def echo(task):
        return task.data

    await team.serve("coder", echo)
    planner = await team.agent("planner")
    for number in range(3):
        team.drop()
        assert await (await planner.hand_off("coder", "Echo", data=number)).result() == number


async def test_a_connection_that_goes_silent_is_replaced(team):
    await team.start(limits={"heartbeat_s": 0.3})
    handoff, task = await team.begin()
    team.proxy.pipes[1].silence(0, unaware="client")
    await handoff.send("Anybody there?")
    await handoff.end()
    assert await joined(task.text()) == "Anybody there?"


async def test_text_past_the_replay_buffer_fails_the_handoff_after_a_restart(team):
    planner = await team.agent("planner", replay_bytes=1000)
    handoff = await planner.hand_off("planner", "Long")
    for _ in range(20):
        await handoff.send("Some words ")
    team.drop()
    await handoff.send("A mere drop is survived ")
    await team.gateway.restart()
    with fails("replay_unavailable"):
        await handoff.result()


async def test_an_agent_gives_up_after_reconnect_s(team):
    planner = await team.agent("planner", reconnect_s=0.2)
    handoff = await planner.hand_off("planner", "Wait")
    await team.gateway.stop()
    with pytest.raises(Unreachable):
        await handoff.result()


async def test_a_revoked_token_ends_the_agent(team):
    handoff = await (await team.agent("planner")).hand_off("planner", "Wait")
    await team.gateway.core.tokens.revoke("planner")
    with fails("unauthorized"):
        await handoff.result()
