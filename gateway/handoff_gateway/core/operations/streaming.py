"""Chunks and ends: the part of writing a stream that has to wait for the store."""

import asyncio
import itertools
import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, TypeAlias

from handoff_filters import Scanner
from handoff_gateway.config import Config
from handoff_gateway.core.background import Background
from handoff_gateway.core.board.blackboard import Board
from handoff_gateway.core.direction import REPLY, REQUEST, Direction
from handoff_gateway.core.handoffs import lifecycle, origins
from handoff_gateway.core.handoffs.loans import Loans
from handoff_gateway.core.handoffs.record import Handoff
from handoff_gateway.core.handoffs.repository import ActiveHandoff, HandoffRepository, Proposal
from handoff_gateway.core.observer import Observer
from handoff_gateway.core.operations.hindsight import Hindsight
from handoff_gateway.core.peer import Peer
from handoff_gateway.core.quotas import Quotas
from handoff_gateway.core.streams import sealing
from handoff_gateway.core.streams.log import Piece, log_name, pieces_of
from handoff_gateway.core.streams.writer import StreamWriter, resume_required
from handoff_gateway.core.value_scanner import ValueScanner
from handoff_gateway.protocol import requests
from handoff_gateway.protocol.envelope import Refusal
from handoff_gateway.protocol.errors import Code, GatewayError
from handoff_gateway.store.contract import Assign, Rewrite

_Step: TypeAlias = Callable[[Handoff], Handoff]


class Place(NamedTuple):
    """Where a writer that has joined is to continue, as `opened` and `accepted` say it."""

    next_seq: int = 1
    turn: int = 1
    recall: bool = False


def new_scanner_name() -> str:
    return secrets.token_hex(8)


