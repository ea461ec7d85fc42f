"""The examples, run as a user would run them."""

import asyncio
import os
import sys
from pathlib import Path

import pytest

from tests.support.secrets import GITHUB_MARKER

ROOT = Path(__file__).parents[2]


@pytest.fixture
async def run(start_gateway):
    gateway = await start_gateway(server={"open": True})

    async def run(path):
        process = await asyncio.create_subprocess_exec(
            sys.executable,
            path,
            env={**os.environ, "HANDOFF_URL": gateway.url},
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.PIPE,
        )
        output, errors = await process.communicate()
        assert (process.returncode, errors.decode()) == (0, "")
        return output.decode()

    return run


async def test_the_pipeline(run):
    assert (await run(ROOT / "examples/pipeline.py")).splitlines() == [
        f"Draft: The build is slow. Its script logs in with {GITHUB_MARKER} and clones "
        "everything twice.",
        "{'approved': True, 'words': 15}",
    ]


async def test_the_coordinator_finishes_despite_a_death_and_a_refusal(run):
    output = await run(ROOT / "examples/coordinator.py")
    assert "doomed: lease_expired" in output
    assert "fussy: refused" in output
    assert output.count("completed") == 8
    assert output.endswith("total: 3600 words\n")
