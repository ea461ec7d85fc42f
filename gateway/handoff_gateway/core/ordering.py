"""Order without head-of-line blocking, for sockets and HTTP alike."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable
from contextlib import asynccontextmanager
from typing import TypeAlias

from handoff_gateway.core.background import Background

Job: TypeAlias = Callable[[], Awaitable[None]]

# Past either bound the connection is not read, and TCP slows the client down.
_MAX_LANES = 256
MAX_LANE_BYTES = 1 << 20
_JOB_OVERHEAD = 256


class HandoffOrder:
    """Runs the jobs of one *lane*, such as a handoff, in turn, and lanes side by side."""

    __slots__ = ("_background", "_bytes", "_waiter", "busy")

    def __init__(self, background: Background) -> None:
        self._background = background
        self.busy: dict[Hashable, deque[tuple[Job, int]]] = {}
        self._bytes = 0
        self._waiter: asyncio.Future[None] | None = None

    @property
    def is_full(self) -> bool:
        return self._bytes > MAX_LANE_BYTES or len(self.busy) >= _MAX_LANES

    def add(self, lane: Hashable, job: Job, size: int = 0) -> None:
        """The job must not raise."""
        if lane not in self.busy:
            self.busy[lane] = deque()
            self._background.spawn(self._run(lane))
        self.busy[lane].append((job, size + _JOB_OVERHEAD))
        self._bytes += size + _JOB_OVERHEAD

    @asynccontextmanager
    async def turn(self, lane: Hashable) -> AsyncIterator[None]:
        """Run the block as one of the lane's jobs, in the caller's own task."""
        if lane not in self.busy:  # The usual case, which needs no task and no wait.
            jobs = self.busy[lane] = deque()
            try:
                yield
            finally:
                if jobs:
                    self._background.spawn(self._run(lane))
                else:
                    del self.busy[lane]
                    self._signal()
            return
        started, finished = asyncio.Event(), asyncio.Event()

        async def job() -> None:
            started.set()
            await finished.wait()

        self.add(lane, job)
        try:
            await started.wait()
            yield
        finally:
            finished.set()

    async def room(self) -> None:
        while self.is_full:
            await self._progress()

    async def idle(self) -> None:
        while self.busy:
            await self._progress()

    async def _progress(self) -> None:
        self._waiter = self._waiter or asyncio.get_running_loop().create_future()
        await asyncio.shield(self._waiter)

    async def _run(self, lane: Hashable) -> None:
        jobs = self.busy[lane]
        try:
            while jobs:
                job, size = jobs.popleft()
                await job()
                self._bytes -= size
                if not self.is_full:
                    self._signal()
        finally:
            del self.busy[lane]
            self._signal()

    def _signal(self) -> None:
        if self._waiter:
            self._waiter.set_result(None)
            self._waiter = None
