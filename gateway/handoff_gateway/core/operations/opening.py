"""`open`: from a caller's frame to a stored handoff with its first attempt."""

import hashlib
import itertools
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from handoff_filters import Finding, Scanner
from handoff_gateway.config import Config
from handoff_gateway.core import indexes
from handoff_gateway.core.board.blackboard import Board
from handoff_gateway.core.board.permissions import Grant, Permissions
from handoff_gateway.core.direction import REQUEST
from handoff_gateway.core.findings.records import Origin
from handoff_gateway.core.handoffs import lifecycle, origins
from handoff_gateway.core.handoffs.loans import Loans
from handoff_gateway.core.handoffs.record import FREE_TEXT, Handoff
from handoff_gateway.core.handoffs.repository import ActiveHandoff, HandoffRepository, Proposal
from handoff_gateway.core.operations.actions import Handoffs
from handoff_gateway.core.operations.hindsight import ENVELOPE, Hindsight
from handoff_gateway.core.operations.streaming import Place, Streams, new_scanner_name
from handoff_gateway.core.peer import Peer
from handoff_gateway.core.retry import retry_on_conflict
from handoff_gateway.core.routing.offers import Offers
from handoff_gateway.core.routing.router import Routing
from handoff_gateway.core.streams.log import log_name
from handoff_gateway.core.streams.writer import blocked
from handoff_gateway.core.value_scanner import ScannedValue, ValueScanner
from handoff_gateway.protocol import events, names, requests
from handoff_gateway.protocol.envelope import MAX_SUMMARY_WORDS, Envelope, Refusal, State
from handoff_gateway.protocol.errors import Code, GatewayError
from handoff_gateway.store.contract import Assign, Change, Conflict, Full

_TRACEPARENT = re.compile(r"[0-9a-f]{2}-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}")


class Opening(NamedTuple):
    """The result of `open`. A repeat, which takes the request over, is not new."""

    active: ActiveHandoff
    answer: events.Opened
    is_new: bool


class _ScannedOpen(NamedTuple):
    """An `open` frame after scanning."""

    envelope: Envelope
    head: ScannedValue
    data: ScannedValue | None
    findings: list[Finding]
    scanner: Scanner
    fingerprint: str
    lendable: tuple[str, ...]


