"""The query strings of the HTTP routes, and the answers that are not frames."""

from typing import Annotated, Any, Literal, TypeAlias, TypeVar

from aiohttp import web
from msgspec import Meta, Struct

from handoff_gateway.protocol.codec import convert
from handoff_gateway.protocol.envelope import Positive, Seconds, State
from handoff_gateway.protocol.events import HandoffInfo
from handoff_gateway.protocol.requests import PageSize

T = TypeVar("T")

_Name: TypeAlias = Annotated[str, Meta(max_length=256, pattern=r"^[^\x00]*$")]
PageCursor: TypeAlias = Annotated[str, Meta(pattern="^[0-9a-f]{17,32}$")]
UnixTime: TypeAlias = Annotated[float, Meta(ge=0, le=1e10)]


class HandoffsQuery(Struct, frozen=True):
    """Which handoffs to list."""

    state: State | None = None
    agent: _Name | None = None
    parent: _Name | None = None
    waiting: bool = False
    before: PageCursor | None = None
    limit: PageSize = 100


class HandoffPage(Struct, frozen=True):
    """Some handoffs, newest first, and the cursor of the next page."""

    handoffs: list[HandoffInfo]
    next: str | None


class AuditQuery(Struct, frozen=True):
    """Which audit records to list."""

    agent: _Name | None = None
    handoff: _Name | None = None
    key: _Name | None = None
    since: UnixTime | None = None
    until: UnixTime | None = None
    before: PageCursor | None = None
    limit: PageSize = 100


class AttemptQuery(Struct, frozen=True):
    """The attempt that a callee acts for."""

    attempt: Positive | None = None


class EventsQuery(AttemptQuery, frozen=True):
    """Which streams to follow, and from which event."""

    stream: Literal["request", "reply", "both"] | None = None
    last_event_id: str | None = None


class UploadQuery(AttemptQuery, frozen=True):
    """The channel to write, and whether the body's end ends it."""

    channel: str | None = None
    end: bool = True
    more: bool = False


class ClaimQuery(Struct, frozen=True):
    """The queue to claim from, if not the inbox, and how long to wait."""

    queue: str | None = None
    lease_s: Seconds | None = None
    wait_s: Annotated[float, Meta(ge=0, le=60)] = 20.0


def read_query(request: web.Request, shape: type[T], **fields: Any) -> T:
    """An empty parameter counts as absent, as when a form's field is left blank."""
    given = {name: value for name, value in request.query.items() if value and name != "type"}
    return convert({**given, **request.match_info, **fields}, shape, strict=False)
