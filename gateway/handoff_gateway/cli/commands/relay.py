"""`handoff-gateway relay`: a redacting reverse proxy in front of one server."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click
import msgspec

from handoff_filters import Redactor
from handoff_gateway.cli.options import data_option
from handoff_gateway.config.relays import Upstream
from handoff_gateway.server.process.run import (
    STARTUP_ERRORS,
    run,
    shorten_pauses,
    until_signalled,
    warm_up,
)
from handoff_gateway.server.relay.standalone import BOARD_PATH, relaying

F = TypeVar("F", bound=Callable[..., Any])

_DEFAULTS = Upstream(url="http://localhost")
_SECONDS = click.FloatRange(0, min_open=True)


def _setting(flag: str, help: str, **options: Any) -> Callable[[F], F]:
    """An option for the `[upstreams.NAME]` key of the same name, with the same default."""
    default = getattr(_DEFAULTS, flag.removeprefix("--").replace("-", "_"))
    return click.option(flag, default=default, show_default=bool(default), help=help, **options)


@click.command()
@click.argument("url")
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=8766,
    show_default=True,
    help="The port to listen on; 0 picks a free one.",
)
@_setting(
    "--on-risk", "What to do at a credential.", type=click.Choice(["redact", "cutover", "block"])
)
@_setting("--scan", "Which way to scan.", type=click.Choice(["both", "requests", "responses"]))
@_setting(
    "--binary", "What to do with content that is not text.", type=click.Choice(["pass", "block"])
)
@_setting("--whole-messages", "Scan each message of bare text by itself.", is_flag=True)
@_setting("--text-path", "Where your own JSON protocol has its text.", metavar="PATH")
@_setting("--key-path", "What tells its texts apart.", metavar="PATH")
@_setting("--end-when", "What ends a text, such as `done` or `type=end`.", metavar="TEST")
@_setting("--ca-file", "Trust these certificates instead of the system's.", metavar="FILE")
@_setting("--max-event-bytes", "The largest event or frame.", type=click.IntRange(1))
@_setting("--max-body-bytes", "The largest body that is read whole.", type=click.IntRange(1))
@_setting("--connect-timeout-s", "How long connecting may take.", type=_SECONDS)
@_setting("--read-timeout-s", "How long an HTTP upstream may be silent.", type=_SECONDS)
@click.option(
    "--profile",
    type=click.Choice(["live", "strict"]),
    default="live",
    show_default=True,
    help="`strict` also holds each unfinished word, and finds more formats.",
)
@click.option("--rules", multiple=True, metavar="FILE", help="Add the rules in a file.")
@data_option
def relay(
    host: str, port: int, profile: str, rules: tuple[str, ...], data_dir: Path, **settings: Any
) -> None:
    """Stand in front of the server at URL, and redact what passes.

    Point a client at the relay instead of URL, and change nothing else. It carries WebSocket,
    SSE, NDJSON and plain HTTP.

    \b
        handoff-gateway relay https://api.openai.com --port 8766
        export OPENAI_BASE_URL=http://127.0.0.1:8766/v1
    """
    try:
        upstream = msgspec.convert(settings, Upstream)
    except msgspec.ValidationError as error:
        raise click.UsageError(str(error)) from None
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", datefmt="%H:%M:%S")
    logging.getLogger("handoff_gateway").setLevel(logging.INFO)
    try:
        run(_serve(upstream, Redactor(profile, rules), host, port, data_dir))
    except STARTUP_ERRORS as error:
        raise click.ClickException(str(error)) from None


async def _serve(
    upstream: Upstream, redactor: Redactor, host: str, port: int, data_dir: Path
) -> None:
    warm_up(redactor)
    async with relaying(upstream, redactor, host, port, data_dir) as url:
        shorten_pauses()
        # The query is left out, since it may hold a key.
        click.echo(f"Relaying {url} to {redactor.redact(upstream.url.partition('?')[0])}")
        if upstream.on_risk == "cutover":
            click.echo(f"Read a reply that was cut over at {url}{BOARD_PATH}/POINTER")
        await until_signalled()
