"""Which blackboard keys an agent may touch: its own, the config's globs, and those handed to it."""

import re
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import NamedTuple

from handoff_gateway.config import Config
from handoff_gateway.protocol.envelope import OPERATOR


def matches_any(name: str, globs: Iterable[str]) -> bool:
    return any(fnmatchcase(name, glob) for glob in globs)


def literal_prefix(glob: str) -> str:
    return re.split(r"[*?\[]", glob, maxsplit=1)[0]


class Grant(NamedTuple):
    """What an agent may read of a key."""

    handoff: str | None = None  # Through which, if it needs one.
    version: int | None = None  # The only one, if a handoff wrote it; 0 until it has.
    writer_created_at: float = 0.0  # Of that handoff.

    def covers(self, version: int) -> bool:
        return self.version in (None, version)


@dataclass(eq=False)
class Permissions:
    """Answers whether an agent may read or write a key."""

    _config: Config
    # What handoffs give an agent of a key.
    handed: Callable[[str, str], Awaitable[Grant | None]] | None = None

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

    async def to_read(self, agent: str, key: str) -> Grant | None:
        if matches_any(key, self.globs(agent)):
            return Grant()
        return await self.handed(agent, key) if self.handed else None
