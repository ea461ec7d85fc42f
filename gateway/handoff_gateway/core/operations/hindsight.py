"""Hindsight across a handoff: a value that is found in one part is removed from all the others.

The node that finds a value tells its own writers at once, and revises the stored parts. It looks
again whenever the record changes, up to the outcome, and so also revises what other nodes wrote.
Each revision reads and writes within one compare-and-swap of the record, so two cannot undo each
other. An open log is left to its seal, unless it is about to get a new reader.
"""

import asyncio
from collections.abc import Awaitable, Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import msgspec
from msgspec.structs import replace

from handoff_filters import Finding, Scanner
from handoff_filters.engine import learn_found, learned_count, shows_known_value
from handoff_gateway.core.background import Background
from handoff_gateway.core.board.blackboard import Board
from handoff_gateway.core.direction import REQUEST, Direction
from handoff_gateway.core.findings.records import Origin, Sighting
from handoff_gateway.core.handoffs import lifecycle, origins
from handoff_gateway.core.handoffs.found_values import FoundValues
from handoff_gateway.core.handoffs.loans import Loans
from handoff_gateway.core.handoffs.record import FREE_TEXT, Handoff, Verdict
from handoff_gateway.core.handoffs.repository import (
    GATEWAY,
    ActiveHandoff,
    HandoffRepository,
    Proposal,
)
from handoff_gateway.core.lender import Lender
from handoff_gateway.core.observer import Observer
from handoff_gateway.core.streams import sealing
from handoff_gateway.core.streams.log import pieces_of
from handoff_gateway.core.streams.remainder import Remainder
from handoff_gateway.core.streams.writer import StreamWriter
from handoff_gateway.core.value_scanner import ScannedJson, ValueScanner, action_for, lending_gate
from handoff_gateway.protocol.codec import encode
from handoff_gateway.protocol.envelope import Refusal
from handoff_gateway.store.contract import Assign, Change, Erase, LogEntry, Rewrite

ENVELOPE = "envelope"  # A part, as is each (direction, turn) and the name of each open log.

_PAUSE_S = 0.25  # Between passes, so that a stream of keys does not keep one going.


class _Revision(NamedTuple):
    """A part without the values, and what to record once that is committed."""

    handoff: Handoff
    changes: Sequence[Change] = ()
    origins: Sequence[Origin] = ()
    sightings: Sequence[Sighting] = ()


_Plan: TypeAlias = Callable[[Handoff], Awaitable[_Revision | None]]


