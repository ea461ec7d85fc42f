"""What the core reports of its work. This one only counts; telemetry overrides what it wants.

Nothing here carries text. Changes of state are reported by `HandoffRepository.after_commit`.
"""

import logging
import time
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from handoff_filters.messages import ScanObserver
from handoff_gateway.core.direction import Direction

A = TypeVar("A")
B = TypeVar("B")
R = TypeVar("R")

TIME_ONE_IN = 31  # Odd, so that the sample does not keep falling on one of 2**n streams.

_UNSCANNED = {
    "binary": "content that is not text",
    "opaque": "media, signatures or cursors",
    "login": "a login between the client and the upstream",
    "address": "an address that the client follows",
    "signed": "signed thinking, on its way back to its provider",
    "unreadable": "content that could not be scanned, since the relay only observes",
    "scan": "all of this direction, as `scan` says",
    "pass_paths": "a field that `pass_paths` names",
    "pass_urls": "a call that `pass_urls` names",
}

logger = logging.getLogger("handoff_gateway")


class Place(NamedTuple):
    """An upstream or a room."""

    kind: str
    name: str


class UnscannedLog(ScanObserver):
    """Logs what passes unscanned in one place: the first of each kind, and the totals."""

    def __init__(self, place: str) -> None:
        super().__init__()
        self._place = place

    def passed(self, kind: str, size: int) -> None:
        if size and kind not in self.unscanned:
            message = "%s: passed unscanned: %s (%s; the rest is only counted)"
            logger.info(message, self._place, _UNSCANNED.get(kind, kind), kind)
        super().passed(kind, size)

    def log_unscanned(self) -> None:
        if self.unscanned:
            kinds = ", ".join(f"{size} {kind}" for kind, size in self.unscanned.most_common())
            message = "%s: in all, passed %d bytes unscanned: %s"
            logger.info(message, self._place, self.unscanned_bytes, kinds)


class Observer(UnscannedLog):
    """Hears of all scanning in handoffs, on the board and in rooms, and of how long things take."""

    def __init__(self) -> None:
        super().__init__("rooms")  # Nothing passes unscanned in a handoff or on the board.
        self.chunks = 0

    def first_token(self, handoff_id: str, direction: Direction) -> None:
        pass

    def held(self, seconds: float) -> None:
        """The scanner has released, or redacted, text that it held for this long."""

    def relayed(self, seconds: float) -> None:
        """From a frame's arrival to its hand-over to the readers' sockets, for a sample."""

    def timed(self, scan: Callable[[A, B], R]) -> Callable[[A, B], R]:
        """A relayed stream's `scan`, with a sample of its calls reported to `relayed`."""
        untimed = 1  # The first call also sets the stream up.

        def sampling(first: A, second: B) -> R:
            nonlocal untimed
            if untimed:
                untimed -= 1
                return scan(first, second)
            untimed, started = TIME_ONE_IN - 1, time.perf_counter()
            result = scan(first, second)
            self.relayed(time.perf_counter() - started)
            return result

        return sampling

    def called(self, place: Place) -> None:
        """A call to an upstream has begun, or a room has been sent a message."""

    def answered(self, place: Place, seconds: float) -> None:
        pass

    def failed(self, place: Place) -> None:
        pass

    def committed(self, seconds: float) -> None:
        pass
