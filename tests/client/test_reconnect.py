"""The SDK resumes by itself, whatever is lost underneath it."""

import asyncio

import pytest

from handoff_gateway import GatewayError, Unreachable
from tests.support.secrets import GITHUB_MARKER, github_token

TEXT = "".join(f"line {number}. " for number in range(30)) + f"key {github_token()} and more. " * 2
CLEAN = TEXT.replace(github_token(), GITHUB_MARKER)
CHUNKS = [TEXT[at : at + 7] for at in range(0, len(TEXT), 7)]


def cut(agent):
    agent._transport.current._socket.transport.abort()


@pytest.mark.parametrize("on_risk", ["redact", "cutover"])
@pytest.mark.parametrize("fault", ["caller's socket", "callee's socket", "restart"])
async def test_both_streams_arrive_whole_and_once(gateway, fault, on_risk):
    caller, callee = await gateway.agent("researcher"), await gateway.agent("writer")

    async def faulty_tokens():
        for number, chunk in enumerate(CHUNKS):
            yield chunk
            if number in (10, 38, 46):  # Before the key, inside it, and past it.
                if fault == "restart":
                    await gateway.restart()
                else:
                    cut(caller if fault == "caller's socket" else callee)

    handoff = await caller.hand_off("writer", "Draft", on_risk=on_risk)
    task = await anext(callee.inbox())
    await task.accept()

    async def write_request():
        async for chunk in faulty_tokens():
            await handoff.send(chunk)
        await handoff.end()

    writing = asyncio.create_task(write_request())
    assert "".join([text async for text in task.text()]) == CLEAN
    await writing
    await task.reply(faulty_tokens())
    await task.complete("done")
    assert "".join([text async for text in handoff.reply()]) == CLEAN
    assert await handoff.result() == "done"
    assert len((await handoff.info()).attempts) == 1


async def test_serving_goes_on_after_a_restart(gateway):
    await gateway.serve("writer", lambda task: asyncio.sleep(0, "done"))
    caller = await gateway.agent("researcher")
    await gateway.restart()
    assert (await caller.run_subtask("writer", "Draft")).result == "done"


async def test_a_stream_that_has_outgrown_its_replay_buffer_fails_explicitly(gateway):
    await gateway.token("writer")
    caller = await gateway.agent("researcher", replay_bytes=1000)
    handoff = await caller.hand_off("writer", "Draft")
    for chunk in CHUNKS:
        await handoff.send(chunk)
    await gateway.restart()
    with pytest.raises(GatewayError, match="replay_unavailable"):
        await handoff.result()


async def test_patience_with_a_gateway_that_stays_away_is_bounded(gateway):
    await gateway.token("writer")
    caller = await gateway.agent("researcher", reconnect_s=0.1)
    handoff = await caller.hand_off("writer", "Draft")
    await gateway.stop()
    for waiting in (handoff.result(), anext(handoff.reply()), anext(caller.inbox())):
        with pytest.raises(Unreachable):
            await waiting


async def test_a_watch_says_when_it_may_have_missed_changes(gateway):
    agent = await gateway.agent("researcher")
    async with agent.board.watch() as changes:
        cut(agent)
        with pytest.raises(GatewayError, match="watch_gap"):
            await anext(changes)


@pytest.mark.parametrize("ending", ["complete", "fail"])
async def test_declared_secrets_are_given_again_after_a_restart(gateway, ending):
    caller, callee = await gateway.agent("researcher"), await gateway.agent("writer")
    handoff = await caller.hand_off("writer", "Draft", mode="push")
    task = await anext(callee.inbox())
    await task.accept(secrets=["blue-heron-42"])
    await task.reply("over")
    await gateway.restart()
    await getattr(task, ending)("it is blue-heron-42")
    info = await handoff.info()
    assert (info.result or info.error.message).startswith("it is [REDACTED:")
