"""The stored form of a handoff: immutable values, changed only by `lifecycle`.

This is a storage format. Fields may be added with a default, and never renamed or removed.
"""

from fnmatch import fnmatchcase
from typing import Any, Literal, TypeAlias

from msgspec import Struct

from handoff_gateway.config.routes import Step
from handoff_gateway.core.direction import DIRECTIONS, REPLY, REQUEST, Direction
from handoff_gateway.core.peer import Peer
from handoff_gateway.protocol.envelope import Envelope, Failure, OnRisk, Refusal, State
from handoff_gateway.protocol.events import AttemptInfo

FREE_TEXT = ("summary", "done", "todo", "facts", "params")  # Of an envelope.

Ending: TypeAlias = Literal[
    "completed",
    "refused",
    "failed",
    "cancelled",
    "timed_out",
    "disconnected",
    "lease_expired",
    "accept_timeout",
    "complete_timeout",
    "no_candidate",
]


class _Value(Struct, frozen=True, kw_only=True, omit_defaults=True):
    pass


class Stream(_Value, frozen=True, kw_only=True):
    """The state of a request or a reply, or of one turn of it. Its text is in its log."""

    scanner: str = ""  # Names the one in-memory scanner whose output the log takes.
    ruleset: str = ""  # The version of that scanner's rules, which a replay is given too.
    length: int | None = None  # The chunks that a reader gets, once a cut or the end fixes it.
    cut_by: tuple[str, ...] = ()
    closed: dict[str, int] = {}  # Ended channels, each with the log's length at its end.
    version: int = 0  # Of the sealed entry; 0 until there is one.
    suffix: str = ""  # Ends the entry's key, if another entry had the usual one.
    is_callers_entry: bool = False  # The caller wrote it beforehand, in place of `data`.
    size: int = 0
    revised: bool = False
    # If the log was revised while open: by channel, that text's length as written and as kept.
    revised_start: dict[str, tuple[int, int]] = {}
    dropped: dict[str, int] = {}  # By channel, the length of the remainders left out after that.
    in_review: bool = False
    interrupted: bool = False
    awaited: bool = False  # Its reader has said that it is waiting for this turn.
    order: int = 0  # Once sealed: its place, from 1, among the sealed turns of both directions.

    @property
    def sealed(self) -> bool:
        return self.version > 0


class Attempt(_Value, frozen=True, kw_only=True):
    """One try at having a callee do the work."""

    number: int
    target: str  # An agent, or a queue.
    started_at: float
    owner: Peer | None = None
    max_chars: int | None = None
    has_secrets: bool = False  # The callee declared values, which only one node's memory holds.
    lease_s: float | None = None
    lease_until: float | None = None
    away_until: float | None = None
    step_until: float | None = None  # When to have accepted by, and then completed by.
    accepted_at: float | None = None
    ended_at: float | None = None
    ending: Ending | None = None
    refusal: Refusal | None = None
    message: str = ""


class Plan(_Value, frozen=True, kw_only=True):
    """A route's policy, fixed at `open`."""

    fallback: tuple[Step, ...] = ()
    covers_failure: bool = False  # Whether a callee's own `fail` goes to the fallback too.
    accept_timeout_s: float | None = None
    complete_timeout_s: float | None = None
    watchers: tuple[str, ...] = ()  # Globs, beside the names in the envelope.


class Sublease(Struct, frozen=True):
    """An ancestor whose loans were passed on: by which of its parties, and in which attempt."""

    handoff: str
    created_at: float  # Tells it from a later handoff with the same id.
    agent: str
    attempt: int


class Verdict(_Value, frozen=True, kw_only=True):
    """A handoff's outcome."""

    state: State
    result: Any = None
    refusal: Refusal | None = None
    error: Failure | None = None


