"""Scans that are too large to do in line, run in slices between the event loop's other work.

A *job* is a blocking call on a stack of its own (a greenlet), which is left at one of the
scanner's checkpoints once its slice is used up. Jobs run on the loop's thread, so they need no
locks, do not compete for the interpreter, and can be dropped between any two slices.

Agents take turns, a slice each, and an agent's turn goes to its smallest job.
"""

import asyncio
from bisect import insort
from collections.abc import Callable
from contextvars import ContextVar, copy_context
from functools import partial
from time import perf_counter
from typing import Any, NamedTuple, TypeVar, TypeVarTuple

from greenlet import getcurrent, greenlet

from handoff_filters.engine import PAUSE
from handoff_gateway.core.quotas import Charge
from handoff_gateway.protocol.errors import Code, GatewayError

T = TypeVar("T")
Args = TypeVarTuple("Args")

_SLICE_S = 0.0005
# A request takes several passes of the event loop, and would wait for a slice at each. So this
# many go by between slices. On a busy loop they are long, and the next slice comes after `_GAP_S`.
_PASSES = 8
_GAP_S = 3 * _SLICE_S
# The memory that a scan takes for each byte of input, at worst: it is parsed, cut up and rebuilt.
_WORKING_MEMORY = 12
# A smaller job ends soon anyway, so a client may send a value and hang up without waiting.
_DROPPED_FROM = 256 * 1024
# Such a job seldom needs a second slice. Were it to queue, each later one would queue behind it.
_SMALL_JOB = 4096


class Sender(NamedTuple):
    """Whose frame or request is being handled."""

    agent: str
    has_left: Callable[[], bool]
    charge: Charge  # For what the request holds, its answer included.


_NOBODY = Sender("", lambda: False, Charge())
SENDER: ContextVar[Sender] = ContextVar("sender", default=_NOBODY)


class _Job:
    def __init__(self, work: Callable[[], Any], size: int, sender: Sender) -> None:
        self.size, self.sender = size, sender
        self.result: asyncio.Future[Any] = asyncio.get_running_loop().create_future()
        self._deadline = 0.0
        self._stack = greenlet(work)
        self._stack.gr_context = context = copy_context()
        context.run(PAUSE.set, self._pause)

    def advance(self) -> None:
        """Run one slice."""
        self._deadline = perf_counter() + _SLICE_S
        self._stack.parent = getcurrent()
        try:
            value = self._stack.switch()
        except Exception as error:
            self.result.set_exception(error)
        else:
            if self._stack.dead:
                self.result.set_result(value)

    def discard(self) -> None:
        """Unwind the work if it is unfinished, and free what it holds."""
        self._deadline = float("inf")
        if self._stack:
            self._stack.parent = getcurrent()
            self._stack.throw()
        del self._stack, self.result  # Each leads back here, and the result may be large.

    def _pause(self) -> None:
        # A task that the work starts inherits this function, but is not on its stack.
        if perf_counter() > self._deadline and (stack := getcurrent()) is self._stack:
            assert stack.parent is not None
            stack.parent.switch()


class Scheduler:
    """Shares the time, and `memory` bytes of working memory, between large scans."""

    def __init__(self, memory: int) -> None:
        self._capacity = memory // _WORKING_MEMORY
        self._queues: dict[str, list[_Job]] = {}  # In the order of the agents' next turns.
        self._started: set[_Job] = set()
        self._is_ticking = self._is_stopping = False

    @property
    def jobs(self) -> int:
        return sum(map(len, self._queues.values()))

    async def run(
        self, work: Callable[[*Args], T], *args: *Args, size: int, droppable: bool = False
    ) -> T:
        """Scan `size` bytes for the current `SENDER`. Cancelling this ends the scan.

        So does the sender's leaving, if the scan is `droppable`: of no use to anybody else.
        """
        sender = SENDER.get()
        if not droppable or size < _DROPPED_FROM:
            sender = sender._replace(has_left=_NOBODY.has_left)
        job = _Job(partial(work, *args), size, sender)
        queue = self._queues.setdefault(sender.agent, [])
        insort(queue, job, key=lambda each: each.size)
        try:
            # Most jobs need no second slice, and so never wait.
            if len(queue) == 1 or size <= _SMALL_JOB:
                self._advance(job)
            if not (job.result.done() or self._is_ticking):
                self._is_ticking = True
                self._rest(_PASSES, perf_counter() + _GAP_S)
            result: T = await job.result
            return result
        finally:
            queue.remove(job)
            if not queue:
                del self._queues[sender.agent]
            self._started.discard(job)
            job.discard()

    def stop(self) -> None:
        """End the large jobs, now and from now on, with `draining`."""
        self._is_stopping = True

    def _rest(self, passes: int, until: float) -> None:
        loop = asyncio.get_running_loop()
        if passes and perf_counter() < until:
            loop.call_soon(self._rest, passes - 1, until)
        elif self._queues:
            loop.call_soon(self._tick)
        else:
            self._is_ticking = False

    def _tick(self) -> None:
        for agent, queue in self._queues.items():
            # A job that has begun goes on if a smaller one is waiting for its memory.
            if self._advance(queue[0]) or any(
                self._advance(job) for job in queue[1:] if job in self._started
            ):
                self._queues[agent] = self._queues.pop(agent)
                break
        self._rest(_PASSES, perf_counter() + _GAP_S)

    def _advance(self, job: _Job) -> bool:
        """Give the job a slice, if it can use one."""
        if job.result.done():
            return False
        if self._is_stopping and job.size >= _DROPPED_FROM:
            error = GatewayError(Code.DRAINING, "this gateway is shutting down; try again")
            job.result.set_exception(error)
        elif job.sender.has_left():
            job.result.set_exception(GatewayError(Code.BAD_REQUEST, "the sender has left"))
        elif job in self._started or self._has_room_for(job):
            self._started.add(job)
            job.advance()
        else:
            return False
        return True

    def _has_room_for(self, job: _Job) -> bool:
        # A job never waits for one twice its size: the halves add up to less than one more.
        sizes = [each.size for each in self._started]
        return job.size + sum(sizes) <= self._capacity or all(2 * job.size <= it for it in sizes)
