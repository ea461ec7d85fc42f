"""Options that several commands share."""

from pathlib import Path

import click

data_option = click.option(
    "--data",
    "data_dir",
    metavar="DIR",
    type=click.Path(file_okay=False, path_type=Path),
    default="./handoff-data",
    envvar="HANDOFF_DATA",
    show_default=True,
    show_envvar=True,
    help="The gateway's data directory.",
)

store_option = click.option(
    "--store",
    "store_url",
    metavar="URL",
    envvar="HANDOFF_STORE",
    show_envvar=True,
    help="A redis:// or rediss:// URL to use instead of SQLite in the data directory.",
)
