"""`handoff-gateway agents`: agents and their tokens."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from functools import wraps
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

import click
from click.core import ParameterSource

from handoff_filters import Redactor, RuleError
from handoff_gateway.cli import target as targets
from handoff_gateway.cli.api import Api, route
from handoff_gateway.cli.exits import CommandError, Exit, asynchronous
from handoff_gateway.cli.options import data_option, store_option
from handoff_gateway.cli.target import Command, Target, find_target, json_option
from handoff_gateway.cli.terminal import local_time, note, write, write_json, write_table
from handoff_gateway.client import Unreachable
from handoff_gateway.config import Config, ConfigError, load_config
from handoff_gateway.core.tokens import Tokens
from handoff_gateway.server.auth.accounts import AccountPage, Accounts, Issued, Listed
from handoff_gateway.server.process.address import read_address
from handoff_gateway.store import Locked, StoreError, open_store
from handoff_gateway.store.contract import Unavailable
from handoff_gateway.store.sqlite.location import DATABASE

T = TypeVar("T")

# Whoever holds the directory may be a gateway that is starting, or another command.
_PATIENCE_S = 10.0
_RETRY_S = 0.1


class _RemoteAccounts:
    """`Accounts`, by way of a running gateway."""

    def __init__(self, target: Target) -> None:
        self._call = Api(target).call

    async def add(self, name: str) -> Issued:
        return await self._call("POST", route("admin", "agents"), Issued, {"name": name})

    async def rotate(self, name: str) -> Issued:
        return await self._call("POST", route("admin", "agents", name, "rotate"), Issued)

    async def revoke(self, name: str) -> None:
        await self._call("DELETE", route("admin", "agents", name), type(None))

    async def page(self, after: str | None) -> AccountPage:
        return await self._call("GET", route("admin", "agents"), AccountPage, after=after)


Action: TypeAlias = Callable[[Accounts | _RemoteAccounts], Awaitable[T]]


class _Registry:
    """Where the accounts are: in a store that is free to open, or behind a gateway."""

    def __init__(
        self, config: Config, data_dir: Path, store_url: str | None, remote: Target | None
    ) -> None:
        self._config = config
        self._data_dir = data_dir
        self._store_url = store_url
        self._remote = remote

    async def do(self, action: Action[T], *, create: bool = False) -> T:
        if self._remote:
            return await action(_RemoteAccounts(self._remote))
        if self._store_url is None and (local := read_address(self._data_dir)) and local.shared:
            return await action(_RemoteAccounts(find_target(self._data_dir)))
        if self._store_url in (None, "sqlite") and not (self._data_dir / DATABASE).exists():
            if not create:
                raise CommandError(
                    f"there is no store in {self._data_dir}; see --data", Exit.NOT_FOUND
                )
            note(f"Starting a new store in {self._data_dir}")
        give_up_at = time.monotonic() + _PATIENCE_S
        while True:
            try:
                return await self._in_store(action)
            except Locked:
                if holder := await self._holder():
                    return await action(holder)
            except (RuleError, StoreError, Unavailable) as error:
                raise CommandError(str(error)) from None
            if time.monotonic() > give_up_at:
                message = f"{self._data_dir} is in use, and no gateway answers for it; see --url"
                raise CommandError(message, Exit.UNREACHABLE)
            await asyncio.sleep(_RETRY_S)

    async def _in_store(self, action: Action[T]) -> T:
        redactor = Redactor(self._config.scanner.profile, self._config.scanner.rules)
        store = await open_store(self._store_url, self._data_dir)
        try:
            return await action(Accounts(Tokens(store), redactor))
        finally:
            await store.close()

    async def _holder(self) -> _RemoteAccounts | None:
        """Probed first, because an action that got no answer cannot safely be sent again."""
        if read_address(self._data_dir) is None:
            return None
        target = find_target(self._data_dir)
        try:
            await Api(target).call("GET", "/healthz", dict)
        except Unreachable:
            return None
        return _RemoteAccounts(target)


def _with_registry(command: Command) -> Command:
    @data_option
    @store_option
    @click.option(
        "--config", "config_file", metavar="FILE", type=Path, help="The file that `serve` is given."
    )
    @targets.url_option
    @targets.token_option
    @targets.ca_file_option
    @wraps(command)
    def callback(
        data_dir: Path,
        store_url: str | None,
        config_file: Path | None,
        url: str | None,
        token: str | None,
        ca_file: str | None,
        **others: Any,
    ) -> None:
        try:
            config = load_config(config_file) if config_file else Config()
        except ConfigError as error:
            raise CommandError(str(error)) from None
        source = click.get_current_context().get_parameter_source
        if source("data_dir") is ParameterSource.DEFAULT:
            data_dir = Path(config.server.data)
        flags = {source(name) for name in ("data_dir", "store_url", "config_file")}
        if ParameterSource.COMMANDLINE in flags and source("url") is ParameterSource.ENVIRONMENT:
            url = None  # A flag takes precedence over an environment variable.
        remote = find_target(data_dir, url, token, ca_file=ca_file) if url else None
        command(
            registry=_Registry(config, data_dir, store_url or config.server.store, remote), **others
        )

    return callback


@click.group()
def agents() -> None:
    """Add agents, and manage their tokens.

    These work whether or not the gateway is running. To reach one on another machine, give --url
    and the operator's token.

    \b
        export HANDOFF_TOKEN=$(handoff-gateway agents add writer)
        handoff-gateway agents rotate writer
    """


@agents.command()
@click.argument("name")
@json_option
@_with_registry
@asynchronous
async def add(registry: _Registry, name: str, as_json: bool) -> None:
    """Add an agent, and print its token, once."""
    _show(await registry.do(lambda accounts: accounts.add(name), create=True), as_json)


@agents.command()
@click.argument("name")
@json_option
@_with_registry
@asynchronous
async def rotate(registry: _Registry, name: str, as_json: bool) -> None:
    """Print a new token; the old one and its connections end."""
    _show(await registry.do(lambda accounts: accounts.rotate(name)), as_json)


@agents.command()
@click.argument("name")
@json_option
@_with_registry
@asynchronous
async def revoke(registry: _Registry, name: str, as_json: bool) -> None:
    """End an agent's token, and close its connections."""
    await registry.do(lambda accounts: accounts.revoke(name))
    if as_json:
        write_json({"name": name, "revoked": True})
    else:
        note(f"Revoked the token of {name}")


