"""`handoff-gateway agents`: agents and their tokens."""

from pathlib import Path

import click

from handoff_filters import Redactor
from handoff_gateway.cli.exits import Stop, asynchronous
from handoff_gateway.cli.options import data_option, store_option
from handoff_gateway.core.tokens import Tokens
from handoff_gateway.server.accounts import Accounts
from handoff_gateway.store import StoreError, open_store


@click.group()
def agents() -> None:
    """Add agents, and list, rotate and revoke their tokens."""


@agents.command()
@click.argument("name")
@data_option
@store_option
@asynchronous
async def add(name: str, data_dir: Path, store_url: str | None) -> None:
    """Add an agent, and print its token, once."""
    try:
        store = await open_store(store_url, data_dir)
    except StoreError as error:
        raise Stop(str(error)) from None
    try:
        click.echo((await Accounts(Tokens(store), Redactor()).add(name)).token)
    finally:
        await store.close()
