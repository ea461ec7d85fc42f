"""The stored form of a handoff: immutable values, changed only by `lifecycle`.

This is a storage format. Fields may be added with a default, and never renamed or removed.
"""

from typing import Any, Literal, TypeAlias

from msgspec import Struct

from handoff_gateway.config.routes import Step
from handoff_gateway.core.direction import REPLY, REQUEST, Direction
from handoff_gateway.core.peer import Peer
from handoff_gateway.protocol.envelope import Envelope, Failure, OnRisk, Refusal, State
from handoff_gateway.protocol.events import AttemptInfo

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
    """The state of a request or a reply. Its text is in its log."""

    scanner: str = ""  # Names the one in-memory scanner whose output the log takes.
    ruleset: str = ""  # The version of that scanner's rules, which a replay is given too.
    length: int | None = None  # The chunks that a reader gets, once a cut or the end fixes it.
    cut_by: tuple[str, ...] = ()
    closed: dict[str, int] = {}  # Ended channels, each with the log's length at its end.
    version: int = 0  # Of the sealed entry; 0 until there is one.
    size: int = 0
    revised: bool = False
    in_review: bool = False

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
    escalation: Literal["escalation", "dead_letter"] | None = None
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
    def waiting_for(self) -> str | None:
        """What an operator is asked to decide."""
        streams = (self.request, self.reply)
        if not self.verdict and any(s and s.in_review and s.sealed for s in streams):
            return "review"
        return self.escalation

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

    def stream(self, direction: Direction) -> Stream | None:
        return self.reply if direction is REPLY else self.request

    def pointer(self, direction: Direction = REQUEST) -> str:
        if direction is REQUEST:
            return f"output/{self.sender}/{self.id}"
        owner = self.attempts[-1].owner  # No attempt follows the one that began a reply.
        assert owner is not None
        return f"output/{owner.agent}/{self.id}/reply"

    @property
    def failure_pointer(self) -> str:
        return f"{self.pointer()}/failure"
