"""The files of a data directory: who may open them, and with what settings."""

import asyncio
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from handoff_gateway.store.contract import Locked, StoreError
from handoff_gateway.store.location import Item
from handoff_gateway.store.sqlite import tables
from handoff_gateway.store.sqlite.store import SqliteStore

DATABASE = "store.db"
LOCK = "store.lock"

# Two, so that fetching a large value does not hold up the small reads.
_READERS = 2

_WRITER_SETTINGS = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = FULL;
PRAGMA fullfsync = ON;                 -- On macOS a plain fsync stops at the drive's cache.
PRAGMA secure_delete = ON;
PRAGMA temp_store = MEMORY;            -- Nothing is written outside the data directory.
PRAGMA cache_size = -4096;             -- KiB: the last pages of several hundred logs.
PRAGMA wal_autocheckpoint = 4000;      -- Pages. Busy ones are copied once for many commits.
PRAGMA journal_size_limit = 16777216;  -- The WAL shrinks again after a large value.
"""


class DataDirectory:
    """The `Location` of a SQLite store."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._database = path / DATABASE

    async def open(self) -> SqliteStore:
        return SqliteStore(*await asyncio.to_thread(self._open))

    async def dump(self, write: Callable[[Item], None]) -> None:
        """Takes no lock: one read transaction is a snapshot, even beside a running gateway."""
        with self._explaining_errors():
            if not self._checked_version():
                raise StoreError(f"there is no store in {self._path}")
            with closing(_connect(self._database, "mode=ro")) as db:
                db.execute("BEGIN")
                for item in tables.dump(db):
                    write(item)

    async def load(self, items: Iterable[Item]) -> None:
        with self._explaining_errors(), ExitStack() as held:
            db = self._open_for_writing(held)
            db.execute("BEGIN IMMEDIATE")
            tables.load(db, items)
            db.execute("COMMIT")

    def _open(self) -> tuple[sqlite3.Connection, list[sqlite3.Connection], Callable[[], None]]:
        with self._explaining_errors(), ExitStack() as held:
            writer = self._open_for_writing(held)
            readers = [
                held.enter_context(closing(_connect(self._database, "mode=ro")))
                for _ in range(_READERS)
            ]
            return writer, readers, held.pop_all().close

    def _open_for_writing(self, held: ExitStack) -> sqlite3.Connection:
        self._checked_version()
        self._path.mkdir(mode=0o700, parents=True, exist_ok=True)
        # A directory that holds other things may be shared on purpose, and a mounted volume may
        # belong to someone else. The files are private either way.
        if not any(self._path.iterdir()):
            with suppress(PermissionError):
                self._path.chmod(0o700)
        self._lock(held)
        db = held.enter_context(closing(_connect(_private_file(self._database), "mode=rw")))
        is_new = self._check(db) == 0
        db.executescript(_WRITER_SETTINGS)
        if is_new:
            db.executescript(tables.SCHEMA)
        return db

    def _lock(self, held: ExitStack) -> None:
        # SQLite's own file lock is the same on every platform, and dies with its process.
        lock = held.enter_context(closing(_connect(_private_file(self._path / LOCK), "mode=rw")))
        try:
            lock.executescript("PRAGMA busy_timeout = 0; PRAGMA journal_mode = OFF")
            lock.execute("BEGIN EXCLUSIVE")
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
                raise
            raise Locked(f"the data directory {self._path} is in use by another gateway") from None

    def _checked_version(self) -> int:
        """Read the schema version without writing a byte; an ordinary reader would make files."""
        if not self._database.exists():
            return 0
        if self._database.with_name(f"{DATABASE}-wal").exists():
            # Fails if there is no -shm file, or a gateway is just now starting or stopping.
            with (
                suppress(sqlite3.OperationalError),
                closing(_connect(self._database, "mode=ro&readonly_shm=1")) as db,
            ):
                return self._check(db)
            options = "mode=ro"
        else:
            options = "immutable=1"
        with closing(_connect(self._database, options)) as db:
            return self._check(db)

    def _check(self, db: sqlite3.Connection) -> int:
        [(version,)] = db.execute("PRAGMA user_version")
        if version > tables.SCHEMA_VERSION:
            raise StoreError(
                f"the data directory {self._path} has schema {version}, newer than this"
                f" gateway's {tables.SCHEMA_VERSION}: upgrade handoff-gateway"
            )
        return int(version)

    @contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            reason = getattr(error, "strerror", None) or error
            if isinstance(error, FileExistsError):
                reason = "Not a directory"
            raise StoreError(f"cannot use the data directory {self._path}: {reason}") from None


def _private_file(path: Path) -> Path:
    """Make a file for its owner alone. SQLite gives a database's -wal and -shm the same mode."""
    # Never open a file that exists: closing it would drop this process's POSIX locks on it.
    with suppress(FileExistsError):
        path.touch(mode=0o600, exist_ok=False)
    return path


def _connect(path: Path, options: str) -> sqlite3.Connection:
    return sqlite3.connect(
        f"{path.absolute().as_uri()}?{options}",
        uri=True,
        isolation_level=None,
        check_same_thread=False,
    )
