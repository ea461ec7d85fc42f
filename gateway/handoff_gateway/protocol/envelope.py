"""The vocabulary of a handoff: its envelope, states, refusals and contracts."""

from enum import StrEnum
from typing import Annotated, Any, Literal, TypeAlias

from msgspec import Meta, Struct

MAX_SUMMARY_WORDS = 200
OPERATOR = "operator"  # The name under which the operator token acts; no agent can take it.

Mode: TypeAlias = Literal["stream", "push", "pointer", "pull"]
OnRisk: TypeAlias = Literal["redact", "cutover", "review", "block"]  # Mildest first.
RefusalKind: TypeAlias = Literal["scope", "precondition", "policy", "evidence", "budget", "schema"]
Disposition: TypeAlias = Literal["fatal", "retryable", "escalation"]

Seconds: TypeAlias = Annotated[float, Meta(gt=0, le=366 * 86400)]
Count: TypeAlias = Annotated[int, Meta(ge=0, le=2**53)]
Positive: TypeAlias = Annotated[int, Meta(ge=1, le=2**53)]


class State(StrEnum):
    OFFERED = "offered"
    ACCEPTED = "accepted"
    ESCALATED = "escalated"
    COMPLETED = "completed"
    REFUSED = "refused"
    FAILED = "failed"
    CANCELLED = "cancelled"
    TIMED_OUT = "timed_out"


class Envelope(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What a callee may know before it accepts."""

    id: str
    to: str
    summary: str
    mode: Mode = "stream"
    done: list[Any] | str = []
    todo: list[Any] | str = []
    facts: dict[str, Any] | list[Any] | str = {}
    params: dict[str, Any] = {}
    keys: Annotated[list[str], Meta(max_length=256)] = []
    parent: str | None = None
    thread: str | None = None
    timeout_s: Seconds = 600.0
    on_risk: OnRisk | None = None
    traceparent: str | None = None
    conversation: bool = False
    watchers: list[str] = []
    lend: Annotated[list[str], Meta(max_length=16)] = []


class Refusal(Struct, frozen=True):
    """Why a callee will not do the work, what would change that, and what happens next."""

    kind: RefusalKind
    evidence: Any = ""
    recovery: Any = ""
    disposition: Disposition = "fatal"


class Failure(Struct, frozen=True):
    code: str
    message: str


class Contract(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What an agent accepts. The gateway refuses the rest on its behalf."""

    callers: list[str] | None = None
    params_schema: dict[str, Any] | None = None
    result_schema: dict[str, Any] | None = None
    required_keys: list[str] = []
    max_chars: Positive | None = None
    concurrency: Positive | None = None


class Profile(Struct, frozen=True, kw_only=True):
    """What an agent says of itself."""

    description: str = ""
    capabilities: Annotated[list[str], Meta(max_length=64)] = []
    contract: Contract | None = None


class AgentInfo(Profile, frozen=True, kw_only=True):
    name: str
    online: bool
    load: int


class Turn(Struct, frozen=True):
    """An earlier, completed handoff of the same thread."""

    id: str
    summary: str
    request: Any
    reply: str
    result: Any
