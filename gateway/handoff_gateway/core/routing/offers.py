"""Matching waiting attempts with this node's connections. An inbox and a queue work alike."""

import asyncio
from collections import Counter, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

import msgspec

from handoff_gateway.core import indexes
from handoff_gateway.core.background import Background
from handoff_gateway.core.board.permissions import matches_any
from handoff_gateway.core.bus import Bus
from handoff_gateway.core.handoffs import lifecycle, listings
from handoff_gateway.core.handoffs.record import Handoff
from handoff_gateway.core.handoffs.repository import ActiveHandoff, HandoffRepository, Proposal
from handoff_gateway.core.peer import Peer
from handoff_gateway.core.routing import contracts
from handoff_gateway.core.routing.contracts import Schemas
from handoff_gateway.core.routing.directory import Directory
from handoff_gateway.core.routing.router import Routing
from handoff_gateway.core.value_scanner import ValueScanner
from handoff_gateway.protocol import events
from handoff_gateway.protocol.errors import Code, GatewayError
from handoff_gateway.store.contract import Conflict, Full, Store

_BATCH = 64
_SETTLE_S = 0.05  # Time for a few commits. Matching takes longer only if there is a backlog.


@dataclass(eq=False, slots=True)
class Consumer:
    """A connection that wants `credit` more offers from one inbox or queue."""

    peer: Peer
    index: str
    on_offer: Callable[[ActiveHandoff, events.Offer], None]
    credit: int = 0
    lease_s: float | None = None


@dataclass(eq=False, slots=True)
class _Matching:
    """The work of handing out what waits in one inbox or queue."""

    looks_again: bool = True
    ended: asyncio.Event = field(default_factory=asyncio.Event)


