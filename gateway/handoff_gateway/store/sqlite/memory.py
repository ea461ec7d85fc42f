"""A store that ends with its process, for a relay that has nowhere to write."""

import secrets
import sqlite3
from contextlib import ExitStack, closing

from handoff_gateway.store.sqlite import tables
from handoff_gateway.store.sqlite.store import SqliteStore


def open_in_memory() -> SqliteStore:
    """SQLite bounds such a database at 1 GiB, after which writes fail as on a full disk."""
    name = f"file:/{secrets.token_hex(8)}?vfs=memdb"
    with ExitStack() as held:
        writer, reader = (
            held.enter_context(
                closing(
                    sqlite3.connect(name, uri=True, isolation_level=None, check_same_thread=False)
                )
            )
            for _ in range(2)
        )
        writer.executescript(tables.SCHEMA)
        return SqliteStore(writer, [reader], held.pop_all().close)