@dataclass(eq=False)
class Hindsight:
    """Collects each handoff's found values, and revises what it has stored."""

    _background: Background
    _repository: HandoffRepository
    _board: Board
    _loans: Loans
    _value_scanner: ValueScanner
    _observer: Observer

    def __post_init__(self) -> None:
        self._repository.after_abort.append(self._revise_aborted)
        self._repository.after_change.append(self._revise_soon)

    def learn(
        self, active: ActiveHandoff, scanner: Scanner, clean: Sequence[Hashable] = ()
    ) -> None:
        """Take over what a scanner has found. It has already been through the `clean` parts."""
        if not learned_count(scanner):
            return
        found = active.found or FoundValues(self._value_scanner.scanner())
        if learn_found(found.scanner, scanner):
            found.generation += 1
            if not active.found:
                active.found = found
                self._repository.keep(active)
            for writer in active.writers.values():
                writer.learn_found(found.scanner)
            self._revise_soon(active)
        if clean and not learn_found(scanner.fork(), found.scanner):
            found.checked |= dict.fromkeys(clean, found.generation)

    async def revise(self, active: ActiveHandoff) -> None:
        """Remove the found values from each part that is stored for good."""
        if not (found := active.found):
            return
        generation, scanner, handoff = found.generation, found.scanner.fork(), active.handoff
        plans: dict[Hashable, _Plan] = {ENVELOPE: partial(self._plan_envelope, scanner)}
        for direction in Direction:
            for turn, stream in enumerate(handoff.turns(direction), 1):
                if stream.sealed or handoff.verdict:
                    plans[direction, turn] = partial(
                        self._plan_turn, scanner, active, direction, turn
                    )
        for part, plan in plans.items():
            if found.checked.get(part, 0) < generation:
                await self._apply(active, plan)
                found.checked[part] = generation
        if any(_strings(_notes(active.handoff))):
            await self._apply(active, partial(self._plan_notes, scanner))

    async def revise_for_new_reader(self, active: ActiveHandoff) -> None:
        """Revise the open logs too, which a new reader gets from their start."""
        if not (found := active.found):
            return
        await self.revise(active)
        for writer in list(active.writers.values()):
            generation, log = found.generation, writer.log.name
            if found.checked.get(log, 0) < generation:
                async with writer.paused():
                    await self._revise_open_log(found.scanner.fork(), active, writer)
                found.checked[log] = generation

    async def _revise_open_log(
        self, scanner: Scanner, active: ActiveHandoff, writer: StreamWriter
    ) -> None:
        log, direction = writer.log, writer.direction
        remainders: dict[str, Remainder] = {}

        async def plan(handoff: Handoff) -> _Revision | None:
            remainders.clear()
            if writer.retired or writer.log is not log:
                return None
            entries = await log.entries()
            texts = _texts(entries)
            # One by one, as each may end inside a value.
            if not any([await self._shows(scanner, [text]) for text in texts.values()]):
                return None
            sealed = await self._reseal(scanner.fork(), entries, {}, writer.lender)
            if sealed.revised_log is None:
                return None
            for finding, _, _ in sealed.new_findings:
                if finding.end == len(text := texts[finding.channel]):
                    remainders[finding.channel] = Remainder(scanner, text)
            revision = self._of_stream(handoff, direction, writer.turn, sealed)
            before, after = _lengths(entries), _lengths(sealed.revised_log)
            revised = lifecycle.revise_open(revision.handoff, direction, before, after)
            changes: list[Change] = [
                Rewrite(log.name, sealed.revised_log),
                Assign(log.name, writer.name),
            ]
            return revision._replace(handoff=revised, changes=changes)

        await log.flush()
        await self._apply(active, plan)
        if remainders and writer.log is log:
            writer.drop_remainders(remainders)

    async def record_seal(
        self, handoff: Handoff, direction: Direction, turn: int, sealed: sealing.Sealed
    ) -> None:
        """`handoff` is as the seal was committed, so no later reader gets the old text."""
        if sealed.new_findings:
            await self._record(self._of_stream(handoff, direction, turn, sealed))

    def _revise_soon(self, active: ActiveHandoff) -> None:
        if (found := active.found) is None:
            return

        async def keep_revising() -> None:
            try:
                while True:
                    found.has_news = False
                    await self.revise(active)
                    if not active.handoff.verdict:
                        await asyncio.sleep(_PAUSE_S)
                    if not found.has_news:
                        break
            finally:
                found.is_revising = False
            if active.handoff.verdict:
                active.found = None

        found.has_news = True
        if not found.is_revising:
            found.is_revising = True
            self._background.retry(keep_revising)

    def _revise_aborted(self, active: ActiveHandoff, writer: StreamWriter) -> None:
        """A stream that will never be sealed is still scanned again, if it had a finding."""
        stream = active.handoff.stream(writer.direction)
        if writer.scanner.finding_count and stream and not stream.sealed:
            where = writer.scanner.fork(), active, writer.direction, writer.turn
            plan = partial(self._plan_turn, *where, always=True)
            self._background.retry(lambda: self._apply(active, plan))

    async def _apply(self, active: ActiveHandoff, plan: _Plan) -> None:
        revision = None

        async def propose(handoff: Handoff) -> Proposal:
            nonlocal revision
            if revision := await plan(handoff):
                return Proposal(revision.handoff, [*revision.changes, Erase()])
            return Proposal(handoff)

        await self._repository.transact(active, propose)
        if revision:
            await self._record(revision)

    async def _record(self, revision: _Revision) -> None:
        for sighting in revision.sightings:
            self._observer.found(sighting.finding, revision.handoff.id)
        for origin in revision.origins:
            await self._value_scanner.findings.recorder.record_all(origin, revision.sightings)

    async def _plan_envelope(self, scanner: Scanner, handoff: Handoff) -> _Revision | None:
        lender = self._loans.lender_of(handoff)
        texts = [getattr(handoff.envelope, name) for name in FREE_TEXT]
        texts, findings = await self._redact(scanner, texts, lender)
        if not findings:
            return None
        envelope = replace(handoff.envelope, **dict(zip(FREE_TEXT, texts, strict=True)))
        origin = origins.from_caller(handoff, "envelope")
        offered = dict.fromkeys(each.owner.agent for each in handoff.attempts if each.owner)
        readers = [origin._replace(receiver=agent) for agent in offered]
        handoff = replace(handoff, envelope=envelope)
        changes = await self._plan_failures(scanner, handoff)
        return _of_value(handoff, changes, origin, readers, findings, lender)

    async def _plan_notes(self, scanner: Scanner, handoff: Handoff) -> _Revision | None:
        """The result, refusals and messages, which the caller can read once they are stored."""
        notes, findings = await self._redact(scanner, _notes(handoff), None)
        if not findings:
            return None
        verdict, parked, *attempts = notes
        handoff = replace(
            handoff,
            verdict=_with_notes(handoff.verdict, *verdict),
            parked=_with_notes(handoff.parked, *parked),
            attempts=tuple(
                replace(attempt, refusal=_with_words(attempt.refusal, words), message=message)
                for attempt, (words, message) in zip(handoff.attempts, attempts, strict=True)
            ),
        )
        origin = origins.from_callee(handoff, "result")
        changes = await self._plan_failures(scanner, handoff)
        return _of_value(handoff, changes, origin, [] if handoff.parked else [origin], findings)

    async def _plan_failures(self, scanner: Scanner, handoff: Handoff) -> list[Change]:
        """The `record` fallback's entries repeat the summary and the notes."""
        changes = []
        for key in handoff.failure_keys if handoff.failures_recorded else ():
            values = {}
            for about in await self._board.versions(key):
                if about.author == GATEWAY and (value := await self._read(key, about.version)):
                    value, findings = await self._redact(scanner, value, None)
                    if findings:
                        values[about.version] = ScannedJson(encode(value))
            changes += await self._board.plan_revision(key, values)
        return changes

    async def _plan_turn(
        self,
        scanner: Scanner,
        active: ActiveHandoff,
        direction: Direction,
        turn: int,
        handoff: Handoff,
        *,
        always: bool = False,
    ) -> _Revision | None:
        stream, key = handoff.turns(direction)[turn - 1], handoff.pointer(direction, turn)
        lender = self._loans.lender_of(handoff) if direction is REQUEST else None
        value = await self._read(key, stream.version) if stream.sealed else None
        if direction is REQUEST and turn == 1 and handoff.envelope.mode != "stream":
            return await self._plan_data(scanner, handoff, value, lender)
        log = active.log(direction, turn)
        await log.flush()
        if value and not await self._shows(scanner, _strings(value)):
            return None
        entries = await log.entries()
        if not (value or always or await self._shows(scanner, _texts(entries).values())):
            return None
        sealed = await self._reseal(scanner.fork(), entries, value or {}, lender)
        if not sealed.new_findings:
            return None
        changes: list[Change] = []
        if value:
            changes += await self._board.plan_revision(key, {stream.version: sealed.value})
        if value and not stream.in_review:  # The reader has had the rest too.
            had = [each._replace(was_logged=True) for each in sealed.new_findings]
            sealed = sealed._replace(new_findings=had)
        if sealed.revised_log is not None:
            changes.append(Rewrite(log.name, sealed.revised_log))
        return self._of_stream(handoff, direction, turn, sealed)._replace(changes=changes)

    async def _plan_data(
        self, scanner: Scanner, handoff: Handoff, value: Any, lender: Lender | None
    ) -> _Revision | None:
        value, findings = await self._redact(scanner, value, lender)
        if not findings:
            return None
        values = {handoff.request.version: ScannedJson(encode(value))}
        changes = await self._board.plan_revision(handoff.pointer(), values)
        readers = [] if handoff.request.in_review else origins.of_readers(handoff, REQUEST)
        readers = [reader._replace(place="data") for reader in readers]
        origin = origins.from_caller(handoff, "data")
        return _of_value(handoff, changes, origin, readers, findings, lender)

    def _of_stream(
        self, handoff: Handoff, direction: Direction, turn: int, sealed: sealing.Sealed
    ) -> _Revision:
        readers = origins.of_readers(handoff, direction)
        sightings = sealed.sightings(handoff.on_risk, was_read=bool(readers), turn=turn)
        if sealed.revised_log is not None:
            handoff = lifecycle.revise(handoff, direction, turn)
        if sealed.lender:
            handoff = lifecycle.lend(handoff, sealed.lender.unsaved)
        return _Revision(handoff, (), readers or [origins.of_stream(handoff, direction)], sightings)

    async def _read(self, key: str, version: int) -> Any:
        entry = await self._board.read(key, version)
        return msgspec.json.decode(entry.value) if entry else None

    async def _shows(self, scanner: Scanner, texts: Iterable[str]) -> bool:
        text = "\n".join(texts)
        return await self._background.scheduler.run(
            shows_known_value, scanner, text, size=len(text)
        )

    async def _redact(
        self, scanner: Scanner, value: Any, lender: Lender | None
    ) -> tuple[Any, list[Finding]]:
        if not await self._shows(scanner, _strings(value)):
            return value, []
        scanner = scanner.fork()
        redact = partial(scanner.redact_json, value, gate=lending_gate(lender))
        value = await self._background.scheduler.run(redact, size=len(encode(value)))
        return value, scanner.findings

    async def _reseal(
        self,
        scanner: Scanner,
        entries: Sequence[LogEntry],
        value: dict[str, Any],
        lender: Lender | None,
    ) -> sealing.Sealed:
        """Seal a stream again, from its log and the entry, if any, that it was sealed as."""
        channels = {"": value, **value["channels"]} if value else {}
        rest = {name: channel["rest"] for name, channel in channels.items()}
        findings = [
            Finding(each["rule"], each["confidence"], each["channel"], 0, 0)
            for each in value.get("findings", ())
        ]
        evidence: dict[str, Any] = {
            name: value[name] for name in ("ruleset", "scanned_chars") if name in value
        }
        if value.get("revised"):
            evidence["revised"] = True
        size = sum(len(entry.data) for entry in entries) + sum(map(len, rest.values()))
        return await self._background.scheduler.run(
            sealing.seal, scanner, entries, rest, findings, evidence, lender, size=size
        )


