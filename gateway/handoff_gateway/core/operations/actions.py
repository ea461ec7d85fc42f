"""What the two sides can do to a handoff once it is open."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec

from handoff_gateway.config import Config
from handoff_gateway.core import indexes
from handoff_gateway.core.background import Background
from handoff_gateway.core.board.blackboard import Board
from handoff_gateway.core.direction import REPLY, REQUEST, Direction
from handoff_gateway.core.handoffs import lifecycle, listings, origins
from handoff_gateway.core.handoffs.lifecycle import Move
from handoff_gateway.core.handoffs.record import Handoff
from handoff_gateway.core.handoffs.repository import ActiveHandoff, HandoffRepository
from handoff_gateway.core.operations.hindsight import Hindsight
from handoff_gateway.core.operations.streaming import Place, Streams, not_a_conversation
from handoff_gateway.core.peer import Peer
from handoff_gateway.core.routing import contracts
from handoff_gateway.core.routing.contracts import Schemas
from handoff_gateway.core.routing.directory import Directory
from handoff_gateway.core.streams.log import Logs
from handoff_gateway.core.streams.writer import blocked
from handoff_gateway.core.value_scanner import ValueScanner
from handoff_gateway.protocol import events, requests
from handoff_gateway.protocol.envelope import OPERATOR, Failure, Refusal, State, Turn
from handoff_gateway.protocol.errors import Code, GatewayError
from handoff_gateway.store.contract import Store

_MAX_NOTE_BYTES = 16 * 1024  # Of a refusal or a failure's message, which every attempt keeps.
_NO_TURNS = Refusal(
    "precondition",
    "the handoff is a conversation, and the callee's client does not take turns",
    "upgrade the callee's SDK or have its `accept` set `conversation`; or hand off without it",
    "retryable",
)


class Acceptance(NamedTuple):
    """The result of `accept`. A repeat, which takes the attempt over, is not new."""

    active: ActiveHandoff
    attempt: int
    answer: events.Accepted
    is_new: bool


@dataclass(eq=False)
class Handoffs:
    """Accepts, resumes, refuses, completes, fails, cancels and renews handoffs."""

    _config: Config
    _store: Store
    _background: Background
    _repository: HandoffRepository
    _board: Board
    _logs: Logs
    _value_scanner: ValueScanner
    _schemas: Schemas
    _directory: Directory
    _streams: Streams
    _hindsight: Hindsight
    _clock: Callable[[], float]

    def __post_init__(self) -> None:
        self._repository.after_commit.append(self._after_commit)

    async def accept(self, peer: Peer, request: requests.Accept) -> Acceptance:
        active = await self._repository.get(request.id)
        handoff = active.handoff
        if handoff.envelope.conversation and not (request.conversation or handoff.answers_only):
            await self._refuse_turns(active, peer, request.attempt)
        if handoff.state is State.OFFERED:
            await self._hindsight.revise_for_new_reader(active)
        scanner = self._value_scanner.scanner(request.secrets)  # For a replay, if one is needed.
        for declared in active.reply_secrets.values():
            self._value_scanner.declare(scanner, declared)
        is_new, number = False, 0

        def take_over(handoff: Handoff) -> Handoff:
            nonlocal is_new, number
            is_new, number = handoff.state is State.OFFERED, len(handoff.attempts)
            handoff = lifecycle.accept(handoff, peer, request.attempt, self._clock())
            has_secrets = bool(request.secrets) or number in active.reply_secrets
            return lifecycle.note_secrets(handoff, has_secrets)

        place = await self._streams.rejoin(active, peer, REPLY, scanner, take_over)
        active.reply_needs_seq = False
        if request.secrets:
            active.reply_secrets[number] = request.secrets
            if writer := active.writers.get(REPLY):
                self._value_scanner.declare(writer.scanner, request.secrets)
            self._repository.keep(active)
        return Acceptance(active, number, await self._accepted(active.handoff, place), is_new)

    async def _refuse_turns(self, active: ActiveHandoff, peer: Peer, attempt: int | None) -> None:
        """Refuse for a callee that would take the first turn for the whole request."""
        await self._repository.refresh(active)
        if active.handoff.state is State.OFFERED:
            refusal = requests.Refuse(id=active.handoff.id, attempt=attempt, refusal=_NO_TURNS)
            await self.refuse(peer, refusal)
            raise GatewayError(Code.SUPERSEDED, f"{_NO_TURNS.evidence}; {_NO_TURNS.recovery}")

    async def watch(self, agent: str, handoff_id: str) -> ActiveHandoff:
        active, limit = await self._repository.get(handoff_id), self._config.limits.watchers
        await self._hindsight.revise_for_new_reader(active)
        await self._repository.update(
            active, lambda handoff: lifecycle.watch(handoff, agent, limit)
        )
        return active

    async def interrupt(self, peer: Peer, request: requests.Interrupt) -> None:
        active = await self._repository.current(request.id)
        direction = _heard_by(active.handoff, peer, request.attempt)
        turn = request.turn or active.handoff.turn(direction)
        writer = active.writers.get(direction)
        has_begun = (writer and writer.size) or await active.log(direction, turn).read(0)

        def interrupt(handoff: Handoff) -> Handoff:
            stream = handoff.stream(direction, turn)
            if stream and stream.interrupted and request.turn:
                return handoff  # A repeat.
            if handoff.verdict or not stream or stream.sealed or not (has_begun or stream.cut_by):
                message = "there is nothing to interrupt: the other side is not speaking"
                raise GatewayError(Code.WRONG_STATE, message)
            return lifecycle.interrupt(handoff, direction)

        await self._repository.update(active, interrupt)

    async def listen(self, peer: Peer, request: requests.Listen) -> None:
        active = await self._repository.current(request.id)
        direction = _heard_by(active.handoff, peer, request.attempt)
        await self._repository.update(
            active, lambda handoff: lifecycle.listen(handoff, direction, request.turn)
        )

    async def resume(
        self, peer: Peer, request: requests.Resume
    ) -> tuple[ActiveHandoff, int | None]:
        """Check that `peer` may read. For a callee, take its attempt over and give its number."""
        active = await self._repository.current(request.id)
        handoff = active.handoff
        number = len(handoff.attempts)
        as_callee = request.attempt is not None or not request.reply or peer.agent != handoff.sender
        if as_callee and handoff.callee == peer.agent and request.attempt in (None, number):
            if handoff.attempt and peer.node:
                await self._repository.update(
                    active, lambda h: lifecycle.accept(h, peer, request.attempt, self._clock())
                )
            return active, number
        if request.attempt is None and peer.agent in (handoff.sender, OPERATOR):
            return active, None
        lifecycle.attempt_of(handoff, peer, request.attempt, take_over=True)
        raise GatewayError(Code.WRONG_STATE, "accept the offer first")

    async def refuse(self, peer: Peer, request: requests.Refuse) -> ActiveHandoff:
        active = await self._repository.get(request.id)
        given = request.refusal
        evidence, recovery = await self._scan_note(
            peer, active, "refusal", [given.evidence, given.recovery]
        )
        refusal = msgspec.structs.replace(given, evidence=evidence, recovery=recovery)

        def refuse(handoff: Handoff) -> Handoff:
            # An HTTP callee has not taken the offer that it refuses.
            waiting = handoff.state is State.OFFERED
            attempt = lifecycle.attempt_of(handoff, peer, request.attempt, take_over=waiting)
            now = self._clock()
            return lifecycle.refuse(
                lifecycle.take(handoff, peer, attempt.lease_s, now), refusal, now
            )

        await self._flush_and_update(active, refuse)
        return active

    async def complete(self, peer: Peer, request: requests.Complete) -> ActiveHandoff:
        active = await self._repository.current(request.id)
        # A callee that names its attempt may repeat `complete`, having missed the answer.
        if _is_completed_by(active.handoff, peer, request.attempt):
            return active
        number = lifecycle.accepted_attempt(active.handoff, peer, request.attempt).number
        contract = await self._directory.contract(peer.agent)

        def complete_without_result(handoff: Handoff) -> Handoff:
            lifecycle.accepted_attempt(handoff, peer, request.attempt)
            return lifecycle.complete(handoff, None, self._clock())

        if active.handoff.reply:
            end = requests.End(id=request.id, attempt=request.attempt, reply=True)
            needs_checks = request.result is not None or (
                contract and contract.result_schema is not None
            )
            await self._streams.end(peer, end, None if needs_checks else complete_without_result)
            if _is_completed_by(active.handoff, peer, number):
                return active
        scanned = await self._value_scanner.scan(
            request.result, self._streams.reply_scanner(active)
        )
        on_risk = active.handoff.on_risk
        is_blocked = on_risk == "block" and self._value_scanner.is_risky(scanned.findings)
        origin = origins.from_callee(active.handoff, "result", peer.agent)
        await self._value_scanner.record(origin, scanned, "block" if is_blocked else "redact")
        self._hindsight.learn(active, scanned.scanner)
        await self._hindsight.revise(active)
        result = scanned.value
        refusal = contract and await contracts.result_breach(self._schemas, contract, result)

        def complete(handoff: Handoff) -> Handoff:
            lifecycle.accepted_attempt(handoff, peer, request.attempt)
            if (reply := handoff.stream(REPLY)) and not reply.sealed:
                raise GatewayError(Code.WRONG_STATE, "the reply began meanwhile; complete again")
            if is_blocked:
                error = blocked(finding.rule for finding in scanned.findings)
                return lifecycle.fail(handoff, error.code, error.message, self._clock())
            if refusal:
                return lifecycle.refuse(handoff, refusal, self._clock())
            return lifecycle.complete(handoff, result, self._clock())

        await self._repository.update(active, complete)
        return active

    async def fail(self, peer: Peer, request: requests.Fail) -> ActiveHandoff:
        active = await self._repository.get(request.id)
        (message,) = await self._scan_note(peer, active, "failure", [request.message])

        def fail(handoff: Handoff) -> Handoff:
            attempt = handoff.attempt
            owns_attempt = attempt and attempt.owner == peer
            if peer.agent == handoff.sender and request.attempt is None and not owns_attempt:
                return lifecycle.fail(handoff, "caller_failed", message, self._clock())
            lifecycle.attempt_of(handoff, peer, request.attempt, take_over=False)
            return lifecycle.give_up(handoff, "failed", message, self._clock())

        await self._flush_and_update(active, fail)
        return active

    async def cancel(self, peer: Peer, request: requests.Cancel) -> ActiveHandoff:
        active = await self._repository.get(request.id)
        if peer.agent != OPERATOR:
            lifecycle.check_caller(active.handoff, peer.agent)
        await self._repository.update(
            active, lambda h: lifecycle.finish(h, Move.CANCEL, self._clock())
        )
        return active

    async def renew(self, peer: Peer, request: requests.Renew) -> ActiveHandoff:
        active = await self._repository.get(request.id)
        await self._repository.update(
            active, lambda handoff: lifecycle.renew(handoff, peer, request.attempt, self._clock())
        )
        return active

    async def cancel_children(self, parent: Handoff) -> None:
        """Cancel the children of a handoff that did not complete. Their ends do the same."""
        if not parent.verdict or parent.state is State.COMPLETED:
            return
        error = Failure("parent_ended", f"its parent {parent.id} is {parent.state}")

        def cancel(child: Handoff) -> Handoff:
            if child.verdict:
                return child
            return lifecycle.finish(child, Move.CANCEL, self._clock(), error=error)

        async def cancel_child(child_id: str) -> None:
            with suppress(GatewayError):
                await self._repository.update(await self._repository.get(child_id), cancel)

        async for ids in self._repository.pages(indexes.children(parent.id)):
            await asyncio.gather(*map(cancel_child, ids))

    def _after_commit(self, old: Handoff | None, new: Handoff) -> None:
        if old and not old.verdict and new.verdict and new.state is not State.COMPLETED:
            self._background.retry(lambda: self.cancel_children(new))

    async def _flush_and_update(
        self, active: ActiveHandoff, decide: Callable[[Handoff], Handoff]
    ) -> None:
        # A reader on another node gets the outcome after every chunk that was written here.
        await self._logs.flush(active.logs.values())
        await self._repository.update(active, decide)

    async def _scan_note(
        self, peer: Peer, active: ActiveHandoff, place: str, parts: list[Any]
    ) -> list[Any]:
        streams = self._streams
        await self._repository.refresh(active)
        from_callee = peer.agent == active.handoff.callee
        scanner = streams.reply_scanner(active) if from_callee else streams.informed_scanner(active)
        scanned = await self._value_scanner.scan(parts, scanner)
        if from_callee or peer.agent != active.handoff.sender:
            origin = origins.from_callee(active.handoff, place, peer.agent)
        else:
            origin = origins.from_caller(active.handoff, place)
        await self._value_scanner.record(origin, scanned)
        if len(scanned.json) > _MAX_NOTE_BYTES:
            message = f"a refusal or a message holds up to {_MAX_NOTE_BYTES} bytes"
            raise GatewayError(Code.FRAME_TOO_LARGE, message)
        attempt = active.handoff.attempt
        offered_to = attempt and (attempt.owner.agent if attempt.owner else attempt.target)
        if peer.agent in (active.handoff.sender, offered_to):  # Nobody else may change its text.
            self._hindsight.learn(active, scanned.scanner)
            await self._hindsight.revise(active)
        return list(scanned.value)

    async def _accepted(self, handoff: Handoff, place: Place) -> events.Accepted:
        envelope, request = handoff.envelope, handoff.request
        delivery: dict[str, Any] = {}
        if envelope.mode != "stream":
            delivery = {"pointer": handoff.pointer(), "version": request.version}
        inline = envelope.mode == "push" and not request.cut_by
        if inline and (entry := await self._board.read(handoff.pointer(), request.version)):
            delivery = {"data": entry.value, **(delivery if request.suffix else {})}
        history = await self._history(handoff) if envelope.thread else []
        return events.Accepted(id=handoff.id, **place._asdict(), history=history, **delivery)

    async def _history(self, handoff: Handoff) -> list[Turn]:
        """The thread's latest turns, as many as fit in one frame."""
        limits = self._config.limits
        members = await self._store.members(
            listings.thread(handoff), limit=limits.thread_turns, reverse=True
        )
        turns: list[Turn] = []
        room = limits.frame_bytes
        for past in await self._repository.load(members):
            assert past.verdict is not None
            room -= sum(turn.size for each in Direction for turn in past.turns(each))
            room -= len(msgspec.json.encode(past.verdict.result))
            if room < 0:
                break
            request, reply_text = await self._said(past, REQUEST), await self._said(past, REPLY)
            summary = past.envelope.summary
            turns.append(Turn(past.id, summary, request, reply_text or "", past.verdict.result))
        return turns[::-1]

    async def _said(self, handoff: Handoff, direction: Direction) -> Any:
        """A side's `data`, or the text of its turns, one to a line."""
        texts = []
        for number, turn in enumerate(handoff.turns(direction), 1):
            key, is_released = (
                handoff.pointer(direction, number),
                turn.sealed and not turn.in_review,
            )
            if is_released and (entry := await self._board.read(key, turn.version)):
                value = msgspec.json.decode(entry.value)
                if direction is REQUEST and handoff.envelope.mode != "stream":
                    return value
                texts.append(value["text"])
        return "\n".join(filter(None, texts)) if texts else None


def _heard_by(handoff: Handoff, peer: Peer, attempt: int | None) -> Direction:
    """The direction that a side of a conversation reads."""
    is_caller = attempt is None and peer.agent == handoff.sender
    if not is_caller:
        lifecycle.accepted_attempt(handoff, peer, attempt)
    if not handoff.envelope.conversation:
        raise not_a_conversation()
    return REPLY if is_caller else REQUEST


def _is_completed_by(handoff: Handoff, peer: Peer, attempt: int | None) -> bool:
    return (
        attempt == len(handoff.attempts)
        and handoff.callee == peer.agent
        and handoff.attempts[-1].ending == "completed"
    )
