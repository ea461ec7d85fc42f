"""Reading and changing stored handoffs.

The stored record is the truth. A node keeps an `ActiveHandoff` for each handoff that it is dealing
with, changes the record by compare-and-swap, and reads it again whenever another node may have. So
any node can act on any handoff, and a lost notice only delays the news.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import starmap
from typing import NamedTuple
from weakref import WeakValueDictionary

import msgspec

from handoff_filters import Scanner
from handoff_gateway.core import indexes
from handoff_gateway.core.audit import Audit
from handoff_gateway.core.background import Background
from handoff_gateway.core.board.blackboard import Board
from handoff_gateway.core.bus import Bus
from handoff_gateway.core.direction import DIRECTIONS, REPLY, REQUEST, Direction
from handoff_gateway.core.handoffs import lifecycle, listings
from handoff_gateway.core.handoffs.found_values import FoundValues
from handoff_gateway.core.handoffs.record import Handoff
from handoff_gateway.core.retry import retry_on_conflict
from handoff_gateway.core.streams.log import Logs, StreamLog, log_name
from handoff_gateway.core.streams.writer import StreamWriter
from handoff_gateway.core.value_scanner import ScannedJson
from handoff_gateway.protocol import names
from handoff_gateway.protocol.codec import encode
from handoff_gateway.protocol.errors import GatewayError
from handoff_gateway.store.contract import (
    Add,
    Change,
    Delete,
    Expect,
    Notify,
    Put,
    Record,
    Remove,
    Rewrite,
    Store,
)

# The author of what no agent did. Not a valid name, so nobody can pose as it.
GATEWAY = "(gateway)"

_PAGE = 256
_decode = msgspec.json.Decoder(Handoff).decode


class Proposal(NamedTuple):
    """A handoff's next record, with what must be committed along with it."""

    handoff: Handoff
    changes: Sequence[Change] = ()
    limits: Mapping[str, int] = {}  # The most members that an index may have.


class ActiveHandoff:
    """One handoff on this node. It lasts as long as something refers to it."""

    __slots__ = (
        "__weakref__",
        "_all_logs",
        "committing",
        "found",
        "handoff",
        "known_values",
        "listed",
        "lock",
        "logs",
        "reply_needs_seq",
        "reply_secrets",
        "stale",
        "version",
        "watcher_count",
        "watchers",
        "writers",
    )

    def __init__(self, handoff: Handoff, version: int, logs: Logs) -> None:
        self.handoff = handoff
        self.version = version
        self._all_logs = logs
        self.logs = {
            each: self.log(each, handoff.turn(each)) for each in DIRECTIONS
        }  # Present turns.
        self.watcher_count = 0
        self.writers: dict[Direction, StreamWriter] = {}
        self.watchers: list[Callable[[], None]] = []
        self.known_values: dict[
            Direction, Scanner
        ] = {}  # Each direction's found and declared values.
        self.found: FoundValues | None = None
        self.reply_secrets: dict[int, Sequence[str]] = {}  # Declared by each attempt's callee.
        self.reply_needs_seq = False  # A chunk was rejected before the reply had a writer.
        self.lock = asyncio.Lock()
        self.stale = False
        self.committing = 0  # The version that this node is trying to store.
        self.listed: listings.Entries | None = None  # Those of `handoff`, if they are at hand.

    def log(self, direction: Direction, turn: int) -> StreamLog:
        return self._all_logs.get(self.handoff.id, direction, turn)

    @property
    def informed_scanners(self) -> list[Scanner]:
        """The scanners that know values which were found or declared."""
        writing = [writer.scanner for writer in self.writers.values()]
        known = [*self.known_values.values(), *([self.found.scanner] if self.found else ())]
        return [each for each in writing if each.finding_count] + known

    def align_writers(self) -> None:
        """Hand each writer to its present owner and turn, or retire it."""
        handoff = self.handoff
        for direction, log in list(self.logs.items()):
            if handoff.envelope.conversation:
                self.logs[direction] = self.log(direction, handoff.turn(direction))
            if not log.writer:
                continue
            stream, present = handoff.stream(direction), self.logs[direction]
            if stream is None or stream.scanner != log.writer:
                log.resign()
            elif present is not log and (writer := self.writers.get(direction)):
                present.assign(writer.name, 0)
                writer.next_turn(present)
        for direction, writer in list(self.writers.items()):
            stream, attempt = handoff.stream(direction), handoff.attempt
            owner = (attempt and attempt.owner) if direction is REPLY else handoff.caller
            current = stream and stream.scanner == writer.name and not stream.sealed
            if not owner or not current or handoff.verdict:
                self.retire(direction)
                continue
            if owner != writer.owner:
                writer.owner = owner
                writer.require_seq()
            writer.attempt = attempt.number if attempt and direction is REPLY else None
            writer.max_chars = attempt.max_chars if attempt and direction is REQUEST else None
            writer.earlier_size = sum(turn.size for turn in handoff.turns(direction))

    def retire(self, direction: Direction) -> None:
        writer = self.writers.pop(direction)
        writer.retire()
        if writer.scanner.finding_count:
            self.known_values[direction] = writer.scanner.fork()


