"""What a socket gives a writer for free: order, and notice of a chunk that went missing."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import msgspec
from aiohttp import web

from handoff_gateway.core.gateway import Gateway
from handoff_gateway.core.ordering import HandoffOrder
from handoff_gateway.core.peer import Peer
from handoff_gateway.protocol.errors import Code, GatewayError
from handoff_gateway.server.auth.access import ACCESS, Caller
from handoff_gateway.store.contract import Unavailable

_MAX_WAITING = 256


class Turns:
    """Orders HTTP requests on a handoff, and halts a stream whose chunk was rejected."""

    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._order = HandoffOrder(gateway.background)
        gateway.bus.on("rejected", self._on_notice)

    @asynccontextmanager
    async def take(
        self, peer: Peer, handoff_id: str, *, is_chunk: bool = False
    ) -> AsyncIterator[None]:
        """One agent's requests on one handoff run in the order of their arrival.

        A chunk that fails for any reason halts its stream before the next request has its turn.
        """
        lane = peer.agent, handoff_id
        if len(self._order.busy.get(lane, ())) + 1 >= _MAX_WAITING:  # One more is running.
            if is_chunk:
                await self.halt(peer, handoff_id)
            raise GatewayError(Code.RATE_LIMITED, f"{_MAX_WAITING} requests wait on this handoff")
        async with self._order.turn(lane):
            try:
                yield
            except Exception:
                if is_chunk:
                    await self.halt(peer, handoff_id)
                raise

    async def identify_writer(self, request: web.Request) -> Caller:
        """Chunks do not count against an agent's rate of requests, here as on a socket."""
        try:
            return await request.app[ACCESS].identify(request)
        except Unavailable:
            # Nobody can say whose chunk this was, so each writer has to prove it lost none.
            if active := self._gateway.repository.cached(request.match_info["id"]):
                for agent in filter(None, (active.handoff.sender, active.handoff.callee)):
                    self._gateway.streams.require_seq(active, Peer(agent=agent))
            raise

    async def halt(self, peer: Peer, handoff_id: str) -> None:
        gateway = self._gateway
        with suppress(Unavailable):
            if (active := await gateway.repository.find(handoff_id)) is None:
                return
            gateway.streams.halt(active, peer)
            gateway.repository.keep(active)
            if gateway.store.shared:  # The stream's scanner may be on another node.
                notice = msgspec.json.encode([gateway.node, peer.agent])
                await gateway.bus.publish(f"rejected/{handoff_id}", notice)

    def _on_notice(self, handoff_id: str, payload: bytes) -> None:
        gateway = self._gateway
        node, agent = msgspec.json.decode(payload)

        async def require_seq() -> None:
            # Not a halt, since the writer may have resumed before this notice came.
            active = await gateway.repository.get(handoff_id)
            gateway.streams.require_seq(active, Peer(agent=agent))
            gateway.repository.keep(active)

        if node != gateway.node:
            gateway.background.spawn(require_seq())


TURNS = web.AppKey("turns", Turns)
