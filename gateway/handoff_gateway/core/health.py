"""A store that remembers whether its last write worked, which is what `/readyz` reports."""

import logging
import time
from collections.abc import Awaitable, Sequence
from typing import TypeVar

from handoff_gateway.core.observer import Observer
from handoff_gateway.store.contract import Append, Change, Put, Record, Store, Unavailable

T = TypeVar("T")

logger = logging.getLogger("handoff_gateway")


class WatchedStore:
    """A `Store` that times its writes, and logs when they start or stop failing."""

    def __init__(self, store: Store, observer: Observer) -> None:
        self._store = store
        self._observer = observer
        self.shared = store.shared
        self.writable = True
        self.members, self.read, self.close = store.members, store.read, store.close
        self.listen, self.publish = store.listen, store.publish

    async def commit(self, changes: Sequence[Change]) -> None:
        await self._watch(self._store.commit(changes))

    async def append(self, appends: Sequence[Append]) -> set[str]:
        return await self._watch(self._store.append(appends))

    async def probe(self) -> None:
        """Find out whether a failed store is back, even if nobody is writing."""
        if not self.writable:
            await self.commit([Put("probe", bytes(64 * 1024))])

    async def _watch(self, write: Awaitable[T]) -> T:
        started = time.perf_counter()
        try:
            result = await write
        except Unavailable as error:
            if self.writable:
                logger.error("the store is unavailable: %s", error)
            self.writable = False
            raise
        self._observer.committed(time.perf_counter() - started)
        if not self.writable:
            logger.warning("the store is available again")
            self.writable = True
        return result

    async def get(self, *keys: str) -> list[Record | None]:
        return await self._store.get(*keys) if keys else []

    async def count(self, *indexes: str) -> list[int]:
        return await self._store.count(*indexes) if indexes else []
