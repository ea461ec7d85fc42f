"""`handoff-gateway serve`: run a gateway."""

import asyncio
import logging
from functools import partial
from pathlib import Path
from typing import Any, Literal

import click
import msgspec

from handoff_gateway.config import Config, Server, load_config
from handoff_gateway.server.auth.access import is_loopback
from handoff_gateway.server.process.logs import LogStyle
from handoff_gateway.server.process.run import STARTUP_ERRORS, run, serve_until_signalled
from handoff_gateway.server.process.supervisor import supervise

_DEFAULTS = Server()

logger = logging.getLogger("handoff_gateway")


@click.command()
@click.option("--host", metavar="HOST", help=f"The address to bind.  [default: {_DEFAULTS.host}]")
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    metavar="PORT",
    help=f"The port; 0 picks a free one.  [default: {_DEFAULTS.port}]",
)
@click.option(
    "--data",
    metavar="DIR",
    envvar="HANDOFF_DATA",
    help=f"The data directory.  [env var: HANDOFF_DATA; default: ./{_DEFAULTS.data}]",
)
@click.option(
    "--config", "config_file", metavar="FILE", type=Path, help="A TOML configuration file."
)
@click.option(
    "--store",
    metavar="URL",
    envvar="HANDOFF_STORE",
    show_envvar=True,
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
@click.option("--tls-cert", metavar="FILE", help="Serve HTTPS and WSS with this PEM chain.")
@click.option("--tls-key", metavar="FILE", help="Its private key, unless that is in the same file.")
@click.option(
    "--log-level",
    type=click.Choice(["debug", "info", "warning", "error"], case_sensitive=False),
    default="info",
    show_default=True,
    help="The least that is logged. No level logs an agent's text.",
)
@click.option(
    "--log-format",
    type=click.Choice(["text", "json"]),
    default="text",
    show_default=True,
    help="Lines for a person, or one JSON object a line.",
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
    log_style.apply()
    try:
        config = _with_flags(load_config(config_file) if config_file else Config(), flags)
        announce = partial(_announce, config.server, log_style)
        if config.server.workers == 1:
            run(serve_until_signalled(config, announce))
        else:
            asyncio.run(supervise(config, log_style, announce))
    except STARTUP_ERRORS as error:
        raise click.ClickException(str(error)) from None


def _announce(settings: Server, log_style: LogStyle, url: str) -> None:
    log_style.announce(url)
    if settings.open:
        logger.warning("--open: any program on this machine can act as any agent")
    elif not settings.tls_cert and not is_loopback(settings.host):
        logger.warning("tokens cross the network in the clear unless TLS ends in front of this")


def _with_flags(config: Config, flags: dict[str, Any]) -> Config:
    flags["allow_origins"] = list(flags["allow_origins"]) or None
    given = {key: value for key, value in flags.items() if value is not None}
    for key in ("host", "data"):
        # An empty value usually comes from a shell variable that is not set.
        if given.get(key) == "":
            raise click.UsageError(f"--{key} is empty")
    return msgspec.structs.replace(config, server=msgspec.structs.replace(config.server, **given))
