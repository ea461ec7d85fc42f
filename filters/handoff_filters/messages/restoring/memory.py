"""What handles stand for, kept for histories that no longer show it."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

# A working day's pause. After it, the model is told to read the file again.
LIFETIME_S = 12 * 3600.0
MAX_CLIENTS = 512
MAX_CLIENT_CHARS = 2**17  # About 700 keys.
_ENTRY_COST = 128


@dataclass(eq=False, repr=False)
class Entry:
    """A value that a client sent."""

    raw: str  # As it stood in the request.
    plain: str  # Without the escapes of any JSON that it stood in.
    # Only for a value with quotes or backslashes: how it was written after each lead.
    spellings: dict[str, str] = field(default_factory=dict)
    is_restored: bool = False
    settings: tuple[str, ...] = ()  # Only for a weak value: where calls have had it.

    @property
    def size(self) -> int:
        texts = self.raw, *self.spellings, *self.spellings.values(), *self.settings
        return _ENTRY_COST + sum(map(len, texts))


class _Client:
    def __init__(self) -> None:
        # With its time of last use and its size. The least recently used comes first.
        self.entries: dict[str, tuple[Entry, float, int]] = {}
        self.size = 0

    def forget(self, handle: str) -> None:
        if handle in self.entries:
            self.size -= self.entries.pop(handle)[2]

    def trim(self, now: float) -> None:
        while self.entries:
            handle, (_, used, _) = next(iter(self.entries.items()))
            if self.size <= MAX_CLIENT_CHARS and now - used < LIFETIME_S:
                return
            self.forget(handle)


class Memory:
    """Each client's entries. At a bound, the least recently used entry or client is forgotten."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._clients: dict[str, _Client] = {}

    def put(self, owner: str, handle: str, entry: Entry) -> None:
        client = self._clients.pop(owner, _Client())
        self._clients[owner] = client
        client.forget(handle)
        client.entries[handle] = entry, self._clock(), entry.size
        client.size += entry.size
        client.trim(self._clock())
        if len(self._clients) > MAX_CLIENTS:
            del self._clients[next(iter(self._clients))]

    def get(self, owner: str, handle: str) -> Entry | None:
        kept = self._entries(owner).get(handle)
        return kept[0] if kept else None

    def restored(self, owner: str) -> list[Entry]:
        return [entry for entry, _, _ in self._entries(owner).values() if entry.is_restored]

    def _entries(self, owner: str) -> dict[str, tuple[Entry, float, int]]:
        """Expires the longest idle client's too, since that one may never come back."""
        for name in {owner, next(iter(self._clients), owner)} & self._clients.keys():
            self._clients[name].trim(self._clock())
            if not self._clients[name].entries:
                del self._clients[name]
        return self._clients[owner].entries if owner in self._clients else {}
