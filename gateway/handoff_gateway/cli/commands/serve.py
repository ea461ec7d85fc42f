"""`handoff-gateway serve`: run a gateway."""

import logging
from functools import partial
from pathlib import Path
from typing import Any, Literal

import click

from handoff_gateway.cli.serving import ServerCommand, given, serve_from, server_options
from handoff_gateway.config import Config, Server
from handoff_gateway.config.source import ConfigSource
from handoff_gateway.server.auth.access import is_loopback
from handoff_gateway.server.process.logs import LogStyle

logger = logging.getLogger("handoff_gateway")


@click.command(cls=ServerCommand)
@server_options(Server().port)
@click.option(
    "--store",
    metavar="URL",
    help="A redis:// or rediss:// URL to use instead of SQLite in the data directory.",
)
@click.option(
    "--open",
    is_flag=True,
    default=None,
    help="For trying things out: agents name themselves and need no token. Loopback only.",
)
@click.option(
    "--allow-origin",
    "allow_origins",
    metavar="ORIGIN",
    multiple=True,
    help="Let web pages from this origin in, such as https://app.example.com. Repeatable.",
)
@click.option(
    "--workers",
    type=click.IntRange(1, 256),
    metavar="N",
    help="Processes that share the port; more than one needs Redis.  [default: 1]",
)
def serve(
    config_file: Path | None, log_level: str, log_format: Literal["text", "json"], **flags: Any
) -> None:
    """Run a gateway.

    Once it is ready it writes `Listening on URL` to standard error. The first start writes the
    operator's token to DIR/operator.token. SIGTERM or Ctrl-C drains it, and it exits with 0.

    Flags override the environment, which overrides the configuration file.

    \b
        handoff-gateway serve
        handoff-gateway serve --config gateway.toml --host 0.0.0.0
        handoff-gateway serve --store redis://localhost --workers 4
    """
    log_style = LogStyle(log_level, log_format)
    flags["allow_origins"] = list(flags["allow_origins"])
    serve_from(ConfigSource(config_file, given(flags)), log_style, partial(_announce, log_style))


def _announce(log_style: LogStyle, config: Config, url: str) -> None:
    settings = config.server
    log_style.announce(url)
    if settings.open:
        logger.warning("--open: any program on this machine can act as any agent")
    elif not settings.tls_cert and not is_loopback(settings.host):
        logger.warning("tokens cross the network in the clear unless TLS ends in front of this")
