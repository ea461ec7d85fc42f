"""The vocabulary in which a streaming protocol is described."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from handoff_filters.dialects.paths import Place, beside, get

Event = dict[str, Any]
# Each path, and what its value must be: one of a tuple of values, or whatever a test accepts.
When = Mapping[str, tuple[Any, ...] | Callable[[Any], bool]]


def absent(value: Any) -> bool:
    """Protobuf's JSON leaves out false, zero and empty values, so they all mean the same."""
    return not value


def holds(when: When, event: Any, place: Place = ()) -> bool:
    for path, expected in when.items():
        value = get(event, beside(path, place))
        if not (expected(value) if callable(expected) else value in expected):
            return False
    return True


class Message(NamedTuple):
    """One SSE event, line or WebSocket message."""

    data: bytes
    # The SSE event name, or on a WebSocket the kind of frame.
    name: bytes | None = None


class Problem(NamedTuple):
    """Why the relay ends a stream."""

    code: str
    message: str
    status: int


class StreamAborted(Exception):
    """The stream cannot go on. `released` is the clean text that came before the cause."""

    def __init__(self, code: str, message: str, status: int = 502) -> None:
        super().__init__(message)
        self.problem = Problem(code, message, status)
        self.released: list[Message] = []


@dataclass(frozen=True, eq=False)
class Text:
    """A field whose values, joined across events, are one text."""

    name: str
    path: str
    when: When = field(default_factory=dict)
    # The labels that tell this field's channels apart, and the path of each.
    key: Mapping[str, str] = field(default_factory=dict)
    # Part of a tool call: half of one is worse than none, so a cutover lets it finish, redacted.
    call: bool = False
    # An event with no labels continues the channel before it.
    sticky: bool = False
    # The path of the name under which the text will be stored, such as `$.password`.
    named_by: str | None = None
    # The field whose channel this one opens.
    continued_by: "Text | None" = None
    # Fixed fields of an event that is made to release held text.
    fill: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class End:
    """An event that ends every channel with the same labels."""

    when: When
    key: Mapping[str, str] = field(default_factory=dict)
    # The array elements, if any, in each of which `when` and `key` are looked up.
    each: str | None = None
    # The names of the texts that it ends; by default, all.
    only: tuple[str, ...] = ()
    # The event's own text starts afresh, instead of being the channel's last.
    restarts: bool = False
    # The whole reply is over, once no channel is left open.
    final: bool = False


@dataclass(frozen=True)
class Opaque:
    """A field that holds a signature, a cursor or base64 media, at any depth of any message."""

    field: str
    # The `type` of the object that has the field, or the key under which that object stands.
    within: tuple[str, ...] = ()


def common_error(problem: Problem, last: Event) -> Event:
    """An error that the OpenAI, Anthropic and Gemini clients all raise."""
    detail = {"type": problem.code, "code": problem.code, "message": problem.message}
    # Gemini's client looks for an event that starts with this key.
    return {"error": detail, "type": "error", "code": problem.code, "message": problem.message}


@dataclass(frozen=True, eq=False)
class Dialect:
    """Where one protocol keeps its texts, how it ends them, and how it reports an error."""

    name: str
    # A message is in this dialect if any of these holds.
    recognise: tuple[When, ...]
    texts: tuple[Text, ...] = ()
    ends: tuple[End, ...] = ()
    # Where a reply that was not streamed has those texts.
    unstreamed: tuple[str, ...] = ()
    # Tells replies apart on a WebSocket. An HTTP response is a single reply whatever its events
    # say, and some servers give each event a new id.
    reply_id: str | None = None
    # What an event made to release held text copies from the channel's last; None is everything.
    carry: tuple[str, ...] | None = ()
    # Keys under which later events repeat a channel's whole text.
    repeats: frozenset[str] = frozenset()
    # Keys under which text is spelled out again in pieces that cannot be redacted.
    spelled: frozenset[str] = frozenset()
    # Paths that give a message's joined text again as token ids. They are emptied if it changes.
    token_ids: tuple[str, ...] = ()
    # Top-level keys whose counters or padding differ in every event.
    volatile: tuple[str, ...] = ()
    opaque: tuple[Opaque, ...] = ()
    # The protocol's own error, given the last event seen, and the SSE event name that it takes.
    error: Callable[[Problem, Event], Event] = common_error
    error_name: bytes | None = b"error"


def starts_with(*prefixes: str) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, str) and value.startswith(prefixes)


def is_a(kind: type) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, kind)
