"""Calls from blocking code into the SDK's event loop (`LoopThread`), and back (`CallQueue`).

The loop has a thread of its own and never runs the program's code, so the socket is drained and
leases are renewed however long that code blocks. Threads are daemons: a blocked one cannot be
stopped, and must not keep the process alive after Ctrl-C.
"""

import asyncio
import contextvars
import threading
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable, Iterator
from concurrent.futures import CancelledError, Future
from contextlib import contextmanager, suppress
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeVar

from handoff_gateway.client.errors import Unreachable

T = TypeVar("T")

_UNWIND_S = 5.0  # For an interrupted call to tell the gateway, as when it cancels a sub-task.
_END: Any = object()


class CallQueue:
    """Blocking calls that the loop wants made, in turn, by whichever thread is in `serve`."""

    def __init__(self) -> None:
        self._queue: SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None] = SimpleQueue()

    def call(self, function: Callable[..., T], *args: Any) -> "asyncio.Future[T]":
        future: Future[T] = Future()
        self._queue.put((partial(function, *args), future))
        return asyncio.wrap_future(future)

    async def each(self, items: Iterable[T]) -> AsyncIterator[T]:
        iterator: Iterator[T] = await self.call(iter, items)
        while (item := await self.call(next, iterator, _END)) is not _END:
            yield item

    def stop(self) -> None:
        self._queue.put(None)

    def serve(self) -> None:
        while call := self._queue.get():
            function, future = call
            if not future.set_running_or_notify_cancel():
                continue
            try:
                future.set_result(function())
            except (StopIteration, SystemExit) as error:  # A loop cannot pass these on.
                future.set_exception(RuntimeError(f"{type(error).__name__} was raised"))
            except Exception as error:
                future.set_exception(error)


@contextmanager
def helper_thread() -> Iterator[CallQueue]:
    """A thread with the present context, so that a handler's handoffs know their parent."""
    calls, context = CallQueue(), contextvars.copy_context()
    threading.Thread(
        target=context.run, args=[calls.serve], name="handoff-helper", daemon=True
    ).start()
    try:
        yield calls
    finally:
        calls.stop()


async def from_thread(items: Iterable[T]) -> AsyncIterator[T]:
    with helper_thread() as thread:
        async for item in thread.each(items):
            yield item


class LoopThread:
    """An event loop in a thread of its own, on which blocking code runs coroutines."""

    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        self._closing = asyncio.Event()
        self._lock = threading.Lock()  # Keeps `run` from scheduling on a loop that is closing.
        self._closed = False
        self._thread = threading.Thread(target=self._run_loop, name="handoff-loop", daemon=True)
        self._thread.start()

    def run(self, work: Coroutine[Any, Any, T], calls: CallQueue | None = None) -> T:
        """Wait for `work`, making its blocking `calls` meanwhile. Ctrl-C cancels it."""
        calls, unwound = calls or CallQueue(), threading.Event()

        async def watched() -> T:
            try:
                return await work
            finally:
                unwound.set()

        with self._lock:
            if self._closed:
                work.close()
                raise _closed()
            future = asyncio.run_coroutine_threadsafe(watched(), self._loop)
        try:
            future.add_done_callback(lambda _: calls.stop())
            calls.serve()
            return future.result()
        except CancelledError:
            raise _closed() from None
        finally:
            if not future.done() and future.cancel():
                unwound.wait(_UNWIND_S)

    def iterate(self, items: AsyncIterator[T]) -> Iterator[T]:
        async def step() -> T:
            return await anext(items, _END)

        while (item := self.run(step())) is not _END:
            yield item

    def close(self) -> None:
        """Cancel every call that is still under way."""
        with self._lock, suppress(RuntimeError):  # The loop has closed already.
            self._closed = True
            self._loop.call_soon_threadsafe(self._closing.set)
        self._thread.join(_UNWIND_S)

    def _run_loop(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._closing.wait())


def _closed() -> Unreachable:
    return Unreachable("the agent has been closed")
