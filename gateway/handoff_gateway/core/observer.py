"""What the core reports of its work. This one only counts; telemetry overrides what it wants.

Nothing here carries text. Changes of state are reported by `HandoffRepository.after_commit`.
"""

from handoff_filters.messages import ScanObserver
from handoff_gateway.core.direction import Direction


class Observer(ScanObserver):
    """Hears of all scanning in handoffs, on the board and in rooms, and of how long things take."""

    def __init__(self) -> None:
        super().__init__()
        self.chunks = 0

    def first_token(self, handoff_id: str, direction: Direction) -> None:
        pass

    def held(self, seconds: float) -> None:
        """The scanner has released, or redacted, text that it held for this long."""

    def relayed(self, seconds: float) -> None:
        """From a frame's arrival to its hand-over to the readers' sockets, for a sample."""

    def committed(self, seconds: float) -> None:
        pass
