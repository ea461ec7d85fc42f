"""What the core reports of its work. This one ignores it all; telemetry overrides what it wants.

Nothing here carries text. Changes of state are reported by `HandoffRepository.after_commit`.
"""

from handoff_filters import Finding
from handoff_gateway.core.direction import Direction


class Observer:
    def __init__(self) -> None:
        # Plain numbers that are read on demand, since a call per token would cost too much.
        self.chunks = 0
        self.chars = 0
        self.room_cutovers = 0

    def first_token(self, handoff_id: str, direction: Direction) -> None:
        pass

    def found(self, finding: Finding, handoff_id: str | None) -> None:
        pass

    def held(self, seconds: float) -> None:
        """The scanner has released, or redacted, text that it held for this long."""

    def relayed(self, seconds: float) -> None:
        """From a frame's arrival to its hand-over to the readers' sockets, for a sample."""

    def committed(self, seconds: float) -> None:
        pass
