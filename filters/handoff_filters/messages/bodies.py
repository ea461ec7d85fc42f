"""Scanning of a body that arrives in chunks, chosen by its media type."""

from time import monotonic
from typing import Protocol

from handoff_filters.dialects.spec import StreamAborted
from handoff_filters.messages.framing import FRAMINGS, Sse, TextLines, starts_lines
from handoff_filters.messages.guard import Guard
from handoff_filters.messages.media import SSE_PREAMBLE, Kind, MediaType, kind_of

# Plain text whose first line is longer than this is not taken for lines of JSON.
_MAX_FIRST_LINE = 64 * 1024


class Body(Protocol):
    """Scans a body. `feed` and `close` append to `out`, which keeps what was clean on an abort."""

    @property
    def wait_s(self) -> float | None:
        """How long until `expire` must be called, if no chunk comes. None if nothing waits."""

    def feed(self, chunk: bytes, out: list[bytes]) -> None: ...

    def expire(self, out: list[bytes]) -> None: ...

    def close(self, out: list[bytes]) -> None: ...

    def ending(self, aborted: StreamAborted) -> bytes | None:
        """The bytes that report a failure, or None if only a broken connection can."""


def body_for(guard: Guard, media: MediaType) -> Body:
    if media.is_code:
        guard.narrow("formats")
    framing = FRAMINGS.get(kind_of(media, b"", is_reply=True, is_whole=False))
    return framing(guard) if framing else _Undeclared(guard, media)


class Unscanned:
    """Passes every byte. An `observed` body scans them too, only to count its findings."""

    wait_s = None

    def __init__(self, guard: Guard, observed: Body | None = None) -> None:
        self._kind = "unreadable" if observed else guard.policy.unscanned_as
        self._observer = guard.observer
        self._observed = observed

    def feed(self, chunk: bytes, out: list[bytes]) -> None:
        out.append(chunk)
        if self._observed:
            try:
                return self._observed.feed(chunk, [])
            except StreamAborted:
                self._observed = None
        self._observer.passed(self._kind, len(chunk))
        return None

    def expire(self, out: list[bytes]) -> None:
        pass

    def close(self, out: list[bytes]) -> None:
        if self._observed:
            try:
                self._observed.close([])
            except StreamAborted:
                self._observed = None

    def ending(self, aborted: StreamAborted) -> None:
        return None


class _Undeclared:
    """Waits until the first bytes tell the body's kind."""

    def __init__(self, guard: Guard, media: MediaType) -> None:
        self._guard, self._media = guard, media
        self._start = b""
        self._text: _Text | None = None
        self._body: Body | None = None
        self._due: float | None = None  # The end of the wait for a first line.

    @property
    def wait_s(self) -> float | None:
        if self._body:
            return self._body.wait_s
        return None if self._due is None else max(self._due - monotonic(), 0.001)

    def expire(self, out: list[bytes]) -> None:
        if self._body:
            return self._body.expire(out)
        self._due = 0
        return self.feed(b"", out)

    def feed(self, chunk: bytes, out: list[bytes], *, final: bool = False) -> None:
        if self._body:
            return self._body.feed(chunk, out)
        start = self._start + chunk
        kind = kind_of(self._media, start, is_reply=True, is_whole=final)
        is_lines = kind is Kind.TEXT and self._is_lines(start, final)
        if is_lines is None:
            self._start = start
            return None
        if kind is Kind.SSE or is_lines:
            if self._text:
                self._text.close(out)
            self._body = TextLines(self._guard) if is_lines else Sse(self._guard)
            return self._body.feed(start, out)
        # Keep-alives must not wait for the first event, so they go ahead as text.
        preamble = None if kind else SSE_PREAMBLE.match(start)
        ready = preamble[0] if preamble else start
        self._start = start[len(ready) :]
        if ready:
            self._text = self._text or _Text(self._guard, self._media, start)
            self._body = self._text if kind else None
            self._text.feed(ready, out)
        return None

    def _is_lines(self, start: bytes, final: bool) -> bool | None:
        wait_s = self._guard.policy.join_ms / 1000
        if not wait_s or (is_lines := starts_lines(start)) is False:
            return False
        if self._due is None:
            self._due = monotonic() + wait_s
        if is_lines is None and (final or self._due <= monotonic() or len(start) > _MAX_FIRST_LINE):
            return False
        return is_lines

    def close(self, out: list[bytes]) -> None:
        if not self._body:
            self.feed(b"", out, final=True)
        if body := self._body or self._text:
            body.close(out)

    def ending(self, aborted: StreamAborted) -> bytes | None:
        return self._body.ending(aborted) if self._body else None


class _Text:
    """One text, which is binary from the first byte that cannot be read."""

    wait_s = None

    def __init__(self, guard: Guard, media: MediaType, start: bytes) -> None:
        self._guard = guard
        self._transcoder, self._is_readable = media.transcoder(start)
        self._channel = guard.open("text")
        self._is_binary = False
        # A vault value may straddle two binary chunks, so its possible start waits here.
        self._tail = b""
        self._tail_size = max(map(len, guard.vault_spellings), default=0)

    def feed(self, chunk: bytes, out: list[bytes], *, final: bool = False) -> None:
        if not self._is_readable:
            self._guard.binary(chunk)
        if not self._is_binary:
            text, chunk = self._transcoder.read(chunk, final)
            self._is_binary = bool(chunk)
            safe = self._guard.feed(self._channel, text)
            if final or self._is_binary:
                safe += self._guard.close(self._channel)
                self._guard.end_reply()
            out.append(self._transcoder.encode(safe))
            self._guard.check()
        if self._is_binary:
            self._guard.binary(chunk, self._tail)
            chunk = self._tail + chunk
            cut = len(chunk) if final else max(0, len(chunk) - self._tail_size)
            out.append(chunk[:cut])
            self._tail = chunk[cut:]

    def expire(self, out: list[bytes]) -> None:
        pass

    def close(self, out: list[bytes]) -> None:
        self.feed(b"", out, final=True)

    def ending(self, aborted: StreamAborted) -> None:
        return None
