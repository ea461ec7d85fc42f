"""Looking at handoffs, and an operator's decisions on those that wait for one."""

from collections.abc import Callable
from dataclasses import dataclass
from hashlib import sha256
from typing import Any

import msgspec

from handoff_gateway.core import indexes
from handoff_gateway.core.audit import Audit
from handoff_gateway.core.board.blackboard import Board
from handoff_gateway.core.direction import REPLY, REQUEST, Direction
from handoff_gateway.core.findings.service import Findings
from handoff_gateway.core.handoffs import lifecycle, listings
from handoff_gateway.core.handoffs.record import Handoff
from handoff_gateway.core.handoffs.repository import ActiveHandoff, HandoffRepository, Proposal
from handoff_gateway.core.intersection import newest_in_all
from handoff_gateway.core.operations.opening import Opener
from handoff_gateway.core.peer import Peer
from handoff_gateway.core.routing.router import Routing
from handoff_gateway.protocol import events, requests
from handoff_gateway.protocol.envelope import OPERATOR, Mode, State
from handoff_gateway.protocol.errors import Code, GatewayError
from handoff_gateway.store.contract import Store

_MAX_CHILDREN = 1000
_LOOK_BACK = 50  # The handoffs that show whether a name is in use as a queue's.


@dataclass(eq=False)
class Operator:
    """Describes handoffs, and releases, denies, retries or reroutes them."""

    _store: Store
    _repository: HandoffRepository
    _board: Board
    _audit: Audit
    _findings: Findings
    _routing: Routing
    _opener: Opener
    _clock: Callable[[], float]

    async def inspect(self, agent: str, handoff_id: str) -> events.HandoffInfo:
        handoff = (await self._repository.current(handoff_id)).handoff
        if not _may_see(handoff, agent):
            raise lifecycle.unknown_id()
        children = await self._store.members(indexes.children(handoff_id), limit=_MAX_CHILDREN)
        info = describe(handoff, [indexes.id_of(member) for member in children])
        return (await self._with_exposure([info]))[0]

    async def recent(
        self,
        agent: str,
        *,
        party: str | None = None,
        parent: str | None = None,
        state: State | None = None,
        waiting: bool = False,
        before: str | None = None,
        limit: int = 100,
    ) -> tuple[list[events.HandoffInfo], str | None]:
        """A page of the handoffs that `agent` may see, newest first, and the next page's cursor.

        An agent's page may come short: it is listed with offers that it has not accepted.
        """
        wanted = listings.answering(party if agent == OPERATOR else agent, parent, state, waiting)
        members = await newest_in_all(self._store, wanted, before=before, limit=limit)
        found = [
            describe(handoff, [])
            for handoff in await self._repository.load(members)
            # It may have changed between the two reads.
            if _may_see(handoff, agent)
            and state in (None, handoff.state)
            and (handoff.waiting_for or not waiting)
        ]
        cursor = members[-1].partition(indexes.SEPARATOR)[0] if len(members) == limit else None
        return await self._with_exposure(found), cursor

    async def _with_exposure(self, infos: list[events.HandoffInfo]) -> list[events.HandoffInfo]:
        created_at = {info.id: info.created_at for info in infos}
        exposed = await self._findings.repository.exposed_among(created_at)
        return [msgspec.structs.replace(info, exposed=info.id in exposed) for info in infos]

    async def decide(self, agent: str, request: requests.Decide) -> events.Decided:
        if agent != OPERATOR:
            raise GatewayError(Code.FORBIDDEN, "this needs the operator's token")
        if (request.action == "reroute") != (request.to is not None):
            raise GatewayError(Code.BAD_REQUEST, "`to` is required with `reroute`, and only there")
        active = await self._repository.current(request.id)
        _check_seen(active.handoff, request)
        mode = active.handoff.envelope.mode
        if request.to is not None:
            await self._routing.check_destination(request.to, mode == "pull")
            if mode == "pull" and not await self._is_queue(request.to):
                mode = "pointer"  # What a queue's worker gets, but through the inbox.
        note = self._audit.note(agent, request.action, handoff=request.id, detail=request.to)
        is_retry = request.action in ("retry", "reroute")

        async def propose(handoff: Handoff) -> Proposal:
            _check_seen(handoff, request)
            now = self._clock()
            if is_retry and handoff.verdict:
                return Proposal(lifecycle.succeed(handoff, _successor_id(handoff)))
            if is_retry:
                return Proposal(lifecycle.retry(handoff, request.to, now, mode), note)
            decide = lifecycle.release if request.action == "release" else lifecycle.deny
            return Proposal(decide(handoff, now), note)

        handoff = await self._repository.transact(active, propose)
        if is_retry and handoff.verdict:
            handoff = await self._open_again(active, request, mode)
            await self._store.commit(note)
        return events.Decided(id=handoff.id, state=handoff.state)

    async def _is_queue(self, name: str) -> bool:
        """A queue exists once it is named, and may have the name of the agent that serves it."""
        routing = self._routing
        if routing.is_configured_queue(name) or not await routing.is_agent_or_route(name):
            return True
        members = await self._store.members(indexes.party(name), limit=_LOOK_BACK, reverse=True)
        recent = await self._repository.load(members)
        return any(each.envelope.mode == "pull" and each.route == name for each in recent)

    async def _open_again(
        self, active: ActiveHandoff, decision: requests.Decide, mode: Mode
    ) -> Handoff:
        """A dead letter that has timed out has had its outcome, so its retry is a new handoff.

        Every node gives that the same id, so only one opens it. The dead letter stays listed until
        then, so a crash in between loses nothing.
        """
        old, opened = active.handoff, None
        fields: dict[str, Any] = msgspec.structs.asdict(old.envelope) | {
            "id": old.retried_as,
            "to": decision.to or old.route,
            "mode": mode,
            "parent": None,
        }
        try:
            entry = await self._board.read(old.pointer(), old.request.version)
            if entry is None:
                raise GatewayError(Code.NOT_FOUND, "the task's data is no longer on the blackboard")
            request = requests.Open(**fields, data=msgspec.json.decode(entry.value))
            opened = await self._opener.open(Peer(agent=old.sender), request)
        except GatewayError as error:
            if error.code != Code.ID_CONFLICT:
                await self._repository.update(active, lifecycle.drop_successor)
                raise
        await self._repository.update(
            active, lambda h: msgspec.structs.replace(h, escalation=None, retried_as=old.retried_as)
        )
        if not (opened and opened.is_new):
            code = Code.VERSION_CONFLICT if decision.waiting_id else Code.WRONG_STATE
            raise GatewayError(code, f"it has been retried already, as {old.retried_as}")
        return opened.active.handoff


