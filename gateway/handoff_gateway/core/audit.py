"""Who did what, and when. A record names things and never holds their content."""

import random
from collections.abc import Callable
from dataclasses import dataclass

import msgspec

from handoff_gateway.core.indexes import SEPARATOR, stamp
from handoff_gateway.core.intersection import newest_in_all
from handoff_gateway.store.contract import Add, Change, Remove, Store

_ALL = "audit"
_PAGE = 500


class AuditRecord(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One action by one agent."""

    time: float
    agent: str
    action: str
    handoff: str | None = None
    key: str | None = None
    version: int | None = None
    detail: str | None = None


class AuditPage(msgspec.Struct, frozen=True):
    """Some records, newest first, and the cursor of the next page."""

    records: list[AuditRecord]
    next: str | None


@dataclass(eq=False)
class Audit:
    """The audit log. A record is stored whole, after its time, in each index that lists it."""

    _store: Store
    _clock: Callable[[], float]

    def note(
        self,
        agent: str,
        action: str,
        *,
        handoff: str | None = None,
        key: str | None = None,
        version: int | None = None,
        detail: str | None = None,
    ) -> list[Change]:
        """The changes that record an action, to be committed with it."""
        record = AuditRecord(
            time=self._clock(),
            agent=agent,
            action=action,
            handoff=handoff,
            key=key,
            version=version,
            detail=detail,
        )
        cursor = stamp(record.time) + f"{random.getrandbits(24):06x}"  # Only tells ties apart.
        member = f"{cursor}{SEPARATOR}{msgspec.json.encode(record).decode()}"
        return [Add(index, member) for index in _indexes(agent, handoff, key)]

    async def query(
        self,
        *,
        agent: str | None = None,
        handoff: str | None = None,
        key: str | None = None,
        since: float | None = None,
        until: float | None = None,
        before: str | None = None,
        limit: int = 100,
    ) -> AuditPage:
        """The newest records that match. `before` is the `next` of an earlier page."""
        everything, *narrower = _indexes(agent, handoff, key)
        members = await newest_in_all(
            self._store,
            narrower or [everything],
            after=None if since is None else stamp(since),
            before=before or (None if until is None else stamp(until + 1e-6)),
            limit=limit,
        )
        records = [*map(_parse, members)]
        more = len(members) == limit
        return AuditPage(records, members[-1].partition(SEPARATOR)[0] if more else None)

    async def prune(self, older_than: float) -> None:
        while members := await self._store.members(_ALL, before=stamp(older_than), limit=_PAGE):
            await self._store.commit(
                [
                    Remove(index, member)
                    for member, record in zip(members, map(_parse, members), strict=True)
                    for index in _indexes(record.agent, record.handoff, record.key)
                ]
            )


def _parse(member: str) -> AuditRecord:
    return msgspec.json.decode(member.partition(SEPARATOR)[2], type=AuditRecord)


def _indexes(agent: str | None, handoff: str | None, key: str | None) -> list[str]:
    """Broadest first."""
    names = (
        _ALL,
        agent and f"audit/agent/{agent}",
        handoff and f"audit/handoff/{handoff}",
        key and f"audit/key/{key}",
    )
    return list(filter(None, names))
