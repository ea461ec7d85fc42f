"""Check an operator's rule file, so that a rule which cannot be applied stops start-up."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from difflib import get_close_matches
from typing import Any

from handoff_filters.rules.checks import CHECKS
from handoff_filters.rules.loading import ALPHABETS, PATTERN_KEYS, Document, patterns_of
from handoff_filters.rules.patterns import check_pattern, parse
from handoff_filters.rules.rule import (
    DECLARED,
    GUARDED,
    HOLD_LIMIT,
    LEAD_LIMIT,
    LONG_WORD,
    MAX_ANCHOR,
    MAX_NAME,
    OPENERS,
    RuleError,
)

MIN_ANCHOR = 3

_STRINGS, _TABLES, _NUMBER = "a list of strings", "a list of tables", "a number"
_STRING, _TABLE, _BOOLEAN, _INTEGER = "a string", "a table", "true or false", "a whole number"
_FILE_KEYS = {
    "rules": _TABLE,
    "fragments": _TABLE,
    "allowlists": _TABLES,
    "enable": _STRINGS,
    "disable": _STRINGS,
}
_RULE_KEYS = {
    **dict.fromkeys(("kind", "confidence", "alphabet", "joiners", "check", *PATTERN_KEYS), _STRING),
    **dict.fromkeys(("anchors", "examples", "counter_examples"), _STRINGS),
    **dict.fromkeys(("ignore_case", "word_start", "general", "encoded", "opt_in"), _BOOLEAN),
    **dict.fromkeys(("length", "cut_off"), _INTEGER),
    "entropy": _NUMBER,
}
_ALLOWLIST_KEYS = {
    "description": _STRING,
    **dict.fromkeys(("rules", "values", "contains", "patterns"), _STRINGS),
}


@contextmanager
def _within(place: str) -> Iterator[None]:
    try:
        yield
    except RuleError as error:
        raise RuleError(f"{place} {error}") from None


def _has_type(value: Any, expected: str) -> bool:
    if expected in (_STRINGS, _TABLES):
        item = _STRING if expected == _STRINGS else _TABLE
        return isinstance(value, list) and all(_has_type(it, item) for it in value)
    types = {_STRING: (str,), _TABLE: (dict,), _BOOLEAN: (bool,), _INTEGER: (int,)}
    return type(value) in types.get(expected, (int, float))


def _check_choice(what: str, name: str, choices: Collection[str]) -> None:
    if name not in choices:
        close = get_close_matches(name, choices, n=1)
        hint = f"; use one of {', '.join(choices)}" if len(choices) <= 12 else ""
        raise RuleError(
            f"unknown {what} {name!r}" + (f"; did you mean {close[0]!r}?" if close else hint)
        )


def _check_table(table: Any, keys: Mapping[str, str]) -> None:
    if not isinstance(table, dict):
        raise RuleError("must be a table")
    for key, value in table.items():
        _check_choice("key", key, keys)
        if not _has_type(value, keys[key]):
            raise RuleError(f"`{key}` must be {keys[key]}")


def check_rule(entry: Document, fragments: Mapping[str, str]) -> None:
    """Raise RuleError, with the reason, unless this one rule can be streamed."""
    _check_table(entry, _RULE_KEYS)
    _check_choice("confidence", entry.get("confidence", "high"), ("high", "low"))
    _check_choice("check", entry.get("check", "token"), CHECKS)
    _check_choice("alphabet", entry.get("alphabet", "hex"), ALPHABETS)
    if ("value" in entry) == ("length" in entry) or ("length" in entry and "alphabet" not in entry):
        raise RuleError("needs either `value`, or `alphabet` and `length`")
    for key in ("length", "cut_off"):
        if not 1 <= entry.get(key, 1) < HOLD_LIMIT:
            raise RuleError(f"`{key}` must be from 1 to {HOLD_LIMIT - 1}")
    for anchor in entry.get("anchors", ()):
        if len(anchor.encode()) < MIN_ANCHOR or len(anchor) > MAX_ANCHOR:
            raise RuleError(f"an anchor must have {MIN_ANCHOR} to {MAX_ANCHOR} characters")
        if not set(anchor).isdisjoint(OPENERS):
            raise RuleError("an anchor is plain text, with no backslash, % or invisible character")
    try:
        patterns = patterns_of(entry, fragments)
    except KeyError as error:
        raise RuleError(f"unknown fragment {error}") from None
    except RecursionError:
        raise RuleError("a fragment includes itself") from None
    for key, pattern in patterns.items():
        with _within(f"`{key}`"):
            check_pattern(pattern, key not in ("value", "more"), sees_end=key == "stop")
    with _within("`value` with `tail`"):
        check_pattern(f"(?:{patterns['value']})(?:{patterns.get('tail', '')})")
    if parse(patterns.get("lead", "")).getwidth()[0] > LEAD_LIMIT:
        raise RuleError(f"`lead` is longer than {LEAD_LIMIT} characters")
    if not entry.get("anchors") and parse(patterns["value"]).getwidth()[0] < LONG_WORD:
        raise RuleError(f"needs `anchors`, or a value of at least {LONG_WORD} characters")


def validate(document: Document, earlier: Sequence[Document]) -> None:
    """Raise RuleError unless `document` is a sound addition to the `earlier` rule files."""
    if isinstance(document.get("rules"), list):
        raise RuleError("write each rule as [rules.NAME]; `rules import` converts a gitleaks file")
    _check_table(document, _FILE_KEYS)
    fragments = document.get("fragments", {})
    _check_table(fragments, dict.fromkeys(fragments, _STRING))
    names = {name for other in earlier for name in other.get("rules", ())}
    for name, entry in document.get("rules", {}).items():
        with _within(f"rule {name!r}:"):
            if not re.fullmatch(rf"[A-Za-z0-9][A-Za-z0-9_.-]{{,{MAX_NAME - 1}}}", name):
                raise RuleError(f"a name is 1 to {MAX_NAME} letters, digits, '-', '_' or '.'")
            if name in names or name in (DECLARED, GUARDED):
                raise RuleError("that name is taken")
            check_rule(entry, fragments)
        names.add(name)
    for name in (*document.get("enable", ()), *document.get("disable", ())):
        _check_choice("rule", name, names)
    for number, allowlist in enumerate(document.get("allowlists", ()), 1):
        with _within(f"allowlist {number}:"):
            _check_table(allowlist, _ALLOWLIST_KEYS)
            for name in allowlist.get("rules", ()):
                _check_choice("rule", name, names)
            if "" in allowlist.get("contains", ()):
                raise RuleError("an empty string in `contains` would allow everything")
            for pattern in allowlist.get("patterns", ()):
                with _within("a pattern"):
                    check_pattern(pattern, may_be_empty=False, sees_end=True)
