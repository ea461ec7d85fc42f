from typing import NamedTuple

import pytest

from tests.support.gateway import Node, Wire


class Pair(NamedTuple):
    """The caller's gateway and the callee's: one on SQLite, or two that share a Redis."""

    near: Node
    far: Node

    async def accepted(self, **envelope) -> tuple[Wire, Wire]:
        """Raw connections of a caller and a callee, with handoff h1 accepted."""
        callee, caller = await self.far.wire("writer"), await self.near.wire("researcher")
        await caller.send("open", id="h1", to="writer", summary="Draft", **envelope)
        await caller.expect("opened", id="h1", next_seq=1)
        await callee.expect("offer", id="h1", attempt=1)
        await callee.send("accept", id="h1")
        await callee.expect("accepted", id="h1", next_seq=1)
        return caller, callee

    async def restart(self):
        for node in {self.near, self.far}:
            await node.restart()


@pytest.fixture(params=["sqlite", "redis"])
def start_pair(request, start_gateway):
    store = request.getfixturevalue("redis_url") if request.param == "redis" else None

    async def start(**config):
        if store is None:
            node = await start_gateway(**config)
            return Pair(node, node)
        config["server"] = {"store": store}
        return Pair(await start_gateway(**config), await start_gateway(**config))

    return start


@pytest.fixture
async def pair(start_pair):
    return await start_pair()
