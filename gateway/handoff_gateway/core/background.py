"""Work beside the requests: tasks on the loop, large scans, and checks that may never end."""

import asyncio
import faulthandler
import logging
import multiprocessing
import os
import signal
import threading
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar, TypeVarTuple

from handoff_gateway.core.scheduler import Scheduler
from handoff_gateway.diagnostics import log_exception
from handoff_gateway.protocol.errors import GatewayError
from handoff_gateway.protocol.limits import Limits
from handoff_gateway.store.contract import Unavailable

T = TypeVar("T")
Args = TypeVarTuple("Args")

logger = logging.getLogger("handoff_gateway")

_TRIES = 600
_RETRY_S = 1.0


class Background:
    """Owns the node's background tasks and its scheduler of large scans."""

    def __init__(self, limits: Limits | None = None) -> None:
        self.scheduler = Scheduler((limits or Limits()).buffered_bytes)
        self._tasks: set[asyncio.Task[Any]] = set()
        self._isolated: ProcessPoolExecutor | None = None
        self._isolated_lock = asyncio.Lock()

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Run work that nobody awaits. If the store fails it, maintenance does it again later."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._reap)
        return task

    def retry(self, work: Callable[[], Awaitable[object]]) -> None:
        """Do work in the background, trying again while the store is unavailable."""

        async def run() -> None:
            for _ in range(_TRIES):
                with suppress(Unavailable):
                    await work()
                    return
                await asyncio.sleep(_RETRY_S)

        self.spawn(run())

    def _reap(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        error = None if task.cancelled() else task.exception()
        if error and not isinstance(error, Unavailable | GatewayError):
            log_exception(logger, "a background task failed", error)

    async def run_isolated(self, seconds: float, work: Callable[[*Args], T], *args: *Args) -> T:
        """Run work that may never end in a process of its own, or raise `TimeoutError`."""
        async with self._isolated_lock:  # One at a time, so that a death has one cause.
            pool = self._isolated = self._isolated or _new_pool()
            try:
                return await asyncio.wrap_future(
                    pool.submit(_or_die, seconds, partial(work, *args))
                )
            except BrokenExecutor:
                self._isolated = None
                raise TimeoutError from None

    async def close(self) -> None:
        while self._tasks:
            for task in self._tasks:
                task.cancel()
            await asyncio.wait(self._tasks)
        if self._isolated:
            await asyncio.to_thread(self._isolated.shutdown, cancel_futures=True)


def _new_pool() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _become_worker)


def _or_die(seconds: float, work: Callable[[], T]) -> T:
    # faulthandler's watchdog needs no interpreter lock, which native code may never let go of.
    with Path(os.devnull).open("w") as nowhere:
        faulthandler.dump_traceback_later(seconds, file=nowhere, exit=True)
        try:
            return work()
        finally:
            faulthandler.cancel_dump_traceback_later()


def _become_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if hasattr(os, "nice"):
        os.nice(10)
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(0)
