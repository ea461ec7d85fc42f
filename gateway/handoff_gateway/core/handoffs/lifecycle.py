"""Every way in which a handoff can change, as functions from a record to the next one.

Nothing here waits, and the time is an argument. `MOVES` has no row for a final state, so a
handoff gets at most one outcome; its deadline is always due, so it gets at least one.
"""

from collections.abc import Mapping, Sequence
from enum import Enum, auto
from typing import Any

from msgspec.structs import replace

from handoff_gateway.core.direction import REPLY, REQUEST, Direction
from handoff_gateway.core.handoffs.record import Attempt, Ending, Handoff, Stream, Verdict
from handoff_gateway.core.peer import Peer
from handoff_gateway.protocol.envelope import OPERATOR, Failure, Mode, Refusal, State
from handoff_gateway.protocol.errors import Code, GatewayError

# Bounds the record of a callee that keeps connecting and dropping, which uses up no fallback.
MAX_ATTEMPTS = 200


class Move(Enum):
    """A change of a handoff's state."""

    ACCEPT = auto()
    RETRY = auto()
    ESCALATE = auto()
    COMPLETE = auto()
    REFUSE = auto()
    FAIL = auto()
    CANCEL = auto()
    TIME_OUT = auto()


_ALWAYS = {
    Move.RETRY: State.OFFERED,
    Move.REFUSE: State.REFUSED,
    Move.FAIL: State.FAILED,
    Move.CANCEL: State.CANCELLED,
    Move.TIME_OUT: State.TIMED_OUT,
}
MOVES: dict[State, dict[Move, State]] = {
    State.OFFERED: {**_ALWAYS, Move.ACCEPT: State.ACCEPTED, Move.ESCALATE: State.ESCALATED},
    State.ACCEPTED: {**_ALWAYS, Move.COMPLETE: State.COMPLETED, Move.ESCALATE: State.ESCALATED},
    State.ESCALATED: _ALWAYS,
}

_ENDINGS: dict[Move, Ending] = {
    Move.COMPLETE: "completed",
    Move.REFUSE: "refused",
    Move.FAIL: "failed",
    Move.CANCEL: "cancelled",
    Move.TIME_OUT: "timed_out",
}


def wrong_state(handoff: Handoff, action: str) -> GatewayError:
    return GatewayError(Code.WRONG_STATE, f"cannot {action}: the handoff is {handoff.state}")


def superseded() -> GatewayError:
    return GatewayError(
        Code.SUPERSEDED, "this attempt is over, or another connection has taken it; stop writing"
    )


def _move(handoff: Handoff, move: Move) -> Handoff:
    state = MOVES.get(handoff.state, {}).get(move)
    if state is None:
        raise wrong_state(handoff, move.name.lower().replace("_", " "))
    return replace(handoff, state=state)


def _amend(handoff: Handoff, **changes: Any) -> Handoff:
    """Change the attempt under way, if there is one."""
    if (attempt := handoff.attempt) is None:
        return handoff
    return replace(handoff, attempts=(*handoff.attempts[:-1], replace(attempt, **changes)))


def _later(now: float, seconds: float | None) -> float | None:
    return None if seconds is None else now + seconds


def finish(
    handoff: Handoff,
    move: Move,
    now: float,
    *,
    result: Any = None,
    refusal: Refusal | None = None,
    error: Failure | None = None,
) -> Handoff:
    moved = _move(handoff, move)
    message = error.message if error else ""
    # A dead letter stays listed when it times out, so that it can be retried the next morning.
    stays_listed = move is Move.TIME_OUT and handoff.escalation == "dead_letter"
    return replace(
        _amend(moved, ended_at=now, ending=_ENDINGS[move], refusal=refusal, message=message),
        verdict=Verdict(state=moved.state, result=result, refusal=refusal, error=error),
        ended_at=now,
        escalation=handoff.escalation if stays_listed else None,
        parked=None,
        loans={},
    )


def fail(handoff: Handoff, code: str, message: str, now: float) -> Handoff:
    return finish(handoff, Move.FAIL, now, error=Failure(str(code), message))


# Attempts


def begin(handoff: Handoff, target: str, now: float, max_chars: int | None = None) -> Handoff:
    """Start the next attempt. It waits until a connection takes it."""
    if len(handoff.attempts) >= MAX_ATTEMPTS:
        return fail(handoff, "too_many_attempts", f"gave up after {MAX_ATTEMPTS} attempts", now)
    attempt = Attempt(
        number=len(handoff.attempts) + 1,
        target=target,
        started_at=now,
        max_chars=max_chars,
        step_until=_later(now, handoff.plan.accept_timeout_s),
    )
    return replace(handoff, attempts=(*handoff.attempts, attempt), retry_at=None)


