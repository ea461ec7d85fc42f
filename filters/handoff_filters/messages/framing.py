"""Server-sent events, lines and AWS event streams: bytes in, scanned bytes out."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any

from handoff_filters.dialects.spec import Message, Problem, StreamAborted
from handoff_filters.messages import codec
from handoff_filters.messages.carriers import aws, prefixed
from handoff_filters.messages.events import EventFilter, Rewrite
from handoff_filters.messages.guard import Channel, Guard
from handoff_filters.messages.joining import Backlog, Draft
from handoff_filters.messages.media import Kind
from handoff_filters.messages.sockets import is_utf8
from handoff_filters.text import UTF8_BOM

_EOL = rb"(?>\r\n|\r|\n)"
_LINE = re.compile(rb"([^\r\n]*)(" + _EOL + rb"|\Z)")
_BLANK_LINE = re.compile(_EOL * 2)
# A comment, or a stray line ending, between events. Keep-alives need not end with a blank line.
_BETWEEN = re.compile(rb"(?::[^\r\n]*)?" + _EOL)
_USUAL_EVENT = re.compile(
    rb"(?:id: ?\d{1,20}\r?\n)?(?:event: ?([^\r\n]*)\r?\n)?data: ?([^\r\n]*)\r?\n\r?\n"
)
# The same for a chunk with no carriage return, where `.` is several times faster than a set.
_USUAL_LF_EVENT = re.compile(rb"(?:id: ?\d{1,20}\n)?(?:event: ?(.*)\n)?data: ?(.*)\n\n")
_MAY_START_LINES = re.compile(rb'[{[]|[0-9a-z]{1,2}:["[{]|[0-9a-f]?:?\Z')
_CR = ord("\r")
# Bare text has no standard end, but a client that sees one of these events stops reading.
_ENDING_NAMES = frozenset({b"end", b"done", b"close", b"complete", b"finish", b"stop"})
# Event names that scanned clean are remembered. A protocol has a few dozen.
_MAX_CLEAN_NAMES, _MAX_NAME_BYTES = 128, 128


class Framing(ABC):
    """A body that is a stream of messages.

    `feed`, `expire` and `close` append to `out`, which keeps what was clean if they raise
    StreamAborted. Within a call, `out` also takes drafts, which then move to the backlog.
    """

    def __init__(self, guard: Guard) -> None:
        self.events = EventFilter(guard, joins=True)
        self._guard = guard
        self._limit = guard.policy.max_event_bytes
        self._pending = bytearray()
        self._backlog = Backlog[bytes](self.events.finish, self._limit)
        self._is_delaying = False

    @property
    def wait_s(self) -> float | None:
        return self._backlog.wait_s if self._is_delaying else None

    def feed(self, chunk: bytes, out: list[bytes]) -> None:
        start = len(out)
        try:
            self._feed(chunk, out)
        finally:
            if self._is_delaying:
                self._delay(out, start)

    def expire(self, out: list[bytes]) -> None:
        self._delay(out, len(out))

    def _delay(self, out: list[Any], start: int) -> None:
        self._backlog.add((it, len(it.data if type(it) is Draft else it)) for it in out[start:])
        del out[start:]
        self._backlog.release(out)
        self._is_delaying = bool(self._backlog.items)

    def _emit(self, rewrite: Rewrite, frame: Callable[[bytes], bytes], out: list[Any]) -> None:
        before, safe = rewrite
        out += map(self.encode, before)
        if isinstance(safe, Draft):
            self._is_delaying = True
            out.append(safe.framed(frame))
        else:
            out.append(frame(safe))

    @abstractmethod
    def _feed(self, chunk: bytes, out: list[bytes]) -> None: ...

    @abstractmethod
    def encode(self, message: Message) -> bytes: ...

    @abstractmethod
    def _feed_last(self, rest: bytes, out: list[bytes]) -> None:
        """Scan the stream's last bytes, which no delimiter follows."""

    def close(self, out: list[bytes]) -> None:
        start = len(out)
        try:
            self._feed_last(bytes(self._pending), out)
            out += map(self.encode, self.events.close())
        finally:
            self._delay(out, start)

    def ending(self, aborted: StreamAborted) -> bytes | None:
        """The bytes that end the stream with this failure, in its protocol's own way."""
        if self._backlog.items:  # What waits is dropped, the reply's own end included.
            return self._error(aborted.problem)
        error = b"" if self.events.finished else self._error(aborted.problem)
        return b"".join(map(self.encode, aborted.released)) + error

    def _error(self, problem: Problem) -> bytes:
        return self.encode(self.events.error(problem))

    def _check_size(self, size: int) -> None:
        if size > self._limit:
            message = f"an event is larger than max_event_bytes ({self._limit})"
            raise StreamAborted("frame_too_large", message)

    def _check_complete(self, data: bytes) -> None:
        if data.strip() != b"[DONE]" and not isinstance(codec.loads_or_none(data), dict | list):
            raise StreamAborted("upstream_cut_off", "the stream ended in the middle of an event")


