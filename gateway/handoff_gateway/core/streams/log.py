"""The log of one stream, or of one turn of it, which is also its only buffer.

A chunk goes to the readers that are keeping up at once, and to the store with the next batch.
Memory holds only the uncommitted tail. A reader that falls behind costs a cursor: it catches up
from the store at its own pace, and rejoins the live ones.
"""

import asyncio
from collections.abc import Iterable, Iterator
from typing import NamedTuple, Protocol, TypeAlias
from weakref import WeakValueDictionary

import msgspec

from handoff_filters import Scanned
from handoff_filters.engine import checkpoint
from handoff_gateway.core.background import Background
from handoff_gateway.core.bus import Bus
from handoff_gateway.core.direction import Direction
from handoff_gateway.protocol.events import Chunk
from handoff_gateway.store.contract import Append, LogEntry, Store, Unavailable

Piece: TypeAlias = tuple[Scanned, str]  # Text, and its channel.

# An entry is a batch of pieces, at the position of its last. A retry can make batches overlap.
encode_batch = msgspec.msgpack.Encoder().encode
_encode_into = msgspec.msgpack.Encoder().encode_into
_decode_batch = msgspec.msgpack.Decoder(list[Piece]).decode

# A lone gateway's readers never wait for a commit, so its batches can be large and few.
# Readers on other nodes see a chunk only once it is stored.
_LONE_FLUSH_S = 0.5
_SHARED_FLUSH_S = 0.005
_RETRY_S = 0.5
_TAIL_LIMIT = 128 * 1024  # Past this, the writer waits for a commit.
_PIECE_OVERHEAD = 16
_ARRAY = b"\xdd"  # In MessagePack, followed by a 32-bit length and the items.
_LOGS_PER_TURN = 16  # A flush of many logs lets tokens through in between.
_ENTRIES_PER_READ = 8  # Bounds what a stalled reader holds.


def log_name(handoff_id: str, direction: Direction, turn: int = 1) -> str:
    return f"log/{handoff_id}/{direction}" + ("" if turn == 1 else f"/{turn}")


def each_piece(entries: Iterable[LogEntry], after: int = 0) -> Iterator[Piece]:
    """A scheduled job may pause between two entries."""
    for position, data in entries:
        checkpoint()
        yield from _decode_batch(data)[after - position :]
        after = position


def pieces_of(entries: Iterable[LogEntry], after: int = 0) -> list[Piece]:
    return list(each_piece(entries, after))


class _Batch(NamedTuple):
    append: Append
    end: int  # Where it ends, in all the bytes that have passed through the tail.


class Sink(Protocol):
    """What a follower delivers a log's chunks to."""

    def deliver(self, seq: int, text: Scanned, channel: str) -> bool:
        """Take a chunk, and say whether there is room for another."""

    async def drained(self) -> None: ...

    def caught_up(self) -> None: ...

    def lost(self) -> None:
        """Chunks that were delivered will not be stored: another node's writer took over."""


class Follower:
    """One reader's place in a log."""

    __slots__ = ("_catching_up", "_log", "_poked", "after", "sink")

    def __init__(self, log: "StreamLog", after: int, sink: Sink) -> None:
        self.after = after
        self.sink = sink
        self._log = log
        self._catching_up: asyncio.Task[None] | None = None
        self._poked = False

    @property
    def is_current(self) -> bool:
        return self._catching_up is None

    def poke(self) -> None:
        """Look for chunks that did not come through `append`."""
        self._log.reads.clear()  # They began too early to have those chunks.
        if self._catching_up:
            self._poked = True
        elif not self._log.writer or self.after < self._log.length:
            self._fall_behind()

    def stop(self) -> None:
        self._log.followers = [each for each in self._log.followers if each is not self]
        if self._catching_up:
            self._catching_up.cancel()

    def push(self, seq: int, text: Scanned, channel: str) -> None:
        if self._catching_up is None and seq == self.after + 1:
            self.after = seq
            if not self.sink.deliver(seq, text, channel):
                self._fall_behind()
        elif seq > self.after:
            self.poke()

    def _fall_behind(self) -> None:
        if self in self._log.followers:
            self._catching_up = self._log.logs.background.spawn(self._catch_up())

    async def _catch_up(self) -> None:
        while True:
            await self.sink.drained()
            self._poked = False
            try:
                pieces = await self._log.read(self.after)
            except Unavailable:
                await asyncio.sleep(_RETRY_S)
                continue
            if not pieces and not self._poked:
                break
            for text, channel in pieces:
                self.after += 1
                if not self.sink.deliver(self.after, text, channel):
                    await self.sink.drained()
        self._catching_up = None
        self.sink.caught_up()


