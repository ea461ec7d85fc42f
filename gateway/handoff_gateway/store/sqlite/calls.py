"""Calls that wait for one of the store's threads.

Waking a thread, and being woken by it, costs more than most queries. So the calls of one turn of
the event loop travel as one batch, with one timer.
"""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from handoff_gateway.store.contract import Unavailable

# Reads, and separately writes, that may wait at once: two for each of 10,000 connections.
MAX_WAITING = 20_000
# Long enough to write the largest value to a slow disk.
TIMEOUT_S = 30.0
# Keeps the first call of a batch from waiting long for the last.
BATCH_SIZE = 256


@dataclass(slots=True)
class Call:
    """One call's outcome, which a thread fills in, and the future that its caller awaits."""

    done: asyncio.Future[Any]
    result: Any = field(default=None, init=False)
    error: Exception | None = field(default=None, init=False)


C = TypeVar("C", bound=Call)


@dataclass(slots=True)
class Batch(Generic[C]):
    """Calls that were made together, and the timer that bounds their wait."""

    calls: list[C]
    timer: asyncio.TimerHandle


class Calls(Generic[C]):
    """Gives batches to `send`, and answers their callers once a thread has called `finish`."""

    def __init__(
        self, send: Callable[[Batch[C]], None], before_answer: Callable[[C], None] | None = None
    ) -> None:
        self._loop = asyncio.get_running_loop()
        self._send = send
        self._before_answer = before_answer  # Called even if the caller has stopped waiting.
        self._unsent: list[C] = []
        self._waiting = 0

    def add(self, call: C) -> None:
        if self._waiting >= MAX_WAITING:
            raise Unavailable(f"{self._waiting} calls are already waiting for SQLite")
        self._waiting += 1
        if not self._unsent:
            self._loop.call_soon(self.flush)
        self._unsent.append(call)
        if len(self._unsent) == BATCH_SIZE:
            self.flush()

    def flush(self) -> None:
        calls, self._unsent = self._unsent, []
        if calls:
            self._send(Batch(calls, self._loop.call_later(TIMEOUT_S, _expire, calls)))

    def finish(self, batches: Sequence[Batch[C]]) -> None:
        """The one method that is for other threads."""
        with suppress(RuntimeError):  # The loop has closed, so nobody is waiting.
            self._loop.call_soon_threadsafe(self._answer, batches)

    def _answer(self, batches: Sequence[Batch[C]]) -> None:
        for batch in batches:
            batch.timer.cancel()
            self._waiting -= len(batch.calls)
            for call in batch.calls:
                if self._before_answer:
                    self._before_answer(call)
                if call.done.done():
                    continue
                if call.error is None:
                    call.done.set_result(call.result)
                else:
                    call.done.set_exception(call.error)


def _expire(calls: Sequence[Call]) -> None:
    for call in calls:
        if not call.done.done():
            call.done.set_exception(Unavailable(f"SQLite did not answer in {TIMEOUT_S:g} s"))