class Sse(Framing):
    """Server-sent events. An event's size includes its fields and its blank line."""

    def __init__(self, guard: Guard) -> None:
        super().__init__(guard)
        self._clean_names: set[bytes | None] = {None}

    def _feed(self, chunk: bytes, out: list[bytes]) -> None:
        if pending := self._pending:
            # Look only at what is new, or a large event in small chunks costs quadratic time.
            fresh = max(0, len(pending) - 3)
            pending += chunk
            is_comment = pending.startswith(b":")
            if not (_BLANK_LINE.search(pending, fresh) or (is_comment and b"\n" in chunk)):
                self._check_size(len(pending))
                return
            chunk = bytes(pending)
            pending.clear()
        at, size = 0, len(chunk)
        usual_event = _USUAL_EVENT if _CR in chunk else _USUAL_LF_EVENT
        while at < size:
            usual = usual_event.match(chunk, at)
            if usual and usual[1] in self._clean_names and usual.end() - at <= self._limit:
                name, data = usual.groups()
                if (rewrite := self.events.feed(data, name)) is None:
                    out.append(usual[0])
                else:
                    head, tail = chunk[at : usual.start(2)], chunk[usual.end(2) : usual.end()]
                    self._emit(rewrite, partial(self._usual_event, head, data, tail), out)
                at = usual.end()
            elif end := _BETWEEN.match(chunk, at) or _BLANK_LINE.search(chunk, at):
                self._check_size(end.end() - at)
                self._feed_event(chunk[at : end.end()], out)
                at = end.end()
            else:
                self._check_size(size - at)
                pending += chunk[at:]
                return

    def encode(self, message: Message) -> bytes:
        head = b"" if message.name is None else b"event: %b\n" % message.name
        return head + b"data: %b\n\n" % message.data.replace(b"\n", b"\ndata: ")

    def _usual_event(self, head: bytes, data: bytes, tail: bytes, safe: bytes) -> bytes:
        if safe == data or (safe[:1] in (b"{", b"[") and b"\n" not in safe):
            return head + safe + tail
        return head.rpartition(b"data:")[0] + self.encode(Message(safe))

    def _feed_last(self, rest: bytes, out: list[bytes]) -> None:
        if not rest:
            return
        lines = _lines(rest)
        if not rest.endswith((b"\n", b"\r")):
            self._check_complete(_data(lines) or b"")
        self._feed_event(rest, out)
        # Clients drop an event with no blank line after it, but held text may have to follow.
        if self._guard.is_hiding:
            out.append(b"\n\n")

    def _feed_event(self, raw: bytes, out: list[bytes]) -> None:
        bom = UTF8_BOM if raw.startswith(UTF8_BOM) else b""
        lines = _lines(raw[len(bom) :])
        clean = [(self._scan_field(line), ending) for line, ending in lines]
        names = [_value(line) for line, _ in clean if _field(line) == b"event"]
        name = names[-1] if names else None
        if name in _ENDING_NAMES:
            if self.events.is_plain_text:
                out += map(self.encode, self.events.close())
        elif clean == lines and len(self._clean_names) < _MAX_CLEAN_NAMES:
            self._clean_names.add(name if len(name or b"") <= _MAX_NAME_BYTES else None)
        data = _data(lines)
        rewrite = None if data is None else self.events.feed(data, name)

        def frame(safe: bytes | None) -> bytes:
            if safe is None or safe == data:
                return bom + b"".join(line + ending for line, ending in clean)
            fields = (line + b"\n" for line, _ in clean if line and _field(line) != b"data")
            return b"".join(fields) + self.encode(Message(safe))

        if rewrite is None:
            out.append(frame(None))
        else:
            self._emit(rewrite, frame, out)

    def _scan_field(self, line: bytes) -> bytes:
        return line if not line or _field(line) == b"data" else self._guard.redact_bytes(line)


