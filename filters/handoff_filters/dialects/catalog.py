"""Every dialect that is recognised by itself, and the one that an operator describes."""

import json
import re
from typing import Any

from handoff_filters.dialects import agents, anthropic, gemini, openai, positional
from handoff_filters.dialects.paths import find, steps
from handoff_filters.dialects.spec import Dialect, End, Text, When, holds, is_a

OLLAMA = Dialect(
    "ollama",
    recognise=({"model": is_a(str), "done": is_a(bool)},),
    texts=tuple(
        Text(name, path, fill={"done": False})
        for name, path in (
            ("text", "response"),
            ("text", "message.content"),
            ("reasoning", "thinking"),
            ("reasoning", "message.thinking"),
        )
    ),
    ends=(End({"done": bool}, final=True),),
    unstreamed=("response", "message.content", "thinking", "message.thinking"),
    carry=("model", "created_at", "message.role"),
    # `context` is the whole conversation, as token ids.
    spelled=frozenset({"logprobs", "context"}),
    volatile=("created_at",),
)

DIALECTS = (
    openai.CHAT,
    openai.RESPONSES,
    anthropic.MESSAGES,
    gemini.GENERATE,
    gemini.LIVE,
    gemini.INTERACTIONS,
    agents.AG_UI,
    agents.A2A,
    agents.A2A_REST,
    agents.A2A_0_3,
    agents.MCP,
    OLLAMA,
    *positional.DIALECTS,
)
UNKNOWN = Dialect("unknown", recognise=())


# Each sign starts with a top-level key, which rules most of them out at a glance.
_SIGNS = [
    (steps(next(iter(when)))[0], when, dialect)
    for dialect in DIALECTS
    for when in dialect.recognise
]


def recognise(event: Any, own: Dialect | None = None) -> Dialect:
    """The dialect of a message. An operator's own comes first."""
    if own and (any(find(event, steps(own.texts[0].path))) or _ends(own, event)):
        return own
    if isinstance(event, dict):
        for key, when, dialect in _SIGNS:
            if key in event and holds(when, event):
                return dialect
    return UNKNOWN


def _ends(dialect: Dialect, event: Any) -> bool:
    return any(holds(end.when, event) for end in dialect.ends)


def custom(text_path: str, key_path: str | None = None, end_when: str | None = None) -> Dialect:
    """The dialect of an operator's own protocol. A malformed path raises ValueError."""
    steps(text_path)
    key = {}
    if key_path:
        steps(key_path)
        key = {"key": key_path}
    ends: tuple[End, ...] = ()
    if end_when:
        when = _condition(end_when)
        # An ending that names no key ends every channel.
        keyless: When = dict.fromkeys(key.values(), (None,))
        ends = (End(when, key, final=True), End({**when, **keyless}, final=True))
    return Dialect(
        "custom",
        recognise=(),
        texts=(Text("text", text_path, key=key),),
        ends=ends,
        carry=None,
    )


def _condition(end_when: str) -> When:
    """`done` holds when that field is true or not empty; `type=end`, when it has that value."""
    path, *expected = re.split(r"\s*==?\s*", end_when.strip(), maxsplit=1)
    if path.endswith(("!", "<", ">")):
        raise ValueError("`end_when` must be a path, such as done, or a test, such as type=end")
    steps(path)
    if not expected:
        return {path: bool}
    try:
        return {path: (json.loads(expected[0]), expected[0])}
    except ValueError:
        return {path: (expected[0].strip("'"),)}
