"""Claiming offers: one for each waiter, so that a busy agent leaves the rest to other workers."""

import asyncio
import weakref
from collections import deque

from handoff_gateway.client.task import Task
from handoff_gateway.client.transport.reconnecting import ReconnectingConnection
from handoff_gateway.protocol import requests
from handoff_gateway.protocol.errors import GatewayError

_GIVE_BACK_S = 0.5  # Long enough for a program that polls to come by again.


class Mailbox:
    """The offers from one inbox or queue that have yet to be taken."""

    def __init__(self, transport: ReconnectingConnection, queue: str | None) -> None:
        self._transport = transport
        self._queue = queue
        self._tasks: deque[Task] = deque()
        self._waiting = 0
        self._claimed = 0  # On the present connection.
        self._changed = asyncio.Event()

    async def next(self, lease_s: float | None) -> Task:
        claim = requests.Claim(queue=self._queue, lease_s=lease_s)
        self._waiting += 1
        try:
            while True:
                if self._transport.error:
                    raise self._transport.error
                if self._tasks:
                    if not (task := self._tasks.popleft())._participant.over.is_set():
                        return task
                elif self._claimed < self._waiting:
                    await self._transport.retry(lambda: self._claim(claim))
                else:
                    self._changed.clear()
                    await self._changed.wait()
        finally:
            self._waiting -= 1
            if self._claimed and not self._waiting and not self._transport.error:
                self._claimed = 0
                self._transport.notify(requests.Unclaim(queue=self._queue))

    def put(self, task: Task) -> None:
        self._claimed = max(0, self._claimed - 1)
        self._tasks.append(task)
        self._changed.set()
        asyncio.get_running_loop().call_later(_GIVE_BACK_S, self._give_back, weakref.ref(task))

    def _give_back(self, offered: "weakref.ref[Task]") -> None:
        """Return an offer that arrived after its waiter had gone, so that another can take it."""
        if (task := offered()) and task in self._tasks:
            self._tasks.remove(task)
            task._participant.hand_back(requests.Unclaim(id=task.id))

    def reset(self) -> None:
        """The connection has gone, and its claims with it."""
        self._claimed = 0
        self._changed.set()

    async def _claim(self, claim: requests.Claim) -> None:
        connection = await self._transport.connected()
        if self._claimed < self._waiting:
            self._claimed += 1
            try:
                await connection.call(claim)
            except GatewayError:
                if connection is self._transport.current:
                    self._claimed = max(0, self._claimed - 1)
                raise
