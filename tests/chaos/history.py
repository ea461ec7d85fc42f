"""What a chaos run saw, as plain values. The run writes it, and only the checker judges it."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple

Texts = dict[str, str]  # By channel; the default one is "".


class StreamId(NamedTuple):
    """One turn of one direction. A relayed call or a room's message has an id of its own."""

    handoff: str
    reply: bool
    turn: int = 1

    def __str__(self):
        stream = f"the {'reply' if self.reply else 'request'} of {self.handoff}"
        return stream if self.turn == 1 else f"turn {self.turn} of {stream}"


class Outcome(NamedTuple):
    state: str
    detail: Any  # The result, or the error's code.


@dataclass
class Reading:
    """What one program got of one direction, turn by turn."""

    stream: StreamId
    reader: str
    turns: list[Texts] = field(default_factory=lambda: [{}])
    finished: bool = False  # It was told that this is all.

    def add(self, text, channel=None):
        texts = self.turns[-1]
        texts[channel or ""] = texts.get(channel or "", "") + text


@dataclass
class History:
    # What a reader should get. It is built with the text, and owes nothing to the scanner.
    expected: dict[StreamId, Texts] = field(default_factory=dict)
    secrets: set[str] = field(default_factory=set)  # Keys, which their shape gives away.
    passwords: set[str] = field(default_factory=set)  # Named once, and also written bare.
    # The streams with a bare copy, in brackets, before the name. Readers may get that one copy.
    exposed: dict[StreamId, str] = field(default_factory=dict)

    # What was acknowledged.
    opened: set[str] = field(default_factory=set)
    sealed: set[StreamId] = field(default_factory=set)
    written: dict[tuple[str, int], Any] = field(default_factory=dict)  # By key and version.

    # What the agents were told.
    readings: list[Reading] = field(default_factory=list)
    # For each connection to the room, the live messages: the speaker's connection, and a number.
    visits: list[list[tuple[str, int]]] = field(default_factory=list)
    outcomes: list[tuple[str, Outcome]] = field(default_factory=list)
    answered: set[str] = field(default_factory=set)  # Its caller got an outcome or an error.
    errors: list[tuple[str, str]] = field(default_factory=list)  # The id or key, and the code.
    unanswered_writes: int = 0
    frames: list[dict[str, Any]] = field(default_factory=list)
    traffic: bytes = b""  # Every byte to a client, frames or not.

    # What was there at the end, after one last SIGKILL of everything.
    stored_outcomes: dict[str, Outcome | None] = field(default_factory=dict)
    stored_streams: dict[StreamId, Texts] = field(default_factory=dict)
    stored_logs: dict[StreamId, str] = field(default_factory=dict)  # Of the exposed streams.
    stored_values: dict[tuple[str, int], Any] = field(default_factory=dict)
    files: dict[str, bytes] = field(default_factory=dict)  # Stores and logs.

    faults: Counter[str] = field(default_factory=Counter)

    def note(self, script):
        self.secrets.update(script.secrets)
        self.passwords.add(script.password)

    def reading(self, stream, reader):
        self.readings.append(Reading(stream, reader))
        return self.readings[-1]
