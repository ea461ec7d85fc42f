"""What each agent may use of this node, so that one agent's excess is its own problem."""

import time
from collections import Counter
from typing import Self

from handoff_gateway.protocol.errors import Code, GatewayError
from handoff_gateway.protocol.limits import Limits

_LARGE = 1 << 20


class Quotas:
    """Counts each agent's requests a second and its buffered bytes."""

    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self._buffered: Counter[str] = Counter()
        self._requests: Counter[str] = Counter()
        self._second = 0
        self.buffered = 0

    def count_request(self, agent: str) -> None:
        if (second := int(time.monotonic())) != self._second:
            self._second = second
            self._requests.clear()
        self._requests[agent] += 1
        if self._requests[agent] > (limit := self.limits.requests_per_second_per_agent):
            raise GatewayError(Code.RATE_LIMITED, f"over {limit} requests a second; slow down")

    def reserve(self, agent: str, size: int, *, is_large: bool = False) -> None:
        """Large things leave an eighth of each limit, so that small ones still get through."""
        share = 7 / 8 if is_large else 1
        if self._buffered[agent] + size > (limit := self.limits.buffered_bytes_per_agent) * share:
            message = f"this agent has no room left in buffered_bytes_per_agent ({limit})"
            raise GatewayError(Code.OVERLOADED, message)
        if self.buffered + size > self.limits.buffered_bytes * share:
            raise GatewayError(Code.OVERLOADED, "the gateway's buffers are full; try again soon")
        if size:
            self._buffered[agent] += size
            self.buffered += size

    @property
    def per_agent(self) -> int:
        return min(self.limits.buffered_bytes_per_agent, self.limits.buffered_bytes)

    def charge(self, agent: str) -> "Charge":
        return Charge(self, agent)

    def release(self, agent: str, size: int) -> None:
        self.buffered -= size
        self._buffered[agent] -= size
        if not self._buffered[agent]:
            del self._buffered[agent]


class Charge:
    """The bytes that one request, frame or queue holds. Once closed, it counts nothing."""

    __slots__ = ("_agent", "_quotas", "size")

    def __init__(self, quotas: Quotas | None = None, agent: str = "") -> None:
        self._quotas, self._agent = quotas, agent
        self.size = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def another(self) -> "Charge":
        """An empty charge on the same account."""
        return Charge(self._quotas, self._agent)

    def add(self, size: int) -> None:
        self.set(self.size + size)

    def set(self, size: int) -> None:
        """Raises `overloaded` if there is no room for an increase."""
        if (quotas := self._quotas) and size != self.size:
            if (change := size - self.size) > 0:
                quotas.reserve(self._agent, change, is_large=size > _LARGE)
            else:
                quotas.release(self._agent, -change)
        self.size = size

    def fitted(self, size: int) -> int:
        """What an answer counts as: at most half the limit, so that any entry stays readable."""
        return min(size, self._quotas.per_agent // 2) if self._quotas else size

    def close(self) -> None:
        self.set(0)
        self._quotas = None
