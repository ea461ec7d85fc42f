"""One handoff between two agents, with a credential in it."""

import asyncio
import random
from collections.abc import AsyncIterator, Awaitable, Callable

from rich.console import Console
from rich.live import Live

from handoff_gateway.cli.commands.demo import samples
from handoff_gateway.cli.commands.demo.stage import Stage
from handoff_gateway.cli.exits import Stop
from handoff_gateway.client import Agent, Cutover, End, Text, connect

_NOTES = (
    "The nightly deploy fails at the push step. The build itself is fine, and so are the"
    " tests.\n\nThe job signs in with ghp_{secret} and gets a 403.\n\nThat token lost its write"
    " scope on Monday. Issue a new one, then run the job again."
)
_TOKEN_S = 0.055
_BEAT_S = 0.5


async def tell(url: str, token_for: Callable[[str], Awaitable[str]]) -> None:
    console, stage = Console(highlight=False), Stage(url, samples.made_up(random.Random(), 36))
    pace = 1.0 if console.is_terminal else 0.05
    async with (
        connect(url, token=await token_for("researcher")) as researcher,
        connect(url, token=await token_for("writer")) as writer,
    ):
        with Live(stage, console=console, refresh_per_second=30):
            await asyncio.gather(_send(researcher, stage, pace), _receive(writer, stage, pace))
    if not console.is_terminal:
        console.line()  # On a terminal, `Live` has ended the line itself.
    if stage.leaked:
        raise Stop("the token reached the writer")


async def _send(researcher: Agent, stage: Stage, pace: float) -> None:
    async def notes() -> AsyncIterator[str]:
        async for token in samples.typed(_NOTES.format(secret=stage.secret), _TOKEN_S * pace):
            stage.typed.append(token)
            yield token

    handoff = await researcher.hand_off(
        "writer", "Write up why the deploy fails", stream=notes(), id="deploy-notes"
    )
    await handoff.result()
    stage.completed = True


async def _receive(writer: Agent, stage: Stage, pace: float) -> None:
    task = await anext(writer.inbox())
    async for event in task.events():
        match event:
            case Text(live=True):
                stage.live += event.text
            case Cutover():
                stage.cutover = event
            case End():
                await asyncio.sleep(_BEAT_S * pace)
                # `task.text()` would follow the pointer unseen; here it is done in plain view.
                stage.entry = (await writer.board.get(event.pointer)).value
    await asyncio.sleep(_BEAT_S * pace)
    await task.complete()
