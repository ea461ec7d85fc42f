import asyncio
import json

import pytest
from aiohttp import web

from tests.support.process import run_command


@pytest.fixture
async def serve():
    """Serve a handler at every path, and return its URL."""
    runners = []

    async def start(handler):
        app = web.Application(client_max_size=2**24)
        app.router.add_route("*", "/{path:.*}", handler)
        runners.append(runner := web.AppRunner(app, shutdown_timeout=0.1))
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        return f"http://127.0.0.1:{runner.addresses[0][1]}"

    yield start
    for runner in runners:
        await runner.cleanup()


@pytest.fixture
def measure():
    """Run `bench MODE`. The result has the figures of the row of that name."""

    async def run(mode, *arguments):
        done = await asyncio.to_thread(run_command, "bench", mode, *arguments, "--json")
        if done.stdout:
            done.section = json.loads(done.stdout)["suites"][mode]
            done.rows = {
                name: {key: figure["value"] for key, figure in row.items()}
                for name, row in done.section["rows"].items()
            }
            done.row = done.rows.get(mode)
        return done

    return run
