"""Columns whose heading names a secret."""

import re
from collections.abc import Iterator, Sequence
from math import inf

from handoff_filters.rules.checks import under_name
from handoff_filters.rules.randomness import looks_random
from handoff_filters.rules.rule import Check
from handoff_filters.rules.scopes.base import QUOTE, LineScope, Opening, Spot, TokenScope, margin
from handoff_filters.rules.words import names_secret

_MAX_COLUMNS = 128
_QUOTED = r'(?>(?: ?["\u2033][^"\u2033]*+["\u2033]?+)*)'

# One cell with the delimiter that ends it, in the order in which a header is tried. Where the
# header pads its bars, a bar without a space is part of a value.
_CELLS = (
    r"[^│┃]*+[│┃]",
    r"(?>(?:[^|]++|(?<=\S)\|)*)\|",
    r"[^|]*+\|",
    rf"{_QUOTED}[^,]*+,",
    rf"{_QUOTED}[^;]*+;",
    r"[^\t]*+\t",
    r"\s*+\S++(?>(?: \S++)*)  ",
)
_CODE = r"[={}<>(](?<!\W\()(?<!^\()"  # A bracket counts only after a name.
_PADDING = rf"[ *]*+[{QUOTE}]?+"
_RULE_LINE = r"[\s|+:=─━┼╇├┤┡┩-]+"


def _cell_starts(cell: str, line: str) -> list[int]:
    starts, match = [0], re.compile(cell).match
    while len(starts) < _MAX_COLUMNS and (found := match(line, starts[-1])):
        starts.append(found.end())
    return starts


def _secret_columns(headings: Sequence[str]) -> dict[int, Check]:
    names = (heading.strip(f" \t,;|│┃*{QUOTE}") for heading in headings)
    return {
        column: under_name(name)
        for column, name in enumerate(names)
        if re.fullmatch(r"\w[\w ()./-]{1,39}", name)
        and names_secret(name)
        and not looks_random(name)
    }


class Table(LineScope):
    """CSV, TSV, Markdown, and the tables that database clients and other commands draw."""

    _cell = ""
    _searched = 0  # How much of the header is known to hold no code.

    def __init__(self, opening: Opening) -> None:
        self._columns: dict[int, Check] = {}
        # The header may start a JSON string.
        super().__init__(opening._replace(before=re.split(r'": ?"|\["', opening.before)[-1]))

    def spots(self, line: str) -> Iterator[Spot]:
        if not self._columns:
            code = re.compile(_CODE).search(line, self._searched)
            self.is_over, self._searched = bool(code), len(line)
            return
        starts = _cell_starts(self._cell, line)
        for column, check in self._columns.items():
            if column < len(starts) and (pad := re.compile(_PADDING).match(line, starts[column])):
                yield Spot(pad.end(), check)

    def end_line(self, line: str) -> None:
        if self._columns:
            is_row = len(_cell_starts(self._cell, line)) > 1 or "│" in line
            self.is_over = not (is_row or re.fullmatch(_RULE_LINE, line[margin(line) :]))
        elif not self.is_over:
            self._read_header(line)
            self.is_over = not self._columns

    def _read_header(self, line: str) -> None:
        for self._cell in _CELLS:
            starts = _cell_starts(self._cell, line)
            if len(starts) > 1 + (self._cell == _CELLS[1] and " |" not in line):
                headings = [line[a:b] for a, b in zip(starts, [*starts[1:], None], strict=True)]
                is_several = sum(bool(re.search(r"\w", it)) for it in headings) > 1
                if is_several and (columns := _secret_columns(headings)):
                    self._columns = columns
                    return


class Copy(Table):
    """The rows after `COPY users (name, password) FROM stdin;`, as `pg_dump` writes them."""

    def spots(self, line: str) -> Iterator[Spot]:
        return super().spots(line) if self._columns else iter(())

    def _read_header(self, line: str) -> None:
        self._cell = r"[^\t]*+\t"
        self._columns = _secret_columns(line.partition("(")[2].partition(")")[0].split(","))


class Insert(TokenScope):
    """The rows of an SQL `INSERT`, from inside the bracket that lists its columns."""

    tokens_left: float = 2 * _MAX_COLUMNS

    def __init__(self, opening: Opening) -> None:
        super().__init__(opening)
        self.depth = 1
        self._headings: list[str] = []
        self._columns: dict[int, Check] = {}
        self._column = 0

    def expects(self) -> Check | None:
        return self._columns.get(self._column) if self.depth else None

    def take(self, token: str) -> None:
        if not self._columns:
            if self.depth == 0:
                self._columns = _secret_columns(self._headings)
                self.is_over, self.tokens_left = not self._columns, inf
            elif token not in (",", "[", "]"):
                self._headings.append(token[:64])
        elif self.depth == 0:
            self._column = 0
            self.is_over = token.upper() not in ("VALUES", "VALUE", ",", ")")
        else:
            self._column += token == "," and self.depth == 1


class Dump(Insert):
    """The rows that follow `CREATE TABLE` in a dump, whose `INSERT` does not name the columns."""

    tokens_left: float = 16 * _MAX_COLUMNS
    _MAX_BETWEEN = 128  # Tokens of options, comments and locks before a statement's rows.

    def __init__(self, opening: Opening) -> None:
        super().__init__(opening)
        self._last = ","
        self._in_rows = False

    def expects(self) -> Check | None:
        return super().expects() if self._in_rows else None

    def take(self, token: str) -> None:
        last, self._last = self._last, token[:64]
        if not self._columns:
            if self.depth == 0 or (self.depth == 1 and last == ","):
                super().take(token)
            if self._columns:
                self.tokens_left = self._MAX_BETWEEN
        elif token.upper() == "VALUES" and last != ")":
            self._in_rows, self.tokens_left = True, inf
        elif self._in_rows:
            super().take(token)
            if self.is_over:
                self.is_over, self._in_rows, self.tokens_left = False, False, self._MAX_BETWEEN
        else:
            self.is_over = token.upper() == "CREATE"


class Rows(Insert):
    """Lists or tuples after one that holds the headings, from inside the first of them."""

    tokens_left: float = inf

    def __init__(self, opening: Opening) -> None:
        super().__init__(opening)
        header = re.split(r"[\[(]", opening.before)[-1] + opening.anchor
        headings = (header + re.split(r"[\])]", opening.lead)[0]).split(",")
        self._columns = _secret_columns([it.strip() for it in headings])
        self.is_over = not self._columns

    def take(self, token: str) -> None:
        super().take(")" if token == "]" else token)
