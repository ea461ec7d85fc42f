"""The connections that have not yet shown a token: how many there may be, and for how long.

A full lobby turns out whoever has waited longest, never the newcomer. An agent is here for one
round trip, so idle sockets cannot keep it out. Once admitted, a connection costs nothing here.
"""

import asyncio
from collections import OrderedDict
from typing import Protocol

from aiohttp import web


class UnauthenticatedConnection(Protocol):
    def turn_out(self, *, crowded: bool) -> None: ...


class UnauthenticatedConnections:
    def __init__(self, capacity: int, patience_s: float) -> None:
        self._capacity = capacity
        self._patience_s = patience_s
        self._deadlines: OrderedDict[
            object, tuple[UnauthenticatedConnection, asyncio.TimerHandle]
        ] = OrderedDict()

    def __len__(self) -> int:
        return len(self._deadlines)

    def enter(self, visitor: UnauthenticatedConnection) -> None:
        if len(self._deadlines) >= self._capacity:
            oldest, _ = next(iter(self._deadlines.values()))
            self._turn_out(oldest, True)
        loop = asyncio.get_running_loop()
        deadline = loop.call_later(self._patience_s, self._turn_out, visitor, False)
        self._deadlines[visitor] = visitor, deadline

    def leave(self, visitor: object) -> None:
        if waiting := self._deadlines.pop(visitor, None):
            waiting[1].cancel()

    def _turn_out(self, visitor: UnauthenticatedConnection, crowded: bool) -> None:
        self.leave(visitor)
        visitor.turn_out(crowded=crowded)


LOBBY = web.AppKey("lobby", UnauthenticatedConnections)


def admit(request: web.Request) -> None:
    """The request has shown who it is, so its connection may stay."""
    if (lobby := request.config_dict.get(LOBBY)) is not None:
        lobby.leave(request.protocol)
