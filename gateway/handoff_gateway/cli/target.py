"""Which gateway a command talks to, and as whom."""

import ssl
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from functools import wraps
from pathlib import Path
from typing import Any, TypeAlias
from urllib.parse import urlsplit

import click

from handoff_gateway.cli.exits import CommandError, Exit
from handoff_gateway.cli.options import data_option
from handoff_gateway.client import Agent, connect
from handoff_gateway.config import ConfigError, Server
from handoff_gateway.server.auth import operator_token
from handoff_gateway.server.process.address import Address, read_address, relay_addresses

Command: TypeAlias = Callable[..., None]

_DEFAULT_URL = f"http://{Server().host}:{Server().port}"
_SCHEMES = {"http": "http", "https": "https", "ws": "http", "wss": "https"}

json_option = click.option("--json", "as_json", is_flag=True, help="Write JSON, for a program.")
url_option = click.option(
    "--url",
    metavar="URL",
    envvar="HANDOFF_URL",
    show_envvar=True,
    help="The gateway, if not the one that runs on the data directory.",
)
token_option = click.option(
    "--token",
    metavar="TOKEN",
    envvar="HANDOFF_TOKEN",
    show_envvar=True,
    help="Who you are. Prefer the variable: other users can see a flag.",
)
ca_file_option = click.option(
    "--ca-file",
    metavar="FILE",
    envvar="HANDOFF_CA_FILE",
    help="Trust these certificates instead of the system's.",
)
_name_option = click.option(
    "--name", "own_name", metavar="NAME", help="Who you are, on an --open gateway."
)
# `send` has a --data of its own, so agents' commands take the directory from HANDOFF_DATA alone.
_data_from_environment = click.option(
    "--data-dir", type=Path, envvar="HANDOFF_DATA", default=Server().data, hidden=True
)


@dataclass(frozen=True)
class Target:
    """A gateway's address, with the identity and TLS settings to reach it."""

    url: str
    token: str | None = field(repr=False)
    name: str | None
    tls: ssl.SSLContext | None

    def connect(self) -> AbstractAsyncContextManager[Agent]:
        return connect(self.url, token=self.token, name=self.name, ssl=self.tls)


def as_agent(command: Command) -> Command:
    """Add the options that make the `target` argument, which has to be given an identity."""
    return _with_target(command, _data_from_environment, or_operator=False)


def as_agent_or_operator(command: Command) -> Command:
    """Add the options that make the `target` argument, which by default is the operator."""
    return _with_target(command, data_option, or_operator=True)


def _with_target(
    command: Command, directory_option: Callable[[Command], Command], *, or_operator: bool
) -> Command:
    @url_option
    @token_option
    @_name_option
    @ca_file_option
    @directory_option
    @wraps(command)
    def callback(
        url: str | None,
        token: str | None,
        own_name: str | None,
        ca_file: str | None,
        data_dir: Path,
        **others: Any,
    ) -> None:
        if not (token or own_name or or_operator):
            how = (
                "set HANDOFF_TOKEN to a token from `agents add`, or use --name with `serve --open`"
            )
            raise CommandError(f"say who you are: {how}", Exit.DENIED)
        command(target=find_target(data_dir, url, token, own_name, ca_file), **others)

    return callback


def find_target(
    data_dir: Path,
    url: str | None = None,
    token: str | None = None,
    name: str | None = None,
    ca_file: str | None = None,
) -> Target:
    local = None if url else read_address(data_dir)
    if not (url or local or token or name):  # Only the operator has business with a relay.
        local = _only_relay(data_dir)
    url = _http_url(url or (local.url if local else _DEFAULT_URL))
    token = token.strip() if token else None if name else _operator_token(data_dir)
    if token and not (token.isascii() and token.isprintable()):
        raise click.UsageError("the token has characters that no token has")
    tls = None
    if url.startswith("https:") and (ca_file or (local and local.certificate)):
        tls = _trusting(ca_file, local.certificate if local else None)
    return Target(url, token, name, tls)


def _only_relay(data_dir: Path) -> Address | None:
    relays = relay_addresses(data_dir)
    if len(relays) > 1:
        urls = ", ".join(relay.url for relay in relays)
        raise click.UsageError(f"several relays run on {data_dir}; choose with --url: {urls}")
    return relays[0] if relays else None


def _http_url(url: str) -> str:
    try:
        parts = urlsplit(url.strip())
        scheme, path = _SCHEMES[parts.scheme], parts.path.rstrip("/").removesuffix("/v1/ws")
        host = (parts.hostname or "").encode("idna")
        if host and parts.port != 0 and "@" not in parts.netloc:
            return f"{scheme}://{parts.netloc}{path}"
    except (KeyError, ValueError):
        pass
    raise click.UsageError("the gateway's URL must look like http://HOST:PORT")


def _operator_token(data_dir: Path) -> str:
    try:
        return operator_token.read_operator_token(data_dir)
    except ConfigError as error:
        raise CommandError(f"{error}; give --data DIR or --token", Exit.DENIED) from None


def _trusting(ca_file: str | None, own_certificate: str | None) -> ssl.SSLContext:
    try:
        if ca_file:
            return ssl.create_default_context(cafile=ca_file)
        # Exactly the certificate that the gateway published, which is for its public name.
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.load_verify_locations(cadata=own_certificate)
    except OSError as error:
        reason = "not PEM" if isinstance(error, ssl.SSLError) else error.strerror
        raise CommandError(f"cannot load the certificates to trust: {reason}") from None
    context.check_hostname = False
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    return context
