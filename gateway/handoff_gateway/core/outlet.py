"""Where frames for one client go: a WebSocket, an SSE response, or a test's list."""

from typing import Protocol

from handoff_gateway.protocol.events import Event


class Outlet(Protocol):
    def send(self, event: Event) -> bool:
        """Queue a frame without waiting, and say whether the client is keeping up."""

    async def drained(self) -> None:
        """Wait until the client is keeping up, or is gone."""
