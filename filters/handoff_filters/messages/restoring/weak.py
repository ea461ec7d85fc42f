"""Restored values that cannot be hidden everywhere, since they also stand in ordinary text.

A password such as `postgres` would be hidden in every sentence and tool name. So it is hidden only
where it was put back: in that call, when a later request repeats it, and in that call's result.
A call is recognised by the value's *setting*, the few characters around it.
"""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from handoff_filters.dialects.paths import Place, find, get, replace, steps
from handoff_filters.engine import checkpoint
from handoff_filters.engine.known import MIN_LENGTH
from handoff_filters.messages.restoring.memory import Entry
from handoff_filters.rules.encoded import spellings
from handoff_filters.rules.randomness import looks_random

_WORD = re.compile("[A-Za-z][a-z]{,11}")
# Where a string may begin or end, so that a setting reads alike in a script and in its strings.
_EDGE = re.compile(r"""\\+[nr]|\\*["'`\r]""")
_LEAD, _WINDOW, _MAX_SETTINGS = 16, 64, 32
_MIN_ENCODED = 8
_OUTPUTS = ("content", "output", "response")  # The keys of a tool result's text.
_NOT_TEXT = ("type", "data", "media_type", "image_url", "file_data")


def is_weak(value: str) -> bool:
    return len(value) < MIN_LENGTH or bool(_WORD.fullmatch(value) and not looks_random(value))


def encodings(value: str) -> Iterator[str]:
    """The value in base64 and hex, which is no ordinary text unless it is very short."""
    return (spelling for spelling, _ in spellings(value) if len(spelling) >= _MIN_ENCODED)


def note(entry: Entry, match: re.Match[str]) -> None:
    """Remember that a call had the value's handle at `match`."""
    if is_weak(entry.plain):
        before = match.string[max(match.start() - _WINDOW, 0) : match.start()]
        lead = _edged("\n" + before.rpartition("\n")[2])[-_LEAD:]
        setting = lead + _next(match)
        entry.settings = (*(it for it in entry.settings if it != setting), setting)[-_MAX_SETTINGS:]


def hide_in_call(request: Any, place: Place, entries: Mapping[str, Entry]) -> dict[str, str]:
    """Put the handles back in a call's arguments. Returns those that it holds, by value."""
    known = {entry.plain: (handle, entry.settings) for handle, entry in entries.items()}
    pattern, used = re.compile(_any_of(known)), {}
    for at, text in _texts(request, place):
        pieces: list[str] = []
        before, done = "\n", 0
        for match in pattern.finditer(text):
            checkpoint()
            handle, settings = known[match[0]]
            gap, done = text[done : match.start()], match.end()
            before = (before + gap)[-_WINDOW:]
            if is_restored := (_edged(before) + _next(match)).endswith(settings):
                used[match[0]] = handle
            pieces += gap, handle if is_restored else match[0]
            before += pieces[-1]
        replace(request, at, "".join(pieces) + text[done:])
    return used


def hide_in_result(request: Any, place: Place, handles: Mapping[str, str]) -> None:
    """Put a handle for each of these values that is a whole word of a tool's output."""
    pattern = re.compile(rf"(?:(?<!\w)|(?<=\\[nrt]))(?:{_any_of(handles)})(?!\w)")
    for key in _OUTPUTS:
        for at, text in _texts(request, (*place, key)):
            if at[-1] not in _NOT_TEXT:
                replace(request, at, pattern.sub(lambda it: handles[it[0]], text))


def _texts(request: Any, place: Place) -> list[tuple[Place, str]]:
    found = find(get(request, place), steps("**"), place)
    return [(at, it) for at, it in found if isinstance(it, str)]


def _any_of(values: Mapping[str, object]) -> str:
    return "|".join(map(re.escape, sorted(values, key=len, reverse=True)))


def _next(match: re.Match[str]) -> str:
    return _edged(match.string[match.end() : match.end() + _LEAD] + "\n")[0]


def _edged(text: str) -> str:
    return _EDGE.sub("\n", text).replace("\\", "")
