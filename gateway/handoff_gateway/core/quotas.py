"""What each agent may use of this node, so that one agent's excess is its own problem."""

import time
from collections import Counter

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

    def release(self, agent: str, size: int) -> None:
        self.buffered -= size
        self._buffered[agent] -= size
        if not self._buffered[agent]:
            del self._buffered[agent]
