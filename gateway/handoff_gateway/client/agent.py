"""`connect`, and the agent that it gives."""

import asyncio
import inspect
import logging
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from functools import partial
from ssl import SSLContext
from typing import Any, Literal, TypeAlias
from weakref import WeakValueDictionary

from handoff_gateway.client import room as rooms
from handoff_gateway.client.board import Board, gap
from handoff_gateway.client.delegation import Delegator, Options
from handoff_gateway.client.handoff import Handoff
from handoff_gateway.client.mailbox import Mailbox
from handoff_gateway.client.participant import Participant
from handoff_gateway.client.serving import Handler, current_task, run_handler
from handoff_gateway.client.stream_events import Source, StreamEvent
from handoff_gateway.client.task import Task
from handoff_gateway.client.transport.connection import Connection, socket_urls
from handoff_gateway.client.transport.reconnecting import ReconnectingConnection
from handoff_gateway.client.upstream import Upstream, upstream_at
from handoff_gateway.client.watching import Watch
from handoff_gateway.diagnostics import log_exception
from handoff_gateway.protocol import events, requests
from handoff_gateway.protocol.envelope import AgentInfo, Contract, Mode, Refusal
from handoff_gateway.protocol.errors import Code, GatewayError

JoinRoom: TypeAlias = Callable[[str, int], AbstractAsyncContextManager[rooms.Room]]
Bidder: TypeAlias = Callable[[events.BidRequest], Awaitable[float | None] | float | None]

logger = logging.getLogger("handoff_gateway.client")


@asynccontextmanager
async def connect(
    url: str,
    *,
    token: str | None = None,
    name: str | None = None,
    ssl: SSLContext | None = None,
    reconnect_s: float = 60.0,
    replay_bytes: int = 64 << 20,
) -> AsyncIterator["Agent"]:
    """Connect as the agent that `token` belongs to, or as `name` on an open gateway.

    A dropped connection is made again for up to `reconnect_s`, and every handoff resumes. Each
    stream being written keeps up to `replay_bytes` for that. Leaving the block without an
    exception waits for the streams given to `hand_off`.
    """
    token = token.strip() if token else None
    if token and not (token.isascii() and token.isprintable()):
        raise ValueError("the token has characters that no token has")
    urls = socket_urls(url, name)

    def dial() -> Awaitable[Connection]:
        return Connection.open(next(urls), token, ssl)

    transport = ReconnectingConnection(await dial(), dial, reconnect_s)
    join_room = partial(rooms.join, url, token, name, ssl)
    upstream = partial(
        upstream_at, url, token, transport.hello.agent if name or not token else None
    )
    agent = Agent(transport, replay_bytes, join_room, upstream)
    try:
        yield agent
        while agent._pumps:
            await asyncio.wait(agent._pumps)
    finally:
        await transport.close()


