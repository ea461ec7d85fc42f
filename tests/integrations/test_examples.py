import asyncio
import importlib

import chain
import pytest
from scripted import MADE_UP_KEY
from scripted.adk import model

from tests.integrations.contract import soon
from tests.support.gateway import WAIT_S
from tests.support.secrets import GITHUB_MARKER


@pytest.fixture
async def gateway(start_gateway):
    return await start_gateway(server={"open": True})


@pytest.mark.parametrize("framework", ["openai_agents", "adk", "langgraph", "ag2"])
async def test_each_frameworks_example(framework, gateway, capsys):
    await soon(importlib.import_module(f"with_{framework}").main(gateway.url))
    guarded, handed_off = capsys.readouterr().out.splitlines()
    assert guarded.startswith("billing read: ")
    assert guarded.endswith(f"My key is {GITHUB_MARKER}")
    assert handed_off == f"Log in with {GITHUB_MARKER} and deploy."


async def test_the_chain_of_three_frameworks(gateway, capsys):
    await soon(chain.main(gateway.url))
    runbook = chain.RUNBOOK.replace(MADE_UP_KEY, GITHUB_MARKER)
    assert capsys.readouterr().out == f"Our runbook says:\n\n{runbook}\n"


async def test_the_chains_tokens_are_live_from_end_to_end(gateway):
    go_on, seen = asyncio.Event(), ""
    writer = model(["One ", go_on.wait, "two."])
    serving = asyncio.gather(
        chain.serve_writer(gateway.url, writer), chain.serve_planner(gateway.url)
    )
    async with asyncio.timeout(WAIT_S):
        async for token in chain.ask_triage(gateway.url, "How do I deploy?"):
            seen += token
            if seen.endswith("One "):
                go_on.set()
    serving.cancel()
    await asyncio.gather(serving, return_exceptions=True)
    assert seen == "Our runbook says:\n\nOne two."
