"""The event loop's side of the SQLite store: what memory cannot answer, it hands to a thread."""

import asyncio
import sqlite3
from collections.abc import Callable, Sequence
from typing import TypeVar

from handoff_gateway.store.contract import Append, Change, Listener, LogEntry, Record, Unavailable
from handoff_gateway.store.sqlite import tables
from handoff_gateway.store.sqlite.cache import RecordCache
from handoff_gateway.store.sqlite.readers import Read, Readers
from handoff_gateway.store.sqlite.transaction import Write
from handoff_gateway.store.sqlite.writer import Writer

T = TypeVar("T")


class SqliteStore:
    """The `Store` of one process, with threads that read and one that writes."""

    shared = False

    def __init__(
        self,
        writer: sqlite3.Connection,
        readers: Sequence[sqlite3.Connection],
        close_files: Callable[[], None],
    ) -> None:
        self._loop = asyncio.get_running_loop()
        self._writer = Writer(writer, self._settle)
        self._readers = Readers(readers)
        self._cache = RecordCache()
        self._close_files = close_files
        self._listener: Listener | None = None
        self._closing: asyncio.Future[None] | None = None

    async def get(self, *keys: str) -> list[Record | None]:
        self._check_open()
        if (found := self._cache.get(keys)) is not None:
            return found
        read = Read(self._loop.create_future(), keys=keys)
        self._readers.calls.add(read)
        self._cache.begin_read(keys, read)
        try:
            records: list[Record | None] = await read.done
            return records
        finally:
            self._cache.end_read(keys, read, read.result)

    async def commit(self, changes: Sequence[Change]) -> None:
        self._check_open()
        write = Write(self._loop.create_future())
        write.include(changes)
        self._writer.calls.add(write)
        self._cache.begin_write(write.records)
        await write.done

    async def members(
        self,
        index: str,
        *,
        after: str | None = None,
        before: str | None = None,
        limit: int,
        reverse: bool = False,
    ) -> list[str]:
        return await self._read(lambda db: tables.members(db, index, after, before, limit, reverse))

    async def count(self, *indexes: str) -> list[int]:
        return await self._read(lambda db: tables.count(db, indexes))

    async def append(self, appends: Sequence[Append]) -> set[str]:
        self._check_open()
        write = Write(self._loop.create_future(), tuple(appends))
        self._writer.calls.add(write)
        return set(await write.done)

    async def read(self, log: str, after: int, limit: int) -> list[LogEntry]:
        return await self._read(lambda db: tables.read(db, log, after, limit))

    def listen(self, listener: Listener) -> None:
        self._listener = listener

    async def publish(self, topic: str, payload: bytes = b"") -> None:
        self._check_open()
        self._tell(topic, payload)

    async def close(self) -> None:
        if self._closing is None:
            self._readers.calls.flush()
            self._writer.calls.flush()
            self._closing = self._loop.run_in_executor(None, self._close)
        await asyncio.shield(self._closing)

    def _close(self) -> None:
        self._readers.stop()
        self._writer.stop()
        self._close_files()

    def _check_open(self) -> None:
        if self._closing is not None:
            raise Unavailable("the store is closed")

    async def _read(self, query: Callable[[sqlite3.Connection], T]) -> T:
        self._check_open()
        done: asyncio.Future[T] = self._loop.create_future()
        self._readers.calls.add(Read(done, query))
        return await done

    def _settle(self, write: Write) -> None:
        self._cache.end_write(write.records, None if write.error else write.result)
        if write.error is None:
            for notice in write.notices:
                self._tell(notice.topic, notice.payload)

    def _tell(self, topic: str, payload: bytes) -> None:
        if self._listener is not None:
            self._loop.call_soon(self._listener, topic, payload)
