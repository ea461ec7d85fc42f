"""One agent's connection: frames in, frames out, and no knowledge of the socket.

A chunk whose handoff has nothing pending is scanned and forwarded within `receive`, with no task,
timer or lock. Every other frame waits its turn in a lane, one per handoff or key.
"""

import secrets
import time
from collections.abc import Awaitable, Callable, Hashable
from functools import partial
from typing import Any

from msgspec.structs import replace

from handoff_gateway.core.board.watcher import Watcher
from handoff_gateway.core.direction import REPLY, REQUEST, Direction
from handoff_gateway.core.failures import as_gateway_error
from handoff_gateway.core.gateway import Gateway
from handoff_gateway.core.handoffs.feed import Feed
from handoff_gateway.core.handoffs.repository import ActiveHandoff
from handoff_gateway.core.observer import TIME_ONE_IN
from handoff_gateway.core.ordering import MAX_LANE_BYTES, HandoffOrder
from handoff_gateway.core.peer import Generation, Outlet, Peer
from handoff_gateway.core.quotas import Charge
from handoff_gateway.core.rejected_frame import parse_rejected
from handoff_gateway.core.routing.offers import Consumer
from handoff_gateway.core.scheduler import SENDER, Sender
from handoff_gateway.protocol import events, names, requests
from handoff_gateway.protocol.codec import decode_request
from handoff_gateway.protocol.errors import Code, GatewayError

_UNCLAIMED_OFFERS = 4096  # The most offers that a connection holds without having claimed them.
_SMALL_FRAME = 512  # Always let in, since `end` and `cancel` are what frees full buffers.
_MAX_QUEUES = 256
_MAX_INVITATIONS = 1024


