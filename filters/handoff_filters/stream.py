"""Single-channel views of a scanner, for text and for bytes."""

import codecs

from handoff_filters.engine.findings import Finding, Scanned, render
from handoff_filters.engine.scanner import Scanner
from handoff_filters.text import WIDE_ENCODINGS, encoding_of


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


class Transcoder:
    """Decodes bytes piece by piece, such that encoding the text gives the same bytes back.

    The input is UTF-8, valid or not, unless a byte order mark says UTF-16 or UTF-32.
    """

    def __init__(self) -> None:
        self._head = b""
        self._codec = ("utf-8", "surrogateescape")
        self._decoder: codecs.IncrementalDecoder | None = None
        self.leftover = b""  # The end of UTF-16 or UTF-32 input that stops inside a character.

    def decode(self, data: bytes, final: bool = False) -> str:
        if self._decoder is None:
            data = self._head = self._head + data
            if not final and any(mark.startswith(data) for mark in WIDE_ENCODINGS):
                return ""
            if (encoding := encoding_of(data)) != "utf-8":
                self._codec = (encoding, "surrogatepass")
            self._decoder = codecs.getincrementaldecoder(self._codec[0])(self._codec[1])
            self._head = b""
        wide = self._codec[0] != "utf-8"
        try:
            text = self._decoder.decode(data, final and not wide)
        except UnicodeDecodeError:
            text = None  # The error holds the input, so it must not be chained.
        if text is None:
            raise ValueError(f"the input is not valid {self._codec[0].upper()}")
        if final:
            self.leftover = self._decoder.getstate()[0]
        return text

    def encode(self, text: str) -> bytes:
        return text.encode(*self._codec) + self.leftover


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
