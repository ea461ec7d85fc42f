"""A planner lends a key, and a deployer signs in with it without having seen it."""

import random
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any, NamedTuple

from aiohttp import ClientSession, web
from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from handoff_gateway.cli.commands.demo import samples
from handoff_gateway.cli.exits import CommandError
from handoff_gateway.client import connect


class Api(NamedTuple):
    """A stand-in for GitHub on loopback, which takes one made-up key."""

    key: str
    config: dict[str, Any]


@asynccontextmanager
async def stand_in_api() -> AsyncIterator[Api]:
    key = f"ghp_{samples.made_up(random.Random(), 36)}"

    async def deploy(request: web.Request) -> web.Response:
        is_known = request.headers.get("Authorization") == f"Bearer {key}"
        return web.Response(status=201 if is_known else 401)

    app = web.Application()
    app.router.add_post("/deployments", deploy)
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        upstream = {"url": f"http://127.0.0.1:{runner.addresses[0][1]}", "borrow": ["github-token"]}
        yield Api(key, {"upstreams": {"github": upstream}})
    finally:
        await runner.cleanup()


async def run_lending(url: str, token_for: Callable[[str], Awaitable[str]], api: Api) -> None:
    async with (
        connect(url, token=await token_for("planner")) as planner,
        connect(url, token=await token_for("deployer")) as deployer,
        ClientSession() as http,
    ):
        stream = samples.typed(f"Deploy with {api.key}", 0)
        await planner.hand_off("deployer", "Ship it", stream=stream, lend=["github"])
        task = await anext(deployer.inbox())
        received = "".join([text async for text in task.text()])
        base_url, headers = task.upstream("github")
        headers["Authorization"] = f"Bearer {received.split()[-1]}"

        async def deploy() -> str:
            async with http.post(f"{base_url}/deployments", headers=headers) as response:
                return f"{response.status} {response.reason}"

        during = await deploy()
        await task.complete()
        after = await deploy()
    if api.key in received or (during[:3], after[:3]) != ("201", "403"):
        raise CommandError("the lent key did not work as it should")

    steps = Table.grid(padding=(0, 2))
    steps.add_column(style="dim")
    steps.add_column(overflow="fold")
    steps.add_row("planner typed", Text.assemble("Deploy with ", (api.key, "bold red")))
    steps.add_row("deployer received", Text(received, "green"))
    steps.add_row("and calls an API with it", f"{during}: the gateway put the real key in")
    steps.add_row("again, after the task", after)
    console = Console(highlight=False)
    console.print("\n A key can also be lent, and used without being seen.", style="bold")
    console.print(Padding(steps, (0, 1), expand=False))