def _of_value(
    handoff: Handoff,
    changes: Sequence[Change],
    origin: Origin,
    readers: Sequence[Origin],
    findings: Sequence[Finding],
    lender: Lender | None = None,
) -> _Revision:
    sightings = [
        Sighting(finding, action_for(finding, "redact", lender), exposed=bool(readers))
        for finding in findings
    ]
    handoff = lifecycle.lend(handoff, lender.unsaved if lender else {})
    return _Revision(handoff, changes, readers or [origin], sightings)


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        yield from _strings([*value, *value.values()])
    elif isinstance(value, list):
        for item in value:
            yield from _strings(item)
    elif value is not None:
        yield str(value)


def _texts(entries: Iterable[LogEntry]) -> dict[str, str]:
    parts: dict[str, list[str]] = {}
    for text, channel in pieces_of(entries):
        parts.setdefault(channel, []).append(text)
    return {channel: "".join(texts) for channel, texts in parts.items()}


def _lengths(entries: Iterable[LogEntry]) -> dict[str, int]:
    return {channel: len(text) for channel, text in _texts(entries).items()}


def _notes(handoff: Handoff) -> list[Any]:
    """The free text of the verdict, the parked verdict and each attempt."""
    verdicts = [
        [it.result, _words(it.refusal), it.error and it.error.message] if it else [None] * 3
        for it in (handoff.verdict, handoff.parked)
    ]
    return [*verdicts, *([_words(it.refusal), it.message] for it in handoff.attempts)]


def _words(refusal: Refusal | None) -> list[Any] | None:
    return [refusal.evidence, refusal.recovery] if refusal else None


def _with_words(refusal: Refusal | None, words: list[Any]) -> Refusal | None:
    return refusal and replace(refusal, evidence=words[0], recovery=words[1])


def _with_notes(
    verdict: Verdict | None, result: Any, words: list[Any], message: str
) -> Verdict | None:
    if verdict is None:
        return None
    error = verdict.error and replace(verdict.error, message=message)
    return replace(verdict, result=result, refusal=_with_words(verdict.refusal, words), error=error)
