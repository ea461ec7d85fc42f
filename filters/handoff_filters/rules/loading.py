"""Turn rule files into rules."""

import os
import re
from collections.abc import Mapping, Sequence
from functools import cache
from itertools import chain
from typing import Any, NamedTuple

from handoff_filters.rules import words
from handoff_filters.rules.checks import CHECKS, Allowlist, guarded_check
from handoff_filters.rules.rule import HOLD_LIMIT, Rule
from handoff_filters.rules.scopes.keys import BREAK
from handoff_filters.text import read_toml

Document = Mapping[str, Any]

ALPHABETS = {
    "digits": "0-9",
    "hex": "0-9a-fA-F",
    "letters": "A-Za-z",
    "lower36": "a-z0-9",
    "upper36": "A-Z0-9",
    "base62": "A-Za-z0-9",
    "word": "A-Za-z0-9_",
    "url64": "A-Za-z0-9_-",
    "base64": "A-Za-z0-9+/=",
    "any64": "A-Za-z0-9+/=_-",
}
PATTERN_KEYS = ("behind", "lead", "value", "tail", "stop", "more")

_BUILT_IN_FILES = (
    "models",
    "platforms",
    "code",
    "services",
    "unanchored",
    "blocks",
    "commands",
    "general",
    "structure",
)
_WORD_LISTS = ("of", "is", "glued_is", "qualifier", "ending")
_INHERITED = ("general", "confidence", "ignore_case")  # By a rule's parts.
_ONE_RUN = re.compile(r"[^{]+\{\w+:(\d+)\}")
_MIN_ENCODED_ANCHOR = 4  # The base64 of a shorter one turns up by chance.
_FRAGMENT = re.compile(r"\{\{(\w+)\}\}")


class _Shared(NamedTuple):
    """What a rule and its parts have in common."""

    priority: int
    built_in: bool
    allowlists: list[Allowlist]


@cache
def built_in_documents() -> tuple[Document, ...]:
    folder = os.path.dirname(__file__)  # noqa: PTH120 (pathlib is slow to import)
    return tuple(read_toml(f"{folder}/builtin/{name}.toml") for name in _BUILT_IN_FILES)


@cache
def built_in_fragments() -> Mapping[str, str]:
    """The fragments and forms of all built-in files, and the word lists as patterns."""
    fragments = {kind: words.pattern(kind) for kind in _WORD_LISTS}
    for document in built_in_documents():
        fragments |= document.get("fragments", {})
        fragments |= {name: form["pattern"] for name, form in document.get("forms", {}).items()}
    return fragments


def patterns_of(entry: Document, fragments: Mapping[str, str]) -> dict[str, str]:
    """A rule's patterns, with `alphabet` and `length` and each `{{fragment}}` written out."""

    def expand(pattern: str) -> str:
        if "{{" not in pattern:
            return pattern
        return _FRAGMENT.sub(lambda name: expand(fragments[name[1]]), pattern)

    patterns = {key: expand(entry[key]) for key in PATTERN_KEYS if key in entry}
    if "alphabet" in entry:
        letters = ALPHABETS[entry["alphabet"]]
        joiners = re.escape(entry.get("joiners", ""))
        if "length" in entry:
            patterns["value"] = f"[{letters}][{joiners}{letters}]{{{entry['length'] - 1}}}"
        patterns["more"] = (f"[{joiners}]?" if joiners else "") + f"[{letters}]{{1,256}}+"
    return patterns


