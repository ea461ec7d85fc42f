"""Copy a whole store to a file and back, one item at a time.

The file is JSON Lines: a header, the items, and a trailer with their counts and a checksum. Items
come by kind and then by name, so equal stores give equal files and a repeat is easy to find.

Both directions block on their file, so they are for a command and not for a gateway's event loop.
"""

# ruff: noqa: ASYNC240

import os
import tempfile
from collections.abc import Iterator
from hashlib import sha256
from pathlib import Path
from typing import IO

import msgspec
from msgspec import Struct, json

from handoff_gateway.store.contract import StoreError
from handoff_gateway.store.location import (
    EntryItem,
    Item,
    Location,
    MemberItem,
    RecordItem,
    WriterItem,
)

FORMAT_VERSION = 1
# Above the largest value that either store holds, in base64.
_MAX_LINE_BYTES = 3 << 29
_MAX_HEADER_BYTES = 4096


class Counts(Struct):
    records: int = 0
    members: int = 0
    writers: int = 0
    entries: int = 0


class _Header(Struct, tag="handoff-gateway-export"):
    version: int


class _Trailer(Struct, tag="end"):
    counts: Counts
    sha256: str  # Of the items' lines, without their line ends.


class _Tally:
    def __init__(self) -> None:
        self._counts = Counts()
        self._digest = sha256()
        self._last: tuple[int, str, str | int] = (0, "", "")

    def add(self, item: Item, line: bytes) -> bool:
        """Count an item, and say whether it is in its place."""
        self._digest.update(line)
        previous = self._last
        match item:
            case RecordItem():
                self._counts.records += 1
                self._last = (1, item.key, "")
            case MemberItem():
                self._counts.members += 1
                self._last = (2, item.index, item.member)
            case WriterItem():
                self._counts.writers += 1
                self._last = (3, item.log, "")
            case EntryItem():
                self._counts.entries += 1
                self._last = (4, item.log, item.position)
        return previous < self._last

    def trailer(self) -> _Trailer:
        return _Trailer(self._counts, self._digest.hexdigest())


async def export_store(source: Location, path: Path) -> Counts:
    """Write the file, for its owner alone. It appears whole, or `path` is left as it was."""
    if path.exists() and not path.is_file():
        raise StoreError(f"cannot write {path}: not a regular file")
    try:
        descriptor, partial = tempfile.mkstemp(".partial", f".{path.name}.", path.parent)
        try:
            with os.fdopen(descriptor, "wb") as file:
                counts = await _write(source, file)
                file.flush()
                os.fsync(descriptor)
            Path(partial).replace(path)
        finally:
            Path(partial).unlink(missing_ok=True)
    except OSError as error:
        raise StoreError(f"cannot write {path}: {error.strerror}") from None
    return counts


async def _write(source: Location, file: IO[bytes]) -> Counts:
    tally = _Tally()

    def write(item: Item) -> None:
        line = json.encode(item)
        tally.add(item, line)
        try:
            file.writelines((line, b"\n"))
        except OSError as error:  # Left as it is, the store would take it for its own.
            raise StoreError(f"cannot write the export: {error.strerror}") from None

    file.write(json.encode(_Header(FORMAT_VERSION)) + b"\n")
    await source.dump(write)
    file.write(json.encode(tally.trailer()) + b"\n")
    return tally.trailer().counts


async def import_store(path: Path, target: Location) -> Counts:
    """Fill an empty store. The whole file is checked before the store is touched."""
    if path.exists() and not path.is_file():
        raise StoreError(f"cannot read {path}: not a regular file")
    tally = _Tally()
    try:
        with path.open("rb") as file:
            for _ in _read(file, tally):
                pass
            file.seek(0)
            await target.load(_read(file, _Tally()))
    except OSError as error:
        raise StoreError(f"cannot read {path}: {error.strerror}") from None
    return tally.trailer().counts


def _read(file: IO[bytes], tally: _Tally) -> Iterator[Item]:
    _read_header(file)
    decoder: json.Decoder[Item | _Trailer] = json.Decoder(Item | _Trailer)
    for number, raw in enumerate(iter(lambda: file.readline(_MAX_LINE_BYTES), b""), start=2):
        line = raw.rstrip(b"\r\n")
        try:
            item = decoder.decode(line)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            fault = "damaged" if raw.endswith(b"\n") else "cut short"
            raise StoreError(f"{file.name} is {fault} at line {number}") from None
        if isinstance(item, _Trailer):
            if item != tally.trailer():
                raise StoreError(f"{file.name} is damaged: its counts or checksum do not match")
            if file.read(_MAX_HEADER_BYTES).strip():
                raise StoreError(f"{file.name} goes on after its trailer at line {number}")
            return
        if not tally.add(item, line):
            raise StoreError(f"{file.name} is damaged: line {number} is repeated or out of order")
        yield item
    raise StoreError(f"{file.name} is cut short: it has no trailer")


def _read_header(file: IO[bytes]) -> None:
    line = file.readline(_MAX_HEADER_BYTES).removeprefix(b"\xef\xbb\xbf")
    try:
        # Only in a union is the tag required.
        header = json.decode(line, type=_Header | _Trailer)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        header = None
    if not isinstance(header, _Header):
        raise StoreError(f"{file.name} is not a handoff-gateway export")
    if header.version > FORMAT_VERSION:
        raise StoreError(
            f"{file.name} has format {header.version}, newer than this gateway's"
            f" {FORMAT_VERSION}: upgrade handoff-gateway"
        )
