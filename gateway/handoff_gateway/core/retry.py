"""The retry loop of compare-and-swap."""

import asyncio
import random
from collections.abc import Awaitable, Callable
from typing import TypeVar, TypeVarTuple
from weakref import WeakValueDictionary

from handoff_gateway.protocol.errors import Code, GatewayError
from handoff_gateway.store.contract import Conflict

T = TypeVar("T")
Args = TypeVarTuple("Args")

_TRIES = 30
_locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()


async def retry_on_conflict(
    attempt: Callable[[*Args], Awaitable[T]], *args: *Args, lock: str = ""
) -> T:
    """Repeat a read and its commit until they meet no conflict.

    Callers that name the same `lock` take turns, so that only other nodes contend with them.
    """
    if lock:
        async with _locks.setdefault(lock, asyncio.Lock()):
            return await retry_on_conflict(attempt, *args)
    for failures in range(_TRIES):
        try:
            return await attempt(*args)
        except Conflict:
            await asyncio.sleep(random.random() * 0.002 * failures)
    raise GatewayError(Code.OVERLOADED, "too many others are changing this at once; try again")