@dataclass(eq=False)
class HandoffRepository:
    """Loads handoffs, and commits each change with its index entries and audit records."""

    _store: Store
    _bus: Bus
    _background: Background
    _board: Board
    _audit: Audit
    _logs: Logs

    def __post_init__(self) -> None:
        self._active: WeakValueDictionary[str, ActiveHandoff] = WeakValueDictionary()
        # Held so that their scanners and declared values outlast a dropped connection.
        self._kept: set[ActiveHandoff] = set()
        # Called on the node that commits a change, with the records before and after it.
        self.after_commit: list[Callable[[Handoff | None, Handoff], None]] = []
        # Called with each stream that was still being written when its handoff ended.
        self.after_abort: list[Callable[[ActiveHandoff, StreamWriter], None]] = []
        # Called on every node that sees a new record of a handoff with found values.
        self.after_change: list[Callable[[ActiveHandoff], None]] = []
        self._bus.on("handoff", self._on_notice)

    def cached(self, handoff_id: str) -> ActiveHandoff | None:
        return self._active.get(handoff_id)

    async def find(self, handoff_id: str) -> ActiveHandoff | None:
        if (active := self._active.get(handoff_id)) or not names.ID.fullmatch(handoff_id):
            return active
        (record,) = await self._store.get(_key(handoff_id))
        if record is None:
            return self._active.get(handoff_id)
        active = self._activate(_decode(record.data), record.version)
        # Its notices are heard from now on; one may have come and gone during the read.
        active.stale = True
        return active

    async def get(self, handoff_id: str) -> ActiveHandoff:
        if active := await self.find(handoff_id):
            return active
        raise lifecycle.unknown_id()

    async def current(self, handoff_id: str) -> ActiveHandoff:
        """The handoff, brought up to date for a decision that commits nothing."""
        active = await self.get(handoff_id)
        await self.refresh(active)
        return active

    async def find_current(self, handoff_id: str) -> ActiveHandoff | None:
        try:
            return await self.current(handoff_id)
        except GatewayError:  # There is none, or it has just been purged.
            return None

    async def each(
        self, index: str, after: str | None = None, before: str | None = None
    ) -> AsyncIterator[ActiveHandoff]:
        """The handoffs in an index, oldest first and up to date."""
        async for ids in self.pages(index, before, after):
            for handoff_id in ids:
                if active := await self.find_current(handoff_id):
                    yield active

    async def load(self, members: Sequence[str]) -> list[Handoff]:
        """The records that some members of an index name."""
        records = await self._store.get(*(_key(indexes.id_of(member)) for member in members))
        return [_decode(record.data) for record in records if record]

    async def pages(
        self, index: str, before: str | None = None, after: str | None = None
    ) -> AsyncIterator[list[str]]:
        """The ids in an index, oldest first."""
        while members := await self._store.members(index, after=after, before=before, limit=_PAGE):
            yield [indexes.id_of(member) for member in members]
            after = members[-1]

    async def refresh(self, active: ActiveHandoff) -> None:
        async with active.lock:
            await self._reread(active)

    async def refresh_all(self) -> None:
        """Make up for any notice that was lost."""
        handoffs = list(self._active.values())
        for start in range(0, len(handoffs), _PAGE):
            page = handoffs[start : start + _PAGE]
            records = await self._store.get(*(_key(active.handoff.id) for active in page))
            for active, record in zip(page, records, strict=True):
                self._adopt_record(active, record)
                for log in active.logs.values():
                    for follower in log.followers:
                        follower.poke()

    async def create(self, proposal: Proposal) -> ActiveHandoff:
        """Store a new handoff, or raise `Conflict` if its id is taken."""
        listed = await self._commit(None, 0, proposal, set())
        active = self._activate(proposal.handoff, 1)
        if active.version == 1:
            active.listed = listed
        self._announce(None, proposal.handoff)
        return active

    async def update(self, active: ActiveHandoff, decide: Callable[[Handoff], Handoff]) -> Handoff:
        async def propose(handoff: Handoff) -> Proposal:
            return Proposal(decide(handoff))

        return await self.transact(active, propose)

    def update_later(self, active: ActiveHandoff, decide: Callable[[Handoff], Handoff]) -> None:
        """Update in the background, trying again while the store is unavailable."""
        self._background.retry(lambda: self.update(active, decide))

    async def transact(
        self, active: ActiveHandoff, propose: Callable[[Handoff], Awaitable[Proposal]]
    ) -> Handoff:
        """Commit what `propose` makes of the latest record, asking again after a conflict."""

        async def attempt() -> Handoff:
            await self._reread(active)
            old, version = active.handoff, active.version
            before = active.listed or listings.entries(old)
            proposal = await propose(old)
            if proposal.handoff == old and not proposal.changes:
                return old
            active.stale = True  # Until it is known how the commit went.
            active.committing = version + 1
            try:
                listed = await self._commit(old, version, proposal, before)
            finally:
                active.committing = 0
            active.stale = False
            self._adopt(active, proposal.handoff, version + 1, listed)
            self._announce(old, proposal.handoff)
            return proposal.handoff

        async with active.lock:
            return await retry_on_conflict(attempt)

    def keep(self, active: ActiveHandoff) -> None:
        """Hold the handoff in memory for as long as it has state that the store lacks."""
        remembers = (
            active.writers or active.known_values or active.reply_secrets or active.reply_needs_seq
        )
        if (remembers or active.found) and not active.handoff.verdict:
            self._kept.add(active)
        else:
            self._kept.discard(active)

    async def relist(self, ids: Sequence[str]) -> None:
        """Add any index entries that these records imply and lack. May raise `Conflict`."""
        changes: list[Change] = []
        for handoff_id, record in zip(ids, await self._store.get(*map(_key, ids)), strict=True):
            if record:
                changes.append(Expect(_key(handoff_id), record.version))
                changes += [Add(*listing) for listing in listings.entries(_decode(record.data))]
        await self._store.commit(changes)

    async def purge(self, handoff_id: str) -> None:
        """Remove an ended handoff with its logs and the entries that it wrote."""
        (record,) = await self._store.get(_key(handoff_id))
        if record is None:
            return
        handoff = _decode(record.data)
        changes: list[Change] = [Expect(_key(handoff_id), record.version), Delete(_key(handoff_id))]
        changes += [Remove(*listing) for listing in listings.entries(handoff)]
        for key in handoff.failure_keys if handoff.failures_recorded else ():
            changes += await self._board.plan_purge(key, author=GATEWAY)
        for direction in Direction:
            for turn in range(1, handoff.turn(direction) + 1):
                changes.append(Rewrite(log_name(handoff_id, direction, turn)))
                if (stream := handoff.stream(direction, turn)) and stream.sealed:
                    own = None if stream.is_callers_entry else stream.version
                    changes += await self._board.plan_purge(handoff.pointer(direction, turn), own)
        await self._store.commit([*changes, Notify(f"handoff/{handoff_id}", b"0")])

    def _activate(self, handoff: Handoff, version: int) -> ActiveHandoff:
        if (active := self._active.get(handoff.id)) is None:
            active = self._active[handoff.id] = ActiveHandoff(handoff, version, self._logs)
        self._adopt(active, handoff, version)
        return active

    async def _reread(self, active: ActiveHandoff) -> None:
        if active.stale or self._store.shared:
            active.stale = False
            try:
                (record,) = await self._store.get(_key(active.handoff.id))
            except BaseException:
                active.stale = True
                raise
            if record is None:
                raise lifecycle.unknown_id()
            self._adopt_record(active, record)

    def _adopt_record(self, active: ActiveHandoff, record: Record | None) -> None:
        if record and record.version > active.version:
            self._adopt(active, _decode(record.data), record.version)

    def _adopt(
        self,
        active: ActiveHandoff,
        handoff: Handoff,
        version: int,
        listed: listings.Entries | None = None,
    ) -> None:
        if version > active.version:
            active.handoff, active.version, active.listed = handoff, version, listed
            writers = list(active.writers.values())
            active.align_writers()
            self.keep(active)
            if handoff.verdict:
                for writer in writers:
                    for hook in self.after_abort:
                        hook(active, writer)
            for revise in self.after_change if active.found else ():
                revise(active)
            for watcher in tuple(active.watchers):
                watcher()

    def _on_notice(self, handoff_id: str, payload: bytes) -> None:
        if active := self._active.get(handoff_id):
            if (version := int(payload)) == 0:
                del self._active[handoff_id]
            # Whoever is committing that version adopts it, or meets a conflict and reads it.
            elif version > active.version and version != active.committing:
                self._background.spawn(self._catch_up(active, version))

    async def _catch_up(self, active: ActiveHandoff, version: int) -> None:
        async with active.lock:
            if version > active.version:
                active.stale = True
                await self._reread(active)

    def _announce(self, old: Handoff | None, new: Handoff) -> None:
        for hook in self.after_commit:
            hook(old, new)

    async def _commit(
        self, old: Handoff | None, version: int, proposal: Proposal, before: listings.Entries
    ) -> listings.Entries:
        """Replace `old`, which is listed as `before`, and say how the new record is listed."""
        new, key = proposal.handoff, _key(proposal.handoff.id)
        after = listings.entries(new)
        changes: list[Change] = [
            Expect(key, version),
            Put(key, encode(new)),
            *starmap(Remove, before - after),
            *[Add(index, member, proposal.limits.get(index)) for index, member in after - before],
            *proposal.changes,
            *self._audit_notes(old, new),
            Notify(f"handoff/{new.id}", str(version + 1).encode()),
        ]
        if new.failures_recorded > (old.failures_recorded if old else 0):
            report = {"id": new.id, "summary": new.envelope.summary, "attempts": new.history()}
            usual, spare = new.failure_keys
            is_taken = any(it.author != GATEWAY for it in await self._board.versions(usual))
            _, writes = await self._board.plan_write(
                spare if is_taken else usual, ScannedJson(encode(report)), GATEWAY, handoff=new.id
            )
            changes += writes
        if waits_in := listings.offered_in(new):
            changes.append(Notify(waits_in))
        await self._store.commit(changes)
        return after

    def _audit_notes(self, old: Handoff | None, new: Handoff) -> list[Change]:
        notes: list[tuple[str, str, str | None]] = []
        if old is None:
            notes.append((new.sender, "open", f"{new.envelope.mode} to {new.envelope.to}"))
        for direction, rules in new.new_cuts(old):
            notes.append((new.author(direction), "cutover", ", ".join(rules)))
        if new.state != (old.state if old else "offered"):
            error = new.verdict and new.verdict.error
            notes.append((new.callee or new.sender, str(new.state), error.code if error else None))
        changes = []
        for agent, action, detail in notes:
            changes += self._audit.note(agent, action, handoff=new.id, detail=detail)
        return changes


def _key(handoff_id: str) -> str:
    return f"handoff/{handoff_id}"
