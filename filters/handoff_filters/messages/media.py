"""What kind of body this is, by its `Content-Type` and its first bytes."""

import re
from email.message import Message as Headers
from enum import Enum, auto
from typing import NamedTuple

from handoff_filters.text import UTF8_BOM, Transcoder, encoding_of, may_begin_mark

# The lines of an event stream that may come before its first data. Before Python 3.11.5, a
# possessive group keeps what its last, failed round has read, unless that round ends in `(?!)`.
SSE_PREAMBLE = re.compile(rb"(?:%b)?(?:(?::|id:|retry:)[^\r\n]*+[\r\n]|[\r\n]|(?!))*+" % UTF8_BOM)
_SSE_FIELDS = (b"data:", b"event:")
_SSE_STARTS = (*_SSE_FIELDS, b":", b"id:", b"retry:")
_BLANK_LINE = re.compile(rb"(?>\r\n|\r|\n){2}")
_JSON_START = re.compile(rb"(?:%b)?\s*[{[]" % UTF8_BOM)
# A stream that still looks like events after this many bytes is taken for them.
_MAX_UNDECIDED_BYTES = 4096


class MediaType(NamedTuple):
    """A parsed `Content-Type`."""

    name: str
    charset: str | None = None
    boundary: str | None = None

    @classmethod
    def parse(cls, header: str) -> "MediaType":
        if ";" not in header:
            return cls(header.strip().lower())
        parsed = Headers()
        parsed["Content-Type"] = header
        return cls(parsed.get_content_type(), parsed.get_content_charset(), parsed.get_boundary())

    @property
    def is_json(self) -> bool:
        return self.name.endswith(("/json", "+json"))

    @property
    def is_lines(self) -> bool:
        return self.name.endswith(("ndjson", "jsonl", "jsonlines", "json-lines", "stream+json"))

    @property
    def is_event_stream(self) -> bool:
        return self.name in _EVENT_STREAMS or self.is_lines

    @property
    def is_text(self) -> bool:
        """Declared to be text, so that a stray byte does not make it binary."""
        textual = self.name.startswith("text/") or self.name.endswith(("xml", "urlencoded", "yaml"))
        return textual or self.is_json or self.is_lines or self.charset is not None

    @property
    def is_code(self) -> bool:
        """A script or style sheet, in which `password: x` is a program and not a secret."""
        return self.name.endswith(("javascript", "ecmascript", "/css"))

    def transcoder(self, start: bytes) -> tuple[Transcoder, bool]:
        """A text's transcoder, and whether it reads the charset, or only the ASCII in it."""
        encoding = encoding_of(start, self.charset) if self.is_text else "utf-8"
        return Transcoder(encoding or "utf-8", strict=not self.is_text), encoding is not None


class Kind(Enum):
    """How a body is scanned."""

    SSE = auto()
    LINES = auto()
    AWS_EVENTS = auto()
    MULTIPART = auto()
    JSON = auto()
    TEXT = auto()  # Binary from the first byte that cannot be read.


_EVENT_STREAMS = {
    "text/event-stream": Kind.SSE,
    "application/vnd.amazon.eventstream": Kind.AWS_EVENTS,
}


def kind_of(media: MediaType, start: bytes, *, is_reply: bool, is_whole: bool) -> Kind | None:
    """None means that the rest of the body could still change the answer."""
    if is_reply and media.is_event_stream:
        return _EVENT_STREAMS.get(media.name, Kind.LINES)
    if media.name.startswith("multipart/") and media.boundary:
        return Kind.MULTIPART
    is_half_character = len(start) < 4 and "32" in (media.charset or "")
    if not is_whole and (is_half_character or may_begin_mark(start)):
        return None
    # Events are often served as plain text.
    if is_reply and (preamble := SSE_PREAMBLE.match(start)):
        at = preamble.end()
        if start.startswith(_SSE_FIELDS, at) and _BLANK_LINE.search(start, at):
            return Kind.SSE
        if not is_whole and any(f.startswith(start[at : at + len(f)]) for f in _SSE_STARTS):
            return Kind.SSE if len(start) - at > _MAX_UNDECIDED_BYTES else None
    if is_whole and _JSON_START.match(start):
        return Kind.JSON
    return Kind.TEXT
