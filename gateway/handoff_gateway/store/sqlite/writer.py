"""The one thread that writes. Writes that wait together share a transaction, and so an fsync."""

import sqlite3
import time
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from threading import Thread

from handoff_gateway.store.contract import Unavailable
from handoff_gateway.store.sqlite import transaction
from handoff_gateway.store.sqlite.calls import BATCH_SIZE, Batch, Calls
from handoff_gateway.store.sqlite.erasure import Rebuilder
from handoff_gateway.store.sqlite.transaction import Write

# How long emptying the WAL waits for readers. The gateway's own finish sooner; an export may
# not, and then the WAL is emptied at the first retry after it ends.
_ERASE_WAIT_MS = 1000
_ERASE_RETRY_S = 1.0


class Writer:
    """Runs the writes of `calls` in order, and then passes each to `settle` on the event loop."""

    def __init__(self, db: sqlite3.Connection, settle: Callable[[Write], None]) -> None:
        self._db = db
        self._rebuilder = Rebuilder(db)
        self._queue: SimpleQueue[Batch[Write] | None] = SimpleQueue()
        self.calls: Calls[Write] = Calls(self._queue.put, settle)
        # When to try emptying the WAL. At first, in case a crash came between commit and erasure.
        self._erase_at: float | None = 0.0
        self._is_held_up = False  # By a reader, for which it has waited once already.
        self._thread = Thread(target=self._run, name="store-writer", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        """Block until every batch is written."""
        self._queue.put(None)
        self._thread.join()

    def _run(self) -> None:
        while self._write_next_group():
            if self._erase_at is not None and self._erase_at <= time.monotonic():
                self._empty_wal(wait_ms=0)
        self._rebuilder.rebuild()

    def _write_next_group(self) -> bool:
        try:
            taken = [self._queue.get(timeout=None if self._erase_at is None else _ERASE_RETRY_S)]
        except Empty:
            return True
        group = list(taken[0].calls) if taken[0] else []
        while len(group) < BATCH_SIZE and not self._queue.empty():
            taken.append(batch := self._queue.get())
            group += batch.calls if batch else ()
        if group:
            self._commit(group)
            if any(write.erases and write.error is None for write in group):
                self._rebuilder.is_due = True
                self._empty_wal(wait_ms=_ERASE_WAIT_MS if not self._is_held_up else 0)
            self.calls.finish([batch for batch in taken if batch])
        return taken[-1] is not None

    def _commit(self, group: list[Write]) -> None:
        try:
            self._db.execute("BEGIN IMMEDIATE")
            transaction.apply(self._db, group)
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
        self._rebuilder.rebuild_if_rested()
        with suppress(sqlite3.Error):
            self._db.execute(f"PRAGMA busy_timeout = {wait_ms}")
            try:
                [(busy, _, _)] = self._db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            finally:
                self._db.execute(f"PRAGMA busy_timeout = {_ERASE_WAIT_MS}")
            self._is_held_up = bool(busy)
            if not busy and not self._rebuilder.is_due:
                self._erase_at = None