class Agent(Delegator):
    """Made by `connect`."""

    def __init__(
        self,
        transport: ReconnectingConnection,
        replay_bytes: int,
        join_room: JoinRoom,
        upstream: Callable[[str], Upstream],
    ) -> None:
        self._upstream = upstream
        self._join_room = join_room
        self.name = transport.hello.agent
        self.limits = transport.hello.limits
        self.board = Board(transport)
        self._transport = transport
        self._replay_bytes = replay_bytes
        # By id, and whether this is the caller. A finished participant lasts while the program
        # holds it, since there may be text left to read.
        self._participants: WeakValueDictionary[tuple[str, bool], Participant] = (
            WeakValueDictionary()
        )
        self._unfinished: set[Participant] = set()
        self._pumps: set[asyncio.Task[None]] = set()
        self._mailboxes: dict[str | None, Mailbox] = {}
        self._watches: dict[str, Watch] = {}
        self._bidder: Bidder | None = None
        transport.start(self._on_event, self._on_reconnect, self._on_close)

    def __repr__(self) -> str:
        return f"<Agent {self.name}>"

    def room(self, name: str, *, history: int = 0) -> AbstractAsyncContextManager[rooms.Room]:
        """Be in a room for the length of a block, and first get up to `history` messages."""
        self._check_supported("`room`")
        return self._join_room(name, history)

    async def inbox(
        self, *, queue: str | None = None, lease_s: float | None = None
    ) -> AsyncIterator[Task]:
        """The tasks sent to this agent, or those of a queue, whose leases renew themselves."""
        if queue not in self._mailboxes:
            self._mailboxes[queue] = Mailbox(self._transport, queue)
        while True:
            task = await self._mailboxes[queue].next(lease_s)
            task._hold_lease()
            yield task

    async def serve(
        self,
        handler: Handler,
        *,
        concurrency: int = 8,
        queue: str | None = None,
        lease_s: float | None = None,
    ) -> None:
        """Run `handler` on each task, until cancelled.

        What it returns completes the task, `Refused` refuses it, and another exception fails it.
        It is cancelled if its task ends from outside.
        """
        if concurrency < 1:
            raise ValueError("concurrency must be at least 1")

        async def work() -> None:
            async for task in self.inbox(queue=queue, lease_s=lease_s):
                await run_handler(handler, task)

        workers = [asyncio.create_task(work()) for _ in range(concurrency)]
        try:
            done, _ = await asyncio.wait(workers, return_when=asyncio.FIRST_COMPLETED)
            done.pop().result()
        finally:
            for worker in workers:
                worker.cancel()
            await asyncio.gather(*workers, return_exceptions=True)

    async def watch(self, handoff_id: str) -> AsyncIterator[StreamEvent]:
        """Both directions of a handoff that names this agent in `watchers`, from the start.

        It ends with the handoff, raising as `Handoff.result` does.
        """
        self._check_supported("`watch`")
        if earlier := self._watches.get(handoff_id):
            earlier.end(GatewayError(Code.SUPERSEDED, "this agent has begun to watch it again"))
        watch = self._watches[handoff_id] = Watch(self._transport, handoff_id)
        try:
            async for event in watch.read():
                yield event
        finally:
            if self._watches.get(handoff_id) is watch:
                del self._watches[handoff_id]
                watch.stop()

    async def register(
        self,
        *,
        description: str = "",
        capabilities: Sequence[str] = (),
        contract: Contract | None = None,
        bid: Bidder | None = None,
    ) -> None:
        """Say what this agent does and accepts, replacing what it said before.

        On a route by bids, `bid` sees a task's `summary` and gives a score, or None to decline.
        """
        self._bidder = bid
        await self._transport.call(
            requests.Register(
                description=description, capabilities=list(capabilities), contract=contract
            )
        )

    async def agents(self, capability: str | None = None) -> list[AgentInfo]:
        answer: events.Agents = await self._transport.call(
            requests.ListAgents(capability=capability)
        )
        return answer.agents

    async def inspect(self, handoff_id: str) -> events.HandoffInfo:
        info: events.HandoffInfo = await self._transport.call(requests.Inspect(id=handoff_id))
        return info

    async def decide(
        self,
        handoff_id: str,
        action: Literal["release", "deny", "retry", "reroute"],
        *,
        to: str | None = None,
    ) -> events.Decided:
        """As the operator, settle a review, an escalation or a dead letter."""
        request = requests.Decide(id=handoff_id, action=action, to=to)
        decided: events.Decided = await self._transport.call_once(request)
        return decided

    def _check_supported(self, feature: str) -> None:
        """Release 0.1.0 ignores the fields that it does not know, so these would only hang."""
        if not self._transport.current.has_turns:
            raise GatewayError("unsupported", f"this gateway is too old for {feature}; upgrade it")

    async def _with_parent(self, options: Options) -> Options:
        task = current_task.get()
        return await task._with_parent(options) if task and task._agent is self else options

    async def _open(
        self, to: str, summary: str, stream: Source | None, options: Options
    ) -> Handoff:
        fields: dict[str, Any] = {
            "id": uuid.uuid4().hex,
            "mode": "push" if options.get("data") is not None else "stream",
            **{
                name: dict(value) if name == "params" and isinstance(value, Mapping) else value
                for name, value in options.items()
                if value is not None
            },
        }
        if stream is not None and fields["mode"] != "stream":
            raise ValueError('`stream` goes with mode "stream", and `data` with the others')
        request = requests.Open(to=to, summary=summary, **fields)
        for option in ("conversation", "watchers", "lend"):
            if fields.get(option):
                self._check_supported(f"`{option}`")
        if (earlier := self._participants.get((request.id, True))) and not earlier.over.is_set():
            if not earlier.repeats(request):
                raise GatewayError(Code.ID_CONFLICT, "another handoff is open under this id")
            await earlier.join()
            return Handoff(earlier, to)
        participant = self._add_participant(request, request.mode)
        participant.may_have_joined = "id" in options
        try:
            await participant.join()
        except asyncio.CancelledError:
            _give_up(participant)
            raise
        except BaseException:
            participant.leave(None)
            raise
        handoff = Handoff(participant, to)
        if stream is not None and not participant.over.is_set():
            pump = self._transport.spawn(_pump(handoff, stream))
            self._pumps.add(pump)
            pump.add_done_callback(self._pumps.discard)
            participant.on_over.append(pump.cancel)
            if handoff.conversation:
                try:
                    await asyncio.sleep(0)  # So that this turn comes before any other.
                except asyncio.CancelledError:
                    _give_up(participant)
                    raise
        return handoff

    def _add_participant(self, join: requests.Open | requests.Accept, mode: Mode) -> Participant:
        participant = Participant(self._transport, join, self._replay_bytes, mode)
        self._participants[participant.id, participant.attempt is None] = participant
        self._unfinished.add(participant)
        participant.on_over.append(partial(self._unfinished.discard, participant))
        return participant

    def _on_event(self, event: events.Event) -> None:
        match event:
            case events.Chunk() | events.Cutover() | events.End() if event.sender is None:
                if participant := self._participants.get((event.id, event.reply)):
                    participant.on_event(event)
                is_seal = isinstance(event, events.End) and event.pointer and not event.more
                if is_seal and (writer := self._participants.get((event.id, not event.reply))):
                    writer.on_sealed()
            case (
                events.Chunk()
                | events.Cutover()
                | events.End()
                | events.Outcome(watching=True)
                | events.Error(watching=True)
            ):
                if watch := self._watches.get(event.id or ""):
                    watch.on_event(event)
            case events.Interrupt():
                if participant := self._participants.get((event.id, not event.reply)):
                    participant.on_event(event)
            case events.Outcome():
                for is_caller in (False, True):
                    if participant := self._participants.get((event.id, is_caller)):
                        participant.on_event(event)
            case events.Error(code=Code.WATCH_GAP):
                self.board._end_watches(gap())
            case events.Error(id=str(handoff_id)):
                participant = self._participants.get((handoff_id, event.attempt is None))
                if participant and participant.attempt == event.attempt:
                    participant.on_event(event)
            case events.Offer():
                self._on_offer(event)
            case events.Changed():
                self.board._on_change(event)
            case events.BidRequest() if self._bidder:
                self._transport.spawn(self._bid(self._bidder, event))

    def _on_offer(self, offer: events.Offer) -> None:
        if earlier := self._participants.get((offer.id, False)):
            earlier.leave(GatewayError(Code.SUPERSEDED, "the task has been offered again"))
        accept = requests.Accept(
            id=offer.id, attempt=offer.attempt, conversation=offer.conversation
        )
        participant = self._add_participant(accept, offer.mode)
        if mailbox := self._mailboxes.get(offer.queue):
            mailbox.put(Task(self, participant, offer, self._upstream))

    async def _bid(self, bidder: Bidder, call: events.BidRequest) -> None:
        try:
            score = bidder(call)
            if inspect.isawaitable(score):
                score = await score
        except Exception as error:
            log_exception(logger, "the bid function failed", error)
            score = None
        if score is None:
            self._transport.notify(requests.Refuse(id=call.id, refusal=Refusal("scope")))
        else:
            self._transport.notify(requests.Propose(id=call.id, score=score))

    def _on_reconnect(self) -> None:
        for participant in list(self._participants.values()):
            participant.on_reconnect()
        for watch in self._watches.values():
            watch.on_reconnect()
        for mailbox in self._mailboxes.values():
            mailbox.reset()
        self.board._end_watches(gap())

    def _on_close(self, error: GatewayError) -> None:
        for participant in list(self._participants.values()):
            participant.leave(error)
        for watch in self._watches.values():
            watch.end(error)
        for mailbox in self._mailboxes.values():
            mailbox.reset()
        self.board._end_watches(error)


def _give_up(participant: Participant) -> None:
    """By id, since the gateway may have opened the handoff though no answer has come yet."""
    participant.hand_back(requests.Cancel(id=participant.id))


async def _pump(handoff: Handoff, stream: Source) -> None:
    participant = handoff._participant
    try:
        if handoff.conversation:
            await handoff.say(stream)
        else:
            await participant.pump(stream)
            await participant.end(None)
    except asyncio.CancelledError:
        pump = asyncio.current_task()
        if pump and pump.cancelling():
            raise  # The handoff is over, or the connection is closing.
        with suppress(GatewayError):  # The source raised it, and will give no more.
            await participant.call_unjoined(requests.Cancel(id=participant.id))
    except Exception as error:
        if not participant.over.is_set():
            with suppress(GatewayError):
                await participant.fail(f"{type(error).__name__}: {error}")
