"""One handoff between two agents, with a credential in it."""

import asyncio
import random
from collections.abc import AsyncIterator, Awaitable, Callable

from rich.console import Console
from rich.live import Live

from handoff_gateway.cli.commands.demo import samples
from handoff_gateway.cli.commands.demo.display import Display
from handoff_gateway.cli.exits import CommandError
from handoff_gateway.client import Agent, Cutover, End, Text, connect

_NOTES = (
    "The nightly deploy fails at the push step. The build itself is fine, and so are the"
    " tests.\n\nThe job signs in with ghp_{secret} and gets a 403.\n\nThat token lost its write"
    " scope on Monday. Issue a new one, then run the job again."
)
_TOKEN_S = 0.055
_PAUSE_S = 0.5


async def run_scenario(url: str, token_for: Callable[[str], Awaitable[str]]) -> None:
    console, display = Console(highlight=False), Display(url, samples.made_up(random.Random(), 36))
    pace = 1.0 if console.is_terminal else 0.05
    async with (
        connect(url, token=await token_for("researcher")) as researcher,
        connect(url, token=await token_for("writer")) as writer,
    ):
        with Live(display, console=console, refresh_per_second=30):
            await asyncio.gather(_send(researcher, display, pace), _receive(writer, display, pace))
    if not console.is_terminal:
        console.line()  # On a terminal, `Live` has ended the line itself.
    if display.leaked:
        raise CommandError("the token reached the writer")


async def _send(researcher: Agent, display: Display, pace: float) -> None:
    async def notes() -> AsyncIterator[str]:
        async for token in samples.typed(_NOTES.format(secret=display.secret), _TOKEN_S * pace):
            display.typed.append(token)
            yield token

    handoff = await researcher.hand_off(
        "writer", "Write up why the deploy fails", stream=notes(), id="deploy-notes"
    )
    await handoff.result()
    display.completed = True


async def _receive(writer: Agent, display: Display, pace: float) -> None:
    task = await anext(writer.inbox())
    async for event in task.events():
        match event:
            case Text(live=True):
                display.live += event.text
            case Cutover():
                display.cutover = event
            case End():
                await asyncio.sleep(_PAUSE_S * pace)
                # `task.text()` would follow the pointer unseen; here it is done in plain view.
                display.entry = (await writer.board.get(event.pointer)).value
    await asyncio.sleep(_PAUSE_S * pace)
    await task.complete()