def take(handoff: Handoff, peer: Peer, lease_s: float | None, now: float) -> Handoff:
    return _amend(handoff, owner=peer, lease_s=lease_s, lease_until=_later(now, lease_s))


def give_back(handoff: Handoff, peer: Peer) -> Handoff:
    """Undo `take` for an offer that its connection has not acted on. It counts as no attempt."""
    attempt = handoff.attempt
    if attempt is None or attempt.owner != peer or attempt.accepted_at is not None:
        return handoff
    return _amend(handoff, owner=None, lease_s=None, lease_until=None)


def attempt_of(handoff: Handoff, peer: Peer, number: int | None, *, take_over: bool) -> Attempt:
    """The attempt under way, if `peer` owns it or may take it over."""
    direct = handoff.envelope.mode != "pull"
    mine = [
        attempt
        for attempt in handoff.attempts
        if (attempt.owner.agent if attempt.owner else direct and attempt.target) == peer.agent
    ]
    if not mine:
        if peer.agent == handoff.sender:
            raise GatewayError(Code.FORBIDDEN, "only the callee can do this")
        raise _not_a_party(handoff, peer.agent)
    attempt = mine[-1]
    if number not in (None, attempt.number) or attempt is not handoff.attempts[-1]:
        raise superseded()
    if attempt.owner != peer:
        # Without a number, a late frame from an earlier attempt must not seize this one.
        was_replaced = number is None and peer.node and any(a.owner == peer for a in mine)
        if peer.is_replaced_by(attempt.owner):
            raise superseded()
        if not take_over or was_replaced:
            raise superseded() if attempt.accepted_at else wrong_state(handoff, "act on it yet")
    if attempt.ending in ("completed", "refused", "failed", "cancelled", "timed_out"):
        raise GatewayError(Code.WRONG_STATE, f"the attempt has ended: {attempt.ending}")
    if attempt.ending is not None:
        raise superseded()
    return attempt


def accepted_attempt(handoff: Handoff, peer: Peer, number: int | None) -> Attempt:
    attempt = attempt_of(handoff, peer, number, take_over=False)
    if attempt.accepted_at is None:
        raise GatewayError(Code.WRONG_STATE, "accept the offer first")
    return attempt


def unknown_id() -> GatewayError:
    return GatewayError(Code.UNKNOWN_ID, "no handoff of yours has this id")


def _not_a_party(handoff: Handoff, agent: str) -> GatewayError:
    if handoff.is_watched_by(agent):
        return GatewayError(Code.FORBIDDEN, "a watcher can only `follow` the handoff")
    return unknown_id()


def check_caller(handoff: Handoff, agent: str) -> None:
    if agent != handoff.sender:
        involved = any(each.owner and each.owner.agent == agent for each in handoff.attempts)
        if not involved:
            raise _not_a_party(handoff, agent)
        raise GatewayError(Code.FORBIDDEN, "only the caller can do this; a callee sets `reply`")


def accept(handoff: Handoff, peer: Peer, number: int | None, now: float) -> Handoff:
    """Accept an offer, or take an accepted attempt over from another connection."""
    attempt = attempt_of(handoff, peer, number, take_over=True)
    if handoff.request.in_review and handoff.envelope.mode != "stream":
        raise unknown_id()  # It has not been offered yet.
    if attempt.accepted_at is None:
        step_until = _later(now, handoff.plan.complete_timeout_s)
        handoff = _amend(_move(handoff, Move.ACCEPT), accepted_at=now, step_until=step_until)
    return _amend(handoff, owner=peer, away_until=None, lease_until=_later(now, attempt.lease_s))


def note_secrets(handoff: Handoff, has_secrets: bool) -> Handoff:
    return _amend(handoff, has_secrets=has_secrets)


def renew(handoff: Handoff, peer: Peer, number: int | None, now: float) -> Handoff:
    attempt = attempt_of(handoff, peer, number, take_over=False)
    return _amend(handoff, lease_until=_later(now, attempt.lease_s))


def complete(handoff: Handoff, result: Any, now: float) -> Handoff:
    if any(turn.in_review for turn in handoff.turns(REPLY)):
        parked = Verdict(state=State.COMPLETED, result=result)
        return replace(_amend(handoff, ended_at=now, ending="completed"), parked=parked)
    return finish(handoff, Move.COMPLETE, now, result=result)


