"""`handoff-gateway wrap`: a redacting relay for a server on standard input and output."""

import asyncio
import logging
import subprocess
import sys
from typing import Any

import click

from handoff_filters import Redactor, RuleError
from handoff_filters.messages import Policy, exemptions
from handoff_gateway.server.stdio.session import Session

# As a shell reports them.
_CANNOT_RUN, _NOT_FOUND, _SIGNALLED = 126, 127, 128


@click.command(context_settings={"allow_interspersed_args": False})
@click.option(
    "--on-risk",
    type=click.Choice(["redact", "block", "observe"]),
    default="redact",
    show_default=True,
    help="`block` replaces a message that holds a credential by an error; `observe` only logs it.",
)
@click.option(
    "--scan",
    type=click.Choice(["both", "requests", "responses"]),
    default="both",
    show_default=True,
    help="What goes to the server (requests), or comes from it (responses).",
)
@click.option(
    "--profile",
    type=click.Choice(["live", "strict"]),
    default="live",
    show_default=True,
    help="`strict` finds more formats in streamed text and in standard error.",
)
@click.option(
    "--rules", multiple=True, type=click.Path(), metavar="FILE", help="Add the rules in a file."
)
@click.option("--pass-path", multiple=True, metavar="PATH", help="Leave this JSON field unscanned.")
@click.option(
    "--join-ms",
    type=click.IntRange(0, 60_000),
    default=Policy.join_ms,
    show_default=True,
    help="How long a message may wait for the rest of a value.",
)
@click.option(
    "--max-event-bytes",
    type=click.IntRange(1),
    default=Policy.max_event_bytes,
    show_default=True,
    help="The longest line.",
)
@click.argument("command", nargs=-1, required=True, metavar="-- COMMAND [ARG]...")
def wrap(
    command: tuple[str, ...],
    scan: str,
    profile: str,
    rules: tuple[str, ...],
    pass_path: tuple[str, ...],
    **settings: Any,
) -> None:
    """Run an MCP or ACP server, and redact what passes between it and its client.

    Put it in front of the server's command in the client's config. Signals, the exit code and
    standard error (redacted) pass through.

    \b
        handoff-gateway wrap -- npx -y @modelcontextprotocol/server-filesystem .
    """
    try:
        passed = exemptions.Exemptions(exemptions.Exemption("pass_paths", it) for it in pass_path)
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint="--pass-path") from None
    try:
        redactor = Redactor(profile, rules)
    except RuleError as error:
        raise click.ClickException(str(error)) from None
    policy = Policy(redactor, exemptions=passed, **settings)
    logging.basicConfig(format="handoff-gateway: %(message)s")
    logging.getLogger("handoff_gateway").setLevel(logging.INFO)
    code = asyncio.run(_run(command, policy, scan))
    sys.exit(code if code >= 0 else _SIGNALLED - code)


async def _run(command: tuple[str, ...], policy: Policy, scan: str) -> int:
    return await Session(_start(command, policy.redactor), policy, scan).run()


def _start(command: tuple[str, ...], redactor: Redactor) -> "subprocess.Popen[bytes]":
    pipe = subprocess.PIPE
    try:
        return subprocess.Popen(command, bufsize=0, stdin=pipe, stdout=pipe, stderr=pipe)
    except OSError as error:
        click.echo(f"Error: cannot run {redactor.redact(command[0])!r}: {error.strerror}", err=True)
        raise SystemExit(
            _NOT_FOUND if isinstance(error, FileNotFoundError) else _CANNOT_RUN
        ) from None
