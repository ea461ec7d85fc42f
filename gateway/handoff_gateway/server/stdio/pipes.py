"""Standard streams, which may be pipes, sockets, terminals or files, and so are used in threads."""

import asyncio
import contextlib
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import NamedTuple, TypeVar

T = TypeVar("T")

_CHUNK_BYTES = 64 * 1024
_EDGE_BYTES = 1024
# A process that the server started may keep its pipes open. This much silence then ends them.
_QUIET_AFTER_EXIT_S = 0.5


def in_thread(call: Callable[[], T]) -> asyncio.Future[T]:
    """Unlike with an executor, a call that never returns does not keep the process alive."""
    result: Future[T] = Future()
    result.set_running_or_notify_cancel()
    threading.Thread(target=lambda: result.set_result(call()), daemon=True).start()
    return asyncio.wrap_future(result)


class Line(NamedTuple):
    """A line without its newline. Of one that is past the limit, only the two ends are kept."""

    data: bytes
    is_too_long: bool = False


class Reader:
    """Reads a descriptor until it ends, or falls silent after `exited`. A read may be cancelled."""

    def __init__(self, descriptor: int, exited: asyncio.Future[int] | None = None) -> None:
        os.set_blocking(descriptor, True)
        self._descriptor, self._exited = descriptor, exited
        self._reading: asyncio.Future[bytes] | None = None
        self._buffer = bytearray()
        self._searched = 0
        self._is_too_long = self._has_ended = False

    async def read(self) -> bytes:
        reading = self._reading = self._reading or in_thread(self._read)
        if self._exited:
            await asyncio.wait((reading, self._exited), return_when=asyncio.FIRST_COMPLETED)
        await asyncio.wait((reading,), timeout=_QUIET_AFTER_EXIT_S if self._exited else None)
        self._reading = None
        return reading.result() if reading.done() else b""

    async def line(self, limit: int) -> Line | None:
        """The next line, or None after the last."""
        buffer = self._buffer
        while (end := buffer.find(b"\n", self._searched)) < 0 and not self._has_ended:
            if len(buffer) > limit + 1:
                self._is_too_long = True
                del buffer[_EDGE_BYTES:-_EDGE_BYTES]
            self._searched = len(buffer)
            chunk = await self.read()
            self._has_ended = not chunk
            buffer += chunk
        if not buffer:
            return None
        data = bytes(buffer if end < 0 else buffer[:end])
        del buffer[: len(data) + 1]
        line = Line(data, self._is_too_long or len(data.removesuffix(b"\r")) > limit)
        self._searched, self._is_too_long = 0, False
        return line

    def _read(self) -> bytes:
        try:
            return os.read(self._descriptor, _CHUNK_BYTES)
        except OSError:
            return b""


class Writer:
    """Writes to a descriptor, one piece after another. What a reader has left behind is dropped."""

    def __init__(self, descriptor: int) -> None:
        os.set_blocking(descriptor, True)
        self._descriptor = descriptor
        self._turn = asyncio.Lock()

    async def write(self, data: bytes) -> None:
        await self._turn.acquire()
        writing = in_thread(lambda: self._write(data))
        # Even if this call is cancelled, the next piece must wait for the thread.
        writing.add_done_callback(lambda _: self._turn.release())
        await asyncio.shield(writing)

    def close(self) -> None:
        """Give the reader its end. The number stays taken, so a late write can reach no file."""
        with open(os.devnull, "wb") as nowhere:  # noqa: PTH123
            os.dup2(nowhere.fileno(), self._descriptor)

    def _write(self, data: bytes) -> None:
        rest = memoryview(data)
        with contextlib.suppress(OSError):
            while rest:
                rest = rest[os.write(self._descriptor, rest) :]
