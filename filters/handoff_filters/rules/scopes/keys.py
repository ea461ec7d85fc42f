"""Keys that continue over lines. Each piece is a value, and what stands between pieces stays."""

import re
from collections.abc import Iterator
from functools import partial

from handoff_filters.rules.checks import anything
from handoff_filters.rules.randomness import looks_random
from handoff_filters.rules.rule import Confidence, Value
from handoff_filters.rules.scopes.base import QUOTE, LineScope, Opening, Scope, Spot, margin

_LONG_LINE = 40  # This much base64 in a key block is key material, wherever in the line it stands.
_WHOLE_KEY = 256  # No tool wraps this wide, so such a line holds all of the key.
_MAX_OTHER_LINES = 8  # Headers, or another program's output in the same log.


def _is_material(text: str) -> bool:
    is_hash = re.fullmatch(r"[0-9a-f/]+|[0-9A-F]+", text)
    return not is_hash and (looks_random(text) or "AAAA" in text)


def _long_line(value: Value) -> Confidence | None:
    return "high" if len(value.text) >= _LONG_LINE and _is_material(value.text) else None


def _any_line(value: Value) -> Confidence | None:
    """Where the line before had key material, so that this may be the short last line."""
    text = value.text
    if re.fullmatch("[A-Z]?[a-z]{7,}", text) and not looks_random(text):
        return None
    if value.after in f"\r\n<|│{QUOTE}" or text.endswith("="):
        return "high" if len(text) % 4 == 0 or text != text.lower() else None
    is_scrap = len(text) % 4 == 0 and re.search(r"[a-z][A-Z]|[A-Za-z]\d+[A-Za-z]", text)
    return "high" if is_scrap or _is_material(text) else None


def _words(text: str) -> int:
    return len(re.findall(r"[A-Za-z0-9]+", text))


class KeyBlock(LineScope):
    """The lines of a private key, each behind a prefix that may differ in its numbers."""

    def __init__(self, opening: Opening) -> None:
        before = opening.before.rpartition("\n")[2]
        prefix = re.sub(r"-+ ?BEGIN [A-Z0-9 ]*$|[A-Za-z0-9]+$", "", before)
        self._glued = prefix[len(prefix.rstrip("+/")) :]  # A diff's `+` is base64 too.
        self._prefix_words: int | None = None  # In the latest line with key material.
        self._other_lines = 0
        # Where the line's latest run starts, the words before it, and whether key material is.
        self._latest = 0, 0, False
        super().__init__(opening)

    def _runs(self, line: str, start: int = 0) -> Iterator[re.Match[str]]:
        """Each run of base64 before the line that ends the block."""
        end = line.find("--END ")
        glued = re.escape(self._glued)
        pattern = rf"(?>(?:{glued})?)([A-Za-z0-9+/]++=*+|(?<![\w=])=[A-Za-z0-9+/]*+)"
        return re.compile(pattern).finditer(line, start, len(line) if end < 0 else end + 3)

    def spots(self, line: str) -> Iterator[Spot]:
        start, words, follows_key = self._latest
        for run in self._runs(line, start):
            self._latest = run.start(), words, follows_key
            is_expected = follows_key or words == self._prefix_words
            if not line.endswith("--", 0, run.start(1)):
                yield Spot(run.start(1), _any_line if is_expected else _long_line)
            words += _words(run[1])
            follows_key = len(run[1]) >= _LONG_LINE and _is_material(run[1])

    def end_line(self, line: str) -> None:
        self._other_lines += 1
        self._latest = 0, 0, False
        for run in self._runs(line):
            if len(run[1]) >= _LONG_LINE and _is_material(run[1]):
                self._prefix_words, self._other_lines = _words(line[: run.start(1)]), 0
                self.is_over = run[1].endswith("=") or len(run[1]) > _WHOLE_KEY
        # A marker or handle after a key's fixed start may stand for all of it.
        self.is_over |= bool(re.search(r"MI[\w+/]{8,40}(?:\[REDACTED:|hgk\d{20})", line))
        if self._other_lines > 2:
            self._prefix_words = None
        self.is_over |= bool(re.search("-- ?END ", line)) or self._other_lines > _MAX_OTHER_LINES


# Between two pieces: a line break, perhaps escaped or inside a frame, or the end of one string
# literal and the start of the next.
BREAK = (
    r"[ \t]{0,24}+[\\│]?\r?\n[ \t│>]{0,32}+"
    rf"|[{QUOTE}]\s{{0,32}}+(?:[+.&\\]\s{{0,32}}+)?[{QUOTE}]"
)
_IN_BREAK = f" \t\r\n\\│>+.&{QUOTE}"
_MAX_BREAK = 72


def _piece(missing: int, value: Value) -> Confidence | None:
    if value.after in ("=", ":", "(", "["):
        return None  # The next line names something.
    return "high" if len(value.text) == missing or looks_random(value.text) else None


