"""Frames from the gateway. Clients ignore the fields and types that they do not know."""

from typing import Any, Self, TypeAlias

from msgspec import UNSET, Struct, field

from handoff_gateway.protocol.envelope import (
    AgentInfo,
    Envelope,
    Failure,
    Mode,
    Refusal,
    State,
    Turn,
)
from handoff_gateway.protocol.errors import GatewayError
from handoff_gateway.protocol.limits import Limits


class _Event(Struct, frozen=True, kw_only=True, omit_defaults=True):
    pass


class _Answer(_Event, frozen=True, kw_only=True):
    ref: int | None = None


class Hello(_Event, frozen=True, kw_only=True, tag="hello"):
    agent: str
    limits: Limits


class Offer(Envelope, frozen=True, kw_only=True, tag="offer"):
    attempt: int
    sender: str = field(name="from")
    mode: Mode
    pointer: str | None = None
    lease_s: float | None = None
    queue: str | None = None


class BidRequest(_Event, frozen=True, kw_only=True, tag="bid_request"):
    id: str
    sender: str = field(name="from")
    summary: str
    deadline_s: float


class Chunk(_Event, frozen=True, kw_only=True, tag="chunk", gc=False):
    id: str
    seq: int
    text: str
    channel: str = ""
    reply: bool = False
    turn: int = 1
    sender: str | None = field(name="from", default=None)  # Only in a watcher's frames.


class Cutover(_Event, frozen=True, kw_only=True, tag="cutover"):
    id: str
    pointer: str
    rules: list[str]
    reply: bool = False
    turn: int = 1
    sender: str | None = field(name="from", default=None)


class End(_Event, frozen=True, kw_only=True, tag="end"):
    """The end of one channel, or of a turn or the stream, whose sealed entry it then names."""

    id: str
    pointer: str | None = None
    version: int | None = None
    channel: str = ""
    reply: bool = False
    turn: int = 1
    more: bool = False
    interrupted: bool = False
    sender: str | None = field(name="from", default=None)


class Interrupt(_Event, frozen=True, kw_only=True, tag="interrupt"):
    """Tells a writer that its reader wants this turn ended."""

    id: str
    reply: bool = False
    turn: int = 1


class Escalated(_Event, frozen=True, kw_only=True, tag="escalated"):
    id: str
    reason: str


class Outcome(_Event, frozen=True, kw_only=True, tag="outcome"):
    id: str
    state: State
    result: Any = None
    refusal: Refusal | None = None
    error: Failure | None = None
    watching: bool = False


class Changed(_Event, frozen=True, kw_only=True, tag="changed"):
    key: str
    version: int
    deleted: bool = False


class Ok(_Answer, frozen=True, kw_only=True, tag="ok"):
    pass


class Error(_Answer, frozen=True, kw_only=True, tag="error"):
    code: str
    message: str
    retryable: bool
    id: str | None = None
    attempt: int | None = None
    watching: bool = False

    @classmethod
    def of(cls, error: GatewayError, **address: Any) -> Self:
        return cls(code=error.code, message=error.message, retryable=error.retryable, **address)


class Opened(_Answer, frozen=True, kw_only=True, tag="opened"):
    id: str
    next_seq: int
    turn: int = 1
    recall: bool = False  # The scanner is new, and should be sent the earlier turns first.


class Following(_Answer, frozen=True, kw_only=True, tag="following"):
    id: str
    sender: str = field(name="from")
    envelope: Envelope


class Accepted(_Answer, frozen=True, kw_only=True, tag="accepted"):
    id: str
    next_seq: int
    turn: int = 1
    recall: bool = False
    data: Any = UNSET
    pointer: str | None = None
    version: int | None = None
    history: list[Turn] = []


class AttemptInfo(Struct, frozen=True, kw_only=True):
    number: int
    target: str
    agent: str | None
    started_at: float
    accepted_at: float | None
    ended_at: float | None
    ending: str | None
    refusal: Refusal | None
    message: str


class StreamInfo(Struct, frozen=True, kw_only=True):
    pointer: str
    sealed: bool
    version: int | None  # Of the sealed entry; its author can write later ones.
    cut_by: list[str]
    in_review: bool
    revised: bool  # Hindsight has hidden text that had gone out.


class TurnInfo(StreamInfo, frozen=True, kw_only=True):
    reply: bool
    turn: int
    interrupted: bool


class HandoffInfo(_Answer, frozen=True, kw_only=True, tag="handoff"):
    id: str
    sender: str = field(name="from")
    envelope: Envelope
    state: State
    created_at: float
    deadline: float
    ended_at: float | None
    waiting_for: str | None  # What an operator has to decide: review, escalation or dead_letter.
    attempts: list[AttemptInfo]
    request: StreamInfo
    reply: StreamInfo | None
    children: list[str]
    result: Any
    refusal: Refusal | None
    error: Failure | None
    waiting_id: str | None = None  # Names what waits, for a decision to repeat.
    retried_as: str | None = None  # The handoff that took a timed-out dead letter's place.
    exposed: bool = False  # A reader had a value before hindsight found it.
    turns: list[TurnInfo] = []  # Of a conversation, in the order in which they ended.


class Decided(_Answer, frozen=True, kw_only=True, tag="decided"):
    id: str  # A new handoff's, when a dead letter that had timed out was retried.
    state: State


class Agents(_Answer, frozen=True, kw_only=True, tag="agents"):
    agents: list[AgentInfo]


class Version(Struct, frozen=True, kw_only=True):
    key: str
    version: int
    author: str
    time: float
    size: int


class Entry(_Answer, frozen=True, kw_only=True, tag="entry"):
    key: str
    version: int
    value: Any
    author: str
    time: float
    expires_at: float | None = None


class Redaction(Struct, frozen=True):
    rule: str
    count: int


class Written(_Answer, frozen=True, kw_only=True, tag="written"):
    key: str
    version: int
    redacted: list[Redaction]


class Deleted(_Answer, frozen=True, kw_only=True, tag="deleted"):
    key: str


class Versions(_Answer, frozen=True, kw_only=True, tag="versions"):
    key: str
    versions: list[Version]


class Page(_Answer, frozen=True, kw_only=True, tag="page"):
    entries: list[Version]
    next: str | None


Answer: TypeAlias = (
    Ok
    | Error
    | Opened
    | Accepted
    | Following
    | HandoffInfo
    | Decided
    | Agents
    | Entry
    | Written
    | Deleted
    | Versions
    | Page
)
Event: TypeAlias = (
    Answer
    | Hello
    | Offer
    | BidRequest
    | Chunk
    | Cutover
    | End
    | Interrupt
    | Escalated
    | Outcome
    | Changed
)
