"""The schema, and the contract's operations as blocking SQL.

Every call into sqlite3, and every row fetched, gives up the GIL and then competes with the event
loop to get it back. So the frequent operations pass and return many values in one statement.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from itertools import chain
from sqlite3 import Connection

from msgspec import json

from handoff_gateway.store.contract import (
    Add,
    Append,
    LogEntry,
    Record,
    StoreError,
)
from handoff_gateway.store.location import EntryItem, Item, MemberItem, RecordItem, WriterItem

SCHEMA_VERSION = 1

# Text compares as UTF-8 bytes, which is code-point order. Entries are kept in order of arrival,
# so that appending to a thousand logs writes a few pages of data and not a thousand.
SCHEMA = f"""
BEGIN;
CREATE TABLE records (key TEXT NOT NULL UNIQUE, version INTEGER NOT NULL, data BLOB NOT NULL);
CREATE TABLE members (name TEXT, member TEXT, PRIMARY KEY (name, member)) WITHOUT ROWID;
CREATE TABLE sizes (name TEXT PRIMARY KEY, size INTEGER NOT NULL) WITHOUT ROWID;
CREATE TABLE logs (id INTEGER PRIMARY KEY, name TEXT UNIQUE, writer TEXT, former_name TEXT);
CREATE INDEX blanked_logs ON logs (former_name) WHERE former_name NOT NULL;
CREATE TABLE entries (
    log INTEGER NOT NULL, position INTEGER NOT NULL, data BLOB NOT NULL, UNIQUE (log, position)
);
CREATE TRIGGER member_added AFTER INSERT ON members BEGIN
    INSERT INTO sizes VALUES (new.name, 1) ON CONFLICT (name) DO UPDATE SET size = size + 1;
END;
CREATE TRIGGER member_removed AFTER DELETE ON members BEGIN
    UPDATE sizes SET size = size - 1 WHERE name = old.name;
    DELETE FROM sizes WHERE name = old.name AND size = 0;
END;
CREATE TRIGGER log_removed AFTER DELETE ON logs BEGIN
    DELETE FROM entries WHERE log = old.id;
END;
PRAGMA user_version = {SCHEMA_VERSION};
COMMIT;
"""

_ADD_MEMBER = "INSERT INTO members VALUES (?, ?) ON CONFLICT DO NOTHING"
_ADD_LOG = "INSERT INTO logs (name) VALUES (?) ON CONFLICT DO NOTHING"
_ADD_ENTRY = "INSERT INTO entries SELECT id, ?, ? FROM logs WHERE name = ?"

# Statements for `_execute_rows`.
_ASSIGN = """
    INSERT INTO logs (name, writer) SELECT * FROM {rows}
    ON CONFLICT (name) DO UPDATE SET writer = excluded.writer
"""
_PUT = """
    INSERT INTO records SELECT * FROM {rows}
    ON CONFLICT (key) DO UPDATE SET version = excluded.version, data = excluded.data
"""
_DELETE = "DELETE FROM records WHERE key IN (SELECT * FROM {rows})"
_ADD = "INSERT INTO members SELECT * FROM {rows} ON CONFLICT DO NOTHING"
_REMOVE = "DELETE FROM members WHERE (name, member) IN (SELECT * FROM {rows})"
_APPEND = """
    INSERT OR IGNORE INTO entries
    SELECT id, column3, column4 FROM (SELECT * FROM {rows})
    CROSS JOIN logs ON name = column1 AND writer = column2
    WHERE NOT EXISTS (SELECT 1 FROM entries WHERE log = id AND position >= column3)
