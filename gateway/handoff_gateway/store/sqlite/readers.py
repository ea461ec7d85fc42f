"""The threads that read. Each has its own connection, and in WAL mode none waits for the writer."""

import sqlite3
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import islice
from queue import SimpleQueue
from threading import Thread
from typing import Any

from handoff_gateway.store.contract import Unavailable
from handoff_gateway.store.sqlite import tables
from handoff_gateway.store.sqlite.calls import Batch, Call, Calls


@dataclass(slots=True)
class Read(Call):
    """A query, or the keys of some records. A batch gets all of its records in one statement."""

    query: Callable[[sqlite3.Connection], Any] | None = None
    keys: Sequence[str] = ()


class Readers:
    """Runs the reads that are added to `calls`."""

    def __init__(self, connections: Sequence[sqlite3.Connection]) -> None:
        self._queue: SimpleQueue[Batch[Read] | None] = SimpleQueue()
        self.calls: Calls[Read] = Calls(self._queue.put)
        self._threads = [
            Thread(target=self._run, args=(db,), name="store-reader", daemon=True)
            for db in connections
        ]
        for thread in self._threads:
            thread.start()

    def stop(self) -> None:
        """Block until every batch is answered."""
        for _ in self._threads:
            self._queue.put(None)
        for thread in self._threads:
            thread.join()

    def _run(self, db: sqlite3.Connection) -> None:
        while self._read_next_batch(db):
            pass

    def _read_next_batch(self, db: sqlite3.Connection) -> bool:
        if batch := self._queue.get():
            _read(db, [read for read in batch.calls if not read.done.done()])
            self.calls.finish([batch])
        return batch is not None


def _read(db: sqlite3.Connection, reads: Sequence[Read]) -> None:
    try:
        keys = [key for read in reads for key in read.keys]
        records = iter(tables.get(db, keys) if keys else ())
        for read in reads:
            read.result = read.query(db) if read.query else list(islice(records, len(read.keys)))
    except Exception as error:
        if len(reads) > 1:  # One of them may be to blame.
            for read in reads:
                _read(db, [read])
        elif isinstance(error, sqlite3.Error):
            reads[0].error = Unavailable(f"SQLite: {error}")
        else:
            reads[0].error = error
