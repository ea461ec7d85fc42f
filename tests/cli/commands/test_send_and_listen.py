import asyncio
import json
import os
import pty
import signal

import pytest

from handoff_gateway import Cancelled, Failed, Refusal, Refused
from tests.support.gateway import WAIT_S
from tests.support.secrets import GITHUB_MARKER, github_token, leaks

CONTROLS = "a\x1b]0;title\x07\x9b2J\r[bold]\u202eb\n"


async def echo(task):
    await task.reply(task.text())
    return {"params": task.params}


async def test_text_flows_as_it_arrives_even_when_a_character_is_split(gateway, spawn):
    await gateway.serve("echo", echo)
    send = await spawn("a", "send", "echo", "--param", "v=1.10", "--param", "n:=2")
    send.stdin.write("one 😀".encode()[:-2])
    assert await send.stdout.readexactly(4) == b"one "
    out, err = await send.communicate("😀".encode()[-2:] + f" {github_token()} two\r\n".encode())
    assert (send.returncode, out.decode()) == (0, f"😀 {GITHUB_MARKER} two\r\n")
    assert b'{"params":{"v":"1.10","n":2}}' in err


async def test_input_with_a_byte_order_mark_is_still_scanned(gateway, spawn):
    await gateway.serve("echo", echo)
    out, _ = await (await spawn("a", "send", "echo")).communicate(github_token().encode("utf-16"))
    assert out.decode() == GITHUB_MARKER


async def test_input_that_is_not_text_cancels_the_handoff(gateway, spawn):
    await gateway.token("b")
    send = await spawn("a", "send", "b", "--id", "h")
    _, err = await send.communicate(b"caf\xe9 au lait")
    assert (send.returncode, err) == (1, b"Error: standard input is not valid UTF-8\n")
    assert (await (await gateway.agent("a")).inspect("h")).state == "cancelled"


@pytest.mark.parametrize(
    ("ending", "code"),
    [("completed", 0), ("refused", 10), ("failed", 11), ("cancelled", 12), ("timed_out", 13)],
)
async def test_each_outcome_has_its_exit_code(gateway, cli, ending, code):
    async def handle(task):
        if ending == "refused":
            raise Refused(Refusal("scope", CONTROLS))
        if ending == "failed":
            await task.fail("no")
        if ending == "cancelled":
            await (await gateway.http("operator")).post(f"/v1/handoffs/{task.id}/cancel")
        if ending != "completed":
            await asyncio.Event().wait()

    await gateway.serve("b", handle)
    flags = ["--data", "{}", "--json", "--timeout", 0.2 if ending == "timed_out" else "1m"]
    sent = await cli("send", "b", *flags, "--url", gateway.url, "--token", await gateway.token("a"))
    assert (sent.exit_code, json.loads(sent.stdout.splitlines()[-1])["state"]) == (code, ending)
    assert sent.stderr.rstrip("\n").isprintable()


async def test_an_outcome_ends_send_while_its_input_is_open(gateway, spawn):
    await gateway.serve("b", lambda task: task.refuse("scope", "not mine"))
    assert await (await spawn("a", "send", "b")).wait() == 10


async def test_ctrl_c_cancels_the_handoff_quietly(gateway, spawn):
    reader = await gateway.agent("b")
    send = await spawn("a", "send", "b")
    task = await anext(reader.inbox())
    send.stdin.write(b"so far ")
    text = task.text()
    await anext(text)
    send.send_signal(signal.SIGINT)
    assert (await send.wait(), await send.stderr.read()) == (130, b"")
    with pytest.raises(Cancelled):
        await anext(text)


@pytest.mark.parametrize("flags", [(), ("--mode", "pull")])
async def test_no_wait_leaves_the_task_for_later(gateway, spawn, flags):
    await gateway.token("later")
    send = await spawn("a", "send", "later", "--no-wait", *flags)
    handoff_id, _ = await send.communicate(CONTROLS.encode())
    listen = await spawn("later", "listen", "--once", *(("--queue", "later") if flags else ()))
    out, err = await listen.communicate()
    assert (send.returncode, listen.returncode, out.decode()) == (0, 0, CONTROLS)
    assert handoff_id.strip() in err