class StreamLog:
    """One stream's redacted chunks, numbered from 1."""

    __slots__ = (
        "__weakref__",
        "_tail",
        "_tail_count",
        "_tail_start",
        "_withheld",
        "followers",
        "frames",
        "length",
        "logs",
        "name",
        "needs_flush",
        "reads",
        "writer",
    )

    def __init__(self, name: str, logs: "Logs") -> None:
        self.name = name
        self.logs = logs
        self.writer = ""  # Set while this node writes the log; only then is `length` known.
        self.length = 0
        self.followers: list[Follower] = []
        self.needs_flush = False
        self.reads: dict[int, asyncio.Task[list[Piece] | None]] = {}  # Under way, by `after`.
        self.frames: dict[int, tuple[Chunk, bytes]] = {}  # Recent chunks, encoded for watchers.
        # Pieces are encoded as they come. Left as objects, they would all have to be encoded,
        # collected and freed at each commit, in one pause and long after they had left the cache.
        self._tail = bytearray()
        self._tail_count = 0
        self._tail_start = 0
        self._withheld = 0  # The last pieces of the tail, which no reader gets until their commit.

    @property
    def committed(self) -> int:
        return self.length - self._tail_count

    def follow(self, after: int, sink: Sink, *, is_watcher: bool = False) -> Follower:
        """Deliver each chunk past `after` once and in order, to readers before watchers."""
        follower = Follower(self, after, sink)
        # A new list, as `append` may be iterating.
        self.followers = [*self.followers, follower] if is_watcher else [follower, *self.followers]
        follower.poke()
        return follower

    def append(self, text: Scanned, channel: str, *, commit_first: bool = False) -> None:
        if not (tail := self._tail):
            self.logs.flush_soon(self)
        _encode_into((text, channel), tail, -1)
        self._tail_count = count = self._tail_count + 1
        self.needs_flush = len(tail) + count * _PIECE_OVERHEAD > _TAIL_LIMIT
        self.length = seq = self.length + 1
        if commit_first or self._withheld:
            self._withheld += 1
            self.needs_flush = True
            return
        for follower in self.followers:
            follower.push(seq, text, channel)

    async def flush(self) -> None:
        if self._tail:
            await self.logs.flush([self])

    async def read(self, after: int) -> list[Piece]:
        if self.writer and after >= self.committed:
            start, stop = after - self.committed, self._tail_count - self._withheld
            return _decode_batch(self._tail_as_batch())[start:stop] if start < stop else []
        if len(self.followers) < 2:
            return await self._read_stored(after)
        # Followers that are at the same place, as watchers on another node are, share one read.
        if (reading := self.reads.get(after)) is None:
            reading = self.reads[after] = self.logs.background.spawn(self._read_shared(after))
        if (pieces := await asyncio.shield(reading)) is None:
            raise Unavailable("the log could not be read")
        return pieces

    async def _read_stored(self, after: int) -> list[Piece]:
        return pieces_of(await self.logs.store.read(self.name, after, _ENTRIES_PER_READ), after)

    async def _read_shared(self, after: int) -> list[Piece] | None:
        try:
            return await self._read_stored(after)
        except Unavailable:
            return None
        finally:
            self.reads.pop(after, None)

    async def entries_with_tail(self) -> list[LogEntry]:
        """All of a log that this node writes, and that has stopped growing."""
        tail = self.batch()
        entries = await self.entries() if self.committed else []
        if tail and not (entries and entries[-1].position >= tail.append.position):
            entries.append(LogEntry(tail.append.position, tail.append.data))
        return entries

    async def entries(self) -> list[LogEntry]:
        """All that is committed."""
        entries: list[LogEntry] = []
        page_size = 1024
        while True:
            after = entries[-1].position if entries else 0
            page = await self.logs.store.read(self.name, after, page_size)
            entries += page
            if len(page) < page_size:
                return entries

    def assign(self, writer: str, length: int) -> None:
        self.writer, self.length = writer, length

    def resign(self) -> None:
        committed, had_tail = self.committed, bool(self._tail)
        self.writer = ""
        self._trim(self._tail_count, len(self._tail))
        for follower in self.followers:
            if had_tail and follower.after > committed:
                follower.sink.lost()
            else:
                follower.poke()

    def batch(self) -> _Batch | None:
        if not self._tail:
            return None
        append = Append(self.name, self.writer, self.length, self._tail_as_batch())
        return _Batch(append, self._tail_start + len(self._tail))

    def stored(self, batch: _Batch, accepted: bool) -> None:
        if batch.append.writer != self.writer:
            return
        if accepted:
            withheld = self._withheld
            if batch.end > self._tail_start:  # Or a later batch was stored first.
                self._trim(batch.append.position - self.committed, batch.end - self._tail_start)
            if self._withheld < withheld:
                for follower in self.followers:
                    follower.poke()
        else:
            self.resign()

    def _tail_as_batch(self) -> bytes:
        return _ARRAY + self._tail_count.to_bytes(4) + self._tail

    def _trim(self, count: int, size: int) -> None:
        self._tail = self._tail[size:]
        self._tail_start += size
        self._tail_count -= count
        self._withheld = min(self._withheld, self._tail_count)
        weight = len(self._tail) + self._tail_count * _PIECE_OVERHEAD
        self.needs_flush = weight > _TAIL_LIMIT or self._withheld > 0
        if self._tail:
            self.logs.flush_soon(self)