def refuse(handoff: Handoff, refusal: Refusal, now: float) -> Handoff:
    if refusal.disposition == "fatal" or handoff.reply:
        return finish(handoff, Move.REFUSE, now, refusal=refusal)
    handoff = _amend(handoff, ended_at=now, ending="refused", refusal=refusal)
    if refusal.disposition == "escalation":
        return replace(_move(handoff, Move.ESCALATE), escalation="escalation")
    return _fall_back(handoff, now)


def give_up(handoff: Handoff, ending: Ending, message: str, now: float) -> Handoff:
    """End the attempt under way, and do what the route says comes next."""
    handoff = _amend(handoff, ended_at=now, ending=ending, message=message)
    if ending == "failed" and not handoff.plan.covers_failure:
        return _conclude(handoff, now)
    return _fall_back(handoff, now)


def _fall_back(handoff: Handoff, now: float) -> Handoff:
    while handoff.fallbacks_used < len(handoff.plan.fallback):
        step = handoff.plan.fallback[handoff.fallbacks_used]
        handoff = replace(handoff, fallbacks_used=handoff.fallbacks_used + 1)
        if step.do == "record":
            handoff = replace(handoff, failures_recorded=handoff.failures_recorded + 1)
        elif handoff.reply:
            continue  # The caller has part of one answer, and must not get another spliced on.
        elif step.do == "escalate":
            pulled = handoff.envelope.mode == "pull"
            reason = "dead_letter" if pulled else "escalation"
            return replace(_move(handoff, Move.ESCALATE), escalation=reason)
        else:
            # A task whose worker vanished has waited already.
            waited = step.do == "reroute" or handoff.attempts[-1].ending not in _WORTH_A_PAUSE
            retry_at = now if waited else now + step.backoff_s
            handoff = _move(handoff, Move.RETRY)
            return replace(handoff, route=step.to or handoff.route, retry_at=retry_at)
    return _conclude(handoff, now)


_WORTH_A_PAUSE = ("refused", "failed", "no_candidate", "accept_timeout", "complete_timeout")


def _conclude(handoff: Handoff, now: float) -> Handoff:
    """Make the last attempt's ending the outcome."""
    last = handoff.attempts[-1]
    if last.refusal:
        return finish(handoff, Move.REFUSE, now, refusal=last.refusal)
    move = Move.TIME_OUT if last.ending in ("accept_timeout", "complete_timeout") else Move.FAIL
    return finish(handoff, move, now, error=Failure(str(last.ending), last.message))


# Streams


def _with_turns(handoff: Handoff, direction: Direction, turns: Sequence[Stream]) -> Handoff:
    if direction is REPLY:
        return replace(handoff, reply=turns[0], later_replies=tuple(turns[1:]))
    return replace(handoff, request=turns[0], later_requests=tuple(turns[1:]))


def _with_stream(
    handoff: Handoff, direction: Direction, turn: int | None = None, **changes: Any
) -> Handoff:
    """Change the present turn, or the one with this number."""
    turns = list(handoff.turns(direction)) or [Stream()]
    index = (turn or len(turns)) - 1
    turns[index] = replace(turns[index], **changes)
    return _with_turns(handoff, direction, turns)


def assign_scanner(handoff: Handoff, direction: Direction, name: str, ruleset: str) -> Handoff:
    """Start a stream, or start it again: its log now takes only this scanner's output."""
    return _with_stream(handoff, direction, scanner=name, ruleset=ruleset)


def end_channel(handoff: Handoff, direction: Direction, channel: str, length: int) -> Handoff:
    stream = handoff.stream(direction) or Stream()
    return _with_stream(handoff, direction, closed={channel: length, **stream.closed})


def cut(handoff: Handoff, direction: Direction, length: int, rules: tuple[str, ...]) -> Handoff:
    """Stop live delivery after `length` chunks. The reader gets the rest from the blackboard."""
    if (stream := handoff.stream(direction)) and stream.cut_by:
        return handoff  # A replay has come to the same cut.
    handoff = _with_stream(handoff, direction, length=length, cut_by=rules)
    return hold_for_review(handoff, direction) if handoff.on_risk == "review" else handoff


def hold_for_review(handoff: Handoff, direction: Direction) -> Handoff:
    """Keep the stream's entry from its reader until the operator's `release`."""
    return _with_stream(handoff, direction, in_review=True)


def seal(handoff: Handoff, direction: Direction, length: int, version: int, size: int) -> Handoff:
    """End the stream: all of its text is on the blackboard, as `version` of its entry."""
    order = 1 + sum(turn.sealed for each in Direction for turn in handoff.turns(each))
    return _with_stream(handoff, direction, length=length, version=version, size=size, order=order)