def _successor_id(handoff: Handoff) -> str:
    digest = sha256(f"{handoff.id} {handoff.created_at}".encode()).hexdigest()
    return f"{handoff.id[:48]}-retry-{digest[:8]}"


def _check_seen(handoff: Handoff, decision: requests.Decide) -> None:
    """Refuse a decision on anything but what its operator was looking at."""
    if decision.waiting_id not in (None, handoff.waiting_id):
        now = "something else of it waits now" if handoff.waiting_id else f"it is {handoff.state}"
        if handoff.retried_as:
            now = f"it was retried as {handoff.retried_as}"
        raise GatewayError(Code.VERSION_CONFLICT, f"that has been settled meanwhile, and {now}")


def _may_see(handoff: Handoff, agent: str) -> bool:
    return agent in (OPERATOR, handoff.sender, handoff.callee)


def describe(handoff: Handoff, children: list[str]) -> events.HandoffInfo:
    verdict = handoff.verdict
    return events.HandoffInfo(
        id=handoff.id,
        sender=handoff.sender,
        envelope=handoff.envelope,
        state=handoff.state,
        created_at=handoff.created_at,
        deadline=handoff.deadline,
        ended_at=handoff.ended_at,
        waiting_for=handoff.waiting_for,
        waiting_id=handoff.waiting_id,
        retried_as=handoff.retried_as,
        attempts=handoff.history(),
        request=_describe_stream(handoff, REQUEST),
        reply=_describe_stream(handoff, REPLY) if handoff.reply else None,
        children=children,
        result=verdict.result if verdict else None,
        refusal=verdict.refusal if verdict else None,
        error=verdict.error if verdict else None,
        turns=_describe_turns(handoff) if handoff.envelope.conversation else [],
    )


def _describe_turns(handoff: Handoff) -> list[events.TurnInfo]:
    turns = [
        (turn, direction, number)
        for direction in Direction
        for number, turn in enumerate(handoff.turns(direction), 1)
    ]
    turns.sort(key=lambda each: (not each[0].sealed, each[0].order))
    return [
        events.TurnInfo(
            **msgspec.structs.asdict(_describe_stream(handoff, direction, number)),
            reply=direction is REPLY,
            turn=number,
            interrupted=turn.interrupted,
        )
        for turn, direction, number in turns
    ]


def _describe_stream(handoff: Handoff, direction: Direction, turn: int = 1) -> events.StreamInfo:
    stream = handoff.stream(direction, turn)
    assert stream is not None
    return events.StreamInfo(
        pointer=handoff.pointer(direction, turn),
        sealed=stream.sealed,
        version=stream.version or None,
        cut_by=list(stream.cut_by),
        in_review=stream.in_review,
        revised=stream.revised,
    )
