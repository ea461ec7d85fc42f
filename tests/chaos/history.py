"""What a chaos run saw, as plain values. The run writes it, and only the checker judges it."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple

Texts = dict[str, str]  # By channel; the default one is "".


class StreamId(NamedTuple):
    handoff: str
    reply: bool

    def __str__(self):
        return f"the {'reply' if self.reply else 'request'} of {self.handoff}"


class Outcome(NamedTuple):
    state: str
    detail: Any  # The result, or the error's code.


@dataclass
class Reading:
    """What the SDK gave one program that read one stream."""

    stream: StreamId
    texts: Texts = field(default_factory=dict)
    finished: bool = False  # The iteration ended, and raised nothing.


@dataclass
class History:
    # What a reader should get. It is built with the text, and owes nothing to the scanner.
    expected: dict[StreamId, Texts] = field(default_factory=dict)
    secrets: set[str] = field(default_factory=set)

    # What was acknowledged.
    opened: set[str] = field(default_factory=set)
    sealed: set[StreamId] = field(default_factory=set)
    written: dict[tuple[str, int], Any] = field(default_factory=dict)  # By key and version.

    # What the agents were told.
    readings: list[Reading] = field(default_factory=list)
    outcomes: list[tuple[str, Outcome]] = field(default_factory=list)
    answered: set[str] = field(default_factory=set)  # Its caller got an outcome or an error.
    errors: list[tuple[str, str]] = field(default_factory=list)  # The id or key, and the code.
    unanswered_writes: int = 0
    frames: list[dict[str, Any]] = field(default_factory=list)

    # What was there at the end, after one last SIGKILL of everything.
    stored_outcomes: dict[str, Outcome | None] = field(default_factory=dict)
    stored_streams: dict[StreamId, Texts] = field(default_factory=dict)
    stored_values: dict[tuple[str, int], Any] = field(default_factory=dict)
    files: dict[str, bytes] = field(default_factory=dict)  # Stores and logs.

    faults: Counter[str] = field(default_factory=Counter)