def place(handoff: Handoff, direction: Direction, suffix: str) -> Handoff:
    """Move the present turn's entry, before it is written, to a key that no other entry has."""
    return _with_stream(handoff, direction, suffix=suffix) if suffix else handoff


def adopt(handoff: Handoff) -> Handoff:
    """Note that the request's entry is one that the caller wrote, and keeps."""
    return _with_stream(handoff, REQUEST, is_callers_entry=True)


def revise(handoff: Handoff, direction: Direction, turn: int | None = None) -> Handoff:
    """Note that the log was rewritten, to hide a value that was only recognised later."""
    return _with_stream(handoff, direction, turn, revised=True)


def revise_open(
    handoff: Handoff, direction: Direction, before: Mapping[str, int], after: Mapping[str, int]
) -> Handoff:
    """Note each channel's length around a rewrite of an open log, for a writer that replays it."""
    earlier, lengths = handoff.turns(direction)[-1].revised_start, {}
    for channel, length in before.items():
        written, kept = earlier.get(channel, (0, 0))
        lengths[channel] = written + length - kept, after[channel]
    return _with_stream(handoff, direction, revised_start=lengths)


def note_dropped(handoff: Handoff, direction: Direction, lengths: Mapping[str, int]) -> Handoff:
    return _with_stream(handoff, direction, dropped=dict(lengths))


def lend(handoff: Handoff, loans: Mapping[str, bytes]) -> Handoff:
    if handoff.verdict or not loans:
        return handoff
    return replace(handoff, loans={**loans, **handoff.loans})


def caller_is_writing(handoff: Handoff) -> bool:
    return not handoff.verdict and not handoff.turns(REQUEST)[-1].sealed


# Turns


def next_turn(handoff: Handoff, direction: Direction, scanner: str, ruleset: str) -> Handoff:
    """Follow a sealed turn with an empty one, so that its first chunk needs no commit."""
    turn = Stream(scanner=scanner, ruleset=ruleset)
    return _with_turns(handoff, direction, (*handoff.turns(direction), turn))


def interrupt(handoff: Handoff, direction: Direction) -> Handoff:
    return _with_stream(handoff, direction, interrupted=True)


def listen(handoff: Handoff, direction: Direction, turn: int | None) -> Handoff:
    """Note that the reader of `direction` waits for this turn, unless it has ended meanwhile."""
    if handoff.verdict or turn not in (None, handoff.turn(direction)):
        return handoff
    if direction is REPLY and not handoff.reply:
        return replace(handoff, reply_is_awaited=True)
    return _with_stream(handoff, direction, awaited=True)


def watch(handoff: Handoff, agent: str, limit: int) -> Handoff:
    """Admit a watcher, and note it for the record of who may have had a value."""
    if agent != OPERATOR and not handoff.is_watched_by(agent):
        if agent in (handoff.sender, handoff.callee):
            raise GatewayError(Code.FORBIDDEN, "this agent is not among the `watchers`")
        raise unknown_id()
    if agent in (OPERATOR, *handoff.watched_by):
        return handoff
    if len(handoff.watched_by) >= limit:
        raise too_many_watchers(limit)
    return replace(handoff, watched_by=(*handoff.watched_by, agent))


def too_many_watchers(limit: int) -> GatewayError:
    return GatewayError(Code.TOO_MANY_WATCHERS, f"a handoff has up to {limit} watchers")


def is_awaited(handoff: Handoff, direction: Direction) -> bool:
    if (stream := handoff.stream(direction)) is None:
        return handoff.reply_is_awaited
    return stream.awaited and not stream.sealed and not handoff.verdict


# Presence


def leave(handoff: Handoff, gone: set[Peer], grace_s: float, now: float) -> Handoff:
    """Start the grace time of each side whose connection is gone."""
    if caller_is_writing(handoff) and handoff.caller in gone and not handoff.caller_away_until:
        handoff = replace(handoff, caller_away_until=now + grace_s)
    attempt = handoff.attempt
    if attempt is None or attempt.owner is None or attempt.owner not in gone or attempt.away_until:
        return handoff
    if attempt.accepted_at is not None:
        return _amend(handoff, away_until=now + grace_s)
    return put_back(handoff, attempt.owner, now)


def put_back(handoff: Handoff, peer: Peer, now: float) -> Handoff:
    """Offer again what `peer` took and will not answer."""
    attempt = handoff.attempt
    if attempt is None or attempt.owner != peer or attempt.accepted_at is not None:
        return handoff
    message = "the callee disconnected before it accepted"
    if attempt.lease_s is not None:
        return give_up(handoff, "disconnected", message, now)
    handoff = _amend(handoff, ended_at=now, ending="disconnected", message=message)
    handoff = begin(handoff, attempt.target, now, attempt.max_chars)
    return _amend(handoff, step_until=attempt.step_until)


