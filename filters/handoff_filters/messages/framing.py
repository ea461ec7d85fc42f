"""Server-sent events and NDJSON: bytes in, scanned bytes out."""

import re
from abc import ABC, abstractmethod

from handoff_filters.dialects.spec import Message, Problem, StreamAborted
from handoff_filters.messages import codec
from handoff_filters.messages.events import EventFilter
from handoff_filters.messages.guard import Guard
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
_CR = ord("\r")
# Bare text has no standard end, but a client that sees one of these events stops reading.
_ENDING_NAMES = frozenset({b"end", b"done", b"close", b"complete", b"finish", b"stop"})
# Event names that scanned clean are remembered. A protocol has a few dozen.
_MAX_CLEAN_NAMES, _MAX_NAME_BYTES = 128, 128


class Framing(ABC):
    """A body that is a stream of messages.

    `feed` and `close` append to `out`, which keeps what was clean if they raise StreamAborted.
    """

    def __init__(self, guard: Guard) -> None:
        self.events = EventFilter(guard)
        self._guard = guard
        self._limit = guard.policy.max_event_bytes
        self._pending = bytearray()

    @abstractmethod
    def feed(self, chunk: bytes, out: list[bytes]) -> None: ...

    @abstractmethod
    def encode(self, message: Message) -> bytes: ...

    @abstractmethod
    def _feed_last(self, rest: bytes, out: list[bytes]) -> None:
        """Scan the stream's last bytes, which no delimiter follows."""

    def close(self, out: list[bytes]) -> None:
        if self._pending:
            self._feed_last(bytes(self._pending), out)
        out += map(self.encode, self.events.close())

    def ending(self, aborted: StreamAborted) -> bytes | None:
        """The bytes that end the stream with this failure, in its protocol's own way."""
        return b"".join(map(self.encode, aborted.released)) + self._error(aborted.problem)

    def _error(self, problem: Problem) -> bytes:
        return b"" if self.events.finished else self.encode(self.events.error(problem))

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

    def feed(self, chunk: bytes, out: list[bytes]) -> None:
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
                before, safe = self.events.feed(data, name) or ((), data)
                if safe is data and not before:
                    out.append(usual[0])
                elif not before and safe[:1] == b"{" and b"\n" not in safe:
                    start, stop = usual.span(2)
                    out += chunk[at:start], safe, chunk[stop : usual.end()]
                else:
                    out += map(self.encode, before)
                    fields = chunk[at : usual.start(2)].rpartition(b"data:")[0]
                    out.append(fields + self.encode(Message(safe)))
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

    def _feed_last(self, rest: bytes, out: list[bytes]) -> None:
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
        if rewrite is None:
            out.append(bom + b"".join(line + ending for line, ending in clean))
        else:
            before, safe = rewrite
            out += map(self.encode, before)
            out += (line + b"\n" for line, _ in clean if line and _field(line) != b"data")
            out.append(self.encode(Message(safe)))

    def _scan_field(self, line: bytes) -> bytes:
        return line if not line or _field(line) == b"data" else self._guard.redact_bytes(line)


class Ndjson(Framing):
    """One JSON message on each line. A line's size leaves out its ending."""

    def feed(self, chunk: bytes, out: list[bytes]) -> None:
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

    def _feed_last(self, rest: bytes, out: list[bytes]) -> None:
        if rest.strip():
            self._check_complete(rest)
        self._feed_line(rest, b"", out)
        if self._guard.is_hiding:
            out.append(b"\n")

    def _feed_line(self, line: bytes, ending: bytes, out: list[bytes]) -> None:
        data = line.removeprefix(UTF8_BOM).strip()
        if data.startswith((b"{", b"[")):
            rewrite = self.events.feed(data)
            if self.events.is_plain_text:
                raise StreamAborted("bad_json", "a line of the stream is not valid JSON")
            if rewrite:
                before, line = rewrite
                out += map(self.encode, before)
        elif data:
            line = self._guard.redact_bytes(line)
        out.append(line + ending)


def _lines(raw: bytes) -> list[tuple[bytes, bytes]]:
    return _LINE.findall(raw)


def _field(line: bytes) -> bytes:
    return line.partition(b":")[0]


def _value(line: bytes) -> bytes:
    return line.partition(b":")[2].removeprefix(b" ")


def _data(lines: list[tuple[bytes, bytes]]) -> bytes | None:
    values = [_value(line) for line, _ in lines if _field(line) == b"data"]
    return b"\n".join(values) if values else None