class Handoff(_Value, frozen=True, kw_only=True):
    """All that is stored of one handoff, apart from its text."""

    envelope: Envelope
    caller: Peer
    fingerprint: str
    on_risk: OnRisk
    created_at: float
    deadline: float
    plan: Plan
    route: str  # Where the next attempt is sent.
    chain: tuple[str, ...] = ()  # The senders of its ancestors, oldest first.
    state: State = State.OFFERED
    attempts: tuple[Attempt, ...] = ()
    fallbacks_used: int = 0
    failures_recorded: int = 0
    retry_at: float | None = None
    caller_away_until: float | None = None
    request: Stream = Stream()
    reply: Stream | None = None  # From the callee's first chunk on.
    # In a conversation those two are first turns. The last turn is unsealed until its stream ends.
    later_requests: tuple[Stream, ...] = ()
    later_replies: tuple[Stream, ...] = ()
    reply_is_awaited: bool = False  # As `Stream.awaited`, until there is a reply.
    watched_by: tuple[str, ...] = ()  # Who has begun to watch it, and so may have had its text.
    answers_only: bool = False  # The caller speaks again only if asked, so any callee will do.
    # Those of `keys` that give only the version which a handoff wrote, with its `created_at`.
    limited_keys: dict[str, float] = {}
    lendable: tuple[str, ...] = ()  # The rules whose findings are lent, fixed at `open`.
    loans: dict[str, bytes] = {}  # Encrypted values by their handles, until the outcome.
    subleases: tuple[Sublease, ...] = ()  # Oldest first.
    escalation: Literal["escalation", "dead_letter"] | None = None
    retried_as: str | None = None  # The handoff that takes a timed-out dead letter's place.
    parked: Verdict | None = None  # A completion that waits for the review of its reply.
    verdict: Verdict | None = None
    ended_at: float | None = None

    @property
    def id(self) -> str:
        return self.envelope.id

    @property
    def sender(self) -> str:
        return self.caller.agent

    @property
    def attempt(self) -> Attempt | None:
        """The attempt under way."""
        if self.attempts and self.attempts[-1].ending is None:
            return self.attempts[-1]
        return None

    @property
    def callee(self) -> str | None:
        """The agent that has accepted the handoff, or had when it ended."""
        if not self.attempts:
            return None
        last = self.attempts[-1]
        if last.owner is None or last.accepted_at is None:
            return None
        held_to_the_end = self.verdict is not None and last.ended_at == self.ended_at
        if held_to_the_end or last.ending in (None, "completed"):
            return last.owner.agent
        return None

    @property
    def borrower(self) -> str | None:
        """The callee, for as long as its attempt lasts."""
        return self.callee if self.attempt else None

    @property
    def waiting_for(self) -> str | None:
        """What an operator is asked to decide."""
        return "review" if self.held_turn else self.escalation

    @property
    def held_turn(self) -> tuple[Direction, int] | None:
        """The turn that a release would deliver: the request's come first."""
        if not self.verdict:
            for direction in (REQUEST, REPLY):
                for number, turn in enumerate(self.turns(direction), 1):
                    if turn.in_review and turn.sealed:
                        return direction, number
        return None

    @property
    def waiting_id(self) -> str | None:
        """Differs for each thing that ever waits in this handoff, and lasts while that waits."""
        if held := self.held_turn:
            return f"{held[0].value}-{held[1]}"
        return self.escalation and f"attempt-{len(self.attempts)}"

    def history(self) -> list[AttemptInfo]:
        return [
            AttemptInfo(
                number=attempt.number,
                target=attempt.target,
                agent=attempt.owner.agent if attempt.owner else None,
                started_at=attempt.started_at,
                accepted_at=attempt.accepted_at,
                ended_at=attempt.ended_at,
                ending=attempt.ending,
                refusal=attempt.refusal,
                message=attempt.message,
            )
            for attempt in self.attempts
        ]

    def turns(self, direction: Direction) -> tuple[Stream, ...]:
        """One side's turns so far. Outside a conversation there is at most one."""
        if direction is REQUEST:
            return (self.request, *self.later_requests)
        return (self.reply, *self.later_replies) if self.reply else ()

    def turn(self, direction: Direction) -> int:
        """The number of the present turn."""
        return 1 + len(self.later_replies if direction is REPLY else self.later_requests)

    def stream(self, direction: Direction, turn: int | None = None) -> Stream | None:
        """The present turn, or the one with this number."""
        later = self.later_replies if direction is REPLY else self.later_requests
        if turn == 1 or not (turn or later):
            return self.reply if direction is REPLY else self.request
        if not turn:
            return later[-1]
        return later[turn - 2] if 1 < turn <= len(later) + 1 else None

    def new_cuts(self, old: "Handoff | None") -> list[tuple[Direction, tuple[str, ...]]]:
        """The direction and the rules of each cut that `old` did not have."""
        cuts = []
        for direction in DIRECTIONS:
            now = self.stream(direction, old.turn(direction) if old else 1)
            if now and now.cut_by and not (old and (was := old.stream(direction)) and was.cut_by):
                cuts.append((direction, now.cut_by))
        return cuts

    def author(self, direction: Direction) -> str:
        if direction is REQUEST:
            return self.sender
        owner = self.attempts[-1].owner  # No attempt follows the one that began a reply.
        assert owner is not None
        return owner.agent

    def pointer(self, direction: Direction = REQUEST, turn: int = 1) -> str:
        stream = self.stream(direction, turn)
        return self.usual_key(direction, turn) + (stream.suffix if stream else "")

    def usual_key(self, direction: Direction = REQUEST, turn: int = 1) -> str:
        key = f"output/{self.author(direction)}/{self.id}{'/reply' if direction is REPLY else ''}"
        return key if turn == 1 else f"{key}/{turn}"

    def is_watched_by(self, agent: str) -> bool:
        globs = self.plan.watchers
        return agent in self.envelope.watchers or any(fnmatchcase(agent, glob) for glob in globs)

    @property
    def failure_keys(self) -> tuple[str, str]:
        """Where failures are recorded, and where instead if another entry is there."""
        key = f"{self.usual_key()}/failure"
        return key, f"{key}/~{round(self.created_at * 1e6):x}"
