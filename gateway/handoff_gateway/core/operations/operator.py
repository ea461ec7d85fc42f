"""Looking at handoffs, and an operator's decisions on those that wait for one."""

import secrets
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import msgspec

from handoff_gateway.core import indexes
from handoff_gateway.core.audit import Audit
from handoff_gateway.core.board.blackboard import Board
from handoff_gateway.core.direction import REPLY, REQUEST, Direction
from handoff_gateway.core.findings.service import Findings
from handoff_gateway.core.handoffs import lifecycle
from handoff_gateway.core.handoffs.record import Handoff
from handoff_gateway.core.handoffs.repository import ActiveHandoff, HandoffRepository, Proposal
from handoff_gateway.core.operations.opening import Opener
from handoff_gateway.core.peer import Peer
from handoff_gateway.core.routing.router import Routing
from handoff_gateway.protocol import events, requests
from handoff_gateway.protocol.envelope import OPERATOR, State
from handoff_gateway.protocol.errors import Code, GatewayError
from handoff_gateway.store.contract import Store

_MAX_CHILDREN = 1000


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
        state: State | None = None,
        waiting: bool = False,
        before: str | None = None,
        limit: int = 100,
    ) -> tuple[list[events.HandoffInfo], str | None]:
        """A page of the handoffs that `agent` may see, newest first, and the next page's cursor.

        With more than one filter a page may come short, and still have a next.
        """
        party = party if agent == OPERATOR else agent
        if party:
            index = indexes.party(party)
        else:
            index = (
                indexes.WAITING if waiting else indexes.in_state(state) if state else indexes.ALL
            )
        members = await self._store.members(index, before=before, limit=limit, reverse=True)
        found = [
            describe(handoff, [])
            for handoff in await self._repository.load(members)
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
        if request.to is not None:
            await self._routing.check_destination(
                request.to, active.handoff.envelope.mode == "pull"
            )
        note = self._audit.note(agent, request.action, handoff=request.id, detail=request.to)
        is_retry = request.action in ("retry", "reroute")
        if is_retry and active.handoff.verdict and active.handoff.escalation:
            handoff = await self._open_again(active, request.to)
            await self._store.commit(note)
            return events.Decided(id=handoff.id, state=handoff.state)

        async def propose(handoff: Handoff) -> Proposal:
            now = self._clock()
            if is_retry:
                return Proposal(lifecycle.retry(handoff, request.to, now), note)
            decide = lifecycle.release if request.action == "release" else lifecycle.deny
            return Proposal(decide(handoff, now), note)

        handoff = await self._repository.transact(active, propose)
        return events.Decided(id=handoff.id, state=handoff.state)

    async def _open_again(self, active: ActiveHandoff, to: str | None) -> Handoff:
        """A dead letter that has timed out has had its outcome, so its retry is a new handoff."""
        old = active.handoff
        entry = await self._board.read(old.pointer(), old.request.version)
        if entry is None:
            raise GatewayError(Code.NOT_FOUND, "the task's data is no longer on the blackboard")
        fields: dict[str, Any] = msgspec.structs.asdict(old.envelope) | {
            "id": f"{old.id[:48]}-retry-{secrets.token_hex(4)}",
            "to": to or old.route,
            "parent": None,
        }
        request = requests.Open(**fields, data=msgspec.json.decode(entry.value))
        opening = await self._opener.open(Peer(agent=old.sender), request)
        await self._repository.update(active, lambda h: msgspec.structs.replace(h, escalation=None))
        return opening.active.handoff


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
    )