def _rule(name: str, entry: Document, fragments: Mapping[str, str], shared: _Shared) -> Rule:
    anchors = (*entry.get("anchors", ()), *chain(*map(words.anchors, entry.get("words", ()))))
    word_start, general = entry.get("word_start", False), entry.get("general", False)
    distinctive = not (word_start or general or entry.get("ignore_case") or "behind" in entry)
    distinctive &= all(len(anchor) >= _MIN_ENCODED_ANCHOR for anchor in anchors)
    allowlists = [allowlist for allowlist in shared.allowlists if allowlist.covers(name)]
    patterns = patterns_of(entry, fragments)
    if "alphabet" in entry and (allowlists or "entropy" in entry):
        # Allowlists and entropy judge the whole value, so the pattern must match all of it.
        patterns["value"] = f"(?:{patterns['value']})(?:{patterns['more']})*+"
    inherited = {key: entry[key] for key in _INHERITED if key in entry}
    parts: list[Document] = [
        {**inherited, **part, "encoded": False} for part in entry.get("parts", {}).values()
    ]
    encoded = entry.get("encoded", distinctive)
    if shared.built_in:
        parts += _wrapped(entry, encoded)
    check = CHECKS[entry.get("check", "anything" if "scope" in entry else "token")]
    return Rule(
        name=name,
        kind=entry.get("kind", name),
        confidence=entry.get("confidence", "high"),
        priority=shared.priority,
        anchors=anchors,
        check=guarded_check(check, entry.get("entropy", 0), allowlists),
        ignore_case=entry.get("ignore_case", False),
        word_start=word_start,
        # After a short prefix, a short value is often an id.
        cut_off=entry.get("cut_off", 8 if distinctive or general else 20),
        general=general,
        encoded=encoded,
        built_in=shared.built_in,
        verbatim=entry.get("verbatim", False),
        scope=entry.get("scope", ""),
        letters=entry.get("letters", ""),
        usual_length=entry.get("usual_length", 0),
        parts=tuple(_rule(name, part, fragments, shared) for part in parts),
        examples=tuple(entry.get("examples", ())),
        counter_examples=tuple(entry.get("counter_examples", ())),
        decode=None,
        **patterns,
    )


def _wrapped(entry: Document, is_distinctive: bool) -> list[Document]:
    """The parts that find a vendor's key cut by a break. Its first example gives its length."""
    if "alphabet" not in entry or "lead" in entry or entry.get("general"):
        return []
    example = _ONE_RUN.fullmatch(entry["examples"][0])
    if not example or "anchors" not in entry:
        return []
    letters = ALPHABETS[entry["alphabet"]]
    keys = ("anchors", "behind", "word_start", "confidence")
    start = {key: entry[key] for key in keys if key in entry} | {"encoded": False}
    later_pieces = {
        "scope": "wrapped-key",
        "general": True,  # The next line may be another key.
        "letters": letters,
        "usual_length": int(example[1]),
        "value": f"[{letters}]++",
    }
    too_short = entry.get("length", 0) - 1  # For the rule itself.
    short_first_piece = {
        "value": f"[{letters}]{{8,{too_short}}}+",
        "tail": f"(?:{BREAK})[{letters}]{{8}}",
        "check": "random",
        "cut_off": HOLD_LIMIT,
    }
    has_first = is_distinctive and too_short >= 8
    return [start | later_pieces, *([start | short_first_piece] if has_first else [])]


def build_rules(documents: Sequence[Document]) -> list[Rule]:
    """The built-in rules and an operator's, by priority: theirs, vendors', then general ones."""
    allowlists = [Allowlist(**entry) for it in documents for entry in it.get("allowlists", ())]
    enabled = {name for document in documents for name in document.get("enable", ())}
    disabled = {name for document in documents for name in document.get("disable", ())}
    entries = [
        (name, entry, document)
        for document in (*documents, *built_in_documents())
        for name, entry in document.get("rules", {}).items()
        if name not in disabled and (name in enabled or not entry.get("opt_in"))
    ]
    entries.sort(key=lambda item: item[1].get("general", False))
    rules = []
    for priority, (name, entry, document) in enumerate(entries):
        built_in = any(document is it for it in built_in_documents())
        fragments = built_in_fragments() if built_in else document.get("fragments", {})
        rules.append(_rule(name, entry, fragments, _Shared(priority, built_in, allowlists)))
    return rules
