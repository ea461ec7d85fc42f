"""What `serve` and `relay` share: their common flags, their variables, and running."""

import asyncio
import difflib
import logging
import os
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import click
from click.core import ParameterSource

from handoff_gateway.config import Config, Server
from handoff_gateway.config.source import ConfigSource
from handoff_gateway.server.process.logs import LogStyle
from handoff_gateway.server.process.reload import Reloader
from handoff_gateway.server.process.run import STARTUP_ERRORS, run, serve_until_signalled
from handoff_gateway.server.process.supervisor import supervise

F = TypeVar("F", bound=Callable[..., Any])

_DEFAULTS = Server()
# Those that no flag of any command has.
_OTHER_VARIABLES = (
    "HANDOFF_FAST_PATHS",
    "HANDOFF_OPERATOR_TOKEN",
    "HANDOFF_SECRET",
    "HANDOFF_WORKERS_DIR",
)
# Kubernetes and Docker describe a service named `handoff…` in variables like these.
_SERVICE_LINK = re.compile(r".*_(SERVICE_HOST|SERVICE_PORT(_\w+)?|PORT_\d+_[A-Z]+(_\w+)?)")

logger = logging.getLogger("handoff_gateway")


class ServerCommand(click.Command):
    """A command whose every flag has a variable: `--log-level` is HANDOFF_LOG_LEVEL."""

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        for param in self.params:
            if isinstance(param, click.Option):
                flag = param.opts[0].removeprefix("--")
                param.envvar = param.envvar or f"HANDOFF_{flag.replace('-', '_').upper()}"
                param.show_envvar = True


class _PortOption(click.Option):
    def resolve_envvar_value(self, ctx: click.Context) -> str | None:
        """Kubernetes sets HANDOFF_PORT to `tcp://…` wherever a service is named `handoff`."""
        value = super().resolve_envvar_value(ctx)
        return None if value and value.startswith("tcp://") else value


def server_options(default_port: int) -> Callable[[F], F]:
    options = [
        click.option(
            "--host", metavar="HOST", help=f"The address to bind.  [default: {_DEFAULTS.host}]"
        ),
        click.option(
            "--port",
            cls=_PortOption,
            type=click.IntRange(0, 65535),
            metavar="PORT",
            help=f"The port; 0 picks a free one.  [default: {default_port}]",
        ),
        click.option(
            "--data", metavar="DIR", help=f"The data directory.  [default: ./{_DEFAULTS.data}]"
        ),
        click.option(
            "--config", "config_file", metavar="FILE", type=Path, help="A TOML configuration file."
        ),
        click.option("--tls-cert", metavar="FILE", help="Serve HTTPS and WSS with this PEM chain."),
        click.option(
            "--tls-key", metavar="FILE", help="Its private key, unless that is in the same file."
        ),
        click.option(
            "--drain-s",
            type=click.FloatRange(0, 86400),
            metavar="SECONDS",
            help=f"Time for relayed replies to end at a stop.  [default: {_DEFAULTS.drain_s:g}]",
        ),
        click.option(
            "--log-level",
            type=click.Choice(["debug", "info", "warning", "error"], case_sensitive=False),
            default="info",
            show_default=True,
            help="The least that is logged. No level logs an agent's text.",
        ),
        click.option(
            "--log-format",
            type=click.Choice(["text", "json"]),
            default="text",
            show_default=True,
            help="Lines for a person, or one JSON object a line.",
        ),
    ]

    def decorate(command: F) -> F:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def given(flags: dict[str, Any]) -> dict[str, Any]:
    """Those that a flag or a variable has set. The file decides the others."""
    source = click.get_current_context().get_parameter_source
    for key in ("host", "data"):
        # An empty value usually comes from a shell variable that is not set.
        if flags.get(key) == "":
            raise click.UsageError(f"--{key} is empty")
    return {key: each for key, each in flags.items() if source(key) is not ParameterSource.DEFAULT}


def serve_from(
    source: ConfigSource, log_style: LogStyle, announce: Callable[[Config, str], None]
) -> None:
    log_style.apply()
    try:
        config = source.load()
        _warn_of_unknown_variables(config)
        reloader = Reloader(source, config)
        if config.server.workers == 1:
            run(serve_until_signalled(reloader, partial(announce, config)))
        else:
            asyncio.run(supervise(reloader, log_style, partial(announce, config)))
    except STARTUP_ERRORS as error:
        raise click.ClickException(str(error)) from None


def _warn_of_unknown_variables(config: Config) -> None:
    """A misspelt variable would otherwise leave its setting at the default, in silence."""
    context = click.get_current_context()
    own = _variables(context.command, context)
    unknown = {
        name
        for name, value in os.environ.items()
        if name.startswith("HANDOFF_")
        and not (_SERVICE_LINK.fullmatch(name) or value.startswith("tcp://"))
    }.difference(own, _OTHER_VARIABLES, _named_in(config))
    if unknown:  # Only now, since this imports every command.
        unknown -= _variables(context.find_root().command, context)
    for name in sorted(unknown):
        close = difflib.get_close_matches(name, [*own, *_OTHER_VARIABLES], 1, 0.8)
        hint = f"; did you mean {close[0]}?" if close else ""
        logger.warning("the variable %r is not known, and has no effect%s", name, hint)


def _variables(command: click.Command, context: click.Context) -> set[str]:
    names = {param.envvar for param in command.params if isinstance(param.envvar, str)}
    if isinstance(command, click.Group):
        for name in command.list_commands(context):
            if below := command.get_command(context, name):
                names |= _variables(below, context)
    return names


def _named_in(config: Config) -> list[str]:
    """The operator may keep a key in a variable of any name, and give that name in the file."""
    return re.findall(r"\bHANDOFF_\w+", repr(config))