@dataclass(eq=False)
class Opener:
    """Checks, scans, routes and stores a new handoff, or rejoins its caller to it."""

    _config: Config
    _repository: HandoffRepository
    _board: Board
    _permissions: Permissions
    _loans: Loans
    _value_scanner: ValueScanner
    _routing: Routing
    _offers: Offers
    _streams: Streams
    _hindsight: Hindsight
    _handoffs: Handoffs
    _clock: Callable[[], float]

    def __post_init__(self) -> None:
        self._last_created_at = 0.0

    async def open(
        self, peer: Peer, request: requests.Open, *, answers_only: bool = False
    ) -> Opening:
        # Queues are ordered by this, so it is taken before any wait and never repeats.
        created_at = self._last_created_at = max(self._clock(), self._last_created_at + 2e-6)
        with self._offers.expecting(created_at):
            return await self._open(peer, request, created_at, answers_only)

    async def _open(
        self, peer: Peer, request: requests.Open, created_at: float, answers_only: bool
    ) -> Opening:
        scanned = await self._scan(request, self._loans.rules_for(request.lend))
        attempts = itertools.count()

        async def attempt() -> Opening:
            is_retry = next(attempts) > 0
            if active := await self._repository.find(request.id):
                # Other rules could redact the same envelope differently, and it would not match.
                ruleset, lendable = active.handoff.request.ruleset, active.handoff.lendable
                is_same = ruleset in ("", scanned.scanner.version) and lendable == scanned.lendable
                again = scanned if is_same else await self._scan(request, lendable, ruleset)
                return await self._reopen(active, peer, again)
            active = await self._create(peer, scanned, created_at, answers_only, is_retry)
            return _opening(active, Place(turn=active.handoff.turn(REQUEST)), True)

        try:
            opening = await retry_on_conflict(attempt)
        except GatewayError:
            self._count(scanned)
            await self._record(Origin("handoff", "", peer.agent, request.to), scanned)
            raise
        if opening.is_new:
            self._count(scanned)
        # Before any wait, since the callee may have its offer already.
        if request.secrets or scanned.findings:
            if writer := opening.active.writers.get(REQUEST):  # A repeat may declare more.
                self._value_scanner.declare(writer.scanner, request.secrets)
            opening.active.known_values[REQUEST] = (writer or scanned).scanner.fork()
            self._repository.keep(opening.active)
            clean = [
                ENVELOPE,
                *([(REQUEST, 1)] if scanned.data and scanned.data.json != b"null" else ()),
            ]
            self._hindsight.learn(opening.active, scanned.scanner, clean if opening.is_new else ())
        if opening.is_new and scanned.findings:
            handoff = opening.active.handoff
            is_blocked = handoff.on_risk == "block" and self._value_scanner.is_risky(
                scanned.findings
            )
            on_risk = handoff.on_risk if is_blocked or handoff.request.cut_by else "redact"
            await self._record(origins.from_caller(handoff, ""), scanned, on_risk)
        return opening

    def _count(self, scanned: _ScannedOpen) -> None:
        self._value_scanner.count(scanned.head)
        if scanned.data:
            self._value_scanner.count(scanned.data)

    async def _record(self, origin: Origin, scanned: _ScannedOpen, on_risk: str = "redact") -> None:
        record = self._value_scanner.record
        # An envelope is never cut over.
        for_envelope = on_risk if on_risk == "block" else "redact"
        await record(origin._replace(place="envelope"), scanned.head, for_envelope)
        if scanned.data:
            await record(origin._replace(place="data"), scanned.data, on_risk)

    def _check(self, request: requests.Open) -> None:
        value_scanner = self._value_scanner
        value_scanner.check("`id`", request.id, names.ID)
        value_scanner.check("`to`", request.to)
        if request.parent is not None:
            value_scanner.check("`parent`", request.parent, names.ID)
        if request.thread is not None:
            value_scanner.check("`thread`", request.thread, names.LABEL)
        for key in request.keys:
            value_scanner.check("each of `keys`", key, names.KEY)
        if len(request.watchers) > (limit := self._config.limits.watchers):
            raise lifecycle.too_many_watchers(limit)
        for watcher in request.watchers:
            value_scanner.check("each of `watchers`", watcher)
        for upstream in request.lend:
            value_scanner.check("each of `lend`", upstream)
        labels = [request.id, request.to, request.parent or "", request.thread or "", *request.keys]
        labels += request.watchers + request.lend
        if any(secret.strip() in label for secret in request.secrets for label in labels):
            raise GatewayError(Code.BAD_NAME, "an id, name or key holds one of the `secrets`")
        if request.traceparent is not None and not _TRACEPARENT.fullmatch(request.traceparent):
            raise GatewayError(Code.BAD_REQUEST, "`traceparent` is not in the W3C format")
        if len(request.summary.split(maxsplit=MAX_SUMMARY_WORDS)) > MAX_SUMMARY_WORDS:
            message = f"a summary has at most {MAX_SUMMARY_WORDS} words; move the rest to `data`"
            raise GatewayError(Code.SUMMARY_TOO_LONG, message)
        if request.mode == "stream" and request.data is not None:
            raise GatewayError(Code.BAD_REQUEST, "`data` needs `mode` push, pointer or pull")

    async def _scan(
        self, request: requests.Open, lendable: tuple[str, ...], ruleset: str = ""
    ) -> _ScannedOpen:
        value_scanner, limit = self._value_scanner, self._config.limits.envelope_bytes
        scanner = await value_scanner.with_rules(ruleset, value_scanner.scanner(request.secrets))
        self._check(request)
        free_text = [getattr(request, name) for name in FREE_TEXT]
        lender = self._loans.new_lender(request.id, lendable)
        head = await value_scanner.scan_uncounted(free_text, scanner, lender)
        if len(head.json) > limit:
            message = f"an envelope holds up to {limit} bytes; move the bulk to `data`"
            raise GatewayError(Code.FRAME_TOO_LARGE, message)
        data = None
        if request.mode != "stream":
            data = await value_scanner.scan_uncounted(request.data, head.scanner, lender)
            if data.findings:  # The summary may repeat a value that only `data` gives away.
                head = await value_scanner.scan_uncounted(free_text, data.scanner, lender)
        fields = {name: getattr(request, name) for name in Envelope.__struct_fields__}
        envelope = Envelope(**fields | dict(zip(FREE_TEXT, head.value, strict=True)))
        # Of scanned text only: the hash of a weak password would give it away.
        digest = hashlib.sha256(msgspec.json.encode(envelope, order="deterministic"))
        digest.update(data.json if data else b"")
        findings = [*head.findings, *(data.findings if data else ())]
        return _ScannedOpen(
            envelope, head, data, findings, head.scanner, digest.hexdigest(), lendable
        )

    async def _reopen(self, active: ActiveHandoff, peer: Peer, scanned: _ScannedOpen) -> Opening:
        if (active.handoff.sender, active.handoff.fingerprint) != (peer.agent, scanned.fingerprint):
            raise GatewayError(Code.ID_CONFLICT, "another handoff has this id; choose a new one")

        def take_over(handoff: Handoff) -> Handoff:
            if not lifecycle.caller_is_writing(handoff):
                return handoff
            if peer.is_replaced_by(handoff.caller):
                raise lifecycle.superseded()
            return replace(handoff, caller=peer, caller_away_until=None)

        place = await self._streams.rejoin(active, peer, REQUEST, scanned.scanner, take_over)
        return _opening(active, place, False)

    async def _create(
        self,
        peer: Peer,
        scanned: _ScannedOpen,
        created_at: float,
        answers_only: bool,
        is_retry: bool,
    ) -> ActiveHandoff:
        envelope = scanned.envelope
        await self._routing.check_exists(envelope.to, envelope.mode == "pull")
        parent = await self._parent(peer, envelope)
        limited_keys = await self._check_keys(peer, envelope, parent)
        deadline = created_at + envelope.timeout_s
        if parent and not parent.verdict:
            deadline = min(deadline, parent.deadline)
        handoff = Handoff(
            envelope=envelope,
            caller=peer,
            fingerprint=scanned.fingerprint,
            on_risk=self._routing.on_risk(envelope),
            created_at=created_at,
            deadline=deadline,
            plan=self._routing.plan(envelope),
            route=envelope.to,
            chain=(*parent.chain, parent.sender) if parent else (),
            answers_only=answers_only,
            limited_keys=limited_keys,
            lendable=scanned.lendable,
            loans=scanned.head.lender.unsaved if scanned.head.lender else {},
            subleases=self._loans.check(envelope.lend, peer.agent, parent),
        )
        rejected = self._reject(handoff, scanned)
        proposal = Proposal(rejected) if rejected else await self._admit(handoff, scanned, is_retry)
        active = await self._commit(proposal)
        if name := proposal.handoff.turns(REQUEST)[-1].scanner:
            self._streams.start(active, peer, REQUEST, name, scanned.scanner)
        if parent:
            # Either the parent's end finds this child, or this finds the parent's end.
            await self._handoffs.cancel_children(
                (await self._repository.current(parent.id)).handoff
            )
        return active

    def _reject(self, handoff: Handoff, scanned: _ScannedOpen) -> Handoff | None:
        now, limit = handoff.created_at, self._config.limits.delegation_depth
        if len(handoff.chain) >= limit:
            chain = " -> ".join([*handoff.chain, handoff.sender, handoff.envelope.to])
            refusal = Refusal(
                "budget",
                f"delegation is limited to a depth of {limit}: {chain}",
                "do the work without handing it on",
            )
            return lifecycle.finish(handoff, lifecycle.Move.REFUSE, now, refusal=refusal)
        if handoff.on_risk == "block" and self._value_scanner.is_risky(scanned.findings):
            error = blocked(finding.rule for finding in scanned.findings)
            return lifecycle.fail(handoff, error.code, error.message, now)
        return None

    async def _admit(self, handoff: Handoff, scanned: _ScannedOpen, is_retry: bool) -> Proposal:
        target = await self._routing.choose(handoff)
        changes: list[Change]
        if (data := scanned.data) is None:
            name = new_scanner_name()
            changes = [Assign(log_name(handoff.id, REQUEST), name)]
            handoff = lifecycle.assign_scanner(handoff, REQUEST, name, scanned.scanner.version)
        else:
            # `data` is a request that arrives whole: stored, and sealed, from the start.
            handoff, version, size, changes = await self._plan_data_entry(handoff, data, is_retry)
            handoff = lifecycle.assign_scanner(handoff, REQUEST, "", data.scanner.version)
            if handoff.on_risk != "redact" and self._value_scanner.is_risky(data.findings):
                rules = tuple(dict.fromkeys(each.rule for each in data.findings))
                handoff = lifecycle.cut(handoff, REQUEST, 0, rules)
            handoff = lifecycle.seal(handoff, REQUEST, 0, version, size)
            if handoff.envelope.conversation:
                name = new_scanner_name()
                changes.append(Assign(log_name(handoff.id, REQUEST, 2), name))
                handoff = lifecycle.next_turn(handoff, REQUEST, name, scanned.scanner.version)
        return (await self._routing.dispatch(handoff, target))._replace(changes=changes)

    async def _plan_data_entry(
        self, handoff: Handoff, data: ScannedValue, is_retry: bool
    ) -> tuple[Handoff, int, int, list[Change]]:
        """The handoff with its entry placed, that entry's version and size, and its changes."""
        board, key = self._board, handoff.pointer()
        if data.json == b"null":
            written, changes = await board.plan_pin(key)
            if written:
                return lifecycle.adopt(handoff), written.version, written.size, changes
        suffix, version, changes = await board.plan_entry(
            key, data.json, handoff.sender, handoff.id, is_retry=is_retry
        )
        return lifecycle.place(handoff, REQUEST, suffix), version, len(data.json), changes

    async def _commit(self, proposal: Proposal) -> ActiveHandoff:
        handoff = proposal.handoff
        open_limit = self._config.limits.open_handoffs_per_agent
        capacity = self._routing.queue(handoff.route).capacity
        opened, backlog = indexes.opened_by(handoff.sender), indexes.backlog(handoff.route)
        limits = {**proposal.limits, opened: open_limit, backlog: capacity}
        try:
            return await self._offers.create(proposal._replace(limits=limits))
        except Full as full:
            if full.index == opened:
                message = f"this agent has {open_limit} handoffs open; let some end"
                raise GatewayError(Code.TOO_MANY_HANDOFFS, message) from None
            if full.index == backlog:
                message = f"the queue is at its capacity of {capacity} tasks; try again later"
                raise GatewayError(Code.QUEUE_FULL, message) from None
            raise Conflict from None  # The callee's last slot has just gone: decide again.

    async def _parent(self, peer: Peer, envelope: Envelope) -> Handoff | None:
        if envelope.parent is None:
            return None
        active = await self._repository.find(envelope.parent)
        if active:
            await self._repository.refresh(active)
        if not active or peer.agent not in _parties(active.handoff):
            raise GatewayError(Code.UNKNOWN_ID, "`parent` is not a handoff of yours")
        if active.handoff.verdict and active.handoff.state is not State.COMPLETED:
            raise GatewayError(Code.WRONG_STATE, f"the parent is {active.handoff.state}")
        return active.handoff

    async def _check_keys(
        self, peer: Peer, envelope: Envelope, parent: Handoff | None
    ) -> dict[str, float]:
        """Refuse `keys` that the caller cannot grant, and give the record's `limited_keys`."""
        limited = {}
        for key in envelope.keys:
            if not (grant := await self._permissions.to_read(peer.agent, key)):
                raise GatewayError(Code.GRANT_DENIED, f"you cannot read {key}, so cannot grant it")
            if parent and not await self._holds(parent, key, grant):
                raise GatewayError(Code.GRANT_DENIED, f"the parent handoff does not hold {key}")
            if grant.version is not None:
                limited[key] = grant.writer_created_at
        return limited

    async def _holds(self, parent: Handoff, key: str, grant: Grant) -> bool:
        """What an agent was given for one task is not for the children of another."""
        if grant.handoff is None or key in (*parent.envelope.keys, parent.pointer()):
            return True
        # One child's reply may be passed to the next.
        giver = await self._repository.find(grant.handoff)
        return giver is not None and giver.handoff.envelope.parent == parent.id


def _opening(active: ActiveHandoff, place: Place, is_new: bool) -> Opening:
    return Opening(active, events.Opened(id=active.handoff.id, **place._asdict()), is_new)


def _parties(handoff: Handoff) -> set[str]:
    """The caller, and the agent that had the latest offer."""
    return {handoff.sender, *(each.owner.agent for each in handoff.attempts[-1:] if each.owner)}
