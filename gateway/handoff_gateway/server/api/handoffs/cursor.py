"""An SSE event's id: all that its reader has been told of one handoff, up to that event.

A socket's reader gets `cutover` and `end` again when it resumes. `EventSource` resumes unseen, so
here the id also says which of those were sent, and a handler never sees one twice.
"""

import re
import zlib
from dataclasses import dataclass, field
from typing import Self

from handoff_gateway.protocol.errors import Code, GatewayError

CUT, ENDED = 1, 2

_NUMBER = "[0-9]{1,15}"
_FORMAT = re.compile(rf"(?:{_NUMBER}(?:\.{_NUMBER}){{3,4}}-){{2}}{_NUMBER}\.[01]")


@dataclass(slots=True)
class Position:
    """How far a reader is in one stream."""

    seq: int = 0
    checksum: int = 0
    channels_ended: int = 0
    stage: int = 0  # Then CUT, ENDED, or one after the other.
    turn: int = 1

    def add(self, seq: int, text: str) -> None:
        self.seq, self.checksum = seq, zlib.crc32(text.encode(), self.checksum)

    def begin(self, turn: int) -> None:
        self.seq = self.checksum = self.channels_ended = self.stage = 0
        self.turn = turn

    def __str__(self) -> str:
        turn = f".{self.turn}" if self.turn > 1 else ""
        return f"{self.seq}.{self.checksum}.{self.channels_ended}.{self.stage}{turn}"


@dataclass(slots=True)
class Cursor:
    """How far a reader is in both streams, and in the handoff itself."""

    request: Position = field(default_factory=Position)
    reply: Position = field(default_factory=Position)
    escalated_after: int = 0  # The number of attempts at the last escalation, plus one.
    has_outcome: bool = False

    @classmethod
    def parse(cls, text: str) -> Self:
        if not _FORMAT.fullmatch(text):
            raise GatewayError(Code.BAD_REQUEST, "`Last-Event-ID` is not the id of an event")
        request, reply, rest = ([int(n) for n in part.split(".")] for part in text.split("-"))
        return cls(Position(*request), Position(*reply), rest[0], bool(rest[1]))

    def of(self, reply: bool) -> Position:
        return self.reply if reply else self.request

    def __str__(self) -> str:
        return f"{self.request}-{self.reply}-{self.escalated_after}.{self.has_outcome:d}"
