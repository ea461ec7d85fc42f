"""Many writes as a few statements, with the result that they would have one after another.

Each statement gives up the GIL and must win it back from the event loop, which costs more than
the statement does. So changes are collected by kind, and each kind is written at once. Whatever
depends on a collected change has it written first.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from sqlite3 import Connection

from handoff_gateway.store.contract import (
    Add,
    Append,
    Assign,
    Change,
    Conflict,
    Delete,
    Erase,
    Expect,
    Full,
    Notify,
    Put,
    Record,
    Remove,
    Rewrite,
)
from handoff_gateway.store.sqlite import tables
from handoff_gateway.store.sqlite.calls import Call


@dataclass(slots=True)
class Write(Call):
    """A commit, whose result is its records by key, or appends, whose result is those refused."""

    appends: Sequence[Append] = ()
    expected: list[Expect] = field(default_factory=list)
    records: dict[str, list[Put | Delete]] = field(default_factory=dict)
    members: dict[tuple[str, str], bool] = field(default_factory=dict)  # Whether each is to be in.
    limited: list[Add] = field(default_factory=list)
    logs: list[Assign | Append | Rewrite] = field(default_factory=list)
    notices: list[Notify] = field(default_factory=list)
    erases: bool = False

    def include(self, changes: Sequence[Change]) -> None:
        for change in changes:
            if type(change) is Add:
                self.members[change.index, change.member] = True
                if change.limit is not None:
                    self.limited.append(change)
            elif type(change) is Remove:
                self.members[change.index, change.member] = False
            elif type(change) is Notify:
                self.notices.append(change)
            elif type(change) is Expect:
                self.expected.append(change)
            elif isinstance(change, (Put, Delete)):
                self.records.setdefault(change.key, []).append(change)
            elif isinstance(change, (Assign, Append, Rewrite)):
                self.logs.append(change)
                self.erases |= isinstance(change, Rewrite) and bool(change.entries)
            elif isinstance(change, Erase):
                self.erases = True


def apply(db: Connection, writes: Sequence[Write]) -> None:
    """Give each write its result, or the error `Conflict` or `Full` and no effect."""
    transaction = _Transaction(db, writes)
    for write in writes:
        write.error = transaction.refusal(write)
        if write.appends:
            transaction.append(write)
        elif write.error is None:
            transaction.commit(write)
    transaction.flush()


class _Transaction:
    def __init__(self, db: Connection, writes: Sequence[Write]) -> None:
        self._db = db
        keys = [each.key for write in writes for each in write.expected]
        keys += [key for write in writes for key in write.records]
        self._versions = tables.versions(db, keys) if keys else {}
        limited = list({add.index for write in writes for add in write.limited})
        # No index with a limit is larger than this.
        self._most = dict(zip(limited, tables.count(db, limited), strict=True)) if limited else {}
        # Collected, and not yet written:
        self._records: dict[str, Record | None] = {}
        self._members: dict[tuple[str, str], bool] = {}
        self._appending: list[Write] = []  # Those that are to hear which were refused.
        self._appends: list[Append] = []
        self._writers: dict[str, str] = {}
        self._logs: set[str] = set()  # Those that the last two name.

    def refusal(self, write: Write) -> Conflict | Full | None:
        for expected in write.expected:
            if self._versions.get(expected.key, 0) != expected.version:
                return Conflict()
        for add in write.limited:
            if add.limit is not None and self._most[add.index] >= add.limit:
                self._flush_members()
                if not tables.has_room(self._db, add):
                    return Full(add.index)
        return None

    def commit(self, write: Write) -> None:
        written: dict[str, Record | None] = {}
        write.result = written
        for key, changes in write.records.items():
            for change in changes:
                if isinstance(change, Put):
                    version = self._versions[key] = self._versions.get(key, 0) + 1
                    written[key] = Record(version, change.data)
                else:
                    self._versions[key], written[key] = 0, None
        self._records |= written
        self._members |= write.members
        if most := self._most:
            for (index, _), is_in in write.members.items():
                if is_in and index in most:
                    most[index] += 1
        for each in write.logs:
            self._take_log(each.log)
            if isinstance(each, Assign):
                self._writers[each.log] = each.writer
            elif isinstance(each, Append):
                self._appends.append(each)
            else:
                tables.rewrite(self._db, each.log, each.entries)

    def append(self, write: Write) -> None:
        logs = {each.log for each in write.appends}
        if not self._logs.isdisjoint(logs):
            self._flush_logs()
        self._logs |= logs
        self._appending.append(write)
        self._appends += write.appends

    def flush(self) -> None:
        tables.set_records(self._db, self._records)
        self._flush_members()
        self._flush_logs()

    def _take_log(self, log: str) -> None:
        if log in self._logs:
            self._flush_logs()
        self._logs.add(log)

    def _flush_members(self) -> None:
        tables.set_members(self._db, self._members)
        self._members = {}

    def _flush_logs(self) -> None:
        tables.assign(self._db, self._writers)
        refused = tables.append(self._db, self._appends)
        for write in self._appending:
            write.result = {each.log for each in write.appends if each.log in refused}
        self._appending, self._appends, self._writers, self._logs = [], [], {}, set()
