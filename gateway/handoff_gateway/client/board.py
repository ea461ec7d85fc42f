"""The blackboard, as `agent.board`."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Any

from handoff_gateway.client.transport.reconnecting import ReconnectingConnection
from handoff_gateway.protocol import events, requests
from handoff_gateway.protocol.errors import Code, GatewayError

_MAX_PENDING = 10_000


class Changes:
    """The changes under one prefix. One that is not keeping up sees each key's latest."""

    def __init__(self, prefix: str) -> None:
        self._prefix = prefix
        self._pending: dict[str, events.Changed] = {}
        self._error: GatewayError | None = None
        self._arrived = asyncio.Event()

    def __aiter__(self) -> "Changes":
        return self

    async def __anext__(self) -> events.Changed:
        while not self._pending:
            if self._error:
                raise self._error
            self._arrived.clear()
            await self._arrived.wait()
        return self._pending.pop(next(iter(self._pending)))

    def _add(self, change: events.Changed) -> None:
        if len(self._pending) >= _MAX_PENDING:
            self._end(gap())
        elif change.key.startswith(self._prefix) and not self._error:
            self._pending[change.key] = change
            self._arrived.set()

    def _end(self, error: GatewayError) -> None:
        self._error = self._error or error
        self._arrived.set()


class Board:
    """Reads, writes and watches the blackboard's entries."""

    def __init__(self, transport: ReconnectingConnection) -> None:
        self._transport = transport
        self._watches: set[Changes] = set()
        self._prefixes: Counter[str] = Counter()

    async def get(
        self, key: str, *, version: int | None = None, field: str | Sequence[str] | None = None
    ) -> events.Entry:
        """The entry, with `value` and `version`. `field` is a key or dotted path, or several."""
        fields = field if field is None or isinstance(field, str) else [*field]
        request = requests.Get(key=key, version=version, field=fields)
        entry: events.Entry = await self._transport.call(request)
        return entry

    async def put(
        self, key: str, value: Any, *, if_version: int | None = None, ttl_s: float | None = None
    ) -> events.Written:
        """Write a new version; `if_version=0` only creates. The answer says what was redacted.

        A write is not retried, as it may have been applied before its answer was lost.
        """
        request = requests.Put(key=key, value=value, if_version=if_version, ttl_s=ttl_s)
        written: events.Written = await self._transport.call_once(request)
        return written

    async def delete(self, key: str, *, if_version: int | None = None) -> None:
        await self._transport.call_once(requests.Delete(key=key, if_version=if_version))

    async def history(self, key: str) -> Sequence[events.Version]:
        """Each version's author and time, oldest first."""
        answer: events.Versions = await self._transport.call(requests.History(key=key))
        return answer.versions

    async def list(
        self, prefix: str = "", *, page_size: int = 100
    ) -> AsyncIterator[events.Version]:
        """The latest version of each key that this agent may read, in order of key."""
        after = None
        while True:
            request = requests.ListKeys(prefix=prefix, after=after, limit=page_size)
            page: events.Page = await self._transport.call(request)
            for entry in page.entries:
                yield entry
            if (after := page.next) is None:
                return

    @asynccontextmanager
    async def watch(self, prefix: str = "") -> AsyncIterator[Changes]:
        """Changes from the start of the block on. If some were missed, `watch_gap` is raised."""
        changes = Changes(prefix)
        self._prefixes[prefix] += 1
        try:
            self._watches.add(changes)
            await self._transport.call(requests.Watch(prefix=prefix))
            yield changes
        finally:
            self._watches.discard(changes)
            self._prefixes[prefix] -= 1
            if not self._prefixes[prefix]:
                del self._prefixes[prefix]
                self._transport.notify(requests.Unwatch(prefix=prefix))

    def _on_change(self, change: events.Changed) -> None:
        for changes in self._watches:
            changes._add(change)

    def _end_watches(self, error: GatewayError) -> None:
        for changes in self._watches:
            changes._end(error)


def gap() -> GatewayError:
    return GatewayError(Code.WATCH_GAP, "some changes were missed; watch and list again")
