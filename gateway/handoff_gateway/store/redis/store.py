"""Each operation of the contract as one Redis command."""

from collections.abc import Iterator, Sequence

from handoff_gateway.store.contract import (
    Add,
    Append,
    Assign,
    Change,
    Conflict,
    Delete,
    Expect,
    Full,
    Listener,
    LogEntry,
    Notify,
    Put,
    Record,
    Remove,
    Rewrite,
)
from handoff_gateway.store.redis import notices, scripts
from handoff_gateway.store.redis.address import Address, entry_id
from handoff_gateway.store.redis.pipeline import Pipeline
from handoff_gateway.store.redis.scripts import Step


class RedisStore:
    """Three connections: writes, which keeps them and their notices in order; reads; notices."""

    shared = True

    def __init__(self, address: Address) -> None:
        self._keys = address.keys
        self._reads = Pipeline(address)
        self._writes = Pipeline(address)
        self._subscription = notices.Subscription(address)

    async def subscribe(self) -> None:
        await self._subscription.start()

    async def get(self, *keys: str) -> list[Record | None]:
        rows = await self._reads.call(
            *scripts.each(self._keys.records, keys, "HMGET", "version", "data")
        )
        return [Record(int(version), data) if version else None for version, data in rows]

    async def commit(self, changes: Sequence[Change]) -> None:
        steps = list(self._steps(changes))
        if failed := await self._writes.call(*scripts.apply(self._keys, steps)):
            check = steps[failed - 1]
            if check.action == "expect":
                raise Conflict
            raise Full(check.key.removeprefix(self._keys.indexes))

    def _steps(self, changes: Sequence[Change]) -> Iterator[Step]:
        keys = self._keys
        for change in changes:  # First, so that a conflict is reported ahead of a full index.
            if isinstance(change, Expect):
                yield Step("expect", keys.records + change.key, "version", change.version)
        for change in changes:
            match change:
                case Put(key, data):
                    yield Step("put", keys.records + key, data)
                case Delete(key):
                    yield Step("delete", keys.records + key)
                case Add(index, member, limit):
                    if limit is not None:
                        yield Step("room", keys.indexes + index, member, limit)
                    yield Step("add", keys.indexes + index, member)
                case Remove(index, member):
                    yield Step("remove", keys.indexes + index, member)
                case Assign(log, writer):
                    yield Step("set", keys.writers, log, writer)
                case Append(log, writer, position, data):
                    yield Step("fence", keys.writers, log, writer)
                    yield Step("append", keys.logs + log, entry_id(position), data)
                case Rewrite(log, entries):
                    yield Step("unset", keys.writers, log)
                    yield Step("delete", keys.logs + log)
                    for position, data in sorted(entries):
                        yield Step("entry", keys.logs + log, entry_id(position), data)
        if notifies := [change for change in changes if isinstance(change, Notify)]:
            yield Step("notify", keys.meta, keys.channel, notices.encode(notifies))

    async def members(
        self,
        index: str,
        *,
        after: str | None = None,
        before: str | None = None,
        limit: int,
        reverse: bool = False,
    ) -> list[str]:
        low = "-" if after is None else f"({after}"
        high = "+" if before is None else f"({before}"
        bounds = (high, low, "REV") if reverse else (low, high)
        found = await self._reads.call(
            "ZRANGE", self._keys.indexes + index, *bounds, "BYLEX", "LIMIT", 0, max(limit, 0)
        )
        return [member.decode() for member in found]

    async def count(self, *indexes: str) -> list[int]:
        return list(await self._reads.call(*scripts.each(self._keys.indexes, indexes, "ZCARD")))

    async def append(self, appends: Sequence[Append]) -> set[str]:
        command = scripts.append(self._keys, appends, self._subscription.node)
        return {log.decode() for log in await self._writes.call(*command)}

    async def read(self, log: str, after: int, limit: int) -> list[LogEntry]:
        found = await self._reads.call(
            "XRANGE", self._keys.logs + log, max(after + 1, 0), "+", "COUNT", max(limit, 0)
        )
        return [LogEntry(int(id_.partition(b"-")[0]), data) for id_, (_, data) in found or ()]

    def listen(self, listener: Listener) -> None:
        self._subscription.listener = listener

    async def publish(self, topic: str, payload: bytes = b"") -> None:
        message = notices.encode([Notify(topic, payload)])
        await self._writes.call("PUBLISH", self._keys.channel, message)

    async def close(self) -> None:
        await self._subscription.stop()
        await self._reads.close()
        await self._writes.close()
