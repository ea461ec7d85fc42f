import json

import pytest

from handoff_gateway import Cancelled, HandoffError, Refusal, Refused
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
    assert "output/a/h (sealed, cut over at github-token)" in shown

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
