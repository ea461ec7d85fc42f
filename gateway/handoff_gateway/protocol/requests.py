"""Frames from a client. One that carries a `ref` gets exactly one answer with that `ref`."""

from typing import Annotated, Any, Literal, TypeAlias

from msgspec import Meta, Struct

from handoff_gateway.protocol.envelope import (
    Count,
    Envelope,
    Positive,
    Profile,
    Refusal,
    Seconds,
)

PageSize: TypeAlias = Annotated[int, Meta(ge=1, le=1000)]
Declared: TypeAlias = Annotated[list[str], Meta(max_length=256)]


class _Request(Struct, frozen=True, kw_only=True, omit_defaults=True):
    ref: Count | None = None


class _OnHandoff(_Request, frozen=True, kw_only=True):
    id: str
    attempt: Positive | None = None  # A callee's fence: the frame counts for this attempt alone.


class Open(Envelope, frozen=True, kw_only=True, tag="open"):
    data: Any = None
    secrets: Declared = []
    ref: Count | None = None


class Accept(_OnHandoff, frozen=True, kw_only=True, tag="accept"):
    secrets: Declared = []
    conversation: bool = False  # Whether the callee understands turns.


class Refuse(_OnHandoff, frozen=True, kw_only=True, tag="refuse"):
    refusal: Refusal


class Chunk(_OnHandoff, frozen=True, kw_only=True, tag="chunk", gc=False):
    text: str
    seq: Positive | None = None
    channel: str | None = None
    reply: bool = False
    turn: Positive | None = None


class End(_OnHandoff, frozen=True, kw_only=True, tag="end"):
    channel: str | None = None
    reply: bool = False
    turn: Positive | None = None
    more: bool = False  # Ends the turn alone; the stream goes on with the next.
    interrupted: bool = False


class Interrupt(_OnHandoff, frozen=True, kw_only=True, tag="interrupt"):
    """Asks the other side to end the turn that it is speaking."""

    turn: Positive | None = None


class Listen(_OnHandoff, frozen=True, kw_only=True, tag="listen"):
    """Says that the sender is waiting for the other side's turn."""

    turn: Positive | None = None


class Position(Struct, frozen=True, omit_defaults=True):
    """How much of a stream a watcher has."""

    turn: Positive = 1
    after: Count = 0
    checksum: Count | None = None


class Follow(_Request, frozen=True, kw_only=True, tag="follow"):
    id: str
    request: Position = Position()
    reply: Position = Position()


class Unfollow(_Request, frozen=True, kw_only=True, tag="unfollow"):
    id: str


class Complete(_OnHandoff, frozen=True, kw_only=True, tag="complete"):
    result: Any = None


class Fail(_OnHandoff, frozen=True, kw_only=True, tag="fail"):
    message: str = ""


class Cancel(_OnHandoff, frozen=True, kw_only=True, tag="cancel"):
    pass


class Renew(_OnHandoff, frozen=True, kw_only=True, tag="renew"):
    pass


class Resume(_OnHandoff, frozen=True, kw_only=True, tag="resume"):
    after: Count = 0
    reply: bool = False
    checksum: Count | None = None  # CRC-32 of the UTF-8 text of chunks 1 to `after`.
    turn: Positive = 1


class Pause(_OnHandoff, frozen=True, kw_only=True, tag="pause"):
    reply: bool = False


class Inspect(_OnHandoff, frozen=True, kw_only=True, tag="inspect"):
    pass


class Decide(_OnHandoff, frozen=True, kw_only=True, tag="decide"):
    action: Literal["release", "deny", "retry", "reroute"]
    to: str | None = None
    waiting_id: str | None = None  # As `inspect` gave it. If something else waits, this is refused.


class Propose(_OnHandoff, frozen=True, kw_only=True, tag="propose"):
    score: float


class Claim(_Request, frozen=True, kw_only=True, tag="claim"):
    queue: str | None = None
    lease_s: Seconds | None = None


class Unclaim(_Request, frozen=True, kw_only=True, tag="unclaim"):
    queue: str | None = None
    id: str | None = None  # An offer to give back, in place of the claims to withdraw.


class Register(Profile, frozen=True, kw_only=True, tag="register"):
    ref: Count | None = None


class ListAgents(_Request, frozen=True, kw_only=True, tag="agents"):
    capability: str | None = None


class Get(_Request, frozen=True, kw_only=True, tag="get"):
    key: str
    version: Positive | None = None
    field: str | Annotated[list[str], Meta(max_length=64)] | None = None


class Put(_Request, frozen=True, kw_only=True, tag="put"):
    key: str
    value: Any
    if_version: Count | None = None  # 0 means that the key must not exist.
    ttl_s: Seconds | None = None


class Delete(_Request, frozen=True, kw_only=True, tag="delete"):
    key: str
    if_version: Count | None = None


class History(_Request, frozen=True, kw_only=True, tag="history"):
    key: str


class ListKeys(_Request, frozen=True, kw_only=True, tag="list"):
    prefix: str = ""
    after: str | None = None
    limit: PageSize = 100


class Watch(_Request, frozen=True, kw_only=True, tag="watch"):
    prefix: str = ""


class Unwatch(_Request, frozen=True, kw_only=True, tag="unwatch"):
    prefix: str = ""


HandoffRequest: TypeAlias = (
    Open
    | Accept
    | Refuse
    | Chunk
    | End
    | Interrupt
    | Listen
    | Follow
    | Unfollow
    | Complete
    | Fail
    | Cancel
    | Renew
    | Resume
    | Pause
    | Inspect
    | Decide
    | Propose
)
BoardRequest: TypeAlias = Get | Put | Delete | History | ListKeys
Request: TypeAlias = (
    HandoffRequest | BoardRequest | Watch | Unwatch | Claim | Unclaim | Register | ListAgents
)
