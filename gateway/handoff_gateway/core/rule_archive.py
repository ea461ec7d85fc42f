"""The rule sets that were once in force, so that a replayed stream gets the one it began with.

They are kept in the store, since a replay usually follows a crash or a move to another node.
"""

import asyncio
from dataclasses import dataclass

import msgspec

from handoff_filters import Redactor
from handoff_gateway.core.retry import retry_on_conflict
from handoff_gateway.store.contract import Change, Delete, Expect, Put, Store

KEPT = 256
_VERSIONS = "rulesets"  # Oldest first.


def _key(version: str) -> str:
    return f"ruleset/{version}"


@dataclass(eq=False)
class RuleArchive:
    """Saves an operator's rules under their version, and builds a redactor from them again."""

    _store: Store

    async def save(self, redactor: Redactor) -> None:
        if (snapshot := redactor.snapshot()) is None:
            return

        async def write() -> None:
            (record,) = await self._store.get(_VERSIONS)
            versions = msgspec.json.decode(record.data) if record else []
            if versions[-1:] == [redactor.version]:
                return
            versions = [each for each in versions if each != redactor.version] + [redactor.version]
            changes: list[Change] = [
                Expect(_VERSIONS, record.version if record else 0),
                Put(_VERSIONS, msgspec.json.encode(versions[-KEPT:])),
                Put(_key(redactor.version), msgspec.json.encode(snapshot)),
                *(Delete(_key(each)) for each in versions[:-KEPT]),
            ]
            await self._store.commit(changes)

        await retry_on_conflict(write)

    async def restore(self, version: str, current: Redactor) -> Redactor:
        """`current` with that version's rules. If they are gone, as after an upgrade, `current`."""
        if version in ("", current.version):
            return current
        (record,) = await self._store.get(_key(version))
        snapshot = msgspec.json.decode(record.data) if record else None
        restored = await asyncio.to_thread(current.restored, snapshot)
        return restored if restored.version == version else current
