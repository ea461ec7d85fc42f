"""`handoff-gateway send`: hand standard input to an agent, and print its reply."""

import asyncio
import os
from contextlib import suppress
from typing import Any, get_args

import click

from handoff_gateway.cli import stdin, values
from handoff_gateway.cli.exits import asynchronous
from handoff_gateway.cli.streams import outcome_of, show_stream
from handoff_gateway.cli.target import Target, as_agent, json_option
from handoff_gateway.cli.terminal import TextOutput, note, to_json, write, write_json
from handoff_gateway.client import GatewayError, Handoff, HandoffError
from handoff_gateway.protocol import events
from handoff_gateway.protocol.envelope import Mode, OnRisk, State

_CANCEL_S = 2.0


@click.command()
@click.argument("to")
@click.option(
    "--summary",
    metavar="TEXT",
    default="Sent from the command line",
    help="What you are asking for, in at most 200 words.",
)
@click.option(
    "--mode",
    type=click.Choice(get_args(Mode)),
    metavar="MODE",
    help="stream, push, pointer, or pull from the queue TO.  [default: stream; push with --data]",
)
@click.option(
    "--data", metavar="JSON", type=values.parse_json, help="Send this, and not standard input."
)
@click.option(
    "--param",
    "params",
    metavar="NAME=TEXT",
    type=values.parameter,
    multiple=True,
    help="A parameter, or NAME:=JSON for one that is not text. Repeatable.",
)
@click.option(
    "--key", "keys", metavar="KEY", multiple=True, help="Let TO read this entry. Repeatable."
)
@click.option(
    "--lend",
    metavar="UPSTREAM",
    multiple=True,
    help="Let TO use the keys in this text there, without seeing them. Repeatable.",
)
@click.option("--thread", metavar="NAME", help="Give TO the earlier handoffs of this thread.")
@click.option(
    "--on-risk",
    type=click.Choice(get_args(OnRisk)),
    metavar="ACTION",
    help=f"What happens at a credential: {', '.join(get_args(OnRisk))}.",
)
@click.option(
    "--timeout",
    "timeout_s",
    metavar="TIME",
    type=values.duration,
    help="How long it may take: seconds, or such as 5m.  [default: 10m]",
)
@click.option(
    "--id", metavar="ID", help="An id of your own, so that a repeat is not delivered twice."
)
@click.option("--no-wait", is_flag=True, help="Print the id once the request is stored, and leave.")
@json_option
@as_agent
@asynchronous
async def send(
    target: Target, to: str, summary: str, no_wait: bool, as_json: bool, **options: Any
) -> None:
    """Stream standard input to an agent, and print its reply.

    Text goes out as it arrives. Ctrl-C cancels the handoff. The exit code is 0 if it was completed,
    10 if refused, 11 if it failed, 12 if cancelled and 13 if it timed out.

    \b
        handoff-gateway send writer --summary "Explain this" < deploy.log
        handoff-gateway send jobs --mode pull --data '{"page": 7}' --no-wait
    """
    options["mode"] = options["mode"] or ("stream" if options["data"] is None else "push")
    options["params"], options["keys"] = dict(options["params"]), list(options["keys"])
    streaming = options["mode"] == "stream"
    if streaming and options["data"] is not None:
        raise click.UsageError("--data goes with --mode push, pointer or pull")
    async with target.connect() as agent:
        if options["data"] is None and os.isatty(0):
            note(f"Type to {to}; Ctrl-D ends.")
        if options["data"] is None and not streaming:
            options["data"] = await stdin.read_all(agent.limits.frame_bytes)
        handoff = await agent.hand_off(to, summary, **options)
        try:
            if no_wait:
                await _leave(handoff, streaming, as_json)
            else:
                await _converse(handoff, streaming, as_json)
        except HandoffError as error:
            if as_json:
                write_json(outcome_of(handoff.id, error))
            raise
        except BaseException:
            with suppress(GatewayError, TimeoutError):
                await asyncio.wait_for(handoff.cancel(), _CANCEL_S)
            raise


async def _leave(handoff: Handoff, streaming: bool, as_json: bool) -> None:
    if streaming:
        await _write_request(handoff)
    if as_json:
        write_json({"type": "opened", "id": handoff.id})
    else:
        write(f"{handoff.id}\n")


async def _converse(handoff: Handoff, streaming: bool, as_json: bool) -> None:
    if as_json:
        write_json({"type": "opened", "id": handoff.id})
    # The outcome ends the command, even while standard input has more to come.
    tasks = [reading := asyncio.create_task(_read_reply(handoff, as_json))]
    if streaming:
        tasks.append(writing := asyncio.create_task(_write_request(handoff)))
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        if not reading.done():
            with suppress(HandoffError):  # The reader gets it too, after the last of the reply.
                writing.result()
        await reading
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def _write_request(handoff: Handoff) -> None:
    async for text in stdin.read_text():
        await handoff.send(text)
    await handoff.end()


async def _read_reply(handoff: Handoff, as_json: bool) -> None:
    await show_stream(handoff.id, handoff.events(), TextOutput(), as_json)
    result = await handoff.result()
    if as_json:
        write_json(events.Outcome(id=handoff.id, state=State.COMPLETED, result=result))
    elif result is not None:
        note(f"Result: {to_json(result)}")
