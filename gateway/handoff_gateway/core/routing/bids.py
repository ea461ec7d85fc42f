"""Routing by bids. Candidates may be on any node, so the auction runs over the bus."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

import msgspec

from handoff_gateway.core.handoffs.record import Handoff
from handoff_gateway.protocol import events
from handoff_gateway.protocol.codec import encode

if TYPE_CHECKING:
    from handoff_gateway.core.gateway import Gateway


class Bids:
    def __init__(self, gateway: "Gateway") -> None:
        self._gateway = gateway
        gateway.bus.on("call", self._relay_call)

    async def collect(
        self, handoff: Handoff, bidders: Sequence[str], deadline_s: float
    ) -> str | None:
        """The bidder with the highest score, the earliest among equals."""
        scores: dict[str, float | None] = {}
        everyone_answered = asyncio.Event()

        def hear(handoff_id: str, payload: bytes) -> None:
            agent, score = msgspec.json.decode(payload)
            if handoff_id == handoff.id and agent in bidders:
                scores.setdefault(agent, score)
                if len(scores) == len(set(bidders)):
                    everyone_answered.set()

        if not bidders:
            return None
        call = events.BidRequest(
            id=handoff.id,
            sender=handoff.sender,
            summary=handoff.envelope.summary,
            deadline_s=deadline_s,
        )
        bus = self._gateway.bus
        bus.on("bid", hear)
        try:
            for agent in bidders:
                await bus.publish(f"call/{agent}", encode(call))
            with suppress(TimeoutError):
                await asyncio.wait_for(everyone_answered.wait(), deadline_s)
        finally:
            bus.off("bid", hear)
        proposals = {agent: score for agent, score in scores.items() if score is not None}
        return max(proposals, key=proposals.__getitem__, default=None)

    async def answer(self, agent: str, handoff_id: str, score: float | None) -> None:
        await self._gateway.bus.publish(f"bid/{handoff_id}", encode([agent, score]))

    def _relay_call(self, agent: str, payload: bytes) -> None:
        for session in self._gateway.sessions.get(agent, ()):
            session.invite(msgspec.json.decode(payload, type=events.BidRequest))
