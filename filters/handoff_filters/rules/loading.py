"""Turn rule files into rules."""

import os
import re
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from handoff_filters.rules.checks import CHECKS, Allowlist, guarded_check
from handoff_filters.rules.rule import Rule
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

_BUILT_IN_FILES = ("models", "platforms", "code", "services", "unanchored", "general")
_MIN_ENCODED_ANCHOR = 4  # The base64 of a shorter one turns up by chance.
_FRAGMENT = re.compile(r"\{\{(\w+)\}\}")


@cache
def built_in_documents() -> tuple[Document, ...]:
    folder = os.path.dirname(__file__)  # noqa: PTH120 (pathlib is slow to import)
    return tuple(read_toml(f"{folder}/builtin/{name}.toml") for name in _BUILT_IN_FILES)


def patterns_of(entry: Document, fragments: Mapping[str, str]) -> dict[str, str]:
    """A rule's patterns, with `alphabet` and `length` and each `{{fragment}}` written out."""

    def expand(pattern: str) -> str:
        return _FRAGMENT.sub(lambda name: expand(fragments[name[1]]), pattern)

    patterns = {key: expand(entry[key]) for key in PATTERN_KEYS if key in entry}
    if "alphabet" in entry:
        letters = ALPHABETS[entry["alphabet"]]
        joiners = re.escape(entry.get("joiners", ""))
        if "length" in entry:
            patterns["value"] = f"[{letters}][{joiners}{letters}]{{{entry['length'] - 1}}}"
        patterns["more"] = (f"[{joiners}]?" if joiners else "") + f"[{letters}]{{1,256}}+"
    return patterns


def _rule(
    name: str, entry: Document, document: Document, priority: int, allowlists: list[Allowlist]
) -> Rule:
    anchors = tuple(entry.get("anchors", ()))
    word_start, general = entry.get("word_start", False), entry.get("general", False)
    distinctive = not (word_start or general or entry.get("ignore_case") or "behind" in entry)
    distinctive &= all(len(anchor) >= _MIN_ENCODED_ANCHOR for anchor in anchors)
    allowlists = [allowlist for allowlist in allowlists if allowlist.covers(name)]
    patterns = patterns_of(entry, document.get("fragments", {}))
    if "alphabet" in entry and (allowlists or "entropy" in entry):
        # Allowlists and entropy judge the whole value, so the pattern must match all of it.
        patterns["value"] = f"(?:{patterns['value']})(?:{patterns['more']})*+"
    return Rule(
        name=name,
        kind=entry.get("kind", name),
        confidence=entry.get("confidence", "high"),
        priority=priority,
        anchors=anchors,
        check=guarded_check(
            CHECKS[entry.get("check", "token")], entry.get("entropy", 0), allowlists
        ),
        ignore_case=entry.get("ignore_case", False),
        word_start=word_start,
        # After a short prefix, a short value is often an id.
        cut_off=entry.get("cut_off", 8 if distinctive or general else 20),
        general=general,
        encoded=entry.get("encoded", distinctive),
        built_in=any(document is built_in for built_in in built_in_documents()),
        examples=tuple(entry.get("examples", ())),
        counter_examples=tuple(entry.get("counter_examples", ())),
        **patterns,
    )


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
    return [_rule(*item, priority, allowlists) for priority, item in enumerate(entries)]
