"""The connections that have not yet shown a token: how many there may be, and for how long.

At the limit, the one that has waited longest is evicted, never the new one. An agent needs only one
round trip to show its token, so idle sockets cannot lock it out.
"""

import asyncio
from collections import OrderedDict
from typing import Any, Protocol

from aiohttp import web


class _Evictable(Protocol):
    def evict(self, *, crowded: bool) -> None: ...


class UnauthenticatedConnections:
    """A bounded set of connections, each with a deadline to show a token."""

    def __init__(self, capacity: int, timeout_s: float) -> None:
        self._capacity = capacity
        self._timeout_s = timeout_s
        self._deadlines: OrderedDict[Any, asyncio.TimerHandle] = OrderedDict()

    def __len__(self) -> int:
        return len(self._deadlines)

    def add(self, connection: _Evictable) -> None:
        if len(self._deadlines) >= self._capacity:
            self._evict(next(iter(self._deadlines)), True)
        loop = asyncio.get_running_loop()
        deadline = loop.call_later(self._timeout_s, self._evict, connection, False)
        self._deadlines[connection] = deadline

    def discard(self, connection: object) -> None:
        if deadline := self._deadlines.pop(connection, None):
            deadline.cancel()

    def _evict(self, connection: _Evictable, crowded: bool) -> None:
        self.discard(connection)
        connection.evict(crowded=crowded)


UNAUTHENTICATED = web.AppKey("unauthenticated", UnauthenticatedConnections)


def admit(request: web.Request) -> None:
    """The request has shown who it is, so its connection may stay."""
    if (pending := request.config_dict.get(UNAUTHENTICATED)) is not None:
        pending.discard(request.protocol)
