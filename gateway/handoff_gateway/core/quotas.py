"""What each agent may use of this node, so that one agent's excess is its own problem."""

import time
from collections import Counter
from typing import Self

from handoff_gateway.protocol.errors import Code, GatewayError
from handoff_gateway.protocol.limits import Limits


class Quotas:
    """Counts each agent's requests a second and its buffered bytes."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._buffered: Counter[str] = Counter()
        self._requests: Counter[str] = Counter()
        self._second = 0
        self.buffered = 0

    def count_request(self, agent: str) -> None:
        if (second := int(time.monotonic())) != self._second:
            self._second = second
            self._requests.clear()
        self._requests[agent] += 1
        if self._requests[agent] > (limit := self._limits.requests_per_second_per_agent):
            raise GatewayError(Code.RATE_LIMITED, f"over {limit} requests a second; slow down")

    def reserve(self, agent: str, size: int) -> None:
        if self._buffered[agent] + size > (limit := self._limits.buffered_bytes_per_agent):
            raise GatewayError(Code.OVERLOADED, f"this agent has {limit} bytes buffered already")
        if self.buffered + size > self._limits.buffered_bytes:
            raise GatewayError(Code.OVERLOADED, "the gateway's buffers are full; try again soon")
        if size:
            self._buffered[agent] += size
            self.buffered += size

    def charge(self, agent: str) -> "Charge":
        return Charge(self, agent)

    def release(self, agent: str, size: int) -> None:
        self.buffered -= size
        self._buffered[agent] -= size
        if not self._buffered[agent]:
            del self._buffered[agent]


class Charge:
    """The bytes that one request or connection holds, released when the `with` block ends."""

    __slots__ = ("_agent", "_quotas", "size")

    def __init__(self, quotas: Quotas, agent: str) -> None:
        self._quotas, self._agent = quotas, agent
        self.size = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.set(0)

    def add(self, size: int) -> None:
        """Raises `overloaded` if there is no room."""
        self._quotas.reserve(self._agent, size)
        self.size += size

    def set(self, size: int) -> None:
        if size > self.size:
            self.add(size - self.size)
        elif size < self.size:
            self._quotas.release(self._agent, self.size - size)
            self.size = size
