"""Scanning of a body that is there in full: JSON, a multipart form, text or binary."""

import codecs
import re
from email.message import Message as Headers
from typing import Any, NamedTuple

from handoff_filters.dialects.catalog import recognise
from handoff_filters.dialects.paths import find, steps
from handoff_filters.dialects.spec import StreamAborted
from handoff_filters.messages import codec
from handoff_filters.messages.events import EventFilter
from handoff_filters.messages.framing import SSE_STARTS, Ndjson, Sse
from handoff_filters.messages.guard import Guard
from handoff_filters.messages.values import Values

_BOMS = ((codecs.BOM_UTF16_LE, "utf-16-le"), (codecs.BOM_UTF16_BE, "utf-16-be"))
_PART_NAME = re.compile(rb'[; ]name="([^"]{1,64})"')


class MediaType(NamedTuple):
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
    def is_text(self) -> bool:
        """Declared to be text, so that a stray byte does not make it binary."""
        textual = self.name.startswith("text/") or self.name.endswith(("xml", "urlencoded", "yaml"))
        return textual or self.is_json or self.is_lines or self.charset is not None

    def encoding(self, start: bytes) -> str:
        """A codec in which ASCII reads as ASCII, and which gives every byte back as it was."""
        if self.name.startswith(("audio/", "video/", "image/")):
            return "utf-8"
        for bom, name in _BOMS:
            if start.startswith(bom) and self.is_text:
                return name
        wide = {"utf-16": "utf-16-le", "utf-16le": "utf-16-le", "utf-16be": "utf-16-be"}
        return wide.get(self.charset or "", "utf-8")

    def errors(self, encoding: str) -> str:
        """The error handler that carries a flaw in declared text through the scan unchanged."""
        if not self.is_text:
            return "strict"
        return "surrogateescape" if encoding == "utf-8" else "surrogatepass"


def redact_document(guard: Guard, body: bytes, media: MediaType, *, is_reply: bool) -> bytes:
    """Return the body to send, which is the same object if it is clean. May raise StreamAborted."""
    try:
        clean = _redact(guard, body, media, is_reply)
    except RecursionError:
        raise StreamAborted("too_deep", "the body is nested too deeply to scan") from None
    guard.check()
    return clean


def _redact(guard: Guard, body: bytes, media: MediaType, is_reply: bool) -> bytes:
    if media.name.startswith("multipart/") and media.boundary:
        return _redact_parts(guard, body, b"--" + media.boundary.encode(errors="replace"))
    data = body.removeprefix(codecs.BOM_UTF8).strip()
    if is_reply and data.startswith(SSE_STARTS) and b"\n\n" in body.replace(b"\r", b""):
        return _redact_events(guard, body)
    if data.startswith((b"{", b"[")):
        try:
            value = codec.loads(data)
        except ValueError:
            # Read as text, a broken run of deltas would let a split secret through.
            if media.is_lines or (media.is_json and is_reply):
                return _redact_lines(guard, body)
        else:
            return _redact_json(guard, value, data, is_reply) or body
    return _redact_text(guard, body, media)


def _redact_json(guard: Guard, value: Any, data: bytes, is_reply: bool) -> bytes | None:
    changed = codec.hides_text(data, value)
    first = value[0] if isinstance(value, list) and value else None
    if recognise(first, guard.policy.dialect).texts and all(isinstance(v, dict) for v in value):
        # Without `alt=sse`, Gemini sends its stream as one array.
        events, received = EventFilter(guard), [codec.dumps(event) for event in value]
        sent: list[bytes] = []
        for event in received:
            before, event = events.feed(event) or ([], event)
            sent += [*(message.data for message in before), event]
        sent += [message.data for message in events.close()]
        return b"[%b]" % b",".join(sent) if changed or sent != received else None
    guard.tally.scanned_chars += len(data)
    dialect = recognise(value)
    paths = dialect.unstreamed if is_reply else ()
    streamable = {place for path in paths for place, _ in find(value, steps(path))}
    values = Values(guard, dialect, frozenset(), streamable)
    clean = values.redact(value)
    return codec.dumps(clean) if changed or values.changed else None


def _redact_events(guard: Guard, body: bytes) -> bytes:
    events, out = Sse(guard), list[bytes]()
    events.feed(body, out)
    events.close(out)
    return b"".join(out)


def _redact_lines(guard: Guard, body: bytes) -> bytes:
    lines, out = Ndjson(guard), list[bytes]()
    try:
        lines.feed(body, out)
        lines.close(out)
    except StreamAborted as stop:
        if stop.problem.code in ("bad_json", "upstream_cut_off"):
            raise StreamAborted("bad_json", "the body is declared to be JSON but is not") from None
        raise
    return b"".join(out)


def _redact_text(guard: Guard, body: bytes, media: MediaType) -> bytes:
    encoding = media.encoding(body)
    errors = media.errors(encoding)
    # UTF-16 that was cut off may end in half a code unit.
    end = len(body) if encoding == "utf-8" else len(body) & ~1
    try:
        text = body[:end].decode(encoding, errors)
    except UnicodeDecodeError:
        guard.binary(body)
        return body
    clean = guard.redact(text)
    return body if clean == text else clean.encode(encoding, errors) + body[end:]


def _redact_parts(guard: Guard, body: bytes, boundary: bytes) -> bytes:
    parts = []
    for part in body.split(boundary):
        head, blank, content = part.partition(b"\r\n\r\n")
        ending = b"\r\n" if content.endswith(b"\r\n") else b""
        content = content.removesuffix(ending)
        declared = re.search(rb"(?im)^content-type:(.*)$", head)
        if declared or b"filename" in head or not (name := _PART_NAME.search(head)):
            media = MediaType.parse(declared[1].decode("latin-1").strip() if declared else "")
            content = _redact(guard, content, media, is_reply=False)
        else:
            content = _redact_field(guard, name[1], content)
        parts.append(_redact_text(guard, head, MediaType("text/plain")) + blank + content + ending)
    return boundary.join(parts)


def _redact_field(guard: Guard, name: bytes, content: bytes) -> bytes:
    """A form field's name is its value's context."""
    text = content.decode(errors="surrogateescape")
    (clean,) = guard.redact_json({name.decode("latin-1"): text}).values()
    return content if clean == text else str(clean).encode(errors="surrogateescape")
