"""The words for password, key and token in each language, and the sentences that they stand in."""

import os
import re
from functools import cache

from handoff_filters.rules.rule import KEY_LENGTH
from handoff_filters.text import read_toml


@cache
def words(kind: str) -> tuple[str, ...]:
    """One list of `builtin/words.toml`, over all its languages."""
    return tuple(dict.fromkeys(it for table in _languages() for it in table.get(kind, ())))


@cache
def _languages() -> list[dict[str, list[str]]]:
    folder = os.path.dirname(__file__)  # noqa: PTH120 (pathlib is slow to import)
    return list(read_toml(f"{folder}/builtin/words.toml").values())


@cache
def anchors(kind: str) -> tuple[str, ...]:
    """The words as anchors. The search ignores ASCII case only, so other cases are spelled out."""
    spellings: dict[tuple[str, bytes], str] = {}
    for word in words(kind):
        for case in (word, word.capitalize(), word.title(), word.upper()):
            if case.lower() == word:
                spellings.setdefault((word, case[-KEY_LENGTH:].encode().lower()), case)
    return tuple(spellings.values())


@cache
def pattern(kind: str) -> str:
    """A pattern for any of the words, longest first."""
    ordered = sorted(words(kind), key=len, reverse=True)
    return f"(?:{'|'.join(re.escape(word) for word in ordered)})"


def names_password(name: str) -> bool:
    name = name.lower()
    short = r"(?<![a-z])(?:pass|pw|pin)(?![a-z])|securestring"
    return bool(re.search(pattern("password"), name) or re.search(short, name))


def names_secret(name: str) -> bool:
    return names_password(name) or bool(re.search(pattern("secret"), name.lower()))
