"""What the gateway asks of a store. A store keeps three kinds of thing and knows no rules.

- A *record* is bytes under a key, with a version for compare-and-swap.
- An *index* is a set of strings in code-point order. Queues, deadlines and listings are indexes:
  to claim a task or fire a deadline is to read the first member and swap the record it names.
- A *log* is bytes at rising positions, appended by the one writer it is assigned to.

The three have separate namespaces. Names and members never hold NUL. A call that returns has
been made durable, and every later call, from any node, sees its effect.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol, TypeAlias

from msgspec import Struct


class StoreError(Exception):
    """The store cannot be opened. The message is one line that is fit for an operator."""


class Locked(StoreError):
    """Another process has the data directory open."""


class Unavailable(Exception):
    """The store failed or did not answer in time. A write may or may not have been applied."""


class Conflict(Exception):
    """A record was not at its expected version. Nothing was changed."""


class Full(Exception):
    """An index was at its limit. Nothing was changed."""

    def __init__(self, index: str) -> None:
        super().__init__(index)
        self.index = index


class Record(NamedTuple):
    """The bytes under a key, and how many times they have been written."""

    version: int
    data: bytes


class LogEntry(NamedTuple):
    """Bytes at a position in a log."""

    position: int
    data: bytes


class Expect(Struct, frozen=True):
    """Go ahead only if the record is at `version` before the commit; 0 means absent."""

    key: str
    version: int


class Put(Struct, frozen=True):
    """Write a record. Its version rises by one, from 1."""

    key: str
    data: bytes


class Delete(Struct, frozen=True):
    """Remove a record, if there is one."""

    key: str


class Add(Struct, frozen=True):
    """Add a member, unless it is new and the index had `limit` members before the commit."""

    index: str
    member: str
    limit: int | None = None


class Remove(Struct, frozen=True):
    """Take a member out of an index, if it is there."""

    index: str
    member: str


class Assign(Struct, frozen=True):
    """From now on only `writer` may append to the log."""

    log: str
    writer: str


class Append(Struct, frozen=True):
    """Add an entry to a log, provided that `writer` is the log's.

    As one of a commit's changes, it gives no notice, and is not reported if it is left out.
    """

    log: str
    writer: str
    position: int
    data: bytes


class Rewrite(Struct, frozen=True):
    """Replace all of a log's entries, erasing the old bytes as far as the store is able to.

    The log is left with no writer. Without entries, nothing of it remains.
    """

    log: str
    entries: Sequence[LogEntry] = ()


class Erase(Struct, frozen=True):
    """Erase the bytes that this commit replaces, as far as the store is able to."""


class Notify(Struct, frozen=True):
    """Tell every node's listener, this one's too, once the commit is durable."""

    topic: str
    payload: bytes = b""


Change: TypeAlias = (
    Expect | Put | Delete | Add | Remove | Assign | Append | Rewrite | Erase | Notify
)
Listener: TypeAlias = Callable[[str, bytes], None]

# Heard when notices may have been lost, such as after a reconnect.
RESYNC = "resync"


class Store(Protocol):
    """Every call may raise `Unavailable`, and none waits without a bound.

    A cancelled write is still applied whole or not at all.
    """

    @property
    def shared(self) -> bool:
        """Whether other gateways may be using the store too."""

    async def get(self, *keys: str) -> list[Record | None]: ...

    async def commit(self, changes: Sequence[Change]) -> None:
        """Apply all of the changes, in order, or raise `Conflict` or `Full` and apply none."""

    async def members(
        self,
        index: str,
        *,
        after: str | None = None,
        before: str | None = None,
        limit: int,
        reverse: bool = False,
    ) -> list[str]:
        """The first members strictly between the bounds; with `reverse`, the last, last first."""

    async def count(self, *indexes: str) -> list[int]:
        """The size of each index, in constant time."""

    async def append(self, appends: Sequence[Append]) -> set[str]:
        """Add one entry to each of several logs; return those that have another writer, or none.

        A position at or below the log's last is ignored, which makes a retry harmless. Other
        nodes hear the name of each log that grew as a topic.
        """

    async def read(self, log: str, after: int, limit: int) -> list[LogEntry]:
        """The first entries whose position is above `after`."""

    def listen(self, listener: Listener) -> None:
        """Set the one listener, which is called on the event loop with a topic and a payload.

        Notices from one node arrive in order, but may be lost: they are hints to read again.
        """

    async def publish(self, topic: str, payload: bytes = b"") -> None:
        """Send a notice that belongs to no commit, as `Notify` does. Nothing is stored."""

    async def close(self) -> None: ...
