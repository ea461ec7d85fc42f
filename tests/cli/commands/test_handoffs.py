import json
import os
import pty
import signal
import termios

import pytest

from handoff_gateway import Cancelled, HandoffError, Refusal, Refused
from handoff_gateway.cli import activity
from handoff_gateway.cli.api import Api
from handoff_gateway.cli.target import Target
from tests.support.gateway import eventually
from tests.support.secrets import GITHUB_MARKER, github_token


async def read(task):
    return "".join([text async for text in task.text()])


async def waiting(operator):
    return json.loads((await operator("handoffs", "list", "--waiting", "--json")).stdout)


@pytest.fixture
async def review(gateway, operator):
    await gateway.serve("b", read)
    sender, text = await gateway.agent("a"), f"use {github_token()} now"
    handoff = await sender.hand_off("b", "Look\x1b[2J", stream=text, on_risk="review", id="h")
    await eventually(lambda: waiting(operator))
    return handoff


async def test_a_review_is_found_shown_released_and_audited(review, operator):
    _, row = (await operator("handoffs", "list")).stdout.splitlines()
    assert row.split()[:2] + row.split()[3:] == ["h", "review", "a", "b", r"Look\x1b[2J"]
    shown = (await operator("handoffs", "show", "h")).stdout
    assert "output/a/h (sealed as version 1, cut over at github-token)" in shown

    assert (await operator("handoffs", "release", "h")).exit_code == 0
    assert await review.result() == f"use {GITHUB_MARKER} now"
    watched = await operator("handoffs", "watch", "h")
    assert (watched.exit_code, watched.stdout) == (0, f"use {GITHUB_MARKER} now")

    assert "release" in (await operator("audit", "--handoff", "h", "--since", "1h")).stdout
    assert (await operator("audit", "--until", "2001-01-01", "--json")).stdout == "[]\n"
    assert len(json.loads((await operator("audit", "--limit", 2, "--json")).stdout)) == 2


async def test_a_review_is_denied_once(review, operator):
    assert (await operator("handoffs", "deny", "h")).exit_code == 0
    with pytest.raises(HandoffError):
        await review.result()
    assert (await operator("handoffs", "release", "h")).exit_code == 6


async def test_an_escalation_is_retried_and_rerouted(gateway, operator):
    async def escalate(task):
        raise Refused(Refusal("policy", "frozen", disposition="escalation"))

    await gateway.serve("b", escalate)
    await gateway.serve("c", read)
    handoff = await (await gateway.agent("a")).hand_off("b", "Ship", data="it", id="h")
    for action in (["retry", "h"], ["reroute", "h", "c"]):
        await eventually(lambda: waiting(operator))
        assert (await operator("handoffs", *action)).exit_code == 0
    assert await handoff.result() == "it"
    assert (await operator("handoffs", "show", "h")).stdout.count("frozen") == 2


async def test_watch_resumes_across_a_restart_and_exits_as_the_handoff_did(
    gateway, spawn, operator
):
    await gateway.token("b")
    handoff = await (await gateway.agent("a")).hand_off("b", "Read", id="h")
    watch = await spawn("operator", "handoffs", "watch", "h")
    await handoff.send("one ")
    assert await watch.stdout.readexactly(4) == b"one "
    await gateway.restart()
    await handoff.send("two ")
    assert await watch.stdout.readexactly(4) == b"two "
    assert (await operator("handoffs", "cancel", "h")).stderr == "h is now cancelled\n"
    with pytest.raises(Cancelled):
        await handoff.result()
    assert await watch.wait() == 12


@pytest.mark.parametrize("handoff_id", ["nothing", "../audit", "a?b#c", ".."])
async def test_an_id_is_never_taken_for_a_path(operator, handoff_id):
    assert (await operator("handoffs", "show", handoff_id)).exit_code == 5


async def test_watch_without_an_id_follows_every_handoff_across_a_restart(gateway, spawn, operator):
    await gateway.token("b")
    caller = await gateway.agent("a")
    await (await caller.hand_off("b", "Over", id="old")).cancel()
    first = await caller.hand_off("b", "Under way", id="h1")
    watch = await spawn("operator", "handoffs", "watch")

    async def next_line():
        return (await watch.stdout.readline()).decode().split(maxsplit=3)[1:]

    assert await next_line() == ["h1", "offered", "a -> b: Under way\n"]
    await gateway.restart()
    await first.cancel()
    await caller.hand_off("b", "New", id="h2")
    assert (await next_line())[:2] == ["h1", "cancelled"]
    assert (await next_line())[:2] == ["h2", "offered"]
    watch.send_signal(signal.SIGINT)
    assert (await watch.wait(), await watch.stdout.read()) == (130, b"")
    assert (await operator("handoffs", "watch", "--stream", "reply")).exit_code == 2


async def test_watch_keeps_up_with_a_handoff_that_newer_ones_have_buried(
    gateway, monkeypatch, capsys
):
    monkeypatch.setattr(activity, "_WINDOW", 2)
    await gateway.token("b")
    caller = await gateway.agent("a")
    watching = activity._Poller(Api(Target(gateway.url, await gateway.token("a"), None, None)))

    async def look():
        return [(info.id, info.state) for info in await watching.poll()]

    buried = await caller.hand_off("b", "Wait", id="h0")
    assert await look() == [("h0", "offered")]
    for name in ("h1", "h2", "h3"):
        await caller.hand_off("b", "Wait", id=name)
    assert await look() == [("h2", "offered"), ("h3", "offered")]
    assert "faster than they can be shown" in capsys.readouterr().err
    await buried.cancel()
    assert (await look(), await look()) == ([("h0", "cancelled")], [])


@pytest.mark.parametrize(("columns", "lines"), [(80, 4), (120, 2)])
async def test_a_list_fits_the_terminal_and_keeps_whole_ids(gateway, spawn, columns, lines):
    await gateway.token("coordinator")
    caller = await gateway.agent("researcher")
    handoff = await caller.hand_off("coordinator", "Prepare the weekly report. " * 9)
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, columns))
    assert await (await spawn("operator", "handoffs", "list", stdout=terminal)).wait() == 0
    shown = os.read(screen, 4000).decode()
    os.close(screen)
    os.close(terminal)
    assert (len(shown.splitlines()), max(map(len, shown.splitlines()))) == (lines, columns)
    assert handoff.id in shown
    assert "Prepare the weekly report." in shown
