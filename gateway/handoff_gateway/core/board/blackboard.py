"""The blackboard: versioned JSON under keys, scanned on the way in and audited both ways.

A key has a *head* record, which lists its versions and is what compare-and-set swaps, and one
record per version. A deleted key keeps its head for a while, so that a version is not reused.
A handoff names its entries by version, so their heads stay for as long as it does.
"""

import re
import secrets
from collections import Counter
from collections.abc import AsyncIterator, Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec

from handoff_gateway.config import Retention
from handoff_gateway.core import indexes
from handoff_gateway.core.audit import Audit
from handoff_gateway.core.board.permissions import Grant, Permissions, literal_prefix, matches_any
from handoff_gateway.core.findings.records import Origin
from handoff_gateway.core.indexes import PAST_SEPARATOR, SEPARATOR, stamp
from handoff_gateway.core.quotas import Charge
from handoff_gateway.core.retry import retry_on_conflict
from handoff_gateway.core.scheduler import SENDER
from handoff_gateway.core.value_scanner import ScannedJson, ValueScanner
from handoff_gateway.protocol import events, names, requests
from handoff_gateway.protocol.codec import encode
from handoff_gateway.protocol.errors import Code, GatewayError
from handoff_gateway.store.contract import Add, Change, Delete, Expect, Notify, Put, Remove, Store

_EXPIRIES = "expiries"
_PAGE = 256
_POSITION = re.compile(r"[0-9]{1,9}")
_LAST_CHARACTER = "\U0010ffff"


class Head(msgspec.Struct, frozen=True, omit_defaults=True):
    last: int = 0
    versions: list[events.Version] = []  # Oldest first; empty once the key is deleted.
    expires_at: float | None = None
    is_pinned: bool = False  # A handoff names one of its versions.


class PlannedEntry(NamedTuple):
    """A handoff's new entry, and the changes that write it."""

    suffix: str  # Added to the key that was asked for, if that is taken.
    version: int
    changes: list[Change]