def stay(handoff: Handoff, peer: Peer) -> Handoff:
    """Undo `leave` for a connection whose node was wrongly taken for dead."""
    if handoff.caller == peer and handoff.caller_away_until:
        handoff = replace(handoff, caller_away_until=None)
    if (attempt := handoff.attempt) and attempt.owner == peer and attempt.away_until:
        handoff = _amend(handoff, away_until=None)
    return handoff


# Time


def due(handoff: Handoff) -> float | None:
    """When `expire` or a retry next has work to do."""
    if handoff.verdict:
        return None
    times = [handoff.deadline, handoff.retry_at]
    if caller_is_writing(handoff):
        times.append(handoff.caller_away_until)
    if attempt := handoff.attempt:
        times += [time for time, _, _ in _attempt_timers(handoff, attempt)]
    return min([time for time in times if time is not None])


def expire(handoff: Handoff, now: float) -> Handoff:
    if handoff.verdict:
        return handoff
    if now >= handoff.deadline:
        message = "the handoff's deadline passed"
        if all(is_awaited(handoff, direction) for direction in Direction):
            message += " while both sides were waiting to hear the other; one has to `say` first"
        return finish(handoff, Move.TIME_OUT, now, error=Failure("timed_out", message))
    away_until = handoff.caller_away_until
    if caller_is_writing(handoff) and away_until and now >= away_until:
        return fail(handoff, "disconnected", "the caller left before it ended its stream", now)
    if attempt := handoff.attempt:
        for time, ending, message in _attempt_timers(handoff, attempt):
            if time is not None and now >= time:
                return give_up(handoff, ending, message, now)
    return handoff


def _attempt_timers(handoff: Handoff, attempt: Attempt) -> list[tuple[float | None, Ending, str]]:
    # The wait for an operator does not count against the callee.
    step_until = None if handoff.waiting_for == "review" else attempt.step_until
    return [
        (attempt.away_until, "disconnected", "the callee left and did not come back in time"),
        (attempt.lease_until, "lease_expired", "the worker's lease ran out"),
        (step_until, "complete_timeout", "the callee did not complete in time")
        if attempt.accepted_at is not None
        else (step_until, "accept_timeout", "no callee accepted in time"),
    ]


# The operator's decisions


def release(handoff: Handoff, now: float) -> Handoff:
    if handoff.held_turn is None:
        raise GatewayError(Code.WRONG_STATE, "nothing of this handoff waits for review")
    direction, number = handoff.held_turn  # One decision releases one entry.
    handoff = _with_stream(handoff, direction, number, in_review=False)
    if handoff.parked and not any(turn.in_review for turn in handoff.turns(REPLY)):
        return finish(handoff, Move.COMPLETE, now, result=handoff.parked.result)
    plan = handoff.plan
    timeout_s = plan.accept_timeout_s if handoff.state is State.OFFERED else plan.complete_timeout_s
    return _amend(handoff, step_until=_later(now, timeout_s))


def deny(handoff: Handoff, now: float) -> Handoff:
    if handoff.waiting_for is None:
        raise GatewayError(Code.WRONG_STATE, "nothing of this handoff waits for an operator")
    if handoff.retried_as:
        raise GatewayError(Code.WRONG_STATE, "a retry of it has begun; retry again to finish that")
    if handoff.verdict:
        return replace(handoff, escalation=None)
    if handoff.waiting_for == "escalation" and (refusal := handoff.attempts[-1].refusal):
        return finish(handoff, Move.REFUSE, now, refusal=refusal)
    return fail(handoff, "denied", "an operator denied it", now)


def succeed(handoff: Handoff, successor_id: str) -> Handoff:
    """Begin the retry of a dead letter that has timed out. From here on it cannot be denied."""
    if not handoff.escalation:
        raise wrong_state(handoff, "retry")
    return replace(handoff, retried_as=successor_id)


def drop_successor(handoff: Handoff) -> Handoff:
    """Undo `succeed`, unless another node has finished the retry."""
    return replace(handoff, retried_as=None) if handoff.escalation else handoff


def retry(handoff: Handoff, route: str | None, now: float, mode: Mode | None = None) -> Handoff:
    if handoff.state is not State.ESCALATED:
        raise wrong_state(handoff, "retry")
    return replace(
        _move(handoff, Move.RETRY),
        envelope=replace(handoff.envelope, mode=mode or handoff.envelope.mode),
        route=route or handoff.route,
        retry_at=now,
        fallbacks_used=0,
        escalation=None,
    )
