"""`export` and `import`: back a store up, restore it, or move it to another kind of store."""

import asyncio
from pathlib import Path

import click

from handoff_gateway.cli.options import data_option, store_option
from handoff_gateway.store import StoreError, locate
from handoff_gateway.store.transfer import Counts, export_store, import_store


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@data_option
@store_option
@click.option("--force", is_flag=True, help="Replace FILE if it exists.")
def export(file: Path, data_dir: Path, store_url: str | None, force: bool) -> None:
    """Write everything in the store to FILE, as JSON Lines.

    SQLite can be exported while its gateway runs. On Redis, stop the gateways first: the export
    fails if the store changes under it. Token hashes are included; DIR/operator.token is not.
    """
    if file.is_file() and not force:
        raise click.ClickException(f"{file} exists: pass --force to replace it")
    try:
        counts = asyncio.run(export_store(locate(store_url, data_dir), file))
    except StoreError as error:
        raise click.ClickException(str(error)) from None
    click.echo(f"Exported to {file} ({_describe(counts)})", err=True)


@click.command("import")
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@data_option
@store_option
def import_(file: Path, data_dir: Path, store_url: str | None) -> None:
    """Fill an empty store from a FILE that `export` wrote.

    A damaged or incomplete file changes nothing. Import before a gateway first starts on the store.
    """
    try:
        counts = asyncio.run(import_store(file, locate(store_url, data_dir)))
    except StoreError as error:
        raise click.ClickException(str(error)) from None
    click.echo(f"Imported from {file} ({_describe(counts)})", err=True)


def _describe(counts: Counts) -> str:
    return (
        f"records: {counts.records:,}, index members: {counts.members:,},"
        f" log entries: {counts.entries:,}"
    )