class Ndjson(Framing):
    """One JSON message on each line. A line's size leaves out its ending."""

    _is_prefixed = False

    def _feed(self, chunk: bytes, out: list[bytes]) -> None:
        *lines, rest = chunk.split(b"\n")
        if lines and self._pending:
            lines[0] = bytes(self._pending) + lines[0]
            self._pending.clear()
        for line in lines:
            self._check_size(len(line) - line.endswith(b"\r"))
            self._feed_line(line, b"\n", out)
        self._pending += rest
        self._check_size(len(self._pending) - self._pending.endswith(b"\r"))

    def encode(self, message: Message) -> bytes:
        return message.data + b"\n"

    def _error(self, problem: Problem) -> bytes:
        return prefixed.error(problem) + b"\n" if self._is_prefixed else super()._error(problem)

    def _feed_last(self, rest: bytes, out: list[bytes]) -> None:
        if not rest:
            return
        if rest.strip() and not prefixed.unwrap(rest):
            self._check_complete(rest)
        self._feed_line(rest, b"", out)
        if self._guard.is_hiding:
            out.append(b"\n")

    def _feed_line(self, line: bytes, ending: bytes, out: list[bytes]) -> None:
        data = line.removeprefix(UTF8_BOM).strip()
        if data.startswith((b"{", b"[")) or prefixed.unwrap(data):
            self._feed_json(line, data, ending, out)
        else:
            out.append((self._guard.redact_bytes(line) if data else line) + ending)

    def _feed_json(self, line: bytes, data: bytes, ending: bytes, out: list[bytes]) -> None:
        self._is_prefixed = data[0] not in b"{["
        rewrite = self.events.feed(data)
        if self.events.is_plain_text:
            raise StreamAborted("bad_json", "a line of the stream is not valid JSON")
        if rewrite is None:
            out.append(line + ending)
        else:
            self._emit(rewrite, lambda safe: line.replace(data, safe, 1) + ending, out)


class TextLines(Ndjson):
    """Plain text that began with a line of JSON. The lines that are not JSON form one text."""

    _text: Channel | None = None

    def _feed_last(self, rest: bytes, out: list[bytes]) -> None:
        if rest:
            if self._is_prefixed and not is_json_line(rest):
                self._check_complete(rest)
            self._feed_line(rest, b"", out)
        self._end_text(out)

    def _feed_line(self, line: bytes, ending: bytes, out: list[bytes]) -> None:
        if is_json_line(line):
            self._end_text(out)
            self._feed_json(line, line.removeprefix(UTF8_BOM).strip(), ending, out)
        elif self._is_prefixed and prefixed.PREFIX.match(line):
            raise StreamAborted("bad_json", "a line of the stream is not valid JSON")
        else:
            self._text = self._text or self._guard.open("text")
            text = (line + ending).decode(errors="surrogateescape")
            self._send_text(self._guard.feed(self._text, text), out)

    def _end_text(self, out: list[bytes]) -> None:
        if text := self._text:
            self._text = None
            self._send_text(self._guard.close(text), out)

    def _send_text(self, text: str, out: list[bytes]) -> None:
        out.append(text.encode(errors="surrogateescape"))
        self._guard.check()


