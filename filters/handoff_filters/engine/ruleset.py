"""The rules that a scanner runs: read from their files, and indexed by their anchors."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property, lru_cache, partial
from typing import Any

from handoff_filters.engine.anchors import AnchorSearch, key_of
from handoff_filters.engine.escapes import may_hold_escape
from handoff_filters.engine.findings import MARKER_OPENING
from handoff_filters.engine.handles import HANDLE_LENGTH, HANDLE_SO_FAR
from handoff_filters.engine.known import rules_for
from handoff_filters.rules.encoded import HEX, encoded_rule, spellings
from handoff_filters.rules.loading import Document, build_rules, built_in_documents
from handoff_filters.rules.rule import (
    DECLARED,
    GUARDED,
    HOLD_LIMIT,
    LEAD_LIMIT,
    LONG_WORD,
    MAX_NAME,
    Rule,
    RuleError,
    compile_pattern,
)
from handoff_filters.text import read_toml

WORD_CHARACTERS = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/_~-"
PRINTABLE = "".join(map(chr, range(0x21, 0x7F)))
# In a text's *outline*, each character of a word is `w`, and any other a space.
_OUTLINE = bytes(b" w"[chr(byte) in WORD_CHARACTERS] for byte in range(256))
_LONG_WORD = re.compile(b" " + b"w" * LONG_WORD)

BUNDLE = "bundle"  # In place of a scope's name.

_MAX_MARKER = len(MARKER_OPENING) + MAX_NAME + 1


class _Trigger:
    """One literal that wakes a rule: an anchor, or an encoded spelling of one."""

    def __init__(self, rule: Rule, anchor: str, literal: str, alignment: int | None) -> None:
        self._source = rule, anchor, alignment
        self.ignore_case = rule.ignore_case if alignment is None else alignment == HEX
        self.literal = literal.lower() if self.ignore_case else literal

    @cached_property
    def rule(self) -> Rule:
        rule, anchor, alignment = self._source
        return rule if alignment is None else encoded_rule(rule, anchor, self.literal, alignment)


def _bundled(rules: Sequence[Rule]) -> Iterator[Rule]:
    """The rules, with one in the place of all the scopes that share an anchor.

    Common words such as "key" may open half a dozen. A bundle rules them all out with one match.
    """
    sharing: dict[str, list[Rule]] = {}
    for rule in rules:
        if rule.scope and rule.ignore_case and rule.lead:
            for anchor in rule.anchors:
                sharing.setdefault(anchor, []).append(rule)
        else:
            yield rule
    anchors_of: dict[tuple[Rule, ...], list[str]] = {}
    for anchor, members in sharing.items():
        anchors_of.setdefault(tuple(members), []).append(anchor)
    for parts, anchors in anchors_of.items():
        lead = "|".join(dict.fromkeys(part.lead for part in parts))
        yield replace(
            parts[0], anchors=tuple(anchors), lead=lead, parts=parts, behind="", scope=BUNDLE
        )


_Screen = Callable[[str, int, int], object]


def _lead_screen(rules: Sequence[Rule]) -> _Screen | None:
    if all(rule.built_in and rule.lead for rule in rules):  # `re` has no timeout.
        with suppress(re.error):  # A look-behind of varying width.
            return re.compile("|".join(dict.fromkeys(it.lead for it in rules)), re.ASCII).match
    return None


def _value_screen(pattern: str) -> _Screen:
    """Matches a part of the pattern too, where the text may go on to complete it."""
    from handoff_filters.rules.patterns import stays_on_its_line

    # Before a line break such a pattern is decided, and `re` is several times faster.
    match = re.compile(pattern, re.ASCII).match if stays_on_its_line(pattern) else None
    compiled = cache(partial(compile_pattern, pattern))

    def screen(text: str, start: int, limit: int) -> object:
        if match and text.find("\n", start, limit) >= 0:
            return match(text, start, limit)
        return compiled().match(text, start, limit, False, True)

    return screen


class RuleSet:
    """Rules, indexed by their anchors. Immutable, and shared by every scanner of a redactor.

    A *screen* is one pattern for all the rules that wake at a place. Where it does not match, none
    of them could fire. Without `native` there are no screens, and the search is in Python.
    """

    def __init__(self, rules: Sequence[Rule], native: bool = True, guarded: str = "") -> None:
        self.rules = tuple(rules)
        self._word_rules = [rule for rule in rules if not rule.anchors]
        names = {*(rule.name for rule in rules), DECLARED, GUARDED}
        self._markers = {f"{MARKER_OPENING}{name}]" for name in names}
        triggers: dict[bytes, list[_Trigger]] = {}
        self.prefixes = tuple(it for rule in rules if rule.encoded for it in rule.anchors)
        parts = (part for rule in rules for part in rule.parts)
        for rule in (*_bundled([*rules, *parts]), *(rules_for(guarded) if guarded else ())):
            for anchor in rule.anchors:
                for literal, alignment in [
                    (anchor, None),
                    *(spellings(anchor) if rule.encoded else ()),
                ]:
                    trigger = _Trigger(rule, anchor, literal, alignment)
                    triggers.setdefault(key_of(literal), []).append(trigger)
        self._triggers = list(triggers.values())
        self.search = AnchorSearch(triggers, native)
        self._native = native
        self._screens: dict[int, _Screen | None] = {}  # By key, once it has been seen.

    def anchors(self, text: str, after: int = 0) -> Iterator[tuple[Rule, int, int]]:
        """The rule, start and end of each anchor that ends past `after`."""
        return self._triggered(text, self.search.find(text, after))

    def wakes_none(self, context: str, text: str) -> bool:
        """A quick test, true only if no rule can fire in a whole text."""
        if not self._native or len(text) > LEAD_LIMIT or may_hold_escape(text):
            return False  # A longer text would often be searched twice.
        text = context + text
        return not (any(self.live_anchors(text, 0, True)) or any(self.live_words(text, 0)))

    def live_anchors(self, text: str, after: int, final: bool) -> Iterator[tuple[Rule, int, int]]:
        """As `anchors`, less many that no lead follows."""
        hits, screens = self.search.find(text, after), self._screens
        settled = len(text) if final else len(text) - LEAD_LIMIT
        if self._native and settled > after:
            for key in {key for key, _ in hits if key not in screens}:
                screens[key] = _lead_screen([it.rule for it in self._triggers[key]])
            hits = [
                (key, end)
                for key, end in hits
                if end > settled
                or not (match := screens[key])
                or match(text, end, end + LEAD_LIMIT)
            ]
        return self._triggered(text, hits)

    def _triggered(self, text: str, hits: list[tuple[int, int]]) -> Iterator[tuple[Rule, int, int]]:
        for key, end in hits:
            for trigger in self._triggers[key]:
                origin = end - len(trigger.literal)
                seen = text[origin:end]
                if (seen.lower() if trigger.ignore_case else seen) == trigger.literal:
                    yield trigger.rule, origin, end

    def long_words(self, text: str, after: int) -> list[int]:
        """The start of each word that grew long past `after`, if any rule tries such words."""
        base = max(after - LONG_WORD + 1, 0)
        if len(text) - base < LONG_WORD or not self._word_rules:
            return []
        outline = (text[base - 1 :] if base else f" {text}").encode("ascii", "replace")
        return [base + word.start() for word in _LONG_WORD.finditer(outline.translate(_OUTLINE))]

    def words(self, text: str) -> Iterator[tuple[Rule, int, int]]:
        """As `anchors`, for the rules without an anchor, at each long word."""
        return ((rule, at, at) for at in self.long_words(text, 0) for rule in self._word_rules)

    def live_words(self, text: str, after: int) -> Iterator[tuple[Rule, int, int]]:
        """As `words`, past `after`, less many that no such rule could match."""
        starts = self.long_words(text, after)
        if starts and (match := self._word_screen):
            starts = [at for at in starts if match(text, at, at + HOLD_LIMIT)]
        return ((rule, at, at) for at in starts for rule in self._word_rules)

    @cached_property
    def _word_screen(self) -> _Screen | None:
        rules = self._word_rules
        if not (self._native and all(rule.built_in and not rule.verbatim for rule in rules)):
            return None
        return _value_screen("|".join(it.lead or f"(?:{it.value})(?:{it.tail})" for it in rules))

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
