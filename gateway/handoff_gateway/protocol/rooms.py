"""The frames of a room's member that offers `SUBPROTOCOL`. docs/rooms.md describes them."""

from typing import Literal, TypeAlias

from msgspec import Struct

SUBPROTOCOL = "handoff.room.v1"


class _Frame(Struct, frozen=True, kw_only=True, omit_defaults=True, tag_field="type"):
    pass


class Say(_Frame, frozen=True, kw_only=True, tag="say"):
    """More of this member's message. The first one begins it."""

    text: str


class Finish(_Frame, frozen=True, kw_only=True, tag="end"):
    """The end of this member's message, which `Said` answers."""

    interrupted: bool = False


class Past(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A message of the history."""

    id: str
    sender: str
    time: float
    text: str
    truncated: bool = False


class Joined(_Frame, frozen=True, kw_only=True, tag="joined"):
    """The first frame."""

    agent: str
    may_send: bool
    max_frame_bytes: int
    present: list[str]
    history: list[Past]


class Text(_Frame, frozen=True, kw_only=True, tag="text"):
    """A piece of another member's message. `seq` counts its pieces from 0."""

    id: str
    sender: str
    seq: int
    text: str


class End(_Frame, frozen=True, kw_only=True, tag="end"):
    """The end of another member's message, which had `seq` pieces."""

    id: str
    sender: str
    seq: int
    status: Literal["complete", "interrupted", "blocked"]
    pointer: str | None = None


class Raw(_Frame, frozen=True, kw_only=True, tag="raw"):
    """One frame of a raw member: `text`, or `data` if it was binary."""

    sender: str
    text: str | None = None
    data: bytes | None = None


class Presence(_Frame, frozen=True, kw_only=True, tag="presence"):
    """An agent's first connection has joined, or its last has left."""

    agent: str
    present: bool


class Said(_Frame, frozen=True, kw_only=True, tag="said"):
    """This member's message has ended, and been passed on."""

    id: str


class Error(_Frame, frozen=True, kw_only=True, tag="error"):
    """Why the gateway is about to close the connection."""

    code: str
    message: str


Request: TypeAlias = Say | Finish
Event: TypeAlias = Joined | Text | End | Raw | Presence | Said | Error
