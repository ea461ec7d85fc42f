"""Rare orders of events, each made to happen."""

import asyncio

import pytest

from handoff_gateway import connect
from handoff_gateway.client import participant
from handoff_gateway.core.handoffs.repository import HandoffRepository
from handoff_gateway.core.operations.actions import Handoffs
from handoff_gateway.core.operations.hindsight import Hindsight
from handoff_gateway.core.operations.streaming import Streams
from handoff_gateway.core.streams import log
from handoff_gateway.store.contract import Unavailable
from tests.support.process import GatewayProcess
from tests.support.secrets import GITHUB_MARKER, github_token

REQUEST_KEY, REPLY_KEY = github_token(1), github_token(2)
# The reply's scanner holds this, since the request's key starts so. After a restart, it does not.
HELD = REQUEST_KEY.removeprefix("ghp_")[:2]


@pytest.fixture
async def crashing(tmp_path):
    """A handoff whose request had a key in it, and a function that kills its gateway."""

    async def crash():
        process.kill()
        await asyncio.to_thread(process.start)

    with GatewayProcess(tmp_path, "--open") as process:
        async with (
            connect(process.url, name="caller") as caller,
            connect(process.url, name="callee") as callee,
        ):
            handoff = await caller.hand_off("callee", "Use it", stream=f"Use {REQUEST_KEY} now")
            task = await anext(callee.inbox())
            assert await joined(task.text()) == f"Use {GITHUB_MARKER} now"
            yield handoff, task, crash


async def joined(texts):
    return "".join([text async for text in texts])


async def test_reader_ahead_of_the_log_resumes_though_the_replay_holds_less(crashing):
    handoff, task, crash = crashing
    reply = handoff.reply()
    await task.send(f"one {HELD}")
    seen = await anext(reply)

    await crash()
    await task.reply("- two")

    assert seen + await joined(reply) == f"one {HELD}- two"


async def test_cut_stays_where_it_fell_though_the_replay_holds_less(crashing):
    handoff, task, crash = crashing
    await task.send(f"one {HELD}")
    await task.send(f"{REPLY_KEY} ", channel="reasoning")
    await task.end(channel="reasoning")
    while not (reply := (await handoff.info()).reply) or not reply.cut_by:  # noqa: ASYNC110
        await asyncio.sleep(0.01)

    await crash()
    await task.reply("- two")

    assert await joined(handoff.reply()) == f"one {HELD}- two"


async def test_outcome_that_overtakes_a_resume_does_not_shorten_the_reply(
    start_gateway, redis_url, monkeypatch
):
    monkeypatch.setattr(log, "_SHARED_FLUSH_S", 600)  # Forwarded, and not yet stored.
    monkeypatch.setattr(participant, "backoff", lambda _: 600)
    first, second = [await start_gateway(server={"store": redis_url}) for _ in range(2)]
    callee = await first.wire("callee")
    handoff = await (await first.agent("caller")).hand_off("callee", "Count", id="h", stream="")
    reply = handoff.reply()
    await callee.expect("offer")
    await callee.ask("accept", id="h")
    await callee.ask("chunk", id="h", reply=True, seq=1, text="one ")
    seen = await anext(reply)

    moved = await second.wire("callee")
    await moved.ask("accept", id="h", attempt=1)
    for seq, text in enumerate(["one ", "two"], 1):
        await moved.ask("chunk", id="h", reply=True, seq=seq, text=text)
    await moved.ask("complete", id="h")
    await handoff.result()

    assert seen + await joined(reply) == "one two"


def cut(agent):
    agent._transport.current._socket.transport.abort()


async def test_late_resume_of_a_dead_connection_leaves_the_task_with_its_successor(
    gateway, monkeypatch
):
    caller, callee = await gateway.agent("caller"), await gateway.agent("callee")
    handoff = await caller.hand_off("callee", "Count", stream="")
    task = await anext(callee.inbox())
    await task.send("one ")
    resume, overtaken, handled = Handoffs.resume, asyncio.Event(), asyncio.Event()

    async def late(*arguments):
        monkeypatch.undo()
        cut(callee)
        await overtaken.wait()
        try:
            return await resume(*arguments)
        finally:
            handled.set()

    monkeypatch.setattr(Handoffs, "resume", late)
    cut(callee)
    await task.reply("two")
    overtaken.set()
    await handled.wait()
    await task.complete("done")

    assert (await joined(handoff.reply()), await handoff.result()) == ("one two", "done")


async def test_sealed_stream_is_not_sent_again_when_the_answer_to_its_end_is_lost(
    gateway, monkeypatch
):
    caller = await gateway.agent("caller")
    await gateway.token("callee")
    handoff = await caller.hand_off("callee", "Read it")
    end, chunks = Streams.end, []

    async def unanswered(*arguments):
        monkeypatch.setattr(Streams, "end", end)
        live = await end(*arguments)
        monkeypatch.setattr(Streams, "write", lambda *write: chunks.append(write))
        cut(caller)
        return live

    monkeypatch.setattr(Streams, "end", unanswered)
    await handoff.send("all of it")
    await handoff.end()

    assert (await handoff.info()).request.pointer
    assert chunks == []


async def test_end_is_answered_when_a_seal_that_timed_out_overtakes_it(
    start_gateway, redis_url, monkeypatch
):
    node = await start_gateway(server={"store": redis_url})
    await node.token("callee")
    handoff = await (await node.agent("caller")).hand_off("callee", "Read it")
    commit = HandoffRepository._commit

    async def timed_out(*arguments):
        async def arrives_late(*_):
            monkeypatch.undo()
            await commit(*arguments)

        monkeypatch.setattr(HandoffRepository, "_commit", commit)
        monkeypatch.setattr(Hindsight, "revise", arrives_late)  # Just before the next seal.
        raise Unavailable

    await handoff.send("all of it")
    monkeypatch.setattr(HandoffRepository, "_commit", timed_out)
    await handoff.end()

    assert (await handoff.info()).request.pointer
