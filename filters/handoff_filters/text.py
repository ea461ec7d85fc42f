"""Bytes as text: the one place that chooses a codec, for streams, bodies and files."""

import codecs
import os
from encodings import aliases, normalize_encoding
from typing import Any

import tomli  # `tomllib`, compiled: every start-up parses the built-in rules.

UTF8_BOM = codecs.BOM_UTF8
# UTF-32 comes first, since its little-endian mark begins with that of UTF-16.
_WIDE_ENCODINGS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}
# A sender chooses the charset, and `codecs.lookup` remembers every name that it is asked for.
_CODECS = {name: name for name in aliases.aliases.values()} | aliases.aliases


def may_begin_mark(head: bytes) -> bool:
    """Whether more bytes could still make this a byte order mark."""
    return any(mark != head and mark.startswith(head) for mark in (UTF8_BOM, *_WIDE_ENCODINGS))


def encoding_of(head: bytes, charset: str | None = None) -> str | None:
    """A codec that gives every byte back as it was, or None if the charset has none.

    A byte order mark wins over the charset. Whatever extends ASCII is read as UTF-8.
    """
    for mark, name in _WIDE_ENCODINGS.items():
        if head.startswith(mark):
            return name
    if charset is None or head.startswith(UTF8_BOM):
        return "utf-8"
    name = _CODECS.get(normalize_encoding(charset), "undefined").replace("_", "-")
    if name.startswith("utf-32") and len(head) >= 4 and b"\0" not in head[:4]:
        return None  # Every character of UTF-32 has a zero byte.
    if name in ("utf-16", "utf-32"):
        return f"{name}-be" if head.startswith(b"\0") else f"{name}-le"
    if name in _WIDE_ENCODINGS.values():
        return name
    try:
        return "utf-8" if b"a+Z_0".decode(name) == "a+Z_0" else None
    except (LookupError, UnicodeError):
        return None


class Transcoder:
    """Decodes bytes piece by piece, such that encoding the text gives the same bytes back.

    With no `encoding`, the input is UTF-8 unless a byte order mark, which stays in the text, says
    otherwise. Unless it is `strict`, stray bytes and half characters are carried through.
    """

    def __init__(self, encoding: str | None = None, *, strict: bool = False) -> None:
        self._encoding, self._strict = encoding, strict
        self._head = b""
        self._codec = ("utf-8", "surrogateescape")
        self._decoder: codecs.IncrementalDecoder | None = None
        self._leftover = b""  # The end of UTF-16 or UTF-32 input that stops inside a character.

    def read(self, data: bytes, final: bool = False) -> tuple[str, bytes]:
        """The text up to the first flaw that cannot be carried, and the bytes from it on."""
        if self._decoder is None:
            data = self._head = self._head + data
            if not (self._encoding or final) and may_begin_mark(data):
                return "", b""
            name = self._encoding or encoding_of(data) or "utf-8"
            errors = "surrogateescape" if name == "utf-8" else "surrogatepass"
            self._codec, self._head = (name, "strict" if self._strict else errors), b""
            self._decoder = codecs.getincrementaldecoder(name)(self._codec[1])
        try:
            text = self._decoder.decode(data, final and self._codec[1] != "surrogatepass")
        except UnicodeDecodeError as error:
            return error.object[: error.start].decode(*self._codec), error.object[error.start :]
        if final:
            self._leftover = self._decoder.getstate()[0]
        return text, b""

    def decode(self, data: bytes, final: bool = False) -> str:
        """The text, or ValueError."""
        text, flawed = self.read(data, final)
        if flawed:
            raise ValueError(f"the input is not valid {self.name}")
        return text

    def encode(self, text: str) -> bytes:
        return text.encode(*self._codec) + self._leftover

    @property
    def name(self) -> str:
        return self._codec[0].upper()


def read_text(path: str | os.PathLike[str]) -> str:
    """Return a file's text with no byte order mark and plain newlines, or raise ValueError."""
    try:
        with open(path, "rb") as file:  # noqa: PTH123 (pathlib is slow to import)
            data = file.read()
    except OSError as error:
        raise ValueError(f"{path}: {error.strerror}") from None
    transcoder = Transcoder(strict=True)
    text, flawed = transcoder.read(data, final=True)
    if flawed:
        line = text.count("\n") + 1
        raise ValueError(
            f"{path}: line {line} is not valid {transcoder.name}; save the file as UTF-8"
        )
    if "\0" in text:
        raise ValueError(f"{path}: holds NUL bytes; save the file as UTF-8")
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def read_toml(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Parse a TOML file, or raise ValueError with the place of the mistake."""
    try:
        return tomli.loads(read_text(path))
    except tomli.TOMLDecodeError as error:
        raise ValueError(f"{path}: not valid TOML: {error}") from None
    except RecursionError:
        raise ValueError(f"{path}: not valid TOML: nested too deeply") from None