class AwsEvents(Framing):
    """An AWS event stream. A frame that changes gets new sizes and CRCs."""

    def __init__(self, guard: Guard) -> None:
        super().__init__(guard)
        self._frame: Callable[[bytes], bytes] = partial(aws.encode, ())
        self._clean_headers: list[aws.Header] = []

    def _feed(self, chunk: bytes, out: list[bytes]) -> None:
        pending = self._pending
        pending += chunk
        while len(pending) >= aws.PRELUDE_BYTES:
            size = aws.frame_size(bytes(pending[: aws.PRELUDE_BYTES]))
            self._check_size(size)
            if len(pending) < size:
                return
            frame = bytes(pending[:size])
            del pending[:size]
            self._feed_frame(frame, out)

    def _feed_frame(self, raw: bytes, out: list[bytes]) -> None:
        headers, payload = aws.decode(raw)
        if headers != self._clean_headers:
            self._check_headers(headers)
        data, wrap, _ = aws.unwrap(payload)
        if not is_utf8(data, may_be_cut=self.events.is_plain_text):
            self._guard.binary(data)
            out.append(raw)
            return

        def frame(safe: bytes) -> bytes:
            return raw if safe == data else aws.encode(headers, wrap(safe))

        self._frame = frame
        name = next((value for name, _, value in headers if name == b":event-type"), None)
        if data and (rewrite := self.events.feed(data, name)):
            self._emit(rewrite, frame, out)
        else:
            out.append(raw)

    def _check_headers(self, headers: list[aws.Header]) -> None:
        """A header is typed and short, and has no room for a marker."""
        text = b"\n".join(b"%b: %b" % (name, value) for name, _, value in headers)
        if self._guard.redact_bytes(text) != text:
            raise StreamAborted("blocked", "a header of an AWS event holds a credential", 422)
        self._clean_headers = headers

    def encode(self, message: Message) -> bytes:
        return self._frame(message.data)

    def _error(self, problem: Problem) -> bytes:
        return aws.error(problem)

    def _feed_last(self, rest: bytes, out: list[bytes]) -> None:
        if rest:
            raise StreamAborted("upstream_cut_off", "the stream ended in the middle of an event")


FRAMINGS: dict[Kind | None, Callable[[Guard], Framing]] = {
    Kind.SSE: Sse,
    Kind.LINES: Ndjson,
    Kind.AWS_EVENTS: AwsEvents,
}


def starts_lines(start: bytes) -> bool | None:
    """Whether plain text opens with a line of JSON. None until that line is complete."""
    line, ending, _ = start.removeprefix(UTF8_BOM).lstrip().partition(b"\n")
    if not _MAY_START_LINES.match(line):
        return False
    return is_json_line(line) if ending else None


def is_json_line(line: bytes) -> bool:
    data = line.removeprefix(UTF8_BOM).strip()
    if data.startswith((b"{", b"[")):
        return codec.loads_or_none(data) is not None
    return prefixed.unwrap(data) is not None


def _lines(raw: bytes) -> list[tuple[bytes, bytes]]:
    return _LINE.findall(raw)


def _field(line: bytes) -> bytes:
    return line.partition(b":")[0]


def _value(line: bytes) -> bytes:
    return line.partition(b":")[2].removeprefix(b" ")


def _data(lines: list[tuple[bytes, bytes]]) -> bytes | None:
    values = [_value(line) for line, _ in lines if _field(line) == b"data"]
    return b"\n".join(values) if values else None
