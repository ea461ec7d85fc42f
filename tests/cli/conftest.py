import asyncio
import subprocess
from contextlib import suppress

import pytest
from click.testing import CliRunner

from handoff_gateway.cli import main
from tests.support.process import COMMAND, environment


@pytest.fixture(autouse=True)
def away_from_any_real_gateway(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("URL", "TOKEN", "DATA", "STORE", "OPERATOR_TOKEN", "CA_FILE"):
        monkeypatch.delenv(f"HANDOFF_{name}", raising=False)


@pytest.fixture
def cli():
    """Run a command in this process, which saves starting Python. It must not read its input."""

    async def run(*arguments, **env):
        invoke, words = CliRunner().invoke, [*map(str, arguments)]
        return await asyncio.to_thread(invoke, main, words, env=env, catch_exceptions=False)

    return run


@pytest.fixture
def operator(cli, gateway):
    return lambda *arguments: cli(*arguments, "--data", gateway.data_dir)


@pytest.fixture
async def spawn(gateway):
    """Start a command as a process, and as the agent named."""
    started = []

    async def start(agent, *arguments, **options):
        env = environment(HANDOFF_URL=gateway.url, HANDOFF_TOKEN=await gateway.token(agent))
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        process = await asyncio.create_subprocess_exec(
            *COMMAND, *arguments, env=env, **pipes | options
        )
        started.append(process)
        return process

    yield start
    for process in started:
        with suppress(ProcessLookupError):
            process.kill()
        await process.communicate()
