"""The bounded queue between those who send to a peer and the one task that writes to it.

A sender that can wait stops at the high-water mark. For those that cannot there is a limit, past
which the queue is dropped: the peer gets an unbroken start of its messages, and then the reason.
"""

import asyncio
from collections import deque
from collections.abc import Callable
from typing import Generic, TypeVar

from handoff_gateway.core.quotas import Charge
from handoff_gateway.protocol.errors import Close, GatewayError

T = TypeVar("T")

HIGH_WATER = 64 * 1024
MAX_BACKLOG = 64 * 1024 * 1024
ITEM_OVERHEAD = 128  # The memory that a queued item takes beyond its payload.


class SendQueue(Generic[T]):
    """What a peer has yet to be sent. On overflow, `close` may still `put` one last item."""

    def __init__(
        self,
        close: Callable[[Close, str], object],
        limit: int = MAX_BACKLOG,
        charge: Charge | None = None,
    ) -> None:
        self.ended = False
        self._close, self._limit, self._charge = close, limit, charge or Charge()
        self._items: deque[tuple[T, int]] = deque()
        self._bytes = self._taken = 0
        self._changed = asyncio.Event()

    def __len__(self) -> int:
        return len(self._items)

    def put(self, item: T, size: int) -> bool:
        """Queue an item, and say whether the peer is keeping up. An ended queue ignores it."""
        if not self.ended:
            if refusal := self._reserve(cost := size + ITEM_OVERHEAD):
                self.clear()
                self._close(Close.TOO_SLOW, f"too slow: {refusal}")
                self.end()
            else:
                self._items.append((item, cost))
                self._changed.set()
        return self.ended or self._bytes <= HIGH_WATER

    def take(self) -> list[T]:
        """The oldest items, as many as reach the high-water mark.

        They stay charged until the next call, by when they must have been written.
        """
        batch, size, charged = [], 0, 0
        while self._items and size < HIGH_WATER:
            item, cost = self._items.popleft()
            batch.append(item)
            size += cost
            charged += self._charge.fitted(cost)
        self._release(size, charged)
        return batch

    def clear(self) -> None:
        self._items.clear()
        self._release(self._bytes, 0)
        self._charge.set(0)

    def end(self) -> None:
        """Accept no more items. Those that are queued can still be taken."""
        self.ended = True
        self._changed.set()

    def wake(self) -> None:
        self._changed.set()

    async def changed(self) -> None:
        """Wait until items come or go, the queue ends, or `wake` is called."""
        self._changed.clear()
        await self._changed.wait()

    async def drained(self) -> None:
        while self._bytes > HIGH_WATER and not self.ended:
            await self.changed()

    def _reserve(self, cost: int) -> str | None:
        if self._bytes > self._limit:  # Before adding, so that an item of any size can pass.
            return f"over {self._limit} bytes were unread"
        try:
            self._charge.add(self._charge.fitted(cost))
        except GatewayError:
            return "the gateway has no room for what is unread"
        self._bytes += cost
        return None

    def _release(self, size: int, charged: int) -> None:
        self._charge.add(-self._taken)
        self._taken = charged
        if size:
            self._bytes -= size
            self._changed.set()