@dataclass(eq=False)
class Streams:
    """Starts each stream's writer, and commits its cut, its failure or its seal."""

    _config: Config
    _background: Background
    _repository: HandoffRepository
    _board: Board
    _loans: Loans
    _hindsight: Hindsight
    _value_scanner: ValueScanner
    _quotas: Quotas
    _observer: Observer
    _clock: Callable[[], float]

    async def write(self, peer: Peer, chunk: requests.Chunk) -> StreamWriter:
        active, direction = await self._repository.get(chunk.id), Direction.of(chunk.reply)
        try:
            writer = await self._ready_writer(active, peer, direction, chunk.attempt)
            if _is_past(chunk.turn, writer):
                writer.recall(chunk)
            else:
                writer.write(chunk)
            await self.settle(active, writer)
        except Exception:
            self.halt(active, peer, direction)
            raise
        return writer

    async def end(self, peer: Peer, request: requests.End, then: _Step | None = None) -> None:
        """If the handoff has had no finding, the seal's commit takes the step `then` too."""
        active, direction = await self._repository.get(request.id), Direction.of(request.reply)
        if not active.writers.get(direction):
            await self._repository.refresh(active)
        try:
            await self._end(active, peer, request, then)
        except GatewayError as error:
            # An earlier `end` may have timed out in the store, and yet been committed just now.
            stream = active.handoff.stream(direction, request.turn)
            if error.code != Code.WRONG_STATE or not (stream and stream.sealed):
                raise
            await self._end(active, peer, request, then)

    async def _end(
        self, active: ActiveHandoff, peer: Peer, request: requests.End, then: _Step | None
    ) -> None:
        handoff, direction = active.handoff, Direction.of(request.reply)
        stream = handoff.stream(direction, request.turn)
        author = handoff.callee if direction is REPLY else handoff.sender
        if stream and stream.sealed and peer.agent == author:
            if request.more and (request.turn or handoff.turn(direction)) == handoff.turn(
                direction
            ):
                raise GatewayError(Code.WRONG_STATE, "the stream has ended")
            return  # A repeat.
        if request.more and peer.agent == author and not handoff.envelope.conversation:
            raise not_a_conversation()
        writer = await self._ready_writer(active, peer, direction, request.attempt)
        if _is_past(request.turn, writer):
            return
        if request.channel:
            await self._end_channel(active, writer, request.channel)
        else:
            if request.more:
                writer.check_turn_limit()
            writer.end()
            await self.settle(active, writer)
            await self._seal(active, writer, request, then)

    def halt(self, active: ActiveHandoff, peer: Peer, direction: Direction | None = None) -> None:
        """A chunk from `peer` was rejected. It may have been meant for either direction."""
        owned = {key: writer for key, writer in active.writers.items() if writer.owner == peer}
        for writer in [owned[direction]] if direction in owned else owned.values():
            writer.halt()
        self._require_seq_of_unstarted_reply(active, peer)

    def require_seq(self, active: ActiveHandoff, peer: Peer) -> None:
        """A frame from `peer` was lost, and may have been a chunk of this handoff."""
        for writer in active.writers.values():
            if writer.owner == peer:
                writer.require_seq()
        self._require_seq_of_unstarted_reply(active, peer)

    def _require_seq_of_unstarted_reply(self, active: ActiveHandoff, peer: Peer) -> None:
        attempt = active.handoff.attempt
        if attempt and attempt.owner == peer and not active.handoff.reply:
            active.reply_needs_seq = True

    async def rejoin(
        self,
        active: ActiveHandoff,
        peer: Peer,
        direction: Direction,
        scanner: Scanner,
        take_over: _Step,
    ) -> Place:
        """Make `peer` the stream's writer, and say where it is to continue."""
        name = None
        if begun := active.handoff.stream(direction):
            scanner = await self._value_scanner.with_rules(begun.ruleset, scanner)
        await active.logs[direction].flush()

        async def propose(handoff: Handoff) -> Proposal:
            nonlocal name
            handoff = take_over(handoff)
            stream = handoff.stream(direction)
            writer = active.writers.get(direction)
            if not stream or stream.sealed or handoff.verdict or (writer and writer.log.writer):
                return Proposal(handoff)
            # The scanner's state is gone, and held text is never stored: start again from 1.
            name = new_scanner_name()
            handoff = lifecycle.assign_scanner(handoff, direction, name, scanner.version)
            return Proposal(handoff, [Assign(active.logs[direction].name, name)])

        handoff = await self._repository.transact(active, propose)
        if name and (stream := handoff.stream(direction)) and stream.scanner == name:
            logged = pieces_of(await active.logs[direction].entries())
            self.start(active, peer, direction, name, scanner, logged)
        if not (writer := active.writers.get(direction)):
            return Place(turn=handoff.turn(direction))
        if writer.owner != peer:
            raise lifecycle.superseded()
        await self.settle(active, writer)
        return Place(writer.resume(), writer.turn, writer.recalled is not None)

    def start(
        self,
        active: ActiveHandoff,
        peer: Peer,
        direction: Direction,
        name: str,
        scanner: Scanner,
        logged: Sequence[Piece] = (),
        *,
        is_informed: bool = False,
    ) -> None:
        """Give the stream the writer that was committed as `name`, unless that is out of date."""
        stream = active.handoff.stream(direction)
        if not stream or stream.scanner != name:
            raise lifecycle.superseded()
        active.logs[direction].assign(name, len(logged))
        active.writers[direction] = StreamWriter(
            handoff_id=active.handoff.id,
            direction=direction,
            owner=peer,
            log=active.logs[direction],
            scanner=scanner,
            on_risk=active.handoff.on_risk,
            logged=logged,
            was_cut=bool(stream.cut_by),
            is_informed=is_informed,
            origin=lambda: origins.of_stream(active.handoff, direction),
            value_scanner=self._value_scanner,
            limits=self._config.limits,
            quotas=self._quotas,
            observer=self._observer,
            is_conversation=active.handoff.envelope.conversation,
            turn=active.handoff.turn(direction),
            lender=self._loans.lender_of(active.handoff) if direction is REQUEST else None,
            revised=stream.revised_start,
            dropped=stream.dropped,
            on_learned=partial(self._hindsight.learn, active),
            on_stall=lambda writer: self._background.retry(partial(self.settle, active, writer)),
        )
        if active.found and not logged:  # A replay has to give the text that it gave before.
            active.writers[direction].learn_found(active.found.scanner)
        active.align_writers()
        self._repository.keep(active)

    async def settle(self, active: ActiveHandoff, writer: StreamWriter) -> None:
        """Do the writer's pending work: commit its log, loans, cut or failure, or scan on."""
        while writer.has_pending_work:
            if writer.lock.locked():
                async with writer.lock:
                    pass
            elif writer.drop_is_pending:
                await self._note_dropped(active, writer)
            elif writer.log.needs_flush:
                await writer.log.flush()
            elif writer.awaiting_loans:
                await self._lend(active, writer)
            elif writer.failure:
                await self._fail(active, writer, writer.failure)
            elif writer.cut_is_pending:
                await self._cut(active, writer)
            else:
                writer.write_backlog()
                await asyncio.sleep(0)

    def reply_scanner(self, active: ActiveHandoff) -> Scanner:
        """The scanner for what the callee says, which must know the values that it declared."""
        attempt = active.handoff.attempt
        if attempt and attempt.has_secrets and attempt.number not in active.reply_secrets:
            raise resume_required("this gateway does not have the `secrets` given to `accept`")
        return self.informed_scanner(active)

    def informed_scanner(self, active: ActiveHandoff) -> Scanner:
        """A scanner that knows every value found in, or declared for, the handoff so far."""
        value_scanner = self._value_scanner
        scanner = value_scanner.scanner()
        for informed in active.informed_scanners:
            scanner.learn_from(informed)
        for declared in active.reply_secrets.values():
            value_scanner.declare(scanner, declared)
        return scanner

    async def _ready_writer(
        self, active: ActiveHandoff, peer: Peer, direction: Direction, attempt: int | None
    ) -> StreamWriter:
        if (writer := active.writers.get(direction)) and writer.owner == peer:
            await self.settle(active, writer)
            if not writer.retired and writer.is_ready_for(peer, attempt):
                return writer
        await self._repository.refresh(active)
        self._check_may_write(active.handoff, peer, direction, attempt)
        if active.handoff.stream(direction):
            raise resume_required("this gateway does not have the stream's scanner")
        await self._start_reply(active, peer, attempt)
        return await self._ready_writer(active, peer, direction, attempt)

    def _check_may_write(
        self, handoff: Handoff, peer: Peer, direction: Direction, attempt: int | None
    ) -> None:
        if direction is REPLY:
            lifecycle.accepted_attempt(handoff, peer, attempt)
        else:
            lifecycle.check_caller(handoff, peer.agent)
            if handoff.verdict:
                raise lifecycle.wrong_state(handoff, "write")
        if (stream := handoff.stream(direction)) and stream.sealed:
            raise GatewayError(Code.WRONG_STATE, "the stream has ended")
        if direction is REQUEST and handoff.caller != peer:
            raise lifecycle.superseded()

    async def _start_reply(self, active: ActiveHandoff, peer: Peer, attempt: int | None) -> None:
        # Committed before any of the reply goes out, since it rules out another attempt.
        name, scanner = new_scanner_name(), self.reply_scanner(active)
        is_informed = bool(active.informed_scanners)

        async def propose(handoff: Handoff) -> Proposal:
            lifecycle.accepted_attempt(handoff, peer, attempt)
            if handoff.reply:
                raise resume_required("the reply has been started already")
            started = lifecycle.assign_scanner(handoff, REPLY, name, scanner.version)
            if handoff.reply_is_awaited:
                started = lifecycle.listen(started, REPLY, 1)
            return Proposal(started, [Assign(active.logs[REPLY].name, name)])

        await self._repository.transact(active, propose)
        self.start(active, peer, REPLY, name, scanner, is_informed=is_informed)
        if active.reply_needs_seq and (writer := active.writers.get(REPLY)):
            writer.require_seq()

    async def _commit_as(self, active: ActiveHandoff, writer: StreamWriter, decide: _Step) -> None:
        turn = writer.turn
        await writer.log.flush()
        await self._repository.update(
            active, lambda handoff: decide(_check_writer(handoff, writer, turn))
        )

    async def _lend(self, active: ActiveHandoff, writer: StreamWriter) -> None:
        async with writer.paused():
            if (lender := writer.lender) and writer.awaiting_loans:
                await self._commit_as(active, writer, lambda h: lifecycle.lend(h, lender.unsaved))
                lender.unsaved.clear()
                writer.release_handles()

    async def _note_dropped(self, active: ActiveHandoff, writer: StreamWriter) -> None:
        """A writer that starts again may not know the value, and has to skip it by its length."""
        async with writer.paused():
            await self._commit_as(
                active,
                writer,
                lambda h: lifecycle.note_dropped(h, writer.direction, writer.dropped),
            )
            writer.drop_is_pending = False

    async def _cut(self, active: ActiveHandoff, writer: StreamWriter) -> None:
        direction = writer.direction
        # The cutover names the entry ahead of its seal.
        suffix = await self._board.free_suffix(active.handoff.pointer(direction, writer.turn))

        def cut(handoff: Handoff) -> Handoff:
            handoff = lifecycle.cut(handoff, direction, writer.log.length, writer.cut_by)
            return lifecycle.place(handoff, direction, suffix)

        await self._commit_as(active, writer, cut)
        writer.cut_is_pending = False

    async def _fail(
        self, active: ActiveHandoff, writer: StreamWriter, failure: GatewayError | Refusal
    ) -> None:
        def fail(handoff: Handoff) -> Handoff:
            now = self._clock()
            if isinstance(failure, Refusal):
                return lifecycle.finish(handoff, lifecycle.Move.REFUSE, now, refusal=failure)
            return lifecycle.fail(handoff, failure.code, failure.message, now)

        await self._commit_as(active, writer, fail)
        # A block or a refusal is the policy at work, and the outcome says all there is to say.
        if isinstance(failure, GatewayError) and failure.code != Code.BLOCKED:
            raise failure

    async def _end_channel(self, active: ActiveHandoff, writer: StreamWriter, channel: str) -> None:
        writer.end_channel(channel)
        await self.settle(active, writer)
        if not writer.cut_by and not writer.retired:
            await self._commit_as(
                active,
                writer,
                lambda h: lifecycle.end_channel(h, writer.direction, channel, writer.log.length),
            )

    async def _seal(
        self, active: ActiveHandoff, writer: StreamWriter, end: requests.End, then: _Step | None
    ) -> None:
        if writer.retired:
            return  # The text that was held to the end has blocked the handoff.
        log, scanner, turn, direction = writer.log, writer.scanner, writer.turn, writer.direction
        async with writer.lock:  # A revision changes the log and the rest together.
            entries = await log.entries_with_tail()
        rescanner = scanner.fork()
        sealed = await self._background.scheduler.run(
            sealing.seal,
            rescanner,
            entries,
            {channel: text.getvalue() for channel, text in writer.rest.items()},
            list(scanner.findings),
            {"ruleset": scanner.version, "scanned_chars": writer.size},
            writer.lender,
            size=writer.size,
        )

        if sealed.revised_log is not None:
            await log.flush()  # No reader may get the old text from memory afterwards.
        tail, attempts = log.batch(), itertools.count()

        async def propose(handoff: Handoff) -> Proposal:
            handoff = _check_writer(handoff, writer, turn)
            key, chosen = handoff.usual_key(direction, turn), handoff.turns(direction)[-1].suffix
            suffix, version, changes = await self._board.plan_entry(
                key,
                sealed.value,
                writer.owner.agent,
                handoff.id,
                chosen,
                is_retry=next(attempts) > 0,
            )
            if tail:
                changes.append(tail.append)
            handoff = lifecycle.place(handoff, direction, suffix)
            handoff = lifecycle.seal(handoff, writer.direction, log.length, version, writer.size)
            if writer.lender:
                handoff = lifecycle.lend(handoff, writer.lender.unsaved)
            if sealed.revised_log is not None:
                handoff = lifecycle.revise(handoff, writer.direction)
                changes.append(Rewrite(log.name, sealed.revised_log))
            if end.interrupted:
                handoff = lifecycle.interrupt(handoff, direction)
            if end.more:
                handoff = lifecycle.next_turn(handoff, direction, writer.name, scanner.version)
                changes.append(Assign(log_name(handoff.id, direction, turn + 1), writer.name))
            if then and not (active.found or scanner.finding_count or sealed.new_findings):
                handoff = then(handoff)
            return Proposal(handoff, changes)

        if scanner.finding_count and active.handoff.envelope.conversation:
            for other in active.writers.values():
                if other is not writer:
                    other.learn_from(scanner)
        self._hindsight.learn(active, rescanner)
        await self._hindsight.revise(active)
        handoff = await self._repository.transact(active, propose)
        if tail:
            log.stored(tail, accepted=True)  # The log's writer changes only with the record.
        self._hindsight.learn(active, rescanner, clean=[(direction, turn)])
        await self._hindsight.record_seal(handoff, direction, turn, sealed)


def not_a_conversation() -> GatewayError:
    return GatewayError(Code.WRONG_STATE, "this handoff has no turns; open it with `conversation`")


def _is_past(turn: int | None, writer: StreamWriter) -> bool:
    if turn is not None and turn > writer.turn:
        raise GatewayError(Code.SEQ_GAP, f"expected turn {writer.turn}, got {turn}; resume")
    return turn is not None and turn < writer.turn


def _check_writer(handoff: Handoff, writer: StreamWriter, turn: int) -> Handoff:
    """The record, provided that this writer may still change it."""
    if handoff.verdict:
        raise lifecycle.wrong_state(handoff, "write")
    stream = handoff.stream(writer.direction)
    if not stream or stream.scanner != writer.name:
        raise lifecycle.superseded()
    if stream.sealed:
        raise GatewayError(Code.WRONG_STATE, "the stream has ended")
    if turn != handoff.turn(writer.direction):
        raise resume_required("the turn has ended meanwhile")
    return handoff
