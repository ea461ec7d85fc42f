"""Records of one kind, newest first, with an index for each combination of filters."""

from collections.abc import Iterable, Sequence
from itertools import product
from typing import Generic, NamedTuple, TypeVar

import msgspec

from handoff_gateway.core.findings.records import Credential, FindingRecord
from handoff_gateway.core.indexes import SEPARATOR, id_of, stamp
from handoff_gateway.store.contract import Add, Change, Delete, Expect, Put, Remove, Store

Item = TypeVar("Item", FindingRecord, Credential)

_PAGE = 200
_PAST_IDS = "g"  # Sorts after every hex digit.
_MAX_READS = 10  # Of an index that is wider than the filter. Then the page comes short.


class Filter(NamedTuple):
    """Which records to list. `before` is the `next` of an earlier page."""

    rule: str | None = None
    agent: str | None = None
    exposed: bool | None = None
    fingerprint: str | None = None
    handoff: str | None = None
    since: float | None = None
    until: float | None = None
    before: str | None = None
    limit: int = 100


class Listing(Generic[Item]):
    """Plans writes, and answers filters. Changes are compare-and-swap on what was loaded."""

    def __init__(self, store: Store, name: str, shape: type[Item]) -> None:
        self._store = store
        self._name = name
        self._decoder: msgspec.json.Decoder[Item] = msgspec.json.Decoder(shape)

    async def load(self, ids: Iterable[str]) -> dict[str, tuple[int, Item]]:
        """The version and content of those that exist."""
        ids = list(ids)
        records = await self._store.get(*map(self._key, ids)) if ids else []
        return {
            item_id: (record.version, self._decoder.decode(record.data))
            for item_id, record in zip(ids, records, strict=True)
            if record
        }

    def plan(self, item_id: str, loaded: tuple[int, Item] | None, new: Item | None) -> list[Change]:
        version, old = loaded or (0, None)
        key = self._key(item_id)
        was: set[tuple[str, str]] = self._entries(old)
        now: set[tuple[str, str]] = self._entries(new)
        return [
            Expect(key, version),
            Put(key, msgspec.json.encode(new)) if new else Delete(key),
            *(Remove(*entry) for entry in was - now),
            *(Add(*entry) for entry in now - was),
        ]

    async def size(self) -> int:
        return (await self._store.count(self.index(Filter())))[0]

    async def page(self, wanted: Filter) -> tuple[list[Item], str | None]:
        until = None if wanted.until is None else stamp(wanted.until) + _PAST_IDS
        cursor = min(filter(None, (wanted.before, until)), default=None)
        found: list[Item] = []
        for _ in range(_MAX_READS):
            members = await self._store.members(
                self.index(wanted),
                after=None if wanted.since is None else stamp(wanted.since),
                before=cursor,
                limit=wanted.limit,
                reverse=True,
            )
            loaded = await self.load(map(id_of, members))
            for member in members:
                cursor = member.partition(SEPARATOR)[0]
                if (entry := loaded.get(id_of(member))) and _matches(entry[1], wanted):
                    found.append(entry[1])
                    if len(found) == wanted.limit:
                        return found, cursor
            if len(members) < wanted.limit:
                return found, None
        return found, cursor

    async def prune(self, older_than: float) -> None:
        index = self.index(Filter())
        while members := await self._store.members(index, before=stamp(older_than), limit=_PAGE):
            loaded = await self.load(map(id_of, members))
            changes = [
                change
                for item_id, entry in loaded.items()
                if entry[1].time <= older_than  # It may just have been seen again.
                for change in self.plan(item_id, entry, None)
            ]
            if not changes:
                return
            await self._store.commit(changes)

    def index(self, wanted: Filter) -> str:
        """A fingerprint or a handoff has so few records that other filters need no index."""
        terms: Sequence[str | None]
        exposed = "exposed" if wanted.exposed else None
        if wanted.handoff:
            terms = exposed, f"handoff={wanted.handoff}"
        elif wanted.fingerprint:
            terms = exposed, f"fingerprint={wanted.fingerprint}"
        else:
            rule, agent = wanted.rule, wanted.agent
            terms = exposed, rule and f"rule={rule}", agent and f"agent={agent}"
        return "/".join(filter(None, (self._name, *terms)))

    def _key(self, item_id: str) -> str:
        return f"{self._name}/{item_id}"

    def _entries(self, item: FindingRecord | Credential | None) -> set[tuple[str, str]]:
        return {(self.index(wanted), member) for wanted, member in _listed(item)}


def _listed(item: FindingRecord | Credential | None) -> list[tuple[Filter, str]]:
    """Each filter whose index lists the item, with its member there."""
    if item is None:
        return []
    exposures = {False, item.exposed}
    combinations = product((None, *item.rules), (None, *item.agents), exposures)
    filters = [Filter(*each) for each in combinations]
    if isinstance(item, FindingRecord):
        filters += [Filter(exposed=it, fingerprint=item.fingerprint) for it in exposures]
        filters += [Filter(exposed=it, handoff=item.handoff) for it in exposures]
    # The first word is a page's cursor, and the last is the id.
    member = f"{stamp(item.time)}{item.id[:15]}{SEPARATOR}{item.id}"
    return [(each, member) for each in filters]


def _matches(item: Item, wanted: Filter) -> bool:
    return (
        wanted.rule in (None, *item.rules)
        and wanted.agent in (None, *item.agents)
        and wanted.exposed in (None, item.exposed)
        and wanted.fingerprint in (None, item.fingerprint)
    )
