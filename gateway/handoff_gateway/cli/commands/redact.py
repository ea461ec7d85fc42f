"""`redact`: a pipe filter. It is started often, so it imports only what it needs."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from io import BufferedReader
from typing import TypeVar, cast

import click

from handoff_filters import Finding, Redactor, RuleError, Scanner, render
from handoff_filters.engine import Piece
from handoff_filters.text import Transcoder

_READ_SIZE = 1 << 16
_LARGE_FILE = 16 << 20  # Bytes: about half a second's work.
_INTERRUPTED, _PIPE_CLOSED = 130, 141

F = TypeVar("F", bound=Callable[..., None])


class ScanCommandError(click.ClickException):
    """A failure of `redact` or `rules`. It exits with 2, since 1 means that something was found."""

    exit_code = 2


def redactor_options(command: F) -> F:
    """Add `--profile` and `--rules`, for `load_redactor`."""
    profile = click.option(
        "--profile",
        type=click.Choice(["live", "strict"]),
        default="live",
        show_default=True,
        help="strict also holds each unfinished word, and finds formats with no prefix.",
    )
    rules = click.option(
        "--rules", "rule_files", multiple=True, metavar="FILE", help="Add a rule file. Repeatable."
    )
    return profile(rules(command))


def load_redactor(profile: str, rule_files: tuple[str, ...]) -> Redactor:
    try:
        return Redactor(profile, rule_files)
    except RuleError as error:
        raise ScanCommandError(str(error)) from None


def _printable(path: str) -> str:
    return path if path.isprintable() else ascii(path)


@contextmanager
def _progress(file: BufferedReader, label: str, shown: bool) -> Iterator[Callable[[int], None]]:
    size = os.fstat(file.fileno()).st_size if shown else 0
    if size < _LARGE_FILE:
        yield lambda _: None
        return
    with click.progressbar(length=size, label=label, file=sys.stderr) as bar:
        yield bar.update


def _read(path: str, progress: bool) -> Iterator[bytes]:
    """Each piece of a file as soon as it can be had."""
    try:
        with click.open_file(path, "rb") as opened:
            file = cast(BufferedReader, opened)
            with _progress(file, _printable(path), progress) as advance:
                while data := file.read1(_READ_SIZE):
                    yield data
                    advance(len(data))
    except OSError as error:
        raise ScanCommandError(f"{_printable(path)}: {error.strerror}") from None


def _scan(
    path: str, scanner: Scanner, transcoder: Transcoder, progress: bool
) -> Iterator[tuple[str, list[Piece]]]:
    """Each piece of input text, with the output that it set free."""
    try:
        for data in _read(path, progress):
            text = transcoder.decode(data)
            yield text, list(scanner.feed(text))
        text = transcoder.decode(b"", final=True)
        yield text, [*scanner.feed(text), *scanner.close()]
    except (ValueError, TimeoutError) as error:
        raise ScanCommandError(f"{_printable(path)}: {error}") from None


class _Positions:
    """Gives each finding its line and column, once its end is known."""

    def __init__(self) -> None:
        self._text = ""  # The input from `_position` on.
        self._position = self._line_start = 0
        self._line = 1
        self._latest: tuple[Finding, int, int] | None = None

    def add(self, text: str, pieces: list[Piece], held: int) -> Iterator[tuple[Finding, int, int]]:
        self._text += text
        base = self._position
        for piece in pieces:
            yield from self.flush()
            if isinstance(piece, Finding):
                self._advance(piece.start, base)
                self._latest = piece, self._line, piece.start - self._line_start + 1
        self._advance(base + len(self._text) - held, base)
        self._text = self._text[self._position - base :]

    def flush(self) -> Iterator[tuple[Finding, int, int]]:
        if self._latest:
            yield self._latest
        self._latest = None

    def _advance(self, position: int, base: int) -> None:
        passed = self._text[self._position - base : position - base]
        if self._position == 0 and passed.startswith("\ufeff"):
            self._line_start = 1
        if "\n" in passed:
            self._line += passed.count("\n")
            self._line_start = self._position + passed.rindex("\n") + 1
        self._position = position


def _write(data: bytes) -> None:
    rest = memoryview(data)
    try:
        while rest:  # An unbuffered stream may take only a part.
            rest = rest[sys.stdout.buffer.write(rest) :]
        sys.stdout.buffer.flush()
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Or exiting fails again.
        if isinstance(error, BrokenPipeError):
            sys.exit(_PIPE_CLOSED)
        raise ScanCommandError(f"cannot write the output: {error.strerror}") from None


def _filter(path: str, scanner: Scanner) -> None:
    transcoder = Transcoder()
    progress = sys.stderr.isatty() and not sys.stdout.isatty()
    for _, pieces in _scan(path, scanner, transcoder, progress):
        _write(transcoder.encode(render(pieces)))


def _report(path: str, scanner: Scanner, as_json: bool) -> None:
    import json

    def show(finding: Finding, line: int, column: int) -> None:
        if as_json:
            where = {"file": path, "line": line, "column": column}
            what = {name: getattr(finding, name) for name in ("rule", "confidence", "start", "end")}
            row = json.dumps(where | what)
        else:
            row = f"{_printable(path)}:{line}:{column}: {finding.rule} ({finding.confidence})"
        _write(f"{row}\n".encode())

    places = _Positions()
    for text, pieces in _scan(path, scanner, Transcoder(), sys.stderr.isatty()):
        for placed in places.add(text, pieces, scanner.held()):
            show(*placed)
    for placed in places.flush():
        show(*placed)


@click.command()
@click.argument("files", nargs=-1, metavar="[FILE]...")
@redactor_options
@click.option("--json", "as_json", is_flag=True, help="List findings as JSON Lines, not the text.")
@click.option("--check", is_flag=True, help="List findings, not the text, and exit 1 on any.")
def redact(
    files: tuple[str, ...], profile: str, rule_files: tuple[str, ...], as_json: bool, check: bool
) -> None:
    """Copy text to standard output with its credentials redacted.

    Reads each FILE, or standard input, and writes as the input arrives. Every byte that is not
    part of a secret passes unchanged. Exits with 2 if a file cannot be read.
    """
    redactor = load_redactor(profile, rule_files)
    found = failed = False
    for path in files or ("-",):
        scanner = redactor.scanner()
        try:
            if as_json or check:
                _report(path, scanner, as_json)
            else:
                _filter(path, scanner)
        except ScanCommandError as error:
            error.show()
            failed = True
        except KeyboardInterrupt:
            sys.exit(_INTERRUPTED)
        found |= scanner.finding_count > 0
    sys.exit(ScanCommandError.exit_code if failed else int(check and found))
