"""`handoff-gateway listen`: be an agent that prints what it is handed."""

import asyncio
from contextlib import suppress

import click

from handoff_gateway.cli.exits import asynchronous
from handoff_gateway.cli.streams import outcome_of, show_stream
from handoff_gateway.cli.target import Target, as_agent, json_option
from handoff_gateway.cli.terminal import TextOutput, note, write_json
from handoff_gateway.client import GatewayError, HandoffError, Task
from handoff_gateway.protocol import events
from handoff_gateway.protocol.envelope import Envelope, Refusal, State

_PARTING_S = 2.0
_STOPPED = "the listener stopped"
_LEAVING = Refusal("budget", _STOPPED, "try again", "retryable")


@click.command()
@click.option("--once", is_flag=True, help="Take one task, and exit as `send` would for it.")
@click.option("--queue", metavar="NAME", help="Take the tasks of this queue, not your own.")
@json_option
@as_agent
@asynchronous
async def listen(target: Target, once: bool, queue: str | None, as_json: bool) -> None:
    """Print each task's text as it arrives, and complete it.

    Tasks are taken one at a time. Their text goes to standard output, and who sent them to
    standard error.

    \b
        HANDOFF_TOKEN=... handoff-gateway listen
        handoff-gateway listen --name writer --once > request.txt
    """
    output = TextOutput()
    async with target.connect() as agent:
        note(f"Listening as {agent.name}" + (f" on the queue {queue}" if queue else ""))
        async for task in agent.inbox(queue=queue):
            try:
                await _take(task, output, as_json)
            except (HandoffError, GatewayError) as error:
                if as_json and isinstance(error, HandoffError):
                    write_json(outcome_of(task.id, error))
                if once:
                    raise
                note(f"[{task.id} did not complete: {error}]")
            except BaseException:
                # A queue has other workers, who need not wait for the lease to end.
                parting = task.refuse(_LEAVING) if queue else task.fail(_STOPPED)
                with suppress(GatewayError, TimeoutError):
                    await asyncio.wait_for(parting, _PARTING_S)
                raise
            if once:
                return
            output.end_line(in_pipes=True)


async def _take(task: Task, output: TextOutput, as_json: bool) -> None:
    if as_json:
        envelope = {name: getattr(task, name) for name in Envelope.__struct_fields__}
        write_json(
            events.Offer(**envelope, attempt=task.attempt, sender=task.sender, pointer=task.pointer)
        )
    else:
        note(f"[{task.id} from {task.sender}: {task.summary}]")
    await show_stream(task.id, task.events(), output, as_json)
    await task.complete()
    if as_json:
        write_json(events.Outcome(id=task.id, state=State.COMPLETED))
