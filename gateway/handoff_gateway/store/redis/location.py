"""A namespace as a whole: whether its server is fit to hold it, and copying it out and in."""

from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import asynccontextmanager
from secrets import token_hex

from handoff_gateway.store.contract import StoreError, Unavailable
from handoff_gateway.store.location import EntryItem, Item, MemberItem, RecordItem, WriterItem
from handoff_gateway.store.redis import scripts
from handoff_gateway.store.redis.address import entry_id, parse
from handoff_gateway.store.redis.pipeline import Pipeline
from handoff_gateway.store.redis.scripts import SCHEMA_VERSION, Step
from handoff_gateway.store.redis.store import RedisStore

# An import puts this and an id of its own in place of the schema, which fences every other writer.
_IMPORTING = "importing-"
_PAGE = 500
_PAGE_BYTES = 4 << 20
_RECORDS_PER_PAGE = 16  # Any of them may be large.


class RedisNamespace:
    """The `Location` of a store in Redis."""

    def __init__(self, url: str) -> None:
        self._address = parse(url)
        self._keys = self._address.keys
        self._name = f"the store in Redis at {self._address.server}"

    async def open(self) -> RedisStore:
        async with self._connect() as redis:
            await self._check_server(redis)
            self._check_schema((await self._meta(redis))[0])
            # Records the schema, and finds out now if the server takes no writes from this user.
            await redis.call(*scripts.apply(self._keys, []))
            store = RedisStore(self._address)
            await store.subscribe()
            return store

    async def dump(self, write: Callable[[Item], None]) -> None:
        """Redis offers its clients no snapshot, so this fails if anything is written meanwhile."""
        async with self._connect() as redis:
            schema, writes = await self._meta(redis)
            if schema is None:
                raise StoreError(f"this namespace of Redis at {self._address.server} has no store")
            self._check_schema(schema)
            store = RedisStore(self._address)
            try:
                await self._dump(redis, store, write)
            finally:
                await store.close()
            if await self._meta(redis) != (schema, writes):
                raise StoreError(
                    f"{self._name} changed during the export:"
                    " stop its gateways, or export from a server loaded with a copy of its data"
                )

    async def _dump(
        self, redis: Pipeline, store: RedisStore, write: Callable[[Item], None]
    ) -> None:
        keys = await self._scan(redis)
        records = _under(self._keys.records, keys)
        for start in range(0, len(records), _RECORDS_PER_PAGE):
            page = records[start : start + _RECORDS_PER_PAGE]
            for key, record in zip(page, await store.get(*page), strict=True):
                if record is not None:
                    write(RecordItem(key, *record))
        for index in _under(self._keys.indexes, keys):
            member = None
            while members := await store.members(index, after=member, limit=_PAGE):
                for member in members:
                    write(MemberItem(index, member))
        fields = await redis.call("HGETALL", self._keys.writers)
        for log, writer in sorted(zip(fields[::2], fields[1::2], strict=True)):
            write(WriterItem(log.decode(), writer.decode()))
        for log in _under(self._keys.logs, keys):
            position = -1
            while entries := await store.read(log, position, _PAGE):
                for position, data in entries:
                    write(EntryItem(log, position, data))

    async def load(self, items: Iterable[Item]) -> None:
        async with self._connect() as redis:
            await self._check_server(redis)
            mark = await self._begin_import(redis)
            page: list[Step] = []
            size = 0
            for item in items:
                page += self._steps(item)
                size += len(getattr(item, "data", b""))
                if len(page) >= _PAGE or size >= _PAGE_BYTES:
                    await redis.call(*scripts.apply(self._keys, page, mark))
                    page, size = [], 0
            page.append(Step("set", self._keys.meta, "schema", SCHEMA_VERSION))
            await redis.call(*scripts.apply(self._keys, page, mark))

    async def _begin_import(self, redis: Pipeline) -> str:
        """Take the namespace if it is empty, or holds only what an unfinished import left."""
        schema, writes = await self._meta(redis)
        not_empty = StoreError(f"{self._name} is not empty: import into a new ?namespace=")
        if not (schema or "").startswith(_IMPORTING):
            self._check_schema(schema)
            if await self._scan(redis):
                raise not_empty
        mark = _IMPORTING + token_hex(8)
        steps = [
            Step("expect", self._keys.meta, "writes", writes),
            Step("set", self._keys.meta, "schema", mark),
        ]
        if await redis.call(*scripts.apply(self._keys, steps, schema or SCHEMA_VERSION)):
            raise not_empty
        left = [Step("delete", key) for key in await self._scan(redis)]
        for start in range(0, len(left), _PAGE):
            await redis.call(*scripts.apply(self._keys, left[start : start + _PAGE], mark))
        return mark

    def _steps(self, item: Item) -> Iterator[Step]:
        match item:
            case RecordItem(key, version, data):
                yield Step("set", self._keys.records + key, "version", version)
                yield Step("set", self._keys.records + key, "data", data)
            case MemberItem(index, member):
                yield Step("add", self._keys.indexes + index, member)
            case WriterItem(log, writer):
                yield Step("set", self._keys.writers, log, writer)
            case EntryItem(log, position, data):
                yield Step("entry", self._keys.logs + log, entry_id(position), data)

    @asynccontextmanager
    async def _connect(self) -> AsyncIterator[Pipeline]:
        redis = Pipeline(self._address)
        try:
            yield redis
        except Unavailable as error:
            raise StoreError(str(error)) from None
        finally:
            await redis.close()

    async def _check_server(self, redis: Pipeline) -> None:
        # Hosted servers disable CONFIG, but not INFO.
        lines = (await redis.call("INFO")).decode(errors="replace").splitlines()
        info = dict(line.split(":", 1) for line in lines if ":" in line)
        server = f"Redis at {self._address.server}"
        if int((version := info.get("redis_version", "7")).partition(".")[0]) < 7:
            raise StoreError(f"{server} is version {version}; the store needs 7 or later")
        if (policy := info.get("maxmemory_policy", "noeviction")) != "noeviction":
            raise StoreError(
                f"{server} may drop data under its maxmemory-policy {policy}: set it to noeviction"
            )

    def _check_schema(self, schema: str | None) -> None:
        if schema is None or schema == str(SCHEMA_VERSION):
            return
        if schema.startswith(_IMPORTING):
            raise StoreError(f"an import into {self._name} has not finished: wait, or run it again")
        raise StoreError(
            f"{self._name} has schema {schema}, newer than this gateway's {SCHEMA_VERSION}:"
            " upgrade handoff-gateway"
        )

    async def _meta(self, redis: Pipeline) -> tuple[str | None, int]:
        schema, writes = await redis.call("HMGET", self._keys.meta, "schema", "writes")
        return schema and schema.decode(), int(writes or 0)

    async def _scan(self, redis: Pipeline) -> list[str]:
        """The keys that hold data, in order."""
        found: set[str] = set()
        cursor = b"0"
        while True:
            cursor, keys = await redis.call(
                "SCAN", cursor, "MATCH", f"{self._keys.prefix}*", "COUNT", _PAGE
            )
            found.update(key.decode() for key in keys)
            if cursor == b"0":
                return sorted(found - {self._keys.meta})


def _under(prefix: str, keys: list[str]) -> list[str]:
    return [key.removeprefix(prefix) for key in keys if key.startswith(prefix)]
