"""Routing by bids. Candidates may be on any node, so the auction runs over the bus."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

import msgspec

from handoff_gateway.core.bus import Bus
from handoff_gateway.core.handoffs.record import Handoff
from handoff_gateway.protocol import events
from handoff_gateway.protocol.codec import encode


@dataclass(eq=False)
class Bids:
    """Invites candidates to bid for a handoff, and picks the winner."""

    _bus: Bus

    def __post_init__(self) -> None:
        # By agent, how to invite each of its connections to this node.
        self.bidders: dict[str, set[Callable[[events.BidRequest], None]]] = {}
        self._bus.on("call", self._relay_call)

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
        self._bus.on("bid", hear)
        try:
            for agent in bidders:
                await self._bus.publish(f"call/{agent}", encode(call))
            with suppress(TimeoutError):
                await asyncio.wait_for(everyone_answered.wait(), deadline_s)
        finally:
            self._bus.off("bid", hear)
        proposals = {agent: score for agent, score in scores.items() if score is not None}
        return max(proposals, key=proposals.__getitem__, default=None)

    async def answer(self, agent: str, handoff_id: str, score: float | None) -> None:
        await self._bus.publish(f"bid/{handoff_id}", encode([agent, score]))

    def _relay_call(self, agent: str, payload: bytes) -> None:
        for invite in self.bidders.get(agent, ()):
            invite(msgspec.json.decode(payload, type=events.BidRequest))
