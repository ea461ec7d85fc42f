"""Messages that wait, in order, behind an undecided one."""

from collections import deque
from collections.abc import Callable, Iterable
from time import monotonic
from typing import Generic, TypeVar

from handoff_filters.messages.joining.joiner import Draft

T = TypeVar("T")

# Past this many messages, or `max_event_bytes` of them, the oldest is due at once.
MAX_WAITING = 4096
# A shorter timeout would mean none to some callers.
_LEAST_WAIT_S = 0.001


class Backlog(Generic[T]):
    """One direction's output. An item is ready to send, or is a draft of one."""

    def __init__(self, finish: Callable[[Draft[T]], bytes], max_bytes: int) -> None:
        self._finish, self._max_bytes = finish, max_bytes
        self.items: deque[tuple[T | Draft[T], int]] = deque()
        self._bytes = 0

    @property
    def wait_s(self) -> float | None:
        """How long until `release` must be called, if nothing more arrives."""
        if self.items and isinstance(first := self.items[0][0], Draft):
            return max(first.due - monotonic(), _LEAST_WAIT_S)
        return _LEAST_WAIT_S if self.items else None

    def add(self, items: Iterable[tuple[T | Draft[T], int]]) -> None:
        """Queue items, each with its size."""
        for item in items:
            self.items.append(item)
            self._bytes += item[1]

    def release(self, out: list[T], *, everything: bool = False) -> None:
        """Append the items that are ready or due. May raise StreamAborted."""
        items, now = self.items, monotonic()
        while items:
            item, size = items[0]
            if isinstance(item, Draft):
                is_full = len(items) > MAX_WAITING or self._bytes > self._max_bytes
                is_due = everything or is_full or item.due <= now + _LEAST_WAIT_S
                if not (is_due or item.is_ready):
                    return
                out.append(item.frame(self._finish(item)))
            else:
                out.append(item)
            items.popleft()
            self._bytes -= size