class Session:
    """Turns one connection's frames into calls on the gateway's services."""

    __slots__ = (
        "_closed",
        "_consumers",
        "_feeds",
        "_followed",
        "_gateway",
        "_has_left",
        "_invitations",
        "_max_frame",
        "_observer",
        "_outlet",
        "_unclaimed",
        "_watcher",
        "lanes",
        "peer",
    )

    def __init__(
        self,
        gateway: Gateway,
        agent: str,
        outlet: Outlet,
        *,
        claims: bool,
        generation: Generation | None = None,
    ) -> None:
        """With `claims`, the connection gets only the offers that it asks for."""
        self.peer = Peer(
            agent=agent, connection=secrets.token_hex(8), node=gateway.node, generation=generation
        )
        self.lanes = HandoffOrder(gateway.background)
        self._gateway = gateway
        self._observer = gateway.observer
        self._outlet = outlet
        self._max_frame = gateway.config.limits.frame_bytes
        self._feeds: dict[str, Feed] = {}
        self._followed: dict[str, Feed] = {}  # The handoffs that it watches.
        self._consumers: dict[str | None, Consumer] = {}
        self._unclaimed: set[str] | None = None if claims else set()
        self._invitations: dict[str, None] = {}
        self._watcher: Watcher | None = None
        self._has_left = self._closed = False

        gateway.bids.bidders.setdefault(agent, set()).add(self._invite)
        gateway.directory.connected(agent)
        outlet.send(events.Hello(agent=agent, limits=gateway.config.limits))
        if not claims:
            gateway.offers.grant(self._consumer(None), _UNCLAIMED_OFFERS)

    def receive(self, raw: bytes) -> bool:
        """Take one text frame, and say whether there is room. If not, wait for `lanes.room`."""
        observer = self._observer
        started = 0.0 if observer.chunks % TIME_ONE_IN else time.perf_counter()
        try:
            if len(raw) > self._max_frame:
                message = f"a frame holds up to {self._max_frame} bytes; send smaller chunks"
                raise GatewayError(Code.FRAME_TOO_LARGE, message)
            request = decode_request(raw)
        except GatewayError as error:
            self.reject(raw, error)
        else:
            if type(request) is not requests.Chunk or not self._write_at_once(request):
                self._enqueue(request, len(raw))
            elif started:
                observer.relayed(time.perf_counter() - started)
        return not (self.lanes.busy and self.lanes.is_full)

    def reject(self, raw: bytes, error: GatewayError) -> None:
        """Answer a frame that cannot be used, and stop any stream that it may have belonged to."""
        frame = parse_rejected(raw)
        named = frame.id in self._feeds or frame.id in self.lanes.busy
        if frame.may_be_chunk and named:
            self._in_turn(frame.id, self._gateway.streams.halt)
        elif frame.may_be_chunk:
            self._require_seq_everywhere()
        self._send_error(error, frame.id, frame.ref, frame.attempt)

    def _invite(self, call: events.BidRequest) -> None:
        if len(self._invitations) >= _MAX_INVITATIONS:
            del self._invitations[next(iter(self._invitations))]
        self._invitations[call.id] = None
        self._outlet.send(call)

    async def close(self) -> None:
        """Finish the frames that were received, but for large values; then start grace times."""
        gateway, agent = self._gateway, self.peer.agent
        self._has_left = True
        try:
            for consumer in self._consumers.values():
                gateway.offers.withdraw(consumer)
            await self.lanes.idle()
            self._closed = True
            for consumer in self._consumers.values():
                gateway.offers.withdraw(consumer)
            if self._watcher:
                self._watcher.close()
            feeds = list(self._feeds.values())
            for feed in [*feeds, *self._followed.values()]:
                feed.close()
            await self._leave([feed.active for feed in feeds])
        finally:
            gateway.directory.disconnected(agent)
            gateway.bids.bidders[agent].discard(self._invite)
            if not gateway.bids.bidders[agent]:
                del gateway.bids.bidders[agent]

    async def _leave(self, handoffs: list[ActiveHandoff]) -> None:
        # Nobody can come back to a lone gateway that is stopping: grace begins at its next start.
        if self._gateway.store.shared or not self._gateway.draining:
            await self._gateway.maintenance.leave(handoffs, self.peer)

    # Chunks

    def _write_at_once(self, chunk: requests.Chunk) -> bool:
        feed = self._feeds.get(chunk.id)
        if feed is None or chunk.id in self.lanes.busy or chunk.ref is not None:
            return False
        active = feed.active
        writer = active.writers.get(REPLY if chunk.reply else REQUEST)
        if writer is None:
            return False
        if writer.forward(chunk, self.peer):
            if not writer.log.needs_flush:
                return True
        elif writer.is_ready_for(self.peer, chunk.attempt) and chunk.turn in (None, writer.turn):
            try:
                writer.write(chunk)
            except GatewayError as error:
                self._send_error(error, chunk.id, None, chunk.attempt)
        else:
            return False
        if writer.has_pending_work:
            settle = partial(self._gateway.streams.settle, active, writer)
            self.lanes.add(chunk.id, partial(self._run, chunk, settle, Charge()))
        return True

    def _in_turn(self, handoff_id: Any, act: Callable[[ActiveHandoff, Peer], None]) -> None:
        async def job() -> None:
            if active := self._gateway.repository.cached(handoff_id):
                act(active, self.peer)

        self.lanes.add(handoff_id, job)

    def _require_seq_everywhere(self) -> None:
        require_seq = self._gateway.streams.require_seq
        for handoff_id in [lane for lane in self.lanes.busy if isinstance(lane, str)]:
            self._in_turn(handoff_id, require_seq)
        for handoff_id, feed in self._feeds.items():
            if handoff_id not in self.lanes.busy:
                require_seq(feed.active, self.peer)

    # Other frames

    def _enqueue(self, request: requests.Request, size: int) -> None:
        quotas, agent = self._gateway.quotas, self.peer.agent
        handoff_id = getattr(request, "id", None)
        charge = quotas.charge(agent)
        try:
            if not isinstance(request, requests.Chunk):
                quotas.count_request(agent)
            charge.set(size if size > _SMALL_FRAME else 0)
        except GatewayError as error:
            if isinstance(request, requests.Chunk | requests.End):
                self._in_turn(handoff_id, self._gateway.streams.halt)
            self._send_error(error, handoff_id, request.ref, getattr(request, "attempt", None))
            return

        job = partial(self._run, request, partial(self._handle, request), charge)
        lane: Hashable = handoff_id
        # A bid must not wait behind this connection's own `open`, which is waiting for it.
        if handoff_id is None or self._is_bid(request):
            lane = (getattr(request, "key", None),)
        self.lanes.add(
            lane, job, size if isinstance(request, requests.Chunk) else self._weigh(size)
        )

    def _weigh(self, size: int) -> int:
        """What a frame other than a chunk counts in the lanes, which stop the reading when full.

        Pings and other streams must get past a large value, so values fill the lanes only once
        they take a quarter of what the agent may have buffered.
        """
        allowed = self._gateway.quotas.per_agent
        return min(size * MAX_LANE_BYTES * 4 // allowed, MAX_LANE_BYTES // 2)

    async def _run(
        self, request: requests.Request, work: Callable[[], Awaitable[None]], charge: Charge
    ) -> None:
        SENDER.set(Sender(self.peer.agent, lambda: self._has_left, charge))
        try:
            with charge:
                await work()
        except Exception as error:
            address = getattr(request, "id", None), request.ref, getattr(request, "attempt", None)
            self._send_error(as_gateway_error(error), *address)

    async def _handle(self, request: requests.Request) -> None:
        gateway, peer = self._gateway, self.peer
        match request:
            case requests.Open():
                await self._open(request)
            case requests.Accept():
                await self._accept(request)
            case requests.Resume():
                await self._resume(request)
            case requests.Follow():
                await self._follow(request)
            case requests.Unfollow():
                if followed := self._followed.get(request.id):
                    followed.close()
                self._answer(request, None)
            case requests.Propose() | requests.Refuse() if self._is_bid(request):
                del self._invitations[request.id]
                await gateway.bids.answer(peer.agent, request.id, getattr(request, "score", None))
                self._answer(request, None)
            case requests.Propose():
                raise GatewayError(Code.UNKNOWN_ID, "no bid is wanted for this id")
            case requests.Pause():
                if feed := self._feeds.get(request.id):
                    feed.pause(Direction.of(request.reply))
                    feed.sync()
                self._answer(request, None)
            case requests.Unclaim(id=str(handoff_id)):
                await gateway.offers.give_back(peer, handoff_id)
                self._answer(request, None)
            case requests.Claim() | requests.Unclaim() | requests.Watch() | requests.Unwatch():
                self._subscribe(request)
                self._answer(request, None)
            case _:
                answer = await gateway.perform(peer, request)
                if answer:
                    await self._outlet.drained()  # An answer can be large.
                self._answer(request, answer)

    async def _open(self, request: requests.Open) -> None:
        active, answer, is_new = await self._gateway.opener.open(self.peer, request)
        self._answer(request, answer)
        is_first_sight = request.id not in self._feeds
        feed = self._feed(active)
        feed.as_caller()
        # Once the reply has begun, only `resume` can say how much of it the caller has.
        if is_new or (is_first_sight and not active.handoff.reply):
            feed.read(REPLY)
        feed.sync()

    async def _accept(self, request: requests.Accept) -> None:
        await self._outlet.drained()
        active, attempt, answer, is_new = await self._gateway.handoffs.accept(self.peer, request)
        self._answer(request, answer)
        feed = self._feed(active)
        feed.as_callee(attempt)
        envelope = active.handoff.envelope
        if is_new and (envelope.mode == "stream" or envelope.conversation):
            feed.read(REQUEST)
        feed.sync()

    async def _resume(self, request: requests.Resume) -> None:
        active, attempt = await self._gateway.handoffs.resume(self.peer, request)
        self._answer(request, None)
        feed = self._feed(active)
        if attempt is None:
            feed.as_caller()
        else:
            feed.as_callee(attempt)
        feed.read(Direction.of(request.reply), request.after, request.checksum, request.turn)
        feed.sync()

    async def _follow(self, request: requests.Follow) -> None:
        repository = self._gateway.repository
        active = await self._gateway.handoffs.watch(self.peer.agent, request.id)
        if earlier := self._followed.get(request.id):
            earlier.close()
        forget = partial(self._followed.__delitem__, request.id)
        feed = self._followed[request.id] = Feed(
            repository, active, self.peer, self._outlet, forget
        )
        try:
            feed.as_watcher(self._gateway.config.limits.watchers)
        except GatewayError:
            feed.close()
            raise
        handoff = active.handoff
        answer = events.Following(id=handoff.id, sender=handoff.sender, envelope=handoff.envelope)
        self._answer(request, answer)
        for direction, place in ((REQUEST, request.request), (REPLY, request.reply)):
            feed.read(direction, place.after, place.checksum, place.turn)
        feed.sync()

    def _is_bid(self, request: requests.Request) -> bool:
        return (
            isinstance(request, requests.Propose | requests.Refuse)
            and request.id in self._invitations
            and request.attempt is None
        )

    def _subscribe(
        self, request: requests.Claim | requests.Unclaim | requests.Watch | requests.Unwatch
    ) -> None:
        offers = self._gateway.offers
        match request:
            case requests.Claim():
                consumer = self._consumer(request.queue)
                if request.queue is not None:
                    consumer.lease_s = request.lease_s or consumer.lease_s
                offers.grant(consumer)
            case requests.Unclaim():
                if withdrawn := self._consumers.pop(request.queue, None):
                    offers.withdraw(withdrawn)
            case requests.Watch():
                if self._watcher is None:
                    self._watcher = self._gateway.watch_board(self.peer.agent, self._outlet)
                self._watcher.add(request.prefix)
            case requests.Unwatch():
                if self._watcher:
                    self._watcher.remove(request.prefix)

    def _consumer(self, queue: str | None) -> Consumer:
        if queue not in self._consumers:
            if len(self._consumers) >= _MAX_QUEUES:
                raise GatewayError(Code.BAD_REQUEST, f"claim from at most {_MAX_QUEUES} queues")
            self._consumers[queue] = self._gateway.offers.consumer(self.peer, queue, self._offer)
        return self._consumers[queue]

    def _offer(self, active: ActiveHandoff, offer: events.Offer) -> None:
        if self._closed:
            self._gateway.background.spawn(self._leave([active]))
            return
        self._invitations.pop(offer.id, None)
        self._outlet.send(offer)
        if self._unclaimed is not None and offer.queue is None:
            self._unclaimed.add(offer.id)
        feed = self._feed(active)
        feed.as_callee(offer.attempt)
        feed.sync()

    def _feed(self, active: ActiveHandoff) -> Feed:
        handoff_id = active.handoff.id
        if handoff_id not in self._feeds:
            forget = partial(self._forget, handoff_id)
            self._feeds[handoff_id] = Feed(
                self._gateway.repository, active, self.peer, self._outlet, forget
            )
        return self._feeds[handoff_id]

    def _forget(self, handoff_id: str) -> None:
        del self._feeds[handoff_id]
        if self._unclaimed and handoff_id in self._unclaimed:
            self._unclaimed.remove(handoff_id)
            if consumer := self._consumers.get(None):
                self._gateway.offers.grant(consumer)

    def _answer(self, request: requests.Request, answer: events.Answer | None) -> None:
        SENDER.get().charge.set(0)  # The outlet has a charge of its own.
        if request.ref is not None:
            self._outlet.send(replace(answer or events.Ok(), ref=request.ref))
        elif answer:
            self._outlet.send(answer)

    def _send_error(
        self, error: GatewayError, handoff_id: str | None, ref: int | None, attempt: int | None
    ) -> None:
        is_known = handoff_id is None or handoff_id in self._feeds
        if not is_known and not self._gateway.value_scanner.is_clean(str(handoff_id), names.ID):
            handoff_id = None
        self._outlet.send(events.Error.of(error, id=handoff_id, ref=ref, attempt=attempt))
