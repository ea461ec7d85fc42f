"""Read settings files however an editor saved them."""

import codecs
import os
from typing import Any

import tomli  # `tomllib`, compiled: every start-up parses the built-in rules.

# UTF-32 comes first, since its little-endian mark begins with that of UTF-16.
WIDE_ENCODINGS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}


def encoding_of(head: bytes) -> str:
    """The encoding that a byte order mark names, else UTF-8. Decoding with it keeps the mark."""
    return next((name for mark, name in WIDE_ENCODINGS.items() if head.startswith(mark)), "utf-8")


def read_text(path: str | os.PathLike[str]) -> str:
    """Return a file's text with no byte order mark and plain newlines, or raise ValueError."""
    try:
        with open(path, "rb") as file:  # noqa: PTH123 (pathlib is slow to import)
            data = file.read()
    except OSError as error:
        raise ValueError(f"{path}: {error.strerror}") from None
    encoding = encoding_of(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ValueError(
            f"{path}: line {line} is not valid {encoding.upper()}; save the file as UTF-8"
        ) from None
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