@dataclass(eq=False)
class Offers:
    """Hands waiting attempts to the connections that have asked for work, in turn."""

    _store: Store
    _bus: Bus
    _background: Background
    _repository: HandoffRepository
    _value_scanner: ValueScanner
    _schemas: Schemas
    _directory: Directory
    _routing: Routing
    _clock: Callable[[], float]

    def __post_init__(self) -> None:
        self._consumers: dict[str, deque[Consumer]] = {}  # Those with credit, in turn.
        self._matching: dict[str, _Matching] = {}
        # A lone node hears of every arrival at once, so it can know that nothing waits.
        self._empty: set[str] = set()
        self._arriving: Counter[str] = Counter()  # New handoffs that are being committed.
        self._opening: dict[float, None] = {}  # Those that have not got that far, oldest first.
        self._bus.on("inbox", lambda name, _: self._arrived(indexes.inbox(name)))
        self._bus.on("queue", lambda name, _: self._arrived(indexes.queue(name)))

    def consumer(
        self, peer: Peer, queue: str | None, on_offer: Callable[[ActiveHandoff, events.Offer], None]
    ) -> Consumer:
        """A consumer from the agent's inbox, or from a queue that it may work on."""
        if queue is None:
            return Consumer(peer, indexes.inbox(peer.agent), on_offer)
        settings = self._routing.queue(self._value_scanner.check("`queue`", queue))
        if not matches_any(peer.agent, settings.workers):
            raise GatewayError(Code.FORBIDDEN, "this agent is not a worker of the queue")
        return Consumer(peer, indexes.queue(queue), on_offer, lease_s=settings.lease_s)

    def grant(self, consumer: Consumer, credit: int = 1) -> None:
        if consumer.credit == 0:
            self._consumers.setdefault(consumer.index, deque()).append(consumer)
        if consumer.credit >= 0:
            consumer.credit += credit
            self._wake(consumer.index)

    def withdraw(self, consumer: Consumer) -> None:
        """For good, though an offer that is being committed may still arrive."""
        if consumer.credit > 0:
            self._consumers[consumer.index].remove(consumer)
            self._drop_if_empty(consumer.index)
        consumer.credit = -1
        self._empty.discard(consumer.index)

    @contextmanager
    def expecting(self, created_at: float) -> Iterator[None]:
        """Until this handoff reaches `create`, no later one is offered by its own commit."""
        self._opening[created_at] = None
        try:
            yield
        finally:
            self._opening.pop(created_at, None)

    async def create(self, proposal: Proposal) -> ActiveHandoff:
        """Store a new handoff. If it would be offered next anyway, take it in the same commit."""
        handoff, index = proposal.handoff, listings.offered_in(proposal.handoff)
        if index is None or handoff.envelope.mode == "pull":
            self._opening.pop(handoff.created_at, None)
            return await self._repository.create(proposal)
        if index in self._matching and not self._store.shared:
            # Were it to join the inbox now, so would the next, and the inbox would never empty.
            with suppress(TimeoutError):
                async with asyncio.timeout(_SETTLE_S):
                    await self._matching[index].ended.wait()
        is_oldest = next(iter(self._opening), None) == handoff.created_at
        self._opening.pop(handoff.created_at, None)
        is_next = is_oldest and index in self._empty and index not in self._arriving
        if is_next and (consumer := self._next_consumer(index)):
            return await self._create_taken(proposal, consumer)
        self._arriving[index] += 1
        try:
            return await self._repository.create(proposal)
        finally:
            self._arriving[index] -= 1
            if not self._arriving[index]:
                del self._arriving[index]

    async def _create_taken(self, proposal: Proposal, consumer: Consumer) -> ActiveHandoff:
        handoff = lifecycle.take(proposal.handoff, consumer.peer, consumer.lease_s, self._clock())
        try:
            active = await self._repository.create(proposal._replace(handoff=handoff))
        except BaseException as error:
            self.grant(consumer)
            if not isinstance(error, Conflict | Full):
                self._background.retry(lambda: self._put_back_untold(handoff, consumer.peer))
            raise
        # After the caller's `opened`, and once the request has its writer.
        asyncio.get_running_loop().call_soon(consumer.on_offer, active, offer_of(handoff))
        return active

    async def _put_back_untold(self, handoff: Handoff, peer: Peer) -> None:
        """The commit may go through even now, with nobody to be told of the offer."""
        await self._store.commit([])  # A lone node's commits end in order.
        active = await self._repository.find(handoff.id)
        if active and active.handoff.created_at == handoff.created_at:  # Else it is a retry's.
            await self._repository.update(
                active, lambda h: lifecycle.put_back(h, peer, self._clock())
            )

    async def recheck(self) -> None:
        """Make up for any notice that was lost, or look that failed."""
        wanted = list(self._consumers)
        for index, count in zip(wanted, await self._store.count(*wanted), strict=True):
            if count:
                self._arrived(index)

    def _drop_if_empty(self, index: str) -> None:
        if not self._consumers[index]:
            del self._consumers[index]

    def _arrived(self, index: str) -> None:
        self._empty.discard(index)
        self._wake(index)

    def _wake(self, index: str) -> None:
        if index in self._consumers and index not in self._empty:
            if matching := self._matching.get(index):
                matching.looks_again = True
            else:
                matching = self._matching[index] = _Matching()
                self._background.spawn(self._match(index, matching))

    async def _match(self, index: str, matching: _Matching) -> None:
        try:
            while matching.looks_again and index in self._consumers:
                matching.looks_again = False
                members = await self._store.members(index, limit=_BATCH)
                is_settled = index in self._consumers and not matching.looks_again
                if is_settled and not members and not self._store.shared:
                    self._empty.add(index)
                pairs = [
                    (each, consumer) for each in members if (consumer := self._next_consumer(index))
                ]
                takes = [self._take(indexes.id_of(member), consumer) for member, consumer in pairs]
                results = await asyncio.gather(*takes, return_exceptions=True)
                # In the index's order, whichever commit came back first.
                for (_, consumer), result in zip(pairs, results, strict=True):
                    if isinstance(result, tuple):
                        consumer.on_offer(*result)
                    else:
                        self.grant(consumer)
                for result in results:
                    if isinstance(result, BaseException):
                        raise result
                matching.looks_again |= bool(pairs)
        finally:
            del self._matching[index]
            matching.ended.set()

    def _next_consumer(self, index: str) -> Consumer | None:
        if not (consumers := self._consumers.get(index)):
            return None
        consumer = consumers.popleft()
        consumer.credit -= 1
        if consumer.credit:
            consumers.append(consumer)
        self._drop_if_empty(index)
        return consumer

    async def _take(
        self, handoff_id: str, consumer: Consumer
    ) -> tuple[ActiveHandoff, events.Offer] | None:
        peer = consumer.peer
        active = await self._repository.get(handoff_id)
        # A queue's worker is known only now, so this is when its contract applies.
        pulled = active.handoff.envelope.mode == "pull"
        contract = await self._directory.contract(peer.agent) if pulled else None
        refusal = contract and await contracts.breach(self._schemas, contract, active.handoff, 0)
        if refusal and refusal.kind == "policy":  # Another worker may well serve this caller.
            refusal = msgspec.structs.replace(refusal, disposition="retryable")
        taken = False

        def take(handoff: Handoff) -> Handoff:
            nonlocal taken
            taken = listings.offered_in(handoff) == consumer.index and consumer.credit >= 0
            if not taken:
                return handoff
            handoff = lifecycle.take(handoff, peer, consumer.lease_s, self._clock())
            return lifecycle.refuse(handoff, refusal, self._clock()) if refusal else handoff

        try:
            handoff = await self._repository.update(active, take)
        except Exception:
            # The commit may have gone through, with nobody to be told of the offer.
            self._repository.update_later(
                active, lambda h: lifecycle.put_back(h, peer, self._clock())
            )
            raise
        return (active, offer_of(handoff)) if taken and not refusal else None

    async def give_back(self, peer: Peer, handoff_id: str) -> None:
        active = await self._repository.get(handoff_id)
        await self._repository.update(active, lambda h: lifecycle.give_back(h, peer))


def offer_of(handoff: Handoff) -> events.Offer:
    attempt, mode = handoff.attempts[-1], handoff.envelope.mode
    return events.Offer(
        **msgspec.structs.asdict(handoff.envelope),
        attempt=attempt.number,
        sender=handoff.sender,
        pointer=handoff.pointer() if mode in ("pointer", "pull") else None,
        lease_s=attempt.lease_s,
        queue=attempt.target if mode == "pull" else None,
    )
