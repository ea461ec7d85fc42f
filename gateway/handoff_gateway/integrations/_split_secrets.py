"""Credentials that lie across two texts of a history, each of which looks harmless alone.

A model that reached its token limit goes on in its next message, a tool reads a file page by
page, and a client sends one message as several parts.
"""

import re
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import accumulate
from typing import Any, NamedTuple

from handoff_filters import Redactor, Scanner

_TEXT_FIELDS = ("text", "content", "output", "result")
_PART_LISTS = ("content", "output", "parts")
_TOKEN_CHARS = 8
_FIRST_RUN = re.compile(r"[\w+/=-]{6,64}", re.ASCII)
_UNLIKE_A_WORD = re.compile(r"\d|[a-z][A-Z]")
_built_in_rules = cache(Redactor)


class _Text(NamedTuple):
    holder: Any
    step: str | int
    value: str
    speaker: str
    parts: int | None  # The identity of the list of parts that it is in.


def redact_split_secrets(view: Any, scanner: Scanner) -> None:
    """In place, in parsed JSON. What shows without its neighbours is left for the usual scan."""
    texts = list(_texts(view, "", None, None))
    redacted: dict[str, str] = {}
    for run in _runs(texts):
        for text, clean in zip(run, _redact_run([it.value for it in run], scanner), strict=True):
            if clean != text.value:
                text.holder[text.step] = redacted[text.value] = clean
    # Redact copies too (AG2 stores a tool's result twice), unless so short as to match by chance.
    for text in texts:
        if text.value in redacted and len(text.value) > _TOKEN_CHARS:
            text.holder[text.step] = redacted[text.value]


def redact_for_transcript(messages: list[dict[str, Any]]) -> None:
    """Redact split secrets, which the gateway cannot find once labels separate the pieces."""
    redact_split_secrets(messages, _built_in_rules().scanner())


def join_parts(parts: Iterable[str]) -> str:
    """One message's parts, each on a line of its own."""
    content = list(parts)
    redact_for_transcript([{"content": content}])
    return "\n".join(content)


def _runs(texts: list[_Text]) -> list[list[_Text]]:
    """Each speaker's texts that may be pieces of one."""
    runs: list[list[_Text]] = []
    latest: dict[str, list[_Text]] = {}
    for text in texts:
        run = latest.get(text.speaker)
        if run and _may_continue(run[-1], text):
            run.append(text)
        else:
            latest[text.speaker] = [text]
            runs.append(latest[text.speaker])
    return [run for run in runs if len(run) > 1]


def _may_continue(first: _Text, second: _Text) -> bool:
    if first.parts is not None and first.parts == second.parts:
        return True
    # A plain word does not count: after a message that ends in a key, it would be redacted too.
    start = _FIRST_RUN.match(second.value)
    return bool(start and _UNLIKE_A_WORD.search(start[0]))


def _redact_run(pieces: list[str], scanner: Scanner) -> list[str]:
    revised, findings = scanner.hindsight({"": pieces})
    if not findings or revised[""] == [scanner.redact(piece) for piece in pieces]:
        return pieces
    ends = accumulate(map(len, pieces))
    # A piece that lay inside a value gets its marker too: providers refuse an empty text.
    return [
        clean or (piece and next(finding.marker for finding in findings if finding.end >= end))
        for piece, clean, end in zip(pieces, revised[""], ends, strict=True)
    ]


def _texts(node: Any, under: str, role: str | None, parts: int | None) -> Iterator[_Text]:
    children: Iterable[tuple[Any, Any]]
    if isinstance(node, list):
        children, parts = enumerate(node), id(node) if under in _PART_LISTS else None
    else:
        children = node.items() if isinstance(node, dict) else ()
        role = _role(node) or role
    for step, child in children:
        field = step if isinstance(step, str) else under
        if isinstance(child, list | dict):
            yield from _texts(child, field, role, parts)
        elif isinstance(child, str) and field in _TEXT_FIELDS:
            yield _Text(node, step, child, role or under, parts)


def _role(node: Any) -> str | None:
    """LangChain calls a message's role its `type`."""
    match node:
        case {"role": str(role)} | {"type": str(role), "content": _}:
            return role
    return None
