"""Scanning of a body that is there in full: JSON, a multipart form, text or binary."""

import re
from typing import Any

from handoff_filters.dialects.catalog import recognise
from handoff_filters.dialects.paths import find, steps
from handoff_filters.dialects.spec import StreamAborted
from handoff_filters.engine import learned_count, shows_known_value
from handoff_filters.messages import codec
from handoff_filters.messages.events import EventFilter
from handoff_filters.messages.forms import is_exempt, redact_form, redact_page
from handoff_filters.messages.framing import FRAMINGS, Framing, Ndjson, TextLines, starts_lines
from handoff_filters.messages.guard import Guard
from handoff_filters.messages.history import History, read_history
from handoff_filters.messages.media import Kind, MediaType, kind_of
from handoff_filters.messages.values import Values
from handoff_filters.text import UTF8_BOM, Transcoder

_TEXT_TYPES = {"application/x-www-form-urlencoded": redact_form, "text/html": redact_page}
_PART_NAME = re.compile(rb'[; ]name="([^"]{1,64})"')


def redact_document(guard: Guard, body: bytes, media: MediaType, *, is_reply: bool) -> bytes:
    """Return the body to send, which is the same object if it is clean. May raise StreamAborted."""
    if is_reply and media.is_code:
        guard.narrow("formats")
    learned, scans = learned_count(guard.scanner), guard.scans
    try:
        clean = _redact(guard, body, media, is_reply)
        # Parts, lines and events are scanned one by one, so an early one may hold what a later
        # one showed to be a secret. A cutover or a restored value must not be gone over twice.
        is_plain = not (guard.blocked or guard.cuts or guard.restorer)
        is_several = guard.scans > scans + 1 or guard.scanner.channels
        may_have_missed = is_plain and is_several and learned_count(guard.scanner) > learned
        if may_have_missed and shows_known_value(guard.scanner, clean.decode(errors="replace")):
            clean = _redact(guard, clean, media, is_reply)
    except RecursionError:
        raise StreamAborted("too_deep", "the body is nested too deeply to scan") from None
    guard.check()
    return clean


def _redact(guard: Guard, body: bytes, media: MediaType, is_reply: bool) -> bytes:
    kind = kind_of(media, body, is_reply=is_reply, is_whole=True)
    if kind is Kind.MULTIPART:
        return _redact_parts(guard, body, f"--{media.boundary}".encode(errors="replace"))
    if kind in (Kind.SSE, Kind.AWS_EVENTS):
        return _redact_events(FRAMINGS[kind](guard), body)
    if kind is Kind.LINES:
        return _redact_lines(guard, body)
    if kind is Kind.JSON:
        data = body.removeprefix(UTF8_BOM)
        history = None if is_reply else read_history(guard, data)
        try:
            value = history.request if history else codec.loads(data)
        except ValueError:
            # Read as text, a broken run of deltas would let a split secret through.
            if media.is_lines or (media.is_json and is_reply):
                return _redact_lines(guard, body)
        else:
            clean = _redact_json(guard, value, data, is_reply, history)
            return body.removesuffix(data) + clean if clean else body
    if is_reply and guard.policy.join_ms and starts_lines(body):
        return _redact_events(TextLines(guard), body)
    return _redact_text(guard, body, media)


def _redact_json(
    guard: Guard, value: Any, data: bytes, is_reply: bool, history: History | None
) -> bytes | None:
    changed = not history and codec.hides_text(data, value)
    first = value[0] if isinstance(value, list) and value else None
    if recognise(first, guard.policy.dialect).texts and all(isinstance(v, dict) for v in value):
        # Without `alt=sse`, Gemini sends its stream as one array.
        events, received = EventFilter(guard), [codec.dumps(event) for event in value]
        sent: list[bytes] = []
        for event in received:
            before, safe = events.feed(event) or ([], event)
            assert isinstance(safe, bytes)
            sent += [*(message.data for message in before), safe]
        sent += [message.data for message in events.close()]
        changed |= sent != received
        return codec.rewrite(data, [*map(codec.loads, sent)]) if changed else None
    guard.observer.scanned_chars += len(data)
    dialect = recognise(value)
    paths = dialect.unstreamed if is_reply else ()
    streamable = {place for path in paths for place, _ in find(value, steps(path))}
    values = Values(guard, dialect, frozenset(), streamable)
    clean = values.redact(value, history=history)
    if not (changed or values.changed):
        return None
    return history.rewrite(clean) if history else codec.rewrite(data, clean)


def _redact_events(events: Framing, body: bytes) -> bytes:
    out: list[bytes] = []
    events.feed(body, out)
    events.close(out)
    return b"".join(out)


def _redact_lines(guard: Guard, body: bytes) -> bytes:
    try:
        return _redact_events(Ndjson(guard), body)
    except StreamAborted as aborted:
        if aborted.problem.code in ("bad_json", "upstream_cut_off"):
            raise StreamAborted("bad_json", "the body is declared to be JSON but is not") from None
        raise


def _redact_text(guard: Guard, body: bytes, media: MediaType) -> bytes:
    transcoder, is_readable = media.transcoder(body)
    text, flawed = transcoder.read(body, final=True)
    if flawed or not is_readable:
        guard.binary(body)
        if not media.is_text:
            return body
    redact = _TEXT_TYPES.get(media.name)
    text = redact(guard, text) if redact else guard.redact(text)
    clean = transcoder.encode(text) + (flawed and guard.redact_bytes(flawed))
    return body if clean == body else clean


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
    transcoder = Transcoder("utf-8")
    text = transcoder.decode(content, final=True)
    if is_exempt(guard, [(name.decode("latin-1"), text)])[0]:
        return content
    (clean,) = guard.redact_json({name.decode("latin-1"): text}).values()
    return transcoder.encode(clean)
