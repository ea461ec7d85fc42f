"""The rules that a scanner runs: read from their files, and indexed by their anchors."""

import os
from collections.abc import Iterable, Sequence
from functools import cached_property, lru_cache
from typing import Any

from handoff_filters.engine.anchors import AnchorSearch, key_of
from handoff_filters.engine.findings import MARKER_OPENING
from handoff_filters.engine.handles import HANDLE_LENGTH, HANDLE_SO_FAR
from handoff_filters.engine.known import rules_for
from handoff_filters.rules.encoded import HEX, encoded_rule, spellings
from handoff_filters.rules.loading import Document, build_rules, built_in_documents
from handoff_filters.rules.matching import Match, shared_pattern
from handoff_filters.rules.rule import (
    DECLARED,
    GUARDED,
    HOLD_LIMIT,
    LONG_WORD,
    MAX_NAME,
    Rule,
    RuleError,
)
from handoff_filters.text import read_toml

WORD_CHARACTERS = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/_~-"
PRINTABLE = "".join(map(chr, range(0x21, 0x7F)))
# In a text's *outline*, each character of a word is `w`, and any other a space.
_OUTLINE = bytes(b" w"[chr(byte) in WORD_CHARACTERS] for byte in range(256))
_LONG_WORD = b"w" * LONG_WORD

_MAX_MARKER = len(MARKER_OPENING) + MAX_NAME + 1

Anchor = tuple[Rule, int, int]  # A rule, and the start and end of the text that wakes it.


class _Trigger:
    """One literal that wakes rules: an anchor, or an encoded spelling of one."""

    def __init__(self, literal: str, ignore_case: bool) -> None:
        self.literal, self.ignore_case = literal, ignore_case
        self.sources: list[tuple[Rule, str, int | None]] = []  # With the anchor and alignment.

    @cached_property
    def rules(self) -> list[Rule]:
        return [
            rule if alignment is None else encoded_rule(rule, anchor, self.literal, alignment)
            for rule, anchor, alignment in self.sources
        ]


def _index(rules: Iterable[Rule]) -> dict[bytes, list[_Trigger]]:
    """The triggers of all the rules, by the key that is searched for."""
    triggers: dict[tuple[bytes, str, bool], _Trigger] = {}
    for rule in rules:
        for anchor in rule.anchors:
            for literal, alignment in [
                (anchor, None),
                *(spellings(anchor) if rule.encoded else ()),
            ]:
                ignore_case = rule.ignore_case if alignment is None else alignment == HEX
                key = key_of(literal, alignment is not None)
                name = key, literal.lower() if ignore_case else literal, ignore_case
                if name not in triggers:
                    triggers[name] = _Trigger(*name[1:])
                triggers[name].sources.append((rule, anchor, alignment))
    by_key: dict[bytes, list[_Trigger]] = {}
    for (key, _, _), trigger in triggers.items():
        by_key.setdefault(key, []).append(trigger)
    return by_key


