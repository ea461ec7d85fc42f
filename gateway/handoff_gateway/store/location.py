"""A store seen from outside: a place that can be opened, copied out of, or filled."""

from collections.abc import Callable, Iterable
from typing import Annotated, Protocol, TypeAlias

from msgspec import Meta, Struct

from handoff_gateway.store.contract import Store

# The fields below are the export format.
Name = Annotated[str, Meta(pattern=r"^[^\x00]*$")]
# Half of what either store can count to, which leaves room to go on counting.
Version = Annotated[int, Meta(ge=1, le=2**62)]
Position = Annotated[int, Meta(ge=0, le=2**62)]


class RecordItem(Struct, tag="record", frozen=True):
    """An exported record."""

    key: Name
    version: Version
    data: bytes


class MemberItem(Struct, tag="member", frozen=True):
    """An exported member of an index."""

    index: Name
    member: Name


class WriterItem(Struct, tag="writer", frozen=True):
    """The exported name of the writer that may append to a log."""

    log: Name
    writer: Name


class EntryItem(Struct, tag="entry", frozen=True):
    """The entries of one log come in order of position."""

    log: Name
    position: Position
    data: bytes


Item: TypeAlias = RecordItem | MemberItem | WriterItem | EntryItem


class Location(Protocol):
    """Every call may raise `StoreError`."""

    async def open(self) -> Store:
        """Open the store, making it if there is none."""

    async def dump(self, write: Callable[[Item], None]) -> None:
        """Write out everything, as it was at one moment. Changes nothing."""

    async def load(self, items: Iterable[Item]) -> None:
        """Fill an empty store. A gateway never opens a store that holds only some of `items`."""