async def test_a_terminal_gets_no_control_characters(gateway, spawn):
    screen, terminal = pty.openpty()
    listen = await spawn("b", "listen", "--once", stdout=terminal)
    await (await gateway.agent("a")).run_subtask("b", CONTROLS, stream=CONTROLS)
    _, err = await listen.communicate()
    assert os.read(screen, 1000) == rb"a\x1b]0;title\x07\x9b2J[bold]\u202eb" + b"\r\n"
    assert all(line.isprintable() for line in err.decode().split("\n"))
    os.close(screen)
    os.close(terminal)


async def test_listen_shows_a_cutover_and_outlives_a_cancelled_task(gateway, spawn):
    listen, sender = await spawn("b", "listen", "--json"), await gateway.agent("a")
    dropped = await sender.hand_off("b", "First")
    lines = [await listen.stdout.readline()]
    await dropped.cancel()
    await sender.run_subtask("b", "Second", stream=f"use {github_token()} now")
    while b"completed" not in lines[-1]:
        lines.append(await listen.stdout.readline())
    kinds = [event.get("state", event["type"]) for event in map(json.loads, lines)]
    assert kinds == ["offer", "cancelled", "offer", "text", "cutover", "text", "end", "completed"]
    assert not leaks(github_token(), b"".join(lines).decode())


async def test_a_closed_pipe_ends_listen_quietly_and_fails_the_task(gateway, spawn):
    reading, writing = os.pipe()
    os.close(reading)
    listen = await spawn("b", "listen", stdout=writing)
    os.close(writing)
    with pytest.raises(Failed, match="the listener stopped"):
        await (await gateway.agent("a")).run_subtask("b", "Read this", stream="text")
    _, err = await listen.communicate()
    assert (listen.returncode, b"Error" in err) == (141, False)


async def test_a_listener_that_stops_hands_a_queues_task_back(gateway, spawn):
    reading, writing = os.pipe()
    os.close(reading)
    listen = await spawn("b", "listen", "--queue", "jobs", stdout=writing)
    os.close(writing)
    handoff = await (await gateway.agent("a")).hand_off("jobs", "Read", mode="pull", data="text")
    assert await listen.wait() == 141
    assert (await handoff.info()).attempts[0].refusal.disposition == "retryable"


async def test_listen_describes_a_pushed_task_of_a_thread(gateway, spawn):
    listen = await spawn("b", "listen", "--once", "--json")
    await (await gateway.agent("a")).run_subtask("b", "Read", data={"n": 1}, thread="t")
    offer, text, *_ = map(json.loads, (await listen.communicate())[0].splitlines())
    assert (offer["thread"], offer["mode"], text["text"]) == ("t", "push", '{"n":1}')


async def test_mistakes_have_their_own_exit_codes(gateway, cli):
    send = ("send", "b", "--data", "1", "--url", gateway.url)
    assert (await cli(*send)).exit_code == 4
    assert (await cli(*send, "--token", "wrong")).exit_code == 4
    for flags in (("--param", "x"), ("--timeout", "soon"), ("--url", "x:1"), ("--mode", "stream")):
        assert (await cli(*send, "--token", "any", *flags)).exit_code == 2
    await gateway.stop()
    assert (await cli(*send, "--token", "any")).exit_code == 3


async def test_a_full_pipe_does_not_stall_the_connection(gateway, spawn):
    reader = await gateway.agent("b")
    send = await spawn("a", "send", "b")
    task = await anext(reader.inbox())
    await task.reply("word " * 200_000)
    await send.stdout.readexactly(1)
    send.stdin.write(b"still here ")
    assert await asyncio.wait_for(anext(task.text()), WAIT_S) == "still here "
