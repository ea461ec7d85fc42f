"""Output. What agents wrote is shown as text: no control character of theirs gets through."""

import os
import sys
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

import click
import msgspec

_CONTROLS = [*range(0x20), *range(0x7F, 0xA0)]
_REORDERING = [*range(0x202A, 0x202F), *range(0x2066, 0x206A)]  # Bidirectional overrides.
_IN_A_LINE = {code: ascii(chr(code))[1:-1] for code in _CONTROLS + _REORDERING}
# A carriage return is dropped: alone it would overwrite a line, and before a line feed it is noise.
_IN_TEXT = _IN_A_LINE | {ord("\n"): "\n", ord("\t"): "\t", ord("\r"): ""}
_IN_JSON = {code: f"\\u{code:04x}" for code in _IN_A_LINE if code >= 0x7F}
_MIN_LAST_COLUMN = 20
_NOTHING = "-"


def inert(text: str) -> str:
    return text.translate(_IN_TEXT)


def inert_line(text: str) -> str:
    return text.translate(_IN_A_LINE)


def write(text: str) -> None:
    """To standard output, at once. A pipe or a file gets the text unchanged, as UTF-8."""
    stream = sys.stdout
    try:
        if stream.isatty():
            stream.buffer.write(inert(text).encode(stream.encoding, "replace"))
        else:
            stream.buffer.write(text.encode(errors="replace"))
        stream.buffer.flush()
    except BrokenPipeError:
        raise
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())  # Or exiting fails again.
        raise click.ClickException(f"cannot write the output: {error.strerror}") from None


class TextOutput:
    """A stream of text on standard output, which a note does not run into."""

    def __init__(self) -> None:
        self._mid_line = False

    def write(self, text: str) -> None:
        if text:
            write(text)
            self._mid_line = not text.endswith("\n")

    def end_line(self, *, in_pipes: bool = False) -> None:
        if self._mid_line and (in_pipes or sys.stdout.isatty()):
            self.write("\n")

    def note(self, message: str) -> None:
        self.end_line()
        note(message)


def note(message: str) -> None:
    """A line for the person, on standard error."""
    click.secho(inert_line(message), err=True, dim=True)


def to_json(value: Any, *, indent: int = 0) -> str:
    encoded = msgspec.json.encode(value)
    return (msgspec.json.format(encoded, indent=indent) if indent else encoded).decode()


def write_json(value: Any, *, indent: int = 0) -> None:
    write(to_json(value, indent=indent).translate(_IN_JSON) + "\n")


def write_table(columns: Sequence[str], rows: Iterable[Sequence[object]], *, empty: str) -> None:
    """Aligned columns, a row a line. On a terminal only the last column is ever cut short."""
    from rich.cells import cell_len

    cells = [[_cell(each) for each in row] for row in rows]
    if not cells:
        return note(empty)
    cells.insert(0, [column.upper() for column in columns])
    *widths, widest_last = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        write_row(row, widths, min(widest_last, _MIN_LAST_COLUMN))
    return None


def write_row(row: Sequence[object], widths: Sequence[int], last: int = _MIN_LAST_COLUMN) -> None:
    """Where a terminal has less room than `last` for the last cell, that gets a line of its own."""
    from rich.cells import cell_len, set_cell_size

    *cells, tail = map(_cell, row)
    padded = zip(cells, widths, strict=True)
    lead = "".join(cell + " " * max(2, width + 2 - cell_len(cell)) for cell, width in padded)
    screen = os.get_terminal_size(sys.stdout.fileno()).columns if sys.stdout.isatty() else 0
    if screen and screen - cell_len(lead) < last:
        write(lead.rstrip() + "\n")
        if tail == _NOTHING:
            return
        lead = "    "
    if screen and cell_len(lead + tail) > screen:
        tail = set_cell_size(tail, max(1, screen - cell_len(lead) - 1)) + "…"
    write(f"{lead}{tail}\n")


def _cell(value: object) -> str:
    return _NOTHING if value in (None, "") else inert_line(str(value))


def local_time(timestamp: float) -> str:
    return datetime.fromtimestamp(timestamp).strftime("%Y-%m-%d %H:%M:%S")
