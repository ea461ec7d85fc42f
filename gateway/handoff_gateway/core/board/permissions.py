"""Which blackboard keys an agent may touch: its own, the config's globs, and those handed to it."""

import re
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase

from handoff_gateway.config import Config
from handoff_gateway.core import indexes
from handoff_gateway.core.indexes import PAST_SEPARATOR, SEPARATOR
from handoff_gateway.protocol.envelope import OPERATOR
from handoff_gateway.store.contract import Store


def matches_any(name: str, globs: Iterable[str]) -> bool:
    return any(fnmatchcase(name, glob) for glob in globs)


def literal_prefix(glob: str) -> str:
    return re.split(r"[*?\[]", glob, maxsplit=1)[0]


@dataclass(eq=False)
class Permissions:
    """Answers whether an agent may read or write a key."""

    _config: Config
    _store: Store
    # For the grants that no index lists: the id of the handoff that gives an agent a key.
    giver_of: Callable[[str, str], Awaitable[str | None]] | None = None

    def globs(self, agent: str, *, write: bool = False) -> list[str]:
        if agent == OPERATOR:
            return ["*"]
        rooms = {} if write else self._config.rooms
        return [
            f"output/{agent}/*",
            *(f"rooms/{name}/*" for name, room in rooms.items() if room.admits(agent)),
            *(
                glob.replace("{agent}", agent)
                for pattern, grants in self._config.agents.items()
                if fnmatchcase(agent, pattern)
                for glob in (grants.write if write else grants.read)
            ),
        ]

    def may_write(self, agent: str, key: str) -> bool:
        return matches_any(key, self.globs(agent, write=True))

    async def handed_by(self, agent: str, key: str) -> str | None:
        """The id of a handoff that gave `agent` this key."""
        members = await self._store.members(
            indexes.grants(agent), after=key + SEPARATOR, before=key + PAST_SEPARATOR, limit=1
        )
        if members:
            return indexes.id_of(members[0])
        return await self.giver_of(agent, key) if self.giver_of else None

    async def may_read(self, agent: str, key: str) -> bool:
        return matches_any(key, self.globs(agent)) or bool(await self.handed_by(agent, key))
