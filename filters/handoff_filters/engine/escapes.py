"""See through escapes, and remember where each character came from.

Rules match a *view* of the input, in which a backslash or percent escape is one character and
colour codes and zero-width characters are absent. Positions map back to the input only at the
edges of escapes, so a redaction replaces whole ones and JSON stays valid.
"""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from itertools import accumulate

from handoff_filters.rules.rule import ESCAPED_QUOTES, INVISIBLE, OPENERS

_OPENERS = frozenset(OPENERS)

# So that a held value cannot grow without bound, one more in a row than this reads as a space.
_MAX_INVISIBLE = 32

_HEX = "[0-9a-fA-F]"
_ESC = r"(?:u001[bB]|x1[bB]|033|e)"
_COLOUR = r"\[[0-9;:?]{0,32}"
_ESCAPE = re.compile(
    rf"""[{re.escape(OPENERS)}](?:
        (?<=\\) \\{{0,15}}+ (?:{_ESC}{_COLOUR}[A-Za-z] | u{_HEX}{{4}} | [nrt/"'])?
      | (?<=%) {_HEX}{{2}}
      | (?<=\x1b) (?:{_COLOUR}[A-Za-z] | \(B)
      | (?<=[{INVISIBLE}])
    )""",
    re.VERBOSE,
)
_UNFINISHED = re.compile(
    rf"""(?: \\{{1,16}} (?:{_ESC}(?:{_COLOUR})? | u{_HEX}{{0,3}} | x1? | 03?)?
           | %{_HEX}?
           | \x1b (?:{_COLOUR} | \()?
    )\Z""",
    re.VERBOSE,
)
_LONGEST_ESCAPE = 56
_LETTER_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", "/": "/", "'": "'", "": "\\"}
# Any other percent escape reads as `%`: an encoded `&` is part of a password, not its end.
_PERCENT_DECODED = frozenset("\t\n\r \"'+-./:=@_~")
_DELIMITERS = _PERCENT_DECODED - set("+-._~")


def _meaning(escape: str) -> str:
    """The one character that an escape stands for, or nothing if it is invisible."""
    if escape[0] == "%":
        char = chr(int(escape[1:], 16))
        return char if char in _PERCENT_DECODED or (char.isascii() and char.isalnum()) else "%"
    if escape == '"':
        return escape
    if escape[0] != "\\" or "[" in escape:
        return ""
    body = escape.lstrip("\\")
    if body == '"':
        return ESCAPED_QUOTES[len(escape) > 2]
    if body in _LETTER_ESCAPES:
        return _LETTER_ESCAPES[body]
    char = chr(int(body[1:], 16))
    return "" if char in INVISIBLE else ESCAPED_QUOTES[0] if char == '"' else char


# JSON's own escapes, under any number of layers. Nearly all escapes are among them.
_COMMON = {
    escape: _meaning(escape)
    for count in range(1, 17)
    for escape in ("\\" * count + letter for letter in (*_LETTER_ESCAPES, '"'))
    if escape[-1] != '"' or count & (count + 1) == 0
}
_BACKSLASHED = re.compile(rf"""(\\\\{{0,15}}+(?:[nrt/"']|{_ESC}{_COLOUR}[A-Za-z]|u{_HEX}{{4}})?)""")
_PERCENT = re.compile(f"%{_HEX}{{2}}")


def _resolve_at_once(source: str) -> tuple[list[str], list[str]] | None:
    """Plain text and escapes in turn, as written and as meant. None unless all are simple."""
    if "\x1b" in source or ("%" in source and _PERCENT.search(source)):
        return None
    if not source.isascii() and any(char in source for char in INVISIBLE):
        return None
    written = _BACKSLASHED.split(source) if "\\" in source else [source]
    meanings = [_COMMON.get(it) or (it[-1] != '"' and _meaning(it)) or "" for it in written[1::2]]
    if "" in meanings:
        return None
    meant = written.copy()
    meant[1::2] = meanings
    return written, meant


def _escapes(source: str) -> Iterator[tuple[int, int]]:
    """The span of each escape. `str.find` crosses plain text many times faster than a pattern."""
    starts = []
    for opener in OPENERS:
        start = -1
        while (start := source.find(opener, start + 1)) >= 0:
            starts.append(start)
    end = 0
    for start in sorted(starts):
        if start >= end and (escape := _ESCAPE.match(source, start)):
            end = escape.end()
            if source[end - 1] == '"':
                # A quote has 0, 1, 3, 7... backslashes of its own. Any others are text.
                width = (end - start) & (start - end)
                if start < end - width:
                    yield start, end - width
                    start = end - width
            yield start, end


