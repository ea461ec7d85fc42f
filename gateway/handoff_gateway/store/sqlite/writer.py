"""The one thread that writes. Writes that wait together share a transaction, and so an fsync."""

import asyncio
import sqlite3
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from queue import Empty, SimpleQueue
from threading import Thread
from typing import Any

from handoff_gateway.store.contract import Conflict, Full, Notify, Unavailable

# Keeps the first write of a group from waiting long for the last.
_GROUP_SIZE = 256
# How long emptying the WAL waits for readers. The gateway's own finish sooner; an export may
# not, and then the WAL is emptied at the first retry after it ends.
_ERASE_WAIT_MS = 1000
_ERASE_RETRY_S = 1.0


@dataclass(slots=True)
class Write:
    """One call that waits for the writing thread."""

    run: Callable[[sqlite3.Connection], Any]
    done: asyncio.Future[Any]
    notices: Sequence[Notify] = ()
    erases: bool = False
    result: Any = None
    error: Exception | None = None


class Writer:
    """Runs writes in order, and passes each finished group to `settle` on the event loop."""

    def __init__(self, db: sqlite3.Connection, settle: Callable[[list[Write]], None]) -> None:
        self._db = db
        self._settle = settle
        self._loop = asyncio.get_running_loop()
        self._queue: SimpleQueue[Write | None] = SimpleQueue()
        # When to try emptying the WAL. At first, in case a crash came between commit and erasure.
        self._erase_at: float | None = 0.0
        self._thread = Thread(target=self._run, name="store-writer", daemon=True)
        self._thread.start()

    def submit(self, write: Write) -> None:
        self._queue.put(write)

    def stop(self) -> None:
        """Block until all that was submitted is written."""
        self._queue.put(None)
        self._thread.join()

    def _run(self) -> None:
        while self._write_next_group():
            if self._erase_at is not None and self._erase_at <= time.monotonic():
                self._empty_wal(wait_ms=0)

    def _write_next_group(self) -> bool:
        try:
            taken = [self._queue.get(timeout=None if self._erase_at is None else _ERASE_RETRY_S)]
        except Empty:
            return True
        while len(taken) < _GROUP_SIZE and not self._queue.empty():
            taken.append(self._queue.get())
        if group := [write for write in taken if write is not None]:
            self._commit(group)
            if any(write.erases and write.error is None for write in group):
                self._empty_wal(wait_ms=_ERASE_WAIT_MS if not self._erase_at else 0)
            with suppress(RuntimeError):  # The loop has closed, so nobody is waiting.
                self._loop.call_soon_threadsafe(self._settle, group)
        return taken[-1] is not None

    def _commit(self, group: list[Write]) -> None:
        try:
            self._db.execute("BEGIN IMMEDIATE")
            for write in group:
                try:
                    write.result, write.error = write.run(self._db), None
                except (Conflict, Full) as refusal:
                    write.error = refusal
            self._db.execute("COMMIT")
        except Exception as error:
            with suppress(sqlite3.Error):
                self._db.rollback()
            if len(group) > 1:
                # One write may be to blame, such as a value too large for the space left.
                for write in group:
                    self._commit([write])
            elif isinstance(error, sqlite3.Error):
                group[0].error = Unavailable(f"SQLite: {error}")
                # On a full disk, the WAL's space may be all that can be had back.
                self._erase_at = self._erase_at or 0.0
            else:
                group[0].error = error

    def _empty_wal(self, wait_ms: int) -> None:
        """Overwrite the database's old pages with the new, and cut off the WAL's copies of them."""
        self._erase_at = time.monotonic() + _ERASE_RETRY_S
        with suppress(sqlite3.Error):
            self._db.execute(f"PRAGMA busy_timeout = {wait_ms}")
            try:
                [(busy, _, _)] = self._db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            finally:
                self._db.execute(f"PRAGMA busy_timeout = {_ERASE_WAIT_MS}")
            if not busy:
                self._erase_at = None
