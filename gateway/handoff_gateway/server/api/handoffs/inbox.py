"""`/v1/inbox`: offers as server-sent events, or one at a time by long poll.

Until it is accepted, an offer belongs to the connection that it was sent on, or is under a lease.
So one whose client has gone is made again, as on a socket.
"""

import asyncio
import secrets
from contextlib import suppress

from aiohttp import web

from handoff_gateway.core.gateway import Gateway
from handoff_gateway.core.handoffs import lifecycle
from handoff_gateway.core.handoffs.record import Handoff
from handoff_gateway.core.handoffs.repository import ActiveHandoff
from handoff_gateway.core.peer import Peer
from handoff_gateway.core.session import Session
from handoff_gateway.protocol import events
from handoff_gateway.protocol.errors import Close, GatewayError
from handoff_gateway.server.api.queries import ClaimQuery, read_query
from handoff_gateway.server.api.routes import GATEWAY, SSE, Routes
from handoff_gateway.server.auth.access import (
    Caller,
)
from handoff_gateway.server.auth.connections import CONNECTIONS, event_stream
from handoff_gateway.server.transport.responses import has_left, json_response
from handoff_gateway.server.transport.sse import EventStream, closing_error

routes = Routes("agents")

_GONE_CHECK_S = 0.1  # Short, as leasing a task to a departed client wastes one of its deliveries.
_TAKING_S = 1.0  # How far a poll may outlast `wait_s` while an offer to it is being committed.


@routes.add(
    "GET /v1/inbox",
    "Receive offers and requests for bids",
    events.Hello | events.Offer | events.BidRequest | events.Error,
    gives=SSE,
)
async def inbox(request: web.Request, caller: Caller) -> web.StreamResponse:
    async with event_stream(request, caller) as stream:
        session = Session(request.app[GATEWAY], caller.agent, _OffersOnly(stream), claims=False)
        try:
            await stream.run()
        finally:
            await session.close()
    return stream.response


@routes.add(
    "POST /v1/inbox/claim",
    "Wait for one offer from the inbox or a queue; 204 when none came",
    {200: events.Offer, 204: None},
    query=ClaimQuery,
)
async def claim(request: web.Request, caller: Caller) -> web.Response:
    gateway = request.app[GATEWAY]
    poll = _Poll(gateway, request, caller.agent, read_query(request, ClaimQuery))
    with request.app[CONNECTIONS].hold(caller, poll):
        offer = await poll.wait()
    return json_response(offer) if offer else web.Response(status=204)


class _OffersOnly:
    """Passes on offers and requests for bids. The client learns the rest from its own POSTs."""

    def __init__(self, stream: EventStream) -> None:
        self._stream = stream

    def send(self, event: events.Event, encoded: bytes | None = None) -> bool:
        is_wanted = isinstance(event, events.Hello | events.Offer | events.BidRequest)
        return self._stream.send(event) if is_wanted else True

    async def drained(self) -> None:
        await self._stream.drained()


class _Poll:
    def __init__(
        self, gateway: Gateway, request: web.Request, agent: str, query: ClaimQuery
    ) -> None:
        self._gateway = gateway
        self._request = request
        self._query = query
        # A queue's lease expires by itself. An inbox has none, so this node holds the offer.
        self._peer = Peer(agent=agent)
        if query.queue is None:
            self._peer = Peer(agent=agent, connection=secrets.token_hex(8), node=gateway.node)
        self._consumer = gateway.offers.consumer(self._peer, query.queue, self._receive)
        if query.queue is not None and query.lease_s:
            self._consumer.lease_s = query.lease_s
        self._offer: events.Offer | None = None
        self._closed_by: GatewayError | None = None
        self._over = asyncio.Event()

    async def wait(self) -> events.Offer | None:
        gateway, consumer, now = self._gateway, self._consumer, asyncio.get_running_loop().time
        wait_s = self._query.wait_s
        if wait_s < _TAKING_S and any(await gateway.store.count(consumer.index)):
            wait_s = _TAKING_S
        deadline = now() + wait_s
        gateway.directory.connected(self._peer.agent)
        gateway.offers.grant(consumer)
        try:
            while not self._over.is_set() and not has_left(self._request):
                if now() >= deadline + (0 if consumer.credit else _TAKING_S):
                    break
                with suppress(TimeoutError):
                    async with asyncio.timeout(_GONE_CHECK_S):
                        await self._over.wait()
        finally:
            self._over.set()
            gateway.offers.withdraw(consumer)
            gateway.directory.disconnected(self._peer.agent)
        if self._closed_by and not self._offer:
            raise self._closed_by
        return self._offer

    def probe(self) -> None:
        """A poll is short enough to need no sign of life."""

    def close(self, code: Close, reason: str) -> None:
        self._closed_by = closing_error(code, reason)
        self._over.set()

    def _receive(self, active: ActiveHandoff, offer: events.Offer) -> None:
        if self._over.is_set() or has_left(self._request):
            self._put_back(active, offer.attempt)
            return
        self._offer = offer
        self._over.set()
        if offer.queue is None:
            self._gateway.background.spawn(self._put_back_later(active, offer.attempt))

    async def _put_back_later(self, active: ActiveHandoff, attempt: int) -> None:
        answered = asyncio.Event()

        def check() -> None:
            if not (current := active.handoff.attempt) or current.owner != self._peer:
                answered.set()

        active.watchers.append(check)
        try:
            async with asyncio.timeout(self._query.lease_s or self._gateway.config.limits.grace_s):
                await answered.wait()
        except TimeoutError:
            self._put_back(active, attempt)
        finally:
            active.watchers.remove(check)

    def _put_back(self, active: ActiveHandoff, attempt: int) -> None:
        gateway = self._gateway

        def put_back(handoff: Handoff) -> Handoff:
            if len(handoff.attempts) != attempt:
                return handoff
            return lifecycle.put_back(handoff, self._peer, gateway.clock())

        gateway.repository.update_later(active, put_back)
