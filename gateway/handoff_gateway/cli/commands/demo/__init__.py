"""`handoff-gateway demo`: a real gateway and real agents, with no network, key or model."""

import asyncio
import tempfile
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

import click

from handoff_gateway.cli.commands.demo import model, traffic
from handoff_gateway.cli.commands.demo.lending import run_lending, stand_in_api
from handoff_gateway.cli.commands.demo.scenario import run_scenario
from handoff_gateway.cli.exits import CommandError, asynchronous
from handoff_gateway.cli.terminal import note, write
from handoff_gateway.config import parse_config
from handoff_gateway.server.process.run import STARTUP_ERRORS, Running, running, signalled


@click.command()
@click.option(
    "--console",
    is_flag=True,
    help="Keep sample traffic running, and print the address of the console.",
)
@click.option(
    "--port", type=click.IntRange(0, 65535), default=0, metavar="PORT", help="[default: a free one]"
)
@asynchronous
async def demo(console: bool, port: int) -> None:
    """Watch a credential get stopped in mid-stream.

    This starts a gateway on loopback and two agents. One streams notes with a made-up GitHub
    token in them to the other. Then a key is lent, and used unseen. Nothing is left behind.
    """
    async with AsyncExitStack() as stack:
        if console:
            tables = traffic.config(await stack.enter_async_context(model.serving()))
            await _keep_console_busy(await stack.enter_async_context(_gateway(port, tables)))
        else:
            api = await stack.enter_async_context(stand_in_api())
            started = await stack.enter_async_context(_gateway(port, api.config))
            await run_scenario(started.url, started.gateway.tokens.add)
            await run_lending(started.url, started.gateway.tokens.add, api)


@asynccontextmanager
async def _gateway(port: int, tables: dict[str, Any]) -> AsyncIterator[Running]:
    with tempfile.TemporaryDirectory(prefix="handoff-demo-") as data:
        config = parse_config({**tables, "server": {"port": port, "data": data}})
        try:
            async with running(config) as started:
                yield started
        except STARTUP_ERRORS as error:
            raise CommandError(str(error)) from None


async def _keep_console_busy(started: Running) -> None:
    stop = signalled()
    note("Sample traffic is running until Ctrl-C. The console is at:")
    write(f"{started.url}/console#token={started.operator_token}\n")
    async with asyncio.TaskGroup() as group:
        busy = group.create_task(traffic.keep_busy(started.url, started.gateway.tokens.add))
        await stop.wait()
        busy.cancel()
