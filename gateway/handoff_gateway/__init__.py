"""Stream tokens between AI agents, with credentials redacted mid-stream.

The names here are the SDK. `sync` and `integrations` are public too; every other module is private.
"""

from typing import TYPE_CHECKING

__version__ = "0.1.0"

__all__ = [  # noqa: F405
    "Agent",
    "Cancelled",
    "ChannelEnd",
    "Contract",
    "Cutover",
    "End",
    "Failed",
    "GatewayError",
    "Handoff",
    "HandoffError",
    "Message",
    "Refusal",
    "Refused",
    "Room",
    "Subtask",
    "SubtaskResult",
    "Task",
    "Text",
    "TimedOut",
    "Tool",
    "Unreachable",
    "connect",
]

if TYPE_CHECKING:
    from handoff_gateway.client import *  # noqa: F403
else:

    def __getattr__(name: str) -> object:
        # On first use, so that `handoff-gateway redact` starts without asyncio and websockets.
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from handoff_gateway import client

        return getattr(client, name)
