"""The event loop's side of the SQLite store: it hands each call to a thread, and bounds the wait.

Readers have connections and threads of their own, and in WAL mode never wait for the writer.
"""

import asyncio
import sqlite3
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue
from typing import TypeVar

from handoff_gateway.store.contract import (
    Append,
    Change,
    Listener,
    LogEntry,
    Notify,
    Record,
    Rewrite,
    Unavailable,
)
from handoff_gateway.store.sqlite import tables
from handoff_gateway.store.sqlite.writer import Write, Writer

T = TypeVar("T")

# Reads, and separately writes, that may wait at once: two for each of 10,000 connections.
MAX_WAITING = 20_000
# Long enough to write the largest value to a slow disk.
TIMEOUT_S = 30.0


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
        self._read_threads = ThreadPoolExecutor(len(readers), thread_name_prefix="store-reader")
        self._idle_readers: SimpleQueue[sqlite3.Connection] = SimpleQueue()
        for reader in readers:
            self._idle_readers.put(reader)
        self._close_files = close_files
        self._listener: Listener | None = None
        self._waiting_reads = 0
        self._waiting_writes = 0
        self._closing: asyncio.Future[None] | None = None

    async def get(self, *keys: str) -> list[Record | None]:
        return await self._read(lambda db: tables.get(db, keys))

    async def commit(self, changes: Sequence[Change]) -> None:
        changes = tuple(changes)  # The caller may reuse its list once it is cancelled.
        await self._write(
            lambda db: tables.commit(db, changes),
            notices=[change for change in changes if isinstance(change, Notify)],
            erases=any(isinstance(change, Rewrite) and change.entries for change in changes),
        )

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
        appends = tuple(appends)
        return await self._write(lambda db: tables.append(db, appends))

    async def read(self, log: str, after: int, limit: int) -> list[LogEntry]:
        return await self._read(lambda db: tables.read(db, log, after, limit))

    def listen(self, listener: Listener) -> None:
        self._listener = listener

    async def publish(self, topic: str, payload: bytes = b"") -> None:
        self._admit(waiting=0)
        self._tell(topic, payload)

    async def close(self) -> None:
        if self._closing is None:
            self._closing = self._loop.run_in_executor(None, self._close)
        await asyncio.shield(self._closing)

    def _close(self) -> None:
        self._read_threads.shutdown()
        self._writer.stop()
        self._close_files()

    def _admit(self, waiting: int) -> None:
        if self._closing is not None:
            raise Unavailable("the store is closed")
        if waiting >= MAX_WAITING:
            raise Unavailable(f"{waiting} calls are already waiting for SQLite")

    async def _read(self, query: Callable[[sqlite3.Connection], T]) -> T:
        self._admit(self._waiting_reads)
        self._waiting_reads += 1
        try:
            return await _in_time(self._loop.run_in_executor(self._read_threads, self._run, query))
        finally:
            self._waiting_reads -= 1

    def _run(self, query: Callable[[sqlite3.Connection], T]) -> T:
        db = self._idle_readers.get()
        try:
            return query(db)
        except sqlite3.Error as error:
            raise Unavailable(f"SQLite: {error}") from None
        finally:
            self._idle_readers.put(db)

    async def _write(
        self,
        run: Callable[[sqlite3.Connection], T],
        notices: Sequence[Notify] = (),
        erases: bool = False,
    ) -> T:
        self._admit(self._waiting_writes)
        self._waiting_writes += 1
        done: asyncio.Future[T] = self._loop.create_future()
        self._writer.submit(Write(run, done, notices, erases))
        return await _in_time(done)

    def _settle(self, group: list[Write]) -> None:
        self._waiting_writes -= len(group)
        for write in group:
            if write.error is None:
                for notice in write.notices:
                    self._tell(notice.topic, notice.payload)
            if write.done.cancelled():
                continue
            if write.error is None:
                write.done.set_result(write.result)
            else:
                write.done.set_exception(write.error)

    def _tell(self, topic: str, payload: bytes) -> None:
        if self._listener is not None:
            self._loop.call_soon(self._listener, topic, payload)


async def _in_time(result: asyncio.Future[T]) -> T:
    try:
        async with asyncio.timeout(TIMEOUT_S):
            return await result
    except TimeoutError:
        raise Unavailable(f"SQLite did not answer in {TIMEOUT_S:g} s") from None
