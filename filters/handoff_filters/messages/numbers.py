"""What stands in for a secret that is a JSON number, where a bare marker would not parse.

It is 0 in a tool's arguments and structured results, whose schema asks for a number, and the
marker as a string elsewhere.
"""

import re
from typing import Any

from handoff_filters.engine import MARKER_OPENING, checkpoint
from handoff_filters.messages import codec

_TYPED_KEYS = frozenset({"structuredContent", "arguments", "args", "input"})
_MARKER = re.escape(MARKER_OPENING) + r"[^\]\s]+\]"
_STRING_OR_NUMBER = re.compile(rf'"(?:[^"\\]|\\.)*+"|(?<![\d.])(-?[\d.]*+({_MARKER})[\d.]*)')
_MARKER_AND_POINTER = re.compile(rf"({_MARKER}(?: \[continued at [^\]\s]+\])?)")
_ESCAPE = re.compile(r"\\.?", re.DOTALL)


def keep_types(old: Any, new: Any, key: str = "", *, is_typed: bool = False) -> Any:
    """`new`, the redacted copy of `old`, with its numbers mended, in JSON text too."""
    checkpoint()
    is_typed |= key in _TYPED_KEYS
    if old == new:
        return new
    if isinstance(old, dict):
        pairs = zip(old.values(), new.items(), strict=True)
        return {name: keep_types(was, now, name, is_typed=is_typed) for was, (name, now) in pairs}
    if isinstance(old, list):
        items = zip(old, new, strict=True)
        return [
            now if was is now else keep_types(was, now, is_typed=is_typed) for was, now in items
        ]
    if not (isinstance(new, str) and MARKER_OPENING in new):
        return new
    if isinstance(old, int):
        return 0 if is_typed else new
    if isinstance(codec.loads_or_none(old.encode(errors="replace")), dict | list):
        number = "0" if key == "arguments" else r'"\2"'
        return _STRING_OR_NUMBER.sub(lambda it: it.expand(number) if it[1] else it[0], new)
    return new


class JsonText:
    """Follows a call's arguments as they are sent, to know whether they stand inside a string."""

    def __init__(self) -> None:
        self._opening = ""
        self._in_string = self._in_escape = False

    def read(self, text: str) -> None:
        self._opening = self._opening or text.lstrip()[:2].rstrip()
        if self._in_escape and text:
            text, self._in_escape = text[1:], False
        if "\\" in text:
            self._in_escape = (len(text) - len(text.rstrip("\\"))) % 2 == 1
            text = _ESCAPE.sub("", text)
        self._in_string ^= text.count('"') % 2 == 1

    def mend(self, text: str) -> str:
        """Read the next text, and return it with 0 for each marker that is outside a string."""
        parts = _MARKER_AND_POINTER.split(text)
        for index, part in enumerate(parts):
            if index % 2 == 0:
                self.read(part)
            elif self._opening in ("{", '{"') and not self._in_string:
                parts[index] = "0"
        return "".join(parts)