class RuleSet:
    """Rules, indexed by their anchors. Immutable, and shared by every scanner of a redactor."""

    def __init__(self, rules: Sequence[Rule], guarded: str = "") -> None:
        self.rules = tuple(rules)
        self._word_rules = [rule for rule in rules if not rule.anchors]
        names = {*(rule.name for rule in rules), DECLARED, GUARDED}
        self._markers = {f"{MARKER_OPENING}{name}]" for name in names}
        self.prefixes = tuple(it for rule in rules if rule.encoded for it in rule.anchors)
        parts = (part for rule in rules for part in rule.parts)
        triggers = _index([*rules, *parts, *(rules_for(guarded) if guarded else ())])
        self._triggers = list(triggers.values())
        self.search = AnchorSearch(triggers)

    def anchors(self, text: str, after: int = 0) -> list[Anchor]:
        """Each anchor that ends past `after`."""
        found = []
        for key, end in self.search.find(text, after):
            for trigger in self._triggers[key]:
                origin = end - len(trigger.literal)
                seen = text[origin:end]
                if (seen.lower() if trigger.ignore_case else seen) == trigger.literal:
                    for rule in trigger.rules:
                        found.append((rule, origin, end))
        return found

    def words(self, text: str, after: int = 0) -> list[Anchor]:
        """As `anchors`, for the rules that have none, at each word that grew long past `after`."""
        return [(rule, at, at) for at in self.long_words(text, after) for rule in self._word_rules]

    def live_words(self, text: str, after: int) -> list[Anchor]:
        """As `words`, less most of those in which no rule can find anything."""
        screen = self._word_screen
        starts = [at for at in self.long_words(text, after) if screen(text, at, at + HOLD_LIMIT)]
        return [(rule, at, at) for at in starts for rule in self._word_rules]

    def long_words(self, text: str, after: int) -> list[int]:
        """The start of each word that grew long past `after`, if any rule tries such words."""
        base = max(after - LONG_WORD + 1, 0)
        if len(text) - base < LONG_WORD or not self._word_rules:
            return []
        recent = f"{text[base - 1 :]} " if base else f" {text} "
        find = recent.encode("ascii", "replace").translate(_OUTLINE).find
        starts, at = [], 0
        while (at := find(_LONG_WORD, find(b" ", at))) >= 0:
            starts.append(base + at - 1)
        return starts

    @cached_property
    def _word_screen(self) -> Match:
        rules = self._word_rules
        if not all(rule.built_in and not rule.verbatim for rule in rules):
            return shared_pattern("", True).match  # No word can be ruled out for all of them.
        return shared_pattern("|".join(rule.pattern for rule in rules), True).may_match

    def markers(self, text: str, start: int, end: int, final: bool) -> list[range] | None:
        """The markers and handles that overlap `text[start:end]`. None if one is unfinished."""
        found = []
        near = max(start - HANDLE_LENGTH + 1, 0), end + HANDLE_LENGTH
        for handle in HANDLE_SO_FAR.finditer(text, *near):
            if handle.start() >= end:
                break
            if len(handle[0]) == HANDLE_LENGTH:
                found.append(range(*handle.span()))
            elif not final:
                return None
        place = text.find("[", max(start - _MAX_MARKER, 0), end)
        while place >= 0:
            marker, closing, _ = text[place : place + _MAX_MARKER].partition("]")
            if marker + closing in self._markers:
                if place + len(marker) >= start:
                    found.append(range(place, place + len(marker) + 1))
            elif not closing and not final and self._begins_marker(marker):
                return None
            place = text.find("[", place + 1, end)
        return sorted(found, key=lambda span: span.start)

    def _begins_marker(self, text: str) -> bool:
        return MARKER_OPENING.startswith(text[: len(MARKER_OPENING)]) and any(
            marker.startswith(text) for marker in self._markers
        )


class RuleSource:
    """The contents of an operator's rule files, and the rule set that they make.

    It pickles as those contents, and a process builds each rule set once.
    """

    def __init__(self, documents: Sequence[Document], guarded: str = "", version: str = "") -> None:
        self._documents = documents
        self._version = version  # Given where the documents are a snapshot's.
        self._guarded = guarded
        self._identity = repr(documents)
        self.rules = _rule_set(self)

    @classmethod
    def read(cls, paths: Iterable[str | os.PathLike[str]]) -> "RuleSource":
        documents: list[Document] = []
        for path in paths:
            from handoff_filters.rules.validation import validate  # Built-in rules need none of it.

            try:
                document = read_toml(path)
            except ValueError as error:
                raise RuleError(str(error)) from None
            try:
                validate(document, earlier=[*built_in_documents(), *documents])
            except RuleError as error:
                raise RuleError(f"{path}: {error}") from None
            documents.append(document)
        return cls(documents)

    def guarding(self, value: str) -> "RuleSource":
        return RuleSource(self._documents, value, self._version)

    @cached_property
    def version(self) -> str:
        return self._version or _version_of(self._identity)

    def snapshot(self) -> Document | None:
        """The operator's rules as plain data, without their examples, which look like keys."""
        if not self._documents:
            return None
        documents = [
            {**each, "rules": {n: _bare(rule) for n, rule in each.get("rules", {}).items()}}
            for each in self._documents
        ]
        return {"built_in": _version_of("[]"), "version": self.version, "documents": documents}

    def restored(self, snapshot: Document | None) -> "RuleSource":
        """A snapshot's rules; the built-in ones alone if it is missing, or another release's."""
        if snapshot is None or snapshot["built_in"] != _version_of("[]"):
            return RuleSource([], self._guarded)
        return RuleSource(snapshot["documents"], self._guarded, snapshot["version"])

    def __reduce__(self) -> tuple[Any, ...]:
        return RuleSource, (self._documents, self._guarded, self._version)

    def __hash__(self) -> int:
        return hash(self._identity)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, RuleSource) and self.__reduce__() == other.__reduce__()


def _version_of(identity: str) -> str:
    import hashlib  # Slow to import, and `redact` does not need it.

    return hashlib.sha256((repr(built_in_documents()) + identity).encode()).hexdigest()[:12]


def _bare(rule: Document) -> Document:
    return {key: value for key, value in rule.items() if not key.endswith("examples")}


@lru_cache(maxsize=8)
def _rule_set(source: RuleSource) -> RuleSet:
    return RuleSet(build_rules(source._documents), guarded=source._guarded)
