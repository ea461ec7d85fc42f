"""A client as the core sees it. `Peer` and `Generation` are stored in a handoff's record."""

from typing import Protocol

from msgspec import Struct

from handoff_gateway.protocol.events import Event


class Generation(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A connection's place among those that one client has made, one after another."""

    client: int
    count: int


class Peer(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """An agent on one connection. Without a node it has no socket, and so is never away."""

    agent: str
    connection: str = ""
    node: str = ""
    generation: Generation | None = None

    def is_replaced_by(self, other: "Peer | None") -> bool:
        """Whether this connection's client has given it up, and made `other` since."""
        mine, theirs = self.generation, other.generation if other else None
        return bool(mine and theirs and mine.client == theirs.client and mine.count < theirs.count)


class Outlet(Protocol):
    """Where frames for one client go: a WebSocket, an SSE response, or a test's list."""

    def send(self, event: Event, encoded: bytes | None = None) -> bool:
        """Queue a frame, perhaps `encoded` already, and say whether the client is keeping up."""

    async def drained(self) -> None:
        """Wait until the client is keeping up, or is gone."""
