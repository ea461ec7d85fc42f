"""Which versions of a blackboard key an agent has been handed.

A handoff gives its readers the version that it wrote, and no other under the same key. Its `keys`
give what its caller could read: every version, or only the one that a handoff gave the caller.
"""

from collections.abc import AsyncIterator
from dataclasses import dataclass

from handoff_gateway.core import indexes
from handoff_gateway.core.board.permissions import Grant
from handoff_gateway.core.direction import Direction
from handoff_gateway.core.handoffs import listings
from handoff_gateway.core.handoffs.record import Handoff
from handoff_gateway.core.handoffs.repository import HandoffRepository


@dataclass(eq=False)
class Grants:
    """Works a grant out from the handoffs that name the key."""

    _repository: HandoffRepository

    async def find(self, agent: str, key: str) -> Grant | None:
        """The widest grant that the agent has."""
        writer, found = await self._writer_of(key), None
        if writer and listings.shows(writer, agent, key):
            found = Grant(writer.id, _version_at(writer, key), writer.created_at)
        async for handoff in self._naming(agent, key):
            if key not in handoff.limited_keys:
                return Grant(handoff.id)
            if writer and handoff.limited_keys[key] == writer.created_at:
                found = found or Grant(handoff.id, _version_at(writer, key), writer.created_at)
        return found

    async def _writer_of(self, key: str) -> Handoff | None:
        """The handoff after which the key is named, whether or not it wrote it."""
        parts = key.split("/")
        if len(parts) < 3 or parts[0] != "output":
            return None
        active = await self._repository.find_current(parts[2])
        return active.handoff if active else None

    async def _naming(self, agent: str, key: str) -> AsyncIterator[Handoff]:
        """The handoffs whose `keys` give this one to the agent."""
        bounds = {"after": key + indexes.SEPARATOR, "before": key + indexes.PAST_SEPARATOR}
        async for active in self._repository.each(indexes.grants(agent), **bounds):
            if (agent, key) in listings.named_keys(active.handoff):
                yield active.handoff


def _version_at(handoff: Handoff, key: str) -> int:
    for direction in Direction:
        for number, turn in enumerate(handoff.turns(direction), 1):
            if not turn.in_review and key == handoff.pointer(direction, number):
                return turn.version
    return 0