@dataclass(eq=False)
class Board:
    """Reads, writes, lists and expires entries."""

    _store: Store
    _value_scanner: ValueScanner
    _permissions: Permissions
    _audit: Audit
    _retention: Retention
    _clock: Callable[[], float]

    async def handle(self, agent: str, request: requests.BoardRequest) -> events.Answer:
        match request:
            case requests.Get():
                return await self.get(agent, request)
            case requests.Put():
                return await self.put(agent, request)
            case requests.Delete():
                return await self.delete(agent, request)
            case requests.History():
                return await self.history(agent, request)
            case requests.ListKeys():
                return await self.list_keys(agent, request)

    async def get(self, agent: str, request: requests.Get) -> events.Entry:
        """The entry's `value` is `msgspec.Raw` JSON, unless fields were selected."""
        key = request.key
        grant = await self._check_read(agent, key)
        entry = await self.read(key, request.version or grant.version, SENDER.get().charge)
        if entry is None or not grant.covers(entry.version):
            raise _not_found()
        if request.field is not None:
            value = _select(msgspec.json.decode(entry.value), request.field)
            entry = msgspec.structs.replace(entry, value=value)
        await self._store.commit(
            self._audit.note(agent, "read", key=key, version=entry.version, handoff=grant.handoff)
        )
        return entry

    async def read(
        self, key: str, version: int | None = None, charge: Charge | None = None
    ) -> events.Entry | None:
        """For the gateway's own use: no access check and no audit record."""

        async def attempt() -> events.Entry | None:
            _, head = await self._head(key)
            versions = self._current(head)
            wanted = [each for each in versions if version in (None, each.version)]
            if not wanted:
                return None
            about = wanted[-1]
            if charge:
                charge.set(charge.fitted(about.size))
            (record,) = await self._store.get(_value_key(key, about.version))
            if record is None:
                return None
            return events.Entry(
                key=key,
                version=about.version,
                value=msgspec.Raw(record.data),
                author=about.author,
                time=about.time,
                expires_at=head.expires_at,
            )

        # A write between the two reads may have pushed the version out.
        return await attempt() or await attempt()

    async def put(self, agent: str, request: requests.Put) -> events.Written:
        self._check_write(agent, request.key)
        # The key's last part is the value's context, as an object's key would be.
        label = request.key.rpartition("/")[2]
        if isinstance(request.value, str):
            scanned = await self._value_scanner.scan({label: request.value})
            value = ScannedJson(encode(*scanned.value.values()))
        else:
            scanned = await self._value_scanner.scan(request.value)
            value = scanned.json
        if scanned.findings:  # The key may repeat a value.
            key = scanned.scanner.fork().redact(request.key)
            await self._value_scanner.record(Origin("board", "value", agent, key), scanned)

        async def attempt() -> int:
            version, changes = await self.plan_write(
                request.key, value, agent, if_version=request.if_version, ttl_s=request.ttl_s
            )
            await self._store.commit(changes)
            return version

        counts = Counter(finding.rule for finding in scanned.findings)
        redacted = [events.Redaction(rule, count) for rule, count in counts.items()]
        version = await retry_on_conflict(attempt, lock=f"board/{request.key}")
        return events.Written(key=request.key, version=version, redacted=redacted)

    async def plan_write(
        self,
        key: str,
        value: ScannedJson,
        author: str,
        *,
        handoff: str | None = None,
        if_version: int | None = None,
        ttl_s: float | None = None,
    ) -> tuple[int, list[Change]]:
        """A new version's number, and the changes that write it, to commit with others."""
        stored, head = await self._head(key)
        self._check_version(head, if_version)
        return self._plan_version(key, stored, head, value, author, handoff, ttl_s)

    async def plan_entry(
        self,
        key: str,
        value: ScannedJson,
        author: str,
        handoff: str,
        suffix: str = "",
        *,
        is_retry: bool,
    ) -> PlannedEntry:
        """Plan an entry of a handoff's own, beside the key if another entry has it.

        The key is nearly always unused, so only a retry looks. The first try would meet a conflict.
        """
        stored, head = await self._head(key + suffix) if is_retry else (0, Head())
        while self._current(head):
            suffix = _new_suffix()
            stored, head = await self._head(key + suffix)
        planned = self._plan_version(key + suffix, stored, head, value, author, handoff, None)
        return PlannedEntry(suffix, *planned)

    async def free_suffix(self, key: str) -> str:
        return _new_suffix() if await self.versions(key) else ""

    async def versions(self, key: str) -> list[events.Version]:
        return self._current((await self._head(key))[1])

    async def plan_pin(self, key: str) -> tuple[events.Version | None, list[Change]]:
        """The latest version, and the changes that keep its number from being used again."""
        stored, head = await self._head(key)
        if not (versions := self._current(head)):
            return None, []
        pinned = encode(msgspec.structs.replace(head, is_pinned=True))
        return versions[-1], [Expect(_head_key(key), stored), Put(_head_key(key), pinned)]

    def _plan_version(
        self,
        key: str,
        stored: int,
        head: Head,
        value: ScannedJson,
        author: str,
        handoff: str | None,
        ttl_s: float | None,
    ) -> tuple[int, list[Change]]:
        now = self._clock()
        about = events.Version(
            key=key, version=head.last + 1, author=author, time=now, size=len(value)
        )
        kept = [*self._current(head), about][-self._retention.versions :]
        expires_at = None if ttl_s is None else now + ttl_s
        new = Head(about.version, kept, expires_at, head.is_pinned or handoff is not None)
        return about.version, [
            *_replace_head(key, stored, head, new),
            Put(_value_key(key, about.version), value),
            *self._audit.note(author, "write", key=key, version=about.version, handoff=handoff),
        ]

    async def plan_revision(self, key: str, values: Mapping[int, ScannedJson]) -> list[Change]:
        """The changes that replace the values of some versions, which keep their numbers."""
        stored, head = await self._head(key)
        changes: list[Change] = []
        versions = []
        for about in head.versions:
            if (value := values.get(about.version)) is not None:
                changes.append(Put(_value_key(key, about.version), value))
            versions.append(msgspec.structs.replace(about, size=len(value)) if value else about)
        new = encode(msgspec.structs.replace(head, versions=versions))
        return changes and [Expect(_head_key(key), stored), Put(_head_key(key), new), *changes]

    async def plan_purge(
        self, key: str, version: int | None = None, author: str | None = None
    ) -> list[Change]:
        """The changes that unpin a key, and remove one version or all of one author's."""
        stored, head = await self._head(key)
        if not stored:
            return []
        kept = [it for it in head.versions if it.version != version and it.author != author]
        if not kept:
            return _replace_head(key, stored, head, None)
        changes = _replace_head(key, stored, head, Head(head.last, kept, head.expires_at))
        return [change for change in changes if not isinstance(change, Notify)]

    async def delete(self, agent: str, request: requests.Delete) -> events.Deleted:
        key = request.key
        self._check_write(agent, key)

        async def attempt() -> None:
            stored, head = await self._head(key)
            if not self._current(head):
                raise _not_found()
            self._check_version(head, request.if_version)
            await self._store.commit(
                _replace_head(key, stored, head, self._tombstone(head))
                + self._audit.note(agent, "delete", key=key, version=head.last)
            )

        await retry_on_conflict(attempt, lock=f"board/{key}")
        return events.Deleted(key=key)

    async def history(self, agent: str, request: requests.History) -> events.Versions:
        key = request.key
        grant = await self._check_read(agent, key)
        if not (versions := [it for it in await self.versions(key) if grant.covers(it.version)]):
            raise _not_found()
        await self._store.commit(self._audit.note(agent, "history", key=key, handoff=grant.handoff))
        return events.Versions(key=key, versions=versions)

    async def list_keys(self, agent: str, request: requests.ListKeys) -> events.Page:
        prefix = self._value_scanner.check("the prefix", request.prefix, names.KEY_PREFIX)
        if request.after is not None:
            self._value_scanner.check("`after`", request.after, names.KEY)
        # Each source of access is a range of some index, so a page never walks others' keys.
        found: set[str] = set()
        sources = [self._matching(glob, request) for glob in self._permissions.globs(agent)]
        for source in [*sources, self._handed(agent, request)]:
            own: set[str] = set()
            async for key in source:
                own.add(key)
                if len(own) > request.limit:
                    break
            found |= own
        keys = sorted(found)[: request.limit]
        records = await self._store.get(*map(_head_key, keys)) if keys else []
        entries = []
        for key, record in zip(keys, records, strict=True):
            if record and (grant := await self._permissions.to_read(agent, key)):
                versions = self._current(_decode_head(record.data))
                entries += [each for each in versions if grant.covers(each.version)][-1:]
        await self._store.commit(self._audit.note(agent, "list", detail=prefix))
        return events.Page(
            entries=entries,
            next=keys[-1] if len(found) > len(keys) else None,
        )

    async def expire(self) -> None:
        async def expire_key(key: str) -> None:
            stored, head = await self._head(key)
            if head.expires_at is not None and head.expires_at <= self._clock():
                new = self._tombstone(head) if head.versions else None
                await self._store.commit(_replace_head(key, stored, head, new))

        before = stamp(self._clock())
        while members := await self._store.members(_EXPIRIES, before=before, limit=_PAGE):
            for member in members:
                await retry_on_conflict(expire_key, indexes.id_of(member))

    async def _matching(self, glob: str, request: requests.ListKeys) -> AsyncIterator[str]:
        shorter, prefix = sorted([literal_prefix(glob), request.prefix], key=len)
        if prefix.startswith(shorter):
            async for key in self._walk(indexes.KEYS, prefix, request.after):
                if matches_any(key, [glob]):
                    yield key

    async def _handed(self, agent: str, request: requests.ListKeys) -> AsyncIterator[str]:
        after = request.after and request.after + PAST_SEPARATOR
        async for member in self._walk(indexes.grants(agent), request.prefix, after):
            yield member.partition(SEPARATOR)[0]

    async def _walk(self, index: str, prefix: str, after: str | None) -> AsyncIterator[str]:
        if prefix:
            just_before = prefix[:-1] + chr(ord(prefix[-1]) - 1) + _LAST_CHARACTER
            after = max(after or "", just_before)
        before = prefix + _LAST_CHARACTER
        while members := await self._store.members(index, after=after, before=before, limit=_PAGE):
            for member in members:
                yield member
            after = members[-1]

    async def _head(self, key: str) -> tuple[int, Head]:
        (record,) = await self._store.get(_head_key(key))
        return (record.version, _decode_head(record.data)) if record else (0, Head())

    def _current(self, head: Head) -> list[events.Version]:
        expired = head.expires_at is not None and head.expires_at <= self._clock()
        return [] if expired else head.versions

    def _tombstone(self, head: Head) -> Head:
        if head.is_pinned:
            return Head(head.last, is_pinned=True)
        return Head(head.last, [], self._clock() + self._retention.handoffs_s)

    def _check_version(self, head: Head, expected: int | None) -> None:
        current = head.versions[-1].version if self._current(head) else 0
        if expected not in (None, current):
            found = f"is at version {current}" if current else "does not exist"
            raise GatewayError(Code.VERSION_CONFLICT, f"the key {found}; read it and try again")

    async def _check_read(self, agent: str, key: str) -> Grant:
        self._value_scanner.check("the key", key, names.KEY)
        if grant := await self._permissions.to_read(agent, key):
            return grant
        await self._store.commit(self._audit.note(agent, "read_denied", key=key))
        raise GatewayError(Code.FORBIDDEN, "this key is not yours, and was not handed to you")

    def _check_write(self, agent: str, key: str) -> None:
        self._value_scanner.check("the key", key, names.KEY)
        if not self._permissions.may_write(agent, key):
            raise GatewayError(
                Code.FORBIDDEN, f"write under output/{agent}/, or ask the operator for a grant"
            )


