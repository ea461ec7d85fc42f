"""What `events()` yields, and what a stream may be written from."""

from collections.abc import AsyncIterable, Iterable
from dataclasses import dataclass
from typing import TypeAlias


@dataclass(frozen=True, slots=True)
class Text:
    """More text on one channel; None is the default channel."""

    text: str
    channel: str | None = None
    live: bool = True  # False for what was read from the blackboard after a cutover.
    sender: str | None = None  # Who said it, in what `Agent.watch` yields.


@dataclass(frozen=True, slots=True)
class ChannelEnd:
    """A named channel has ended."""

    channel: str
    sender: str | None = None


@dataclass(frozen=True, slots=True)
class Cutover:
    """Live text has stopped. The rest follows once the writer has ended."""

    pointer: str
    rules: tuple[str, ...]
    sender: str | None = None


@dataclass(frozen=True, slots=True)
class End:
    """The stream, or with `more` one turn of it, has ended and is stored at `pointer`."""

    pointer: str
    more: bool = False
    interrupted: bool = False
    sender: str | None = None


StreamEvent: TypeAlias = Text | ChannelEnd | Cutover | End

# One stream's `events()` can be the source of another.
Source: TypeAlias = str | Iterable[str | StreamEvent] | AsyncIterable[str | StreamEvent]
