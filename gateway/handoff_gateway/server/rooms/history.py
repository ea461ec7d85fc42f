"""A room's last messages, for those who join late.

They are the versions of one blackboard entry, which bounds their number (`retention.versions`),
expires them, takes only scanned text, and records who wrote each.
"""

import asyncio
from weakref import WeakValueDictionary

import msgspec

from handoff_filters import Scanner
from handoff_gateway.core.gateway import Gateway
from handoff_gateway.core.retry import retry_on_conflict
from handoff_gateway.protocol.rooms import Past

MAX_CHARS = 32_768  # Of one message.
_READS_AT_ONCE = 16


class _Kept(msgspec.Struct, frozen=True):
    id: str
    text: str
    truncated: bool


def _key(room: str) -> str:
    return f"rooms/{room}/history"


class History:
    """Writes and reads the history of every room."""

    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def add(self, room: str, sender: str, id: str, text: str, knowing: Scanner) -> None:
        """Scanned once more, since a value may have been found only after it first went out."""
        gateway = self._gateway
        kept = _Kept(id, text[:MAX_CHARS], len(text) > MAX_CHARS)
        value = (await gateway.value_scanner.scan(kept, knowing)).json

        async def write() -> None:
            ttl_s = gateway.config.retention.handoffs_s
            _, changes = await gateway.board.plan_write(_key(room), value, sender, ttl_s=ttl_s)
            await gateway.store.commit(changes)

        async with self._locks.setdefault(room, asyncio.Lock()):
            await retry_on_conflict(write)

    async def last(self, room: str, count: int, max_bytes: int) -> list[Past]:
        """Oldest first: as many of the last `count` as fit."""
        board, key = self._gateway.board, _key(room)
        newest = await board.read(key) if count else None
        versions = range(newest.version, 0, -1)[:count] if newest else range(0)
        found: list[Past] = []
        for start in range(0, len(versions), _READS_AT_ONCE):
            batch = versions[start : start + _READS_AT_ONCE]
            for entry in await asyncio.gather(*(board.read(key, each) for each in batch)):
                if entry is None or (max_bytes := max_bytes - len(entry.value)) < 0:
                    return found[::-1]
                try:
                    kept = msgspec.json.decode(entry.value, type=_Kept)
                except msgspec.ValidationError:
                    continue  # Somebody with a grant has put something else there.
                fields = msgspec.structs.asdict(kept)
                found.append(Past(sender=entry.author, time=entry.time, **fields))
        return found[::-1]
