"""`handoff-gateway relay`: a redacting reverse proxy in front of one server."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, TypeVar

import click
import msgspec

from handoff_filters import Redactor
from handoff_gateway.cli.serving import ServerCommand, given, serve_from, server_options
from handoff_gateway.config import RELAY, RELAY_PREFIX, Config, Server
from handoff_gateway.config.relays import Upstream
from handoff_gateway.config.source import RELAY_PORT, RelaySource
from handoff_gateway.server.process.logs import LogStyle
from handoff_gateway.server.relay.root import BOARD_PATH

F = TypeVar("F", bound=Callable[..., Any])

_DEFAULTS = Upstream(url="http://localhost")
_SECONDS = click.FloatRange(0, min_open=True)

logger = logging.getLogger("handoff_gateway")


def _setting(flag: str, help: str, key: str = "", **options: Any) -> Callable[[F], F]:
    """An option for the `[upstreams.NAME]` key of the same name, or `key`, with its default."""
    key = key or flag.removeprefix("--").replace("-", "_")
    default = getattr(_DEFAULTS, key)
    options.setdefault("multiple", isinstance(default, tuple))
    return click.option(
        flag, key, default=default, show_default=bool(default), help=help, **options
    )


@click.command(cls=ServerCommand)
@click.argument("url", required=False, envvar="HANDOFF_UPSTREAM")
@server_options(RELAY_PORT)
@_setting(
    "--on-risk",
    "What to do at a credential. `observe` records it, and redacts nothing.",
    type=click.Choice(["redact", "cutover", "block", "observe"]),
)
@_setting("--scan", "Which way to scan.", type=click.Choice(["both", "requests", "responses"]))
@_setting(
    "--binary", "What to do with content that is not text.", type=click.Choice(["pass", "block"])
)
@_setting(
    "--restore",
    "Put values back in the calls of file and shell tools. `none` gives markers, not handles.",
    type=click.Choice(["local", "none"]),
)
@_setting("--restore-tool", "One more such tool, by name.", key="restore_tools", metavar="GLOB")
@_setting("--whole-messages", "Scan each message by itself.", is_flag=True)
@_setting(
    "--join-ms",
    "How long a message that ends in a possible secret waits for the next; 0 joins none.",
    type=click.IntRange(0, 60_000),
)
@_setting("--text-path", "Where your own JSON protocol has its text.", metavar="PATH")
@_setting("--key-path", "What tells its texts apart.", metavar="PATH")
@_setting("--end-when", "What ends a text, such as `done` or `type=end`.", metavar="TEST")
@_setting("--pass-path", "Leave this JSON field unscanned.", key="pass_paths", metavar="PATH")
@_setting("--pass-url", "Leave calls to these paths unscanned.", key="pass_urls", metavar="GLOB")
@_setting(
    "--ca-file",
    "Trust these certificates instead of the system's.",
    metavar="FILE",
    envvar="HANDOFF_UPSTREAM_CA_FILE",  # HANDOFF_CA_FILE is what the commands trust a gateway by.
)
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
@click.option(
    "--rules", multiple=True, type=click.Path(), metavar="FILE", help="Add the rules in a file."
)
def relay(
    config_file: Path | None, log_level: str, log_format: Literal["text", "json"], **flags: Any
) -> None:
    """Stand in front of the server at URL, and redact what passes.

    Point a client at the relay instead of URL, and change nothing else. It carries WebSocket,
    SSE, NDJSON and plain HTTP. Health, metrics, findings and the console are below /_handoff/.

    \b
        handoff-gateway relay https://api.openai.com --port 8766
        export OPENAI_BASE_URL=http://127.0.0.1:8766/v1
    """
    flags = given(flags)
    if not (flags.get("url") or config_file):
        raise click.UsageError("give the URL of the server to stand in front of")
    server = {key: flags.pop(key) for key in Server.__struct_fields__ if key in flags}
    profile, rules = flags.pop("profile", None), flags.pop("rules", ())
    if not config_file:
        try:
            msgspec.convert(flags, Upstream)
        except msgspec.ValidationError as error:
            raise click.UsageError(str(error)) from None
    source = RelaySource(config_file, server, flags, profile, rules)
    serve_from(source, LogStyle(log_level, log_format), _announce)


def _announce(config: Config, url: str) -> None:
    upstream, scanner = config.upstreams[RELAY], config.scanner
    # The query is left out, since it may hold a key.
    target = Redactor(scanner.profile, scanner.rules).redact(upstream.url.partition("?")[0])
    click.echo(f"Relaying {url} to {target}")
    if upstream.on_risk == "cutover":
        click.echo(f"Read a reply that was cut over at {url}{BOARD_PATH}/POINTER")
    logger.info("the console is at %s%s/console", url, RELAY_PREFIX)
