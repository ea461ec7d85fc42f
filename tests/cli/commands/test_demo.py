import asyncio
import re
import signal
from urllib.parse import urlsplit

import aiohttp
import pytest

from handoff_gateway.cli.commands.demo import model, traffic
from handoff_gateway.cli.commands.demo.display import Display
from tests.support.gateway import eventually
from tests.support.process import run_command
from tests.support.secrets import random_text


@pytest.mark.parametrize("encoding", ["utf-8", "ascii"])
def test_the_demo_runs_without_a_terminal_and_leaves_nothing(tmp_path, encoding):
    env = {"COLUMNS": "100", "PYTHONIOENCODING": encoding, "TMPDIR": str(tmp_path)}
    result = run_command("demo", env=env)
    assert (result.returncode, result.stderr) == (0, "")
    received = "\n".join(line[50:] for line in result.stdout.splitlines())
    assert re.search(r"ghp_\s.*cutover.*output/researcher/.*\[REDACTED:github-", received, re.S)
    assert re.search(r"received +Deploy with ghp_hgk\d{20}.*201 Created.*403", result.stdout, re.S)
    assert "\x1b" not in result.stdout
    assert list(tmp_path.iterdir()) == []


def test_the_demo_would_notice_a_leak():
    secret = random_text(36)
    assert Display("", secret, entry={"rest": secret[9:17]}).leaked
    assert not Display("", secret, live="ghp_").leaked


@pytest.fixture
async def model_url():
    async with model.serving() as url:
        yield url


async def test_the_sample_traffic_has_some_of_everything(model_url, start_gateway):
    gateway = await start_gateway(**traffic.config(model_url))
    wanted = {
        "completed",
        "refused",
        "failed",
        "review",
        "escalation",
        "dead_letter",
        "cut",
        "child",
        "exposed",
        "interrupted",
        "upstream model",
        "room standup",
    }

    async def has_everything():
        handoffs, _ = await gateway.core.operator.recent("operator", limit=1000)
        seen = {handoff.waiting_for or handoff.state for handoff in handoffs}
        seen |= {"cut" for handoff in handoffs if handoff.request.cut_by}
        seen |= {"child" for handoff in handoffs if handoff.envelope.parent}
        seen |= {"exposed" for handoff in handoffs if handoff.exposed}
        seen |= {"interrupted" for each in handoffs for turn in each.turns if turn.interrupted}
        seen |= set(gateway.core.observer.totals().counters.get("calls", ()))
        return wanted <= seen

    async with asyncio.TaskGroup() as group:
        busy = group.create_task(traffic.keep_busy(gateway.url, gateway.token, speed=20))
        await eventually(has_everything)
        busy.cancel()
    assert [entry async for entry in (await gateway.agent("operator")).board.list("plans/")]


async def test_the_consoles_address_carries_the_operators_token(spawn):
    demo = await spawn("unused", "demo", "--console")
    address = urlsplit((await demo.stdout.readline()).decode().strip())
    headers = {"Authorization": f"Bearer {address.fragment.removeprefix('token=')}"}
    async with aiohttp.ClientSession(f"http://{address.netloc}", headers=headers) as session:
        assert (await session.get("/v1/audit")).status == 200
    demo.send_signal(signal.SIGINT)
    _, err = await demo.communicate()
    assert (address.path, demo.returncode, err.count(b"\n")) == ("/console", 0, 1)
