"""Single-channel views of a scanner, for text and for bytes."""

from handoff_filters.engine.findings import Finding, Scanned, render
from handoff_filters.engine.scanner import Scanner
from handoff_filters.text import Transcoder


class Stream:
    """Text in, redacted text out."""

    def __init__(self, scanner: Scanner) -> None:
        self._scanner = scanner

    @property
    def findings(self) -> list[Finding]:
        return self._scanner.findings

    def feed(self, chunk: str) -> Scanned:
        """Return the text now safe to send, which may be empty."""
        return chunk if self._scanner.passes(chunk) else render(self._scanner.feed(chunk))

    def close(self) -> Scanned:
        """End the stream normally, and return the rest."""
        return render(self._scanner.close())


class ByteStream:
    """Bytes in, redacted bytes out. Whatever is not a secret passes unchanged."""

    def __init__(self, scanner: Scanner) -> None:
        self._stream = Stream(scanner)
        self._transcoder = Transcoder()

    @property
    def findings(self) -> list[Finding]:
        return self._stream.findings

    def feed(self, chunk: bytes) -> bytes:
        """Return the bytes now safe to send, which may be none."""
        return self._transcoder.encode(self._stream.feed(self._transcoder.decode(chunk)))

    def close(self) -> bytes:
        """End the stream normally, and return the rest."""
        rest = self._stream.feed(self._transcoder.decode(b"", final=True))
        return self._transcoder.encode(rest + self._stream.close())