class WrappedKey(Scope):
    """A vendor's key that a break cuts short of its usual length."""

    def __init__(self, opening: Opening) -> None:
        super().__init__(opening)
        self._is_letter = re.compile(f"[{self.rule.letters}]").match
        self._key = self._gap = ""
        self._margin, self._to_skip = margin(opening.line), 0

    def missing(self) -> int:
        return self.rule.usual_length - len(self._key)

    def read(self, text: str, start: int, stop: int) -> Iterator[Spot]:
        for at in range(start, stop):
            char = text[at]
            if self._to_skip:
                self._to_skip -= 1
                self.is_over = char == "\n"
            elif not self._is_letter(char) or (self._gap and char in _IN_BREAK):
                self._to_skip = self._margin if char == "\n" else 0
                self._gap += char
                self.is_over = char not in _IN_BREAK or len(self._gap) > _MAX_BREAK
            elif not self._gap or self._is_cut():
                if self._gap:
                    yield Spot(at, partial(_piece, self.missing()))
                self._key, self._gap = self._key + char, ""
                self.is_over = len(self._key) >= self.rule.usual_length
            else:
                self.is_over = True
            if self.is_over:
                return

    def _is_cut(self) -> bool:
        key = self._key
        if re.search(r"hgk\d{20}", key):
            return False  # A handle is shorter than the key that it stands for.
        is_name = re.fullmatch(r"[a-z_.-]{4,}|[A-Z_]{4,}", key) and not looks_random(key)
        is_plausible = not is_name and (len(key) >= 8 or len(self.rule.anchors[0]) >= 4)
        return is_plausible and self.missing() > 0 and bool(re.fullmatch(BREAK, self._gap))


class WrappedJwt(WrappedKey):
    """A JSON Web Token, which has no usual length but ends in a signature that has one."""

    def missing(self) -> int:
        parts = self._key.split(".")
        if len(parts) != 3:
            return super().missing()
        signed = len(parts[2])
        return next((it - signed for it in (43, 64, 86, 171, 342, 512, 683) if it >= signed), 0)


_NAMES = ("PASSWORD=", "password=", "SECRET=", "secret=", "TOKEN=", "token=", "KEY=", "Bearer ")
# In `xxd`, two spaces end the bytes, however many a row has. In `hexdump` they halve the row.
_XXD_ROW = r"\s*+[0-9a-fA-Fx]{4,16}+: ++((?:[0-9a-fA-F]{1,2}+ ?+){0,64})"
_ROW = r"\s*+[0-9a-fA-Fx]{4,16}+ ++((?:[0-9a-fA-F]{1,2}+ {0,2}+){0,16})"


class HexDump(LineScope):
    """The rows of `xxd`, `hexdump -C` or `od`. From a known prefix on, each row is hidden."""

    def __init__(self, opening: Opening) -> None:
        self._prefixes = opening.prefixes + _NAMES
        self._is_od = bool(re.search(r"(?<!0)0{7} ", opening.line))
        self._recent, self._in_key = "", False
        self._other_lines = 0
        self._margin = margin(opening.line)
        # The first row may start a JSON string.
        super().__init__(opening._replace(before=opening.before.rpartition('"')[2]))

    def _cells(self, line: str) -> Iterator[tuple[int, str]]:
        """The place and character of each byte in a row."""
        start = self._margin
        line = " " * start + line[start:]
        if self._is_od and re.match(r"(?:\s*+\d{7})?  ", line[start:]):  # `od -c` shows letters.
            cells = re.compile(r"(?<=   )\S").finditer(line, start + 1)
            yield from ((cell.start(), cell[0]) for cell in cells)
        elif row := re.match(_XXD_ROW, line) or re.match(_ROW, line):
            for cell in re.finditer(r"\w{1,2}", row[1]):
                yield row.start(1) + cell.start(), chr(int(cell[0], 16))

    def _follow(self, line: str) -> tuple[int | None, str, bool]:
        """Where the row's first byte of a key stands, and the state after the row."""
        first, recent, in_key = None, self._recent, self._in_key
        for at, char in self._cells(line):
            if in_key and first is None:
                first = at
            recent = recent[-31:] + char
            in_key = "!" <= char <= "~" if in_key else recent.endswith(self._prefixes)
        return first, recent, in_key

    def spots(self, line: str) -> Iterator[Spot]:
        if (first := self._follow(line)[0]) is not None:
            yield Spot(first, anything)

    def end_line(self, line: str) -> None:
        _, self._recent, self._in_key = self._follow(line)
        # A key ends at a row that is hidden already, and at the `\n` of `od -c`, which ends a line.
        if re.search("REDACTED|hgk", line) or (self._is_od and line.endswith("  ")):
            self._in_key = False
        line = line[self._margin :]
        is_row = re.match(_XXD_ROW, line) or re.match(_ROW, line)
        self._other_lines = 0 if is_row else self._other_lines + 1
        self.is_over = self._other_lines > _MAX_OTHER_LINES
