"""How a value with quotes or backslashes is written where its handle stands.

A tool's result may be a JSON file, which the model copies with its escapes, or a file wrapped in
JSON, which the model unwraps. The two look alike, so both spellings are kept, each under its
*lead*: the text since the last open quote on its line. The lead in a call then chooses.
"""

import json
import re
from collections.abc import Iterator

from handoff_filters.engine import MARKER_OPENING, checkpoint
from handoff_filters.messages import codec
from handoff_filters.messages.restoring.memory import Entry

# A handle or a marker. A handle that lost or gained digits counts, or it would spoil the key.
STAND_IN = re.compile(rf"hgk[0-9]{{12,}}|{re.escape(MARKER_OPENING)}[\w.-]{{1,64}}\]")

_NEEDS_ESCAPE = re.compile(r'["\\\x00-\x1f]')
_ESCAPE = re.compile(r"\\(u[0-9a-fA-F]{4}|.)")
_LETTERS = {"n": "\n", "r": "\r", "t": "\t", "b": "\b", "f": "\f"}
_QUOTE_OR_ESCAPE = re.compile(r'\\.|"')
_MAX_LEAD, _MAX_SPELLINGS = 64, 16


def escape(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)[1:-1]


def unescape(text: str) -> str:
    """The inside of a JSON or JavaScript string, or any part of it."""
    plain = _ESCAPE.sub(
        lambda it: chr(int(it[1][1:], 16)) if it[1][1:] else _LETTERS.get(it[1], it[1]), text
    )
    return plain.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")


def needs_escape(text: str) -> bool:
    return bool(_NEEDS_ESCAPE.search(text))


def is_json(text: str) -> bool:
    return text.lstrip().startswith(("{", "[", '"')) and (
        codec.loads_or_none(text.encode(errors="replace")) is not None
    )


def may_hold_stand_in(text: str) -> bool:
    """Many times quicker than the pattern."""
    return "hgk" in text or MARKER_OPENING in text


def stand_ins(text: str) -> Iterator[tuple[re.Match[str], bool]]:
    """Each stand-in, matched within its line, and whether it is in a JSON string."""
    is_document = is_json(text)
    for line in filter(may_hold_stand_in, text.split("\n")):
        if matches := list(STAND_IN.finditer(line)):
            is_quoted = is_document or is_json(line)
            for match in matches:
                checkpoint()
                yield match, is_quoted


def note(entry: Entry, match: re.Match[str], is_quoted: bool) -> None:
    """Remember how a request spelled the value whose handle is at `match`."""
    if len(entry.spellings) < _MAX_SPELLINGS:
        entry.spellings[_lead(_before(match))] = entry.raw
        if is_quoted:
            entry.plain = unescape(entry.raw)
            inside = unescape(_lead(_before(match)).removeprefix('"') or _before(match))
            entry.spellings.setdefault(_lead(inside.rpartition("\n")[2]), entry.plain)


def spell(entry: Entry, match: re.Match[str], is_quoted: bool) -> str:
    """The value as a call should have it at `match`."""
    lead = _lead(_before(match)) if entry.spellings else ""
    if lead in entry.spellings and (lead or not is_quoted):
        return entry.spellings[lead]
    return escape(entry.plain) if is_quoted else entry.plain


def _before(match: re.Match[str]) -> str:
    return match.string[max(match.start() - _MAX_LEAD, 0) : match.start()]


def _lead(before: str) -> str:
    quotes = [it.start() for it in _QUOTE_OR_ESCAPE.finditer(before) if it[0] == '"']
    # Far into a long string, its escapes tell as much as its opening quote would.
    return before[quotes[-1] :] if quotes else before if "\\" in before else ""
