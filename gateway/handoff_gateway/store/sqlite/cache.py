"""Recent records, and recent absences of one, in the memory of the only process that writes them.

A key is here only while no write to it is under way, and then with exactly what the database
holds. So it makes no difference whether a read is answered from here or from there.
"""

from collections import OrderedDict
from collections.abc import Iterable, Mapping, Sequence

from handoff_gateway.store.contract import Record

MAX_BYTES = 2 << 20
# A larger record would push out many, and is seldom read again.
MAX_RECORD_BYTES = 16 << 10
_OVERHEAD = 256


class RecordCache:
    """A write-through cache. At its bound, it forgets what was used longest ago."""

    def __init__(self) -> None:
        self._records: OrderedDict[str, Record | None] = OrderedDict()
        self.size = 0
        self._writes: dict[str, int] = {}  # How many are under way.
        self._reads: dict[str, object] = {}  # The latest under way, unless a write has begun since.

    def get(self, keys: Sequence[str]) -> list[Record | None] | None:
        """All of the records or else None, since a mix of two moments could show half a commit."""
        found = []
        for key in keys:
            if key not in self._records:
                return None
            self._records.move_to_end(key)
            found.append(self._records[key])
        return found

    def begin_read(self, keys: Iterable[str], read: object) -> None:
        for key in keys:
            if key not in self._writes:
                self._reads[key] = read

    def end_read(
        self, keys: Sequence[str], read: object, found: Sequence[Record | None] | None
    ) -> None:
        for place, key in enumerate(keys):
            if self._reads.get(key) is read:
                del self._reads[key]
                if found:
                    self._keep(key, found[place])

    def begin_write(self, keys: Iterable[str]) -> None:
        for key in keys:
            self._writes[key] = self._writes.get(key, 0) + 1
            self._reads.pop(key, None)
            self._forget(key)

    def end_write(self, keys: Iterable[str], written: Mapping[str, Record | None] | None) -> None:
        """Writes end in the order in which they began. One that failed has `written` None."""
        for key in keys:
            if others := self._writes.pop(key) - 1:
                self._writes[key] = others
            elif written:
                self._keep(key, written[key])

    def _keep(self, key: str, record: Record | None) -> None:
        self._forget(key)
        if (weight := _weigh(key, record)) <= MAX_RECORD_BYTES:
            self._records[key] = record
            self.size += weight
            while self.size > MAX_BYTES:
                self.size -= _weigh(*self._records.popitem(last=False))

    def _forget(self, key: str) -> None:
        if key in self._records:
            self.size -= _weigh(key, self._records.pop(key))


def _weigh(key: str, record: Record | None) -> int:
    return _OVERHEAD + len(key) + (len(record.data) if record else 0)