@agents.command("list")
@json_option
@_with_registry
@asynchronous
async def list_(registry: _Registry, as_json: bool) -> None:
    """List the agents that have a token."""
    found = await registry.do(_all)
    if as_json:
        write_json(found)
    else:
        rows = [(each.name, local_time(each.issued_at)) for each in found]
        write_table(("name", "token issued"), rows, empty="No agents yet; see `agents add`.")


@agents.command()
@click.argument("capability", required=False)
@json_option
@targets.as_agent_or_operator
@asynchronous
async def find(target: Target, capability: str | None, as_json: bool) -> None:
    """Show who is online, and what they can do.

    With CAPABILITY, only the agents that have registered it.
    """
    async with target.connect() as agent:
        found = await agent.agents(capability)
    if as_json:
        write_json(found)
        return
    rows = [
        (a.name, "yes" if a.online else "no", a.load, ", ".join(a.capabilities), a.description)
        for a in found
    ]
    write_table(("name", "online", "load", "capabilities", "description"), rows, empty="No agents.")


async def _all(accounts: Accounts | _RemoteAccounts) -> list[Listed]:
    page = await accounts.page(None)
    found = page.agents
    while page.next:
        page = await accounts.page(page.next)
        found += page.agents
    return found


def _show(issued: Issued, as_json: bool) -> None:
    if as_json:
        write_json(issued)
    else:
        write(f"{issued.token}\n")
