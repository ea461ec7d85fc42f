"""The two streams of a handoff. Frames say which one they mean with `reply`."""

from enum import StrEnum


class Direction(StrEnum):
    """Which way text flows. The values are part of the names of stored logs."""

    REQUEST = "request"  # From the caller to the callee.
    REPLY = "reply"

    @staticmethod
    def of(reply: bool) -> "Direction":
        return REPLY if reply else REQUEST


# A global is quicker to read than an enum's attribute, which counts once per token.
REQUEST, REPLY = Direction.REQUEST, Direction.REPLY
DIRECTIONS = REQUEST, REPLY