class View:
    """The recent input of one channel, with its escapes resolved."""

    __slots__ = (
        "_encoded",
        "_inputs",
        "_invisible",
        "_places",
        "_unfinished",
        "_verbatim",
        "received",
        "text",
    )

    def __init__(self, context: str = "") -> None:
        self.text = context
        self.received = 0
        self._unfinished = ""
        self._invisible = 0  # How many in a row came last.
        # `text[_places[i]]` comes from input position `_inputs[i]`, and so on in step until the
        # next entry. Invisible input gives one place two entries.
        self._places = [len(context)]
        self._inputs = [0]
        self._encoded: list[int] = []  # The places of percent-encoded delimiters.
        self._verbatim = ""  # As much of `verbatim` as has been asked for.

    def append_plain(self, chunk: str) -> None:
        """Add input that is known to hold no escape."""
        self.text += chunk
        self.received += len(chunk)

    def append(self, chunk: str, final: bool = False) -> None:
        """Add input. What may be the first half of an escape waits for the rest."""
        if not self._unfinished and len(chunk) < _LONGEST_ESCAPE and _OPENERS.isdisjoint(chunk):
            self.append_plain(chunk)
            return
        if len(chunk) >= _LONGEST_ESCAPE:
            chunk = self._append_at_once(chunk, final)
            if not (chunk or self._unfinished):
                return
        source = self._unfinished + chunk
        offset = self.received - len(self._unfinished)
        self.received += len(chunk)
        places, inputs = self._places, self._inputs
        parts, length, done = [self.text], len(self.text), 0
        near_end = len(source) if final else len(source) - _LONGEST_ESCAPE
        for start, end in _escapes(source):
            if start >= near_end and _UNFINISHED.match(source, start):
                break
            length += start - done
            meaning = _meaning(source[start:end])
            if meaning or places[-1] != length:
                self._invisible = 0
            if not meaning:
                self._invisible += 1
                if self._invisible > _MAX_INVISIBLE:
                    meaning, self._invisible = " ", 0
                elif self._invisible > 1:
                    del places[-1], inputs[-1]  # Only the two ends of a run matter.
                elif places[-1] != length:
                    places.append(length)
                    inputs.append(offset + start)
            elif source[start] == "%" and meaning in _DELIMITERS:
                self._encoded.append(length)
            parts += source[done:start], meaning
            length += len(meaning)
            places.append(length)
            inputs.append(offset + end)
            done = end
        unfinished = None if final else _UNFINISHED.search(source, max(done, near_end))
        self._unfinished = unfinished[0] if unfinished else ""
        parts.append(source[done : len(source) - len(self._unfinished)])
        self.text = "".join(parts)

    def _append_at_once(self, chunk: str, final: bool) -> str:
        """Add what needs no step for each escape, and return the rest."""
        stop = len(chunk) if final else chunk.rfind(" ") + 1  # No escape reaches past a space.
        if not (stop and (parts := _resolve_at_once(self._unfinished + chunk[:stop]))):
            return chunk
        written, meant = parts
        if len(written) > 1:
            offset = self.received - len(self._unfinished)
            self._inputs += [*accumulate(map(len, written), initial=offset)][2::2]
            self._places += [*accumulate(map(len, meant), initial=len(self.text))][2::2]
        self.text += "".join(meant)
        self.received += stop
        self._unfinished, self._invisible = "", 0
        return chunk[stop:]

    @property
    def mid_escape(self) -> bool:
        return bool(self._unfinished)

    @property
    def encoded_end(self) -> int:
        """From here on, `verbatim` gives the text as it is."""
        return self._encoded[-1] + 1 if self._encoded else 0

    def verbatim(self, start: int) -> str:
        """The text for a value at `start`, in which an encoded delimiter reads as `%`.

        After a plain `password=`, `%20` is part of the value. After `password%3D` it is the end.
        """
        encoded, done = self._encoded, len(self._verbatim)
        entry = bisect_left(encoded, start - 1)
        if entry == len(encoded) or encoded[entry] == start - 1:
            return self.text
        if done < len(self.text):
            parts = [self._verbatim]
            for place in encoded[bisect_left(encoded, done) :]:
                parts += self.text[done:place], "%"
                done = place + 1
            self._verbatim = "".join(parts) + self.text[done:]
        return self._verbatim

    def input_start(self, place: int) -> int:
        """Where `text[place]` starts in the input, after anything invisible."""
        entry = max(bisect_right(self._places, place) - 1, 0)
        return self._inputs[entry] + place - self._places[entry]

    def input_end(self, place: int) -> int:
        """Where `text[:place]` ends in the input, before anything invisible."""
        entry = bisect_left(self._places, place)
        if entry < len(self._places) and self._places[entry] == place:
            return self._inputs[entry]
        return self.input_start(place)

    def forget(self, count: int) -> None:
        """Drop the first `count` characters; every place moves down by that much."""
        first = max(bisect_left(self._places, count) - 1, 0)
        self._places = [place - count for place in self._places[first:]]
        self._inputs = self._inputs[first:]
        self._encoded = [place - count for place in self._encoded if place >= count]
        self._verbatim = ""
        self.text = self.text[count:]


def may_hold_escape(text: str) -> bool:
    return not _OPENERS.isdisjoint(text)


def resolve(text: str) -> str:
    """A whole text as rules see it."""
    if not may_hold_escape(text):
        return text
    view = View()
    view.append(text, final=True)
    return view.text
