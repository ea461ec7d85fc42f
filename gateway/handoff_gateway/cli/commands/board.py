"""`handoff-gateway board`: the blackboard."""

from collections.abc import Sequence

import click

from handoff_gateway.cli import stdin, values
from handoff_gateway.cli.exits import CommandError, Exit, asynchronous
from handoff_gateway.cli.target import Target, as_agent_or_operator, json_option
from handoff_gateway.cli.terminal import (
    TextOutput,
    local_time,
    note,
    write,
    write_json,
    write_table,
)
from handoff_gateway.client import GatewayError
from handoff_gateway.protocol import events
from handoff_gateway.protocol.codec import decode_json
from handoff_gateway.protocol.errors import Code

_if_version_option = click.option(
    "--if-version",
    metavar="N",
    type=click.IntRange(0, 2**53),
    help="Only if this is the latest version; 0 means that the key must not exist.",
)


@click.group()
def board() -> None:
    """Read, write and watch the blackboard.

    Without a token or a name, these act as the operator.

    \b
        handoff-gateway board get output/researcher/h1 --field text
        handoff-gateway board put plans/launch '{"step": 2}' --if-version 1
    """


@board.command()
@click.argument("key")
@click.option("--version", metavar="N", type=click.IntRange(1, 2**53), help="Not the latest.")
@click.option(
    "--field", "fields", metavar="PATH", multiple=True, help="Only this part, as a.b. Repeatable."
)
@json_option
@as_agent_or_operator
@asynchronous
async def get(
    target: Target, key: str, version: int | None, fields: tuple[str, ...], as_json: bool
) -> None:
    """Print an entry's value.

    Text is printed as it is, and anything else as JSON. --json adds the version and the author.
    """
    async with target.connect() as agent:
        field = fields[0] if len(fields) == 1 else fields or None
        entry = await agent.board.get(key, version=version, field=field)
    if as_json:
        write_json(entry)
    elif isinstance(entry.value, str):
        output = TextOutput()
        output.write(entry.value)
        output.end_line()
    else:
        write_json(entry.value, indent=2)


@board.command()
@click.argument("key")
@click.argument("value", required=False)
@click.option("--text", "is_text", is_flag=True, help="The value is plain text, and not JSON.")
@_if_version_option
@click.option(
    "--ttl", metavar="TIME", type=values.duration, help="Expire after seconds, or such as 2h."
)
@json_option
@as_agent_or_operator
@asynchronous
async def put(
    target: Target,
    key: str,
    value: str | None,
    is_text: bool,
    if_version: int | None,
    ttl: float | None,
    as_json: bool,
) -> None:
    """Write VALUE, or standard input, as a new version."""
    async with target.connect() as agent:
        text = await stdin.read_all(agent.limits.frame_bytes) if value is None else value
        try:
            parsed = text if is_text else decode_json(text)
        except GatewayError as error:
            raise CommandError(f"the value is {error.message}; see --text", Exit.USAGE) from None
        written = await agent.board.put(key, parsed, if_version=if_version, ttl_s=ttl)
    if as_json:
        write_json(written)
        return
    redacted = ", ".join(f"{each.count} {each.rule}" for each in written.redacted)
    note(f"Wrote {key}, version {written.version}" + (f"; redacted {redacted}" if redacted else ""))


@board.command()
@click.argument("key")
@_if_version_option
@json_option
@as_agent_or_operator
@asynchronous
async def delete(target: Target, key: str, if_version: int | None, as_json: bool) -> None:
    """Delete an entry, with all of its versions."""
    async with target.connect() as agent:
        await agent.board.delete(key, if_version=if_version)
    if as_json:
        write_json(events.Deleted(key=key))
    else:
        note(f"Deleted {key}")


@board.command("list")
@click.argument("prefix", default="")
@json_option
@as_agent_or_operator
@asynchronous
async def list_(target: Target, prefix: str, as_json: bool) -> None:
    """List the keys that you may read."""
    async with target.connect() as agent:
        entries = [entry async for entry in agent.board.list(prefix, page_size=1000)]
    _show_versions(entries, as_json)


@board.command()
@click.argument("key")
@json_option
@as_agent_or_operator
@asynchronous
async def history(target: Target, key: str, as_json: bool) -> None:
    """List an entry's versions, oldest first."""
    async with target.connect() as agent:
        _show_versions(await agent.board.history(key), as_json)


@board.command()
@click.argument("prefix", default="")
@json_option
@as_agent_or_operator
@asynchronous
async def watch(target: Target, prefix: str, as_json: bool) -> None:
    """Print each change, until Ctrl-C."""
    async with target.connect() as agent:
        while True:
            try:
                async with agent.board.watch(prefix) as changes:
                    note(f"Watching {prefix or 'every key'}")
                    async for change in changes:
                        _show_change(change, as_json)
            except GatewayError as error:
                if error.code != Code.WATCH_GAP:
                    raise
                if as_json:
                    write_json(events.Error.of(error))
                note("Some changes may have been missed.")


def _show_change(change: events.Changed, as_json: bool) -> None:
    if as_json:
        write_json(change)
    else:
        write(f"{change.key}  {'deleted' if change.deleted else f'version {change.version}'}\n")


def _show_versions(versions: Sequence[events.Version], as_json: bool) -> None:
    if as_json:
        write_json(versions)
    else:
        rows = [(v.key, v.version, v.size, v.author, local_time(v.time)) for v in versions]
        write_table(("key", "version", "bytes", "author", "written"), rows, empty="No entries.")