class Logs:
    """The logs in use on this node, committed together in one call to the store."""

    def __init__(self, store: Store, bus: Bus, background: Background) -> None:
        self.store = store
        self.background = background
        self._open: WeakValueDictionary[str, StreamLog] = WeakValueDictionary()
        self._dirty: set[StreamLog] = set()
        self._flushing: asyncio.Task[None] | None = None
        bus.on("log", self._grew)

    def get(self, handoff_id: str, direction: Direction, turn: int = 1) -> StreamLog:
        name = log_name(handoff_id, direction, turn)
        if (log := self._open.get(name)) is None:
            log = self._open[name] = StreamLog(name, self)
        return log

    def flush_soon(self, log: StreamLog) -> None:
        self._dirty.add(log)
        if self._flushing is None:
            self._flushing = self.background.spawn(self._keep_flushing())

    async def flush(self, logs: Iterable[StreamLog]) -> None:
        batches = {}
        for count, log in enumerate(logs, 1):
            if batch := log.batch():
                batches[log] = batch
            if count % _LOGS_PER_TURN == 0:
                await asyncio.sleep(0)
        if batches:
            rejected = await self.store.append([batch.append for batch in batches.values()])
            for count, (log, batch) in enumerate(batches.items(), 1):
                log.stored(batch, log.name not in rejected)
                if count % _LOGS_PER_TURN == 0:
                    await asyncio.sleep(0)

    async def flush_all(self) -> None:
        await self.flush(list(self._open.values()))

    async def _keep_flushing(self) -> None:
        try:
            while self._dirty:
                await asyncio.sleep(_SHARED_FLUSH_S if self.store.shared else _LONE_FLUSH_S)
                dirty, self._dirty = self._dirty, set()
                try:
                    await self.flush(dirty)
                except Unavailable:
                    self._dirty |= dirty
                    await asyncio.sleep(_RETRY_S)
        finally:
            self._flushing = None

    def _grew(self, rest: str, _: bytes) -> None:
        if log := self._open.get(f"log/{rest}"):
            for follower in log.followers:
                follower.poke()
