"""What every scope promises, and the two ways in which scopes read: by line and by token.

Whether a value may start at a place, and whether the scope is over there, depend only on the text
up to and including that place. So a scope never holds text back, and chunking cannot matter. It
keeps at most one line or token, of `MAX_UNIT` characters.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from handoff_filters.rules.rule import Check, Rule

MAX_UNIT = 4096  # A 4096-bit key in one line fits.

QUOTE = "\"'`\u2033\u2034"
# What a file viewer or `docker compose logs` puts before each line.
_MARGIN = r" {0,8}+\d{1,7}+[\t→]|[\w.-]{1,48}-\d{1,3}+ {1,32}+\| ?"


def margin(line: str) -> int:
    """Where the line's own text starts."""
    found = re.match(_MARGIN, line)
    return found.end() if found else 0


class Spot(NamedTuple):
    """A place where a value may start, and the check for that value."""

    at: int
    check: Check


class Opening(NamedTuple):
    """The text that opened a scope."""

    rule: Rule
    before: str
    anchor: str
    lead: str
    prefixes: tuple[str, ...]  # Of the vendors' keys that are looked for in encoded text.

    @property
    def line(self) -> str:
        """From the start of the anchor's line to the end of the lead."""
        return self.before.rpartition("\n")[2] + self.anchor + self.lead

    @property
    def name(self) -> str:
        """The words around the anchor."""
        head = re.split(r"[^\w ./-]", self.before[-32:])[-1]
        return head + self.anchor + re.split(r"[^\w ./-]", self.lead)[0]


class Scope(ABC):
    """A reader of the text after an opening."""

    is_over = False

    def __init__(self, opening: Opening) -> None:
        self.rule = opening.rule

    @abstractmethod
    def read(self, text: str, start: int, stop: int) -> Iterator[Spot]:
        """Take `text[start:stop]` as the next input, and point out the spots in it."""


class LineScope(Scope):
    """Reads line by line, from the anchor's own. A line over `MAX_UNIT` ends it."""

    def __init__(self, opening: Opening) -> None:
        super().__init__(opening)
        *lines, self._line = opening.line.split("\n")
        for line in lines:
            self.end_line(line.rstrip("\r"))

    @abstractmethod
    def spots(self, line: str) -> Iterable[Spot]:
        """The spots in a line so far."""

    @abstractmethod
    def end_line(self, line: str) -> None:
        """Take note of a whole line."""

    def read(self, text: str, start: int, stop: int) -> Iterator[Spot]:
        while start < stop and not self.is_over:
            seen = len(self._line)
            limit = min(stop, start + MAX_UNIT - seen)
            end = text.find("\n", start, limit)
            self._line = line = self._line + text[start : limit if end < 0 else end]
            for at, check in self.spots(line):
                if seen <= at < len(line):
                    yield Spot(start + at - seen, check)
            if end < 0:
                self.is_over |= len(line) >= MAX_UNIT
                return
            self.end_line(line.rstrip("\r"))
            self._line, start = "", end + 1


_STRINGS = "|".join(rf"{it}[^{it}\n]{{0,{MAX_UNIT}}}+{it}?" for it in "\"'\u2033\u2034")
_MARKS = ",:;=()[]{}<>"
_TOKEN = rf"""{_STRINGS}|[^\s"'\u2033\u2034{re.escape(_MARKS)}]{{1,{MAX_UNIT}}}+|\S"""


class TokenScope(Scope):
    """Reads the strings, words and marks after the lead, as in JSON, YAML, SQL and shells."""

    tokens_left: float = 128

    def __init__(self, opening: Opening) -> None:
        super().__init__(opening)
        self.depth = 0  # Of the brackets opened since the lead.
        self._unfinished = ""

    @abstractmethod
    def expects(self) -> Check | None:
        """The check for the next string or word, if that may be a secret."""

    @abstractmethod
    def take(self, token: str) -> None:
        """Take note of a whole token. A string comes without its closing quote."""

    def read(self, text: str, start: int, stop: int) -> Iterator[Spot]:
        while start < stop and not self.is_over:
            end = min(stop, start + 256)  # Most scopes are over long before their input.
            yield from self._read(self._unfinished + text[start:end], start - len(self._unfinished))
            start = end

    def _read(self, text: str, offset: int) -> Iterator[Spot]:
        seen, self._unfinished = len(self._unfinished), ""
        for match in re.finditer(_TOKEN, text):
            token = match[0]
            is_string = token[0] in "\"'\u2033\u2034"
            body = token[1:].removesuffix(token[0]) if is_string else token.strip(_MARKS)
            at = match.start() + is_string
            if body and at >= seen and (check := self.expects()):
                yield Spot(offset + at, check)
            if match.end() == len(text):
                self._unfinished = token
                return
            self.depth += (token in ("(", "[", "{")) - (token in (")", "]", "}"))
            self.take(token[0] + body if is_string else token)
            self.tokens_left -= 1
            if self.is_over or self.tokens_left <= 0 or self.depth < 0:
                self.is_over = True
                return