"""

# Of up to four parameters each, well under SQLite's limit of 32,766.
_ROWS_PER_STATEMENT = 512


def get(db: Connection, keys: Sequence[str]) -> list[Record | None]:
    rows = db.execute(
        "SELECT key, version, data FROM records WHERE key IN (SELECT value FROM json_each(?))",
        (_as_json(keys),),
    )
    found = {key: Record(version, data) for key, version, data in rows}
    return [found.get(key) for key in keys]


def members(
    db: Connection, index: str, after: str | None, before: str | None, limit: int, reverse: bool
) -> list[str]:
    query = f"""
        SELECT json_group_array(member) FROM (
            SELECT member FROM members WHERE name = :index
            {"" if after is None else "AND member > :after"}
            {"" if before is None else "AND member < :before"}
            ORDER BY member {"DESC" if reverse else "ASC"} LIMIT :limit
        )
    """
    values = {"index": index, "after": after, "before": before, "limit": max(limit, 0)}
    [(array,)] = db.execute(query, values)
    # An aggregate does not promise to keep its input's order.
    return sorted(json.decode(array), reverse=reverse)


def count(db: Connection, indexes: Sequence[str]) -> list[int]:
    [(found,)] = db.execute(
        "SELECT json_group_object(name, size) FROM sizes"
        " WHERE name IN (SELECT value FROM json_each(?))",
        (_as_json(indexes),),
    )
    sizes = json.decode(found)
    return [sizes.get(index, 0) for index in indexes]


def read(db: Connection, log: str, after: int, limit: int) -> list[LogEntry]:
    rows = db.execute(
        "SELECT position, data FROM entries WHERE log = (SELECT id FROM logs WHERE name = ?)"
        " AND position > ? ORDER BY position LIMIT ?",
        (log, after, max(limit, 0)),
    )
    return [LogEntry(*row) for row in rows]


def versions(db: Connection, keys: Sequence[str]) -> dict[str, int]:
    [(found,)] = db.execute(
        "SELECT json_group_object(key, version) FROM records"
        " WHERE key IN (SELECT value FROM json_each(?))",
        (_as_json(keys),),
    )
    return json.decode(found, type=dict[str, int])


def set_records(db: Connection, records: Mapping[str, Record | None]) -> None:
    _execute_rows(db, _DELETE, [(key,) for key, record in records.items() if not record])
    _execute_rows(db, _PUT, [(key, *record) for key, record in records.items() if record])


def set_members(db: Connection, members: Mapping[tuple[str, str], bool]) -> None:
    """Add each (index, member) that maps to True, and remove the others."""
    _execute_rows(db, _ADD, [row for row, is_in in members.items() if is_in])
    _execute_rows(db, _REMOVE, [row for row, is_in in members.items() if not is_in])


def assign(db: Connection, writers: Mapping[str, str]) -> None:
    _execute_rows(db, _ASSIGN, list(writers.items()))


def rewrite(db: Connection, log: str, entries: Sequence[LogEntry]) -> None:
    if entries:
        _blank(db, log)
        db.execute(_ADD_LOG, (log,))
        db.executemany(_ADD_ENTRY, ((*entry, log) for entry in entries))
    else:
        db.execute("DELETE FROM logs WHERE name = :log OR former_name = :log", {"log": log})


def _blank(db: Connection, log: str) -> None:
    """Overwrite a log's entries with zeros where they lie. The rows go when the log is emptied.

    Deleting rows makes SQLite move their neighbours, and `secure_delete` misses the copies that a
    move leaves in a page's unused space. Here the neighbours are live streams, which may need
    erasing in their turn; by the time retention empties a log, they are as old as it is.
    """
    db.execute(
        "UPDATE entries SET data = zeroblob(length(data))"
        " WHERE log = (SELECT id FROM logs WHERE name = ?)",
        (log,),
    )
    db.execute(
        "UPDATE logs SET former_name = name, name = NULL, writer = NULL WHERE name = ?", (log,)
    )


def has_room(db: Connection, add: Add) -> bool:
    [(fits,)] = db.execute(
        "SELECT coalesce((SELECT size FROM sizes WHERE name = :index), 0) < :limit"
        " OR EXISTS (SELECT 1 FROM members WHERE name = :index AND member = :member)",
        {"index": add.index, "member": add.member, "limit": add.limit},
    )
    return bool(fits)


def append(db: Connection, appends: Sequence[Append]) -> set[str]:
    rows = [(entry.log, entry.writer, entry.position, entry.data) for entry in appends]
    if _execute_rows(db, _APPEND, rows) == len(rows):
        return set()
    [(found,)] = db.execute(
        "SELECT json_group_object(name, writer) FROM logs"
        " WHERE name IN (SELECT value FROM json_each(?))",
        (_as_json([entry.log for entry in appends]),),
    )
    writers = json.decode(found)
    return {entry.log for entry in appends if writers.get(entry.log) != entry.writer}


def _execute_rows(db: Connection, statement: str, rows: Sequence[Sequence[object]]) -> int:
    """Run a statement with the rows in place of `{rows}`, and count the rows that it changed."""
    changed = 0
    for start in range(0, len(rows), _ROWS_PER_STATEMENT):
        page, width = rows[start : start + _ROWS_PER_STATEMENT], len(rows[0])
        values = list(chain.from_iterable(page))
        # Padded with zeros to a power of two, so few statements get compiled.
        height = 1 << (len(page) - 1).bit_length()
        values += [0] * (width * height - len(values))
        changed += db.execute(_with_rows(statement, width, height), values).rowcount
    return changed


@cache
def _with_rows(statement: str, width: int, height: int) -> str:
    rows = ",".join([f"({','.join('?' * width)})"] * height)
    return statement.format(rows=f"(VALUES {rows}) WHERE column1 IS NOT 0")


def dump(db: Connection) -> Iterator[Item]:
    for row in db.execute("SELECT key, version, data FROM records ORDER BY key"):
        yield RecordItem(*row)
    for row in db.execute("SELECT name, member FROM members ORDER BY name, member"):
        yield MemberItem(*row)
    for row in db.execute("SELECT name, writer FROM logs WHERE writer NOT NULL ORDER BY name"):
        yield WriterItem(*row)
    for row in db.execute(
        "SELECT name, position, data FROM logs CROSS JOIN entries ON log = id"
        " WHERE name NOT NULL ORDER BY name, id, position"
    ):
        yield EntryItem(*row)


def load(db: Connection, items: Iterable[Item]) -> None:
    for table in ("records", "members", "logs"):
        if db.execute(f"SELECT 1 FROM {table} LIMIT 1").fetchall():
            raise StoreError("the store is not empty: import into a new data directory")
    for item in items:
        match item:
            case RecordItem(key, version, data):
                db.execute("INSERT INTO records VALUES (?, ?, ?)", (key, version, data))
            case MemberItem(index, member):
                db.execute(_ADD_MEMBER, (index, member))
            case WriterItem(log, writer):
                assign(db, {log: writer})
            case EntryItem(log, position, data):
                db.execute(_ADD_LOG, (log,))
                db.execute(_ADD_ENTRY, (position, data, log))


def _as_json(names: Sequence[str]) -> str:
    return json.encode(names).decode()
