"""Scanning of a body that arrives in chunks, chosen by its media type."""

import codecs
from typing import Protocol

from handoff_filters.dialects.spec import StreamAborted
from handoff_filters.messages.documents import MediaType
from handoff_filters.messages.framing import SSE_STARTS, Ndjson, Sse
from handoff_filters.messages.guard import Guard


class Body(Protocol):
    """`feed` and `close` append to `out`, which keeps the clean part if they abort."""

    def feed(self, chunk: bytes, out: list[bytes]) -> None: ...

    def close(self, out: list[bytes]) -> None: ...

    def ending(self, stop: StreamAborted) -> bytes | None:
        """The bytes that report a failure, or None if only a broken connection can."""


def is_event_stream(media: MediaType) -> bool:
    return media.name == "text/event-stream" or media.is_lines


def body_for(guard: Guard, media: MediaType) -> Body:
    if is_event_stream(media):
        return Ndjson(guard) if media.is_lines else Sse(guard)
    return _Undeclared(guard, media)


class Unscanned:
    """Passes every byte. With a body to observe, that one sees them too, and its output is lost."""

    def __init__(self, guard: Guard, observed: Body | None = None) -> None:
        self._tally = guard.tally
        self._observed = observed

    def feed(self, chunk: bytes, out: list[bytes]) -> None:
        out.append(chunk)
        if self._observed:
            try:
                return self._observed.feed(chunk, [])
            except StreamAborted:
                self._observed = None
        self._tally.unscanned_bytes += len(chunk)
        return None

    def close(self, out: list[bytes]) -> None:
        if self._observed:
            try:
                self._observed.close([])
            except StreamAborted:
                self._observed = None

    def ending(self, stop: StreamAborted) -> None:
        return None


class _Undeclared:
    """Waits for the first few bytes, since events are often served as plain text."""

    def __init__(self, guard: Guard, media: MediaType) -> None:
        self._guard, self._media = guard, media
        self._start = b""
        self._body: Body | None = None

    def feed(self, chunk: bytes, out: list[bytes]) -> None:
        if self._body:
            return self._body.feed(chunk, out)
        self._start += chunk
        if not any(sign.startswith(self._start) for sign in (*SSE_STARTS, b"\xff", b"\xfe")):
            self._decide(out)
        return None

    def close(self, out: list[bytes]) -> None:
        (self._body or self._decide(out)).close(out)

    def ending(self, stop: StreamAborted) -> bytes | None:
        return self._body.ending(stop) if self._body else None

    def _decide(self, out: list[bytes]) -> Body:
        if self._start.startswith(SSE_STARTS):
            self._body = Sse(self._guard)
        else:
            self._body = _Text(self._guard, self._media, self._media.encoding(self._start))
        self._body.feed(self._start, out)
        return self._body


class _Text:
    """One text. Unless it was declared to be text, it is binary from its first invalid byte."""

    def __init__(self, guard: Guard, media: MediaType, encoding: str) -> None:
        self._guard = guard
        self._encoding = encoding
        self._errors = media.errors(encoding)
        self._decoder = codecs.getincrementaldecoder(encoding)(self._errors)
        self._channel = guard.open("text")
        self._is_binary = False
        # A vault value may straddle two binary chunks, so its possible start waits here.
        self._tail = b""
        self._tail_size = max(map(len, guard.vault_spellings), default=0)

    def feed(self, chunk: bytes, out: list[bytes], *, final: bool = False) -> None:
        if not self._is_binary:
            try:
                text, chunk = self._decoder.decode(chunk, final), b""
            except UnicodeDecodeError as error:
                self._is_binary = True
                text = error.object[: error.start].decode(self._encoding, self._errors)
                chunk = error.object[error.start :]
            safe = self._guard.feed(self._channel, text)
            if final or self._is_binary:
                safe += self._guard.close(self._channel)
                self._guard.end_reply()
            out.append(safe.encode(self._encoding, self._errors))
            self._guard.check()
        if self._is_binary:
            self._guard.binary(chunk, self._tail)
            chunk = self._tail + chunk
            cut = len(chunk) if final else max(0, len(chunk) - self._tail_size)
            out.append(chunk[:cut])
            self._tail = chunk[cut:]

    def close(self, out: list[bytes]) -> None:
        self.feed(b"", out, final=True)

    def ending(self, stop: StreamAborted) -> None:
        return None
