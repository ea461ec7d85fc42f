"""Scanning across the end of a turn, which may fall inside a key.

Each turn is scanned as a text of its own, since it rarely continues the last word of the one
before. Its start is first scanned a second way, as the continuation of that turn, and a value that
either scan finds is hidden. This applies to the default channel.
"""

import re
from collections.abc import Sequence

from handoff_filters import Finding, Scanned, Scanner

_Piece = Scanned | Finding

_JOINED = "\0"  # The second scan's channel, which no client can name.
_TAIL_CHARS = 4096  # Holds a private key's block.
_REACH = 128  # How far into a turn a value can start whose anchor began in the turn before.

# A turn may end with a whole key. The next one's first word then looks like more of it.
_WORD = r"(?:[A-Z]?[a-z]{1,11}|[A-Z]{1,3}|[0-9]{1,3})"
_PLAIN_WORD = re.compile(rf"{_WORD}(?:[\s,;:!?'\u2019]|\.\s)")
_UNFINISHED_WORD = re.compile(rf"{_WORD}?\.?")


class TurnScanner:
    """Feeds one side's turns to its scanner, and hides a value that runs from one into the next."""

    def __init__(self, scanner: Scanner) -> None:
        self._scanner = scanner
        self._tail = ""  # The end of what was said.
        self._earlier = ""  # The same, when this turn began.
        self._ends_in_value = False
        self._is_joined = False  # Whether the second scan is still going.
        self._first_word: str | None = None  # Held while it may prove to be a plain word.
        self._boundary = 0  # Where the turn starts, and how far the second scan's output has come.
        self._position = 0
        self._value: Finding | None = None  # The second scan's latest, until text follows it.
        self._is_reported = False

    def begin_turn(self) -> None:
        for channel in {"", *self._scanner.channels} - {_JOINED}:
            self.close(channel)
        tail, self._tail = self._tail[-_TAIL_CHARS:], ""
        self._boundary, self._position, self._value = len(tail), 0, None
        self._first_word = "" if self._ends_in_value else None
        self._is_joined, self._earlier = bool(tail), tail
        if tail:
            self._past_boundary(self._scanner.feed(tail, _JOINED))
        self._scanner.findings.clear()

    def feed(self, text: str, channel: str = "") -> Sequence[_Piece]:
        if channel:
            return self._scanner.feed(text, channel)
        self._tail += text
        if len(self._tail) > 2 * _TAIL_CHARS:
            self._tail = self._tail[-_TAIL_CHARS:]
        return self._noted(self._feed_both(text) if self._is_joined else self._scanner.feed(text))

    def close(self, channel: str = "") -> Sequence[_Piece]:
        if channel:
            return self._scanner.close(channel)
        pieces: list[_Piece] = []
        if self._is_joined and self._first_word:  # The whole turn is one plain word.
            self._stop_joining()
            pieces += self._scanner.feed(self._first_word)
        elif self._is_joined:
            if self._value or self._scanner.held(_JOINED) or not self._tail:
                self._tail = self._earlier + self._tail  # The value may go on into a third turn.
            pieces += self._rescan(self._past_boundary(self._scanner.close(_JOINED)))
            self._is_joined = False
        return self._noted([*pieces, *self._scanner.close()])

    def _feed_both(self, text: str) -> Sequence[_Piece]:
        if self._first_word is not None:
            text = self._first_word = self._first_word + text
            if _UNFINISHED_WORD.fullmatch(text):
                return ()
            self._first_word = None
            if _PLAIN_WORD.match(text):
                self._stop_joining()
                return self._scanner.feed(text)
        pieces = self._rescan(self._past_boundary(self._scanner.feed(text, _JOINED)))
        is_clear = not self._value and not self._scanner.held(_JOINED)
        if is_clear and self._position > self._boundary + _REACH:
            self._stop_joining()
        return pieces

    def _stop_joining(self) -> None:
        self._is_joined = False
        known = len(self._scanner.findings)
        self._scanner.close(_JOINED)
        del self._scanner.findings[known:]

    def _past_boundary(self, pieces: Sequence[_Piece]) -> list[_Piece]:
        """The second scan's output, less what belongs to the turn before."""
        kept: list[_Piece] = []
        for piece in pieces:
            kept += self._report_value()
            if isinstance(piece, Finding):
                self._value, self._is_reported = piece, False
                continue
            if self._value:
                self._position, self._value = self._value.end, None
            if text := piece[max(0, self._boundary - self._position) :]:
                kept.append(Scanned(text))
            self._position += len(piece)
        return kept + self._report_value()

    def _report_value(self) -> list[_Piece]:
        value = self._value
        if value is None or self._is_reported or value.end <= self._boundary:
            return []
        self._is_reported, value.channel = True, ""
        if not any(each is value for each in self._scanner.findings):
            self._scanner.findings.append(value)
        return [value]

    def _rescan(self, pieces: list[_Piece]) -> list[_Piece]:
        """Put what the second scan let through to the turn's own."""
        result: list[_Piece] = []
        for piece in pieces:
            if isinstance(piece, Finding):
                result += *self._scanner.close(), piece
            else:
                result += self._scanner.feed(piece)
        return result

    def _noted(self, pieces: Sequence[_Piece]) -> Sequence[_Piece]:
        if pieces:
            self._ends_in_value = isinstance(pieces[-1], Finding)
        return pieces
