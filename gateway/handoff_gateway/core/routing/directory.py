"""What agents say of themselves, and which of them are online on any node."""

import asyncio
from collections import Counter

import msgspec

from handoff_gateway.core import indexes
from handoff_gateway.core.background import Background
from handoff_gateway.core.findings.records import Origin
from handoff_gateway.core.retry import retry_on_conflict
from handoff_gateway.core.routing import contracts
from handoff_gateway.core.tokens import ACCOUNTS
from handoff_gateway.core.value_scanner import ValueScanner
from handoff_gateway.protocol import names
from handoff_gateway.protocol.codec import convert
from handoff_gateway.protocol.envelope import OPERATOR, AgentInfo, Contract, Profile
from handoff_gateway.protocol.errors import Code, GatewayError
from handoff_gateway.store.contract import Add, Change, Expect, Put, Remove, Store

_PROFILES = "profiles"
_ONLINE = "online"
_MAX_LISTED = 20_000
_MAX_PROFILE_BYTES = 64 * 1024


class Directory:
    """Agents' profiles, contracts, load and presence."""

    def __init__(
        self, store: Store, value_scanner: ValueScanner, background: Background, node: str
    ) -> None:
        self._store = store
        self._value_scanner = value_scanner
        self._background = background
        self._node = node
        self.connections: Counter[str] = Counter()
        self._unannounced: set[str] = set()
        self._announcing: asyncio.Task[None] | None = None

    async def register(self, agent: str, profile: Profile) -> None:
        fields = {name: getattr(profile, name) for name in Profile.__struct_fields__}
        scanned = await self._value_scanner.scan(fields)
        await self._value_scanner.record(Origin("board", "profile", agent, "directory"), scanned)
        if len(scanned.json) > _MAX_PROFILE_BYTES:
            message = f"a registration holds up to {_MAX_PROFILE_BYTES} bytes"
            raise GatewayError(Code.FRAME_TOO_LARGE, message)
        for capability in profile.capabilities:
            self._value_scanner.check("a capability", capability, names.LABEL)
        profile = convert(scanned.value, Profile)
        if profile.contract:
            await contracts.check_schemas(contracts.Schemas(self._background), profile.contract)

        async def attempt() -> None:
            key = f"profile/{agent}"
            (record,) = await self._store.get(key)
            old = _decode(record.data).capabilities if record else []
            await self._store.commit(
                [
                    Expect(key, record.version if record else 0),
                    Put(key, scanned.json),
                    Add(_PROFILES, agent),
                    *(Remove(f"capability/{name}", agent) for name in old),
                    *(Add(f"capability/{name}", agent) for name in profile.capabilities),
                ]
            )

        await retry_on_conflict(attempt, lock=f"profile/{agent}")

    async def contract(self, agent: str) -> Contract | None:
        (record,) = await self._store.get(f"profile/{agent}")
        return _decode(record.data).contract if record else None

    async def agents(self, capability: str | None = None) -> list[AgentInfo]:
        if capability is not None:
            self._value_scanner.check("the capability", capability, names.LABEL)
            return await self.describe(await self._all(f"capability/{capability}"))
        found = {*await self._all(ACCOUNTS), *await self._all(_PROFILES), *self.connections}
        found.update(member.partition(indexes.SEPARATOR)[0] for member in await self._all(_ONLINE))
        return await self.describe(sorted(found - {OPERATOR}))

    async def describe(self, agents: list[str]) -> list[AgentInfo]:
        if not agents:
            return []
        records = await self._store.get(*(f"profile/{agent}" for agent in agents))
        loads = await self._store.count(*map(indexes.load, agents))
        elsewhere = {
            agent
            for agent, _, node in (m.partition(indexes.SEPARATOR) for m in await self._all(_ONLINE))
            if node != self._node
        }
        return [
            AgentInfo(
                name=agent,
                online=agent in self.connections or agent in elsewhere,
                load=load,
                **msgspec.structs.asdict(_decode(record.data) if record else Profile()),
            )
            for agent, record, load in zip(agents, records, loads, strict=True)
        ]

    def connected(self, agent: str) -> None:
        self.connections[agent] += 1
        if self.connections[agent] == 1:
            self.announce(agent)

    def disconnected(self, agent: str) -> None:
        self.connections[agent] -= 1
        if not self.connections[agent]:
            del self.connections[agent]
            self.announce(agent)

    def announce(self, *agents: str) -> None:
        """Tell other nodes whether these agents are here, and retry what could not be told."""
        if self._store.shared:
            self._unannounced.update(agents)
            if self._unannounced and not self._announcing:
                self._announcing = self._background.spawn(self._write_presence())

    async def forget_node(self, node: str) -> None:
        gone = [member for member in await self._all(_ONLINE) if indexes.id_of(member) == node]
        if gone:
            await self._store.commit([Remove(_ONLINE, member) for member in gone])

    async def _write_presence(self) -> None:
        agents: set[str] = set()
        try:
            while self._unannounced:
                agents, self._unannounced = self._unannounced, set()
                changes: list[Change] = []
                for agent in agents:
                    change = Add if agent in self.connections else Remove
                    changes.append(change(_ONLINE, f"{agent}{indexes.SEPARATOR}{self._node}"))
                await self._store.commit(changes)
                agents = set()
        finally:
            self._unannounced |= agents
            self._announcing = None

    async def _all(self, index: str) -> list[str]:
        return await self._store.members(index, limit=_MAX_LISTED)


_decode = msgspec.json.Decoder(Profile).decode