_decode_head = msgspec.json.Decoder(Head).decode


def _head_key(key: str) -> str:
    return f"board/{key}"


def _value_key(key: str, version: int) -> str:
    return f"value/{key}{SEPARATOR}{version}"


def _new_suffix() -> str:
    return f"/~{secrets.token_hex(4)}"


def _not_found() -> GatewayError:
    return GatewayError(Code.NOT_FOUND, "there is no such key, or no such version of it")


def _replace_head(key: str, stored: int, old: Head, new: Head | None) -> list[Change]:
    kept = {each.version for each in new.versions} if new else set()
    changes: list[Change] = [
        Expect(_head_key(key), stored),
        Put(_head_key(key), encode(new)) if new else Delete(_head_key(key)),
        Add(indexes.KEYS, key) if kept else Remove(indexes.KEYS, key),
        *(Delete(_value_key(key, v.version)) for v in old.versions if v.version not in kept),
    ]
    if old.expires_at is not None:
        changes.append(Remove(_EXPIRIES, f"{stamp(old.expires_at)}{SEPARATOR}{key}"))
    if new and new.expires_at is not None:
        changes.append(Add(_EXPIRIES, f"{stamp(new.expires_at)}{SEPARATOR}{key}"))
    if kept or old.versions:
        change = events.Changed(key=key, version=(new or old).last, deleted=not kept)
        changes.append(Notify("board", encode(change)))
    return changes


def _select(value: Any, field: str | list[str]) -> Any:
    """One field's value, or an object of several. A field is a key or a dotted path."""
    if isinstance(field, list):
        return {each: _select(value, each) for each in field}
    if isinstance(value, dict) and field in value:
        return value[field]
    for part in field.split("."):
        if isinstance(value, dict) and part in value:
            value = value[part]
        elif isinstance(value, list) and _POSITION.fullmatch(part) and int(part) < len(value):
            value = value[int(part)]
        else:
            raise GatewayError(Code.NOT_FOUND, "the value has no such field")
    return value
