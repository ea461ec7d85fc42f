"""Read the structure of an operator's pattern, and refuse one that cannot be streamed safely."""

import re
import warnings
from typing import Any

from handoff_filters.rules.matching import children, compile_pattern, descend, parser
from handoff_filters.rules.rule import HOLD_LIMIT, RuleError

Node = tuple[str, Any]

REPEATS = ("MAX_REPEAT", "MIN_REPEAT", "POSSESSIVE_REPEAT")
UNBOUNDED: int = parser.MAXREPEAT
CATEGORIES = {
    "CATEGORY_DIGIT": r"\d",
    "CATEGORY_NOT_DIGIT": r"\D",
    "CATEGORY_SPACE": r"\s",
    "CATEGORY_NOT_SPACE": r"\S",
    "CATEGORY_WORD": r"\w",
    "CATEGORY_NOT_WORD": r"\W",
}
_MAX_WAYS = 5_000  # In which a pattern may try to read one text: milliseconds of backtracking.
_EVERYTHING = frozenset(range(129))  # ASCII, and 128 for all the rest.


def parse(pattern: str) -> Any:
    """The pattern's syntax tree. Raises RuleError if it is not in the syntax of Python's `re`."""
    try:
        with warnings.catch_warnings(action="error"):
            return parser.parse(pattern)
    except (re.error, Warning, OverflowError, RecursionError) as error:
        raise RuleError(f"is not a valid regular expression: {error}") from None


def nodes(tree: Any) -> list[Node]:
    return [(str(kind), argument) for kind, argument in tree]


def _characters(kind: str, argument: Any) -> frozenset[int]:
    """What one character of the pattern can be, in either case."""
    if kind == "LITERAL":
        return _characters("RANGE", (argument, argument))
    if kind == "RANGE":
        codes = range(min(argument[0], 128), min(argument[1], 128) + 1)
        return frozenset([*codes, *(ord(chr(code).swapcase()) for code in codes)])
    if kind == "CATEGORY":
        category = re.compile(CATEGORIES[str(argument)], re.ASCII)
        return frozenset(code for code in _EVERYTHING if category.match(chr(code)))
    if kind == "IN":
        items = nodes(argument)
        listed = frozenset().union(*(_characters(*it) for it in items if it[0] != "NEGATE"))
        if items[0][0] != "NEGATE":
            return listed
        return _EVERYTHING - {code for code in listed if code < 128 and not chr(code).isalpha()}
    return _EVERYTHING - {argument} if kind == "NOT_LITERAL" and argument < 128 else _EVERYTHING


def _ways(tree: Any, following: frozenset[int]) -> tuple[float, frozenset[int]]:
    """A bound on the ways to read one text, and the characters that the reading can start with.

    A choice counts only if the next character does not settle it.
    """
    total = 1.0
    for node in reversed(tree):
        kind, argument = str(node[0]), node[1]
        if kind in ("AT", "ASSERT", "ASSERT_NOT"):
            total *= _ways(argument[-1], frozenset())[0] if kind != "AT" else 1
        elif kind in REPEATS:
            least, most, body = argument[0], min(argument[1], HOLD_LIMIT), argument[2]
            first = _ways(body, frozenset())[1]
            inner = _ways(body, following | first if most > 1 else following)[0]
            total *= inner ** min(most, 16) if inner <= _MAX_WAYS else inner
            if body.getwidth()[0] == 0 and most > 1:
                total *= _MAX_WAYS + 1
            if first & following and kind != "POSSESSIVE_REPEAT":
                total *= max(most - least, 0) + 1
            following = first | following if least == 0 or not body.getwidth()[0] else first
        elif options := [_ways(child, following) for child in children(node)]:
            following = frozenset().union(*(first for _, first in options))
            total *= max(
                (sum(ways for ways, first in options if code in first) for code in following),
                default=max(ways for ways, _ in options),
            )
        else:
            following = _characters(kind, argument)
    return total, following


def check_pattern(pattern: str, may_be_empty: bool = True, sees_end: bool = False) -> None:
    """Raise RuleError, with the reason, unless the pattern is safe to run on a stream."""
    tree = parse(pattern)
    if tree.state.flags & ~re.UNICODE:
        raise RuleError("sets a flag for the whole pattern; write (?i:...) instead")
    if tree.state.groupdict:
        raise RuleError("has a named group; write (?:...) instead")
    for kind, argument in nodes(descend(tree)):
        if kind.startswith("GROUPREF"):
            raise RuleError("has a back-reference, whose cost has no bound")
        if sees_end:
            continue
        if kind == "AT" and "BOUNDARY" not in str(argument):
            raise RuleError("has ^ or $, but a stream has no known start or end")
        if kind.startswith("ASSERT") and argument[1].getwidth()[1] > (1 if argument[0] > 0 else 64):
            if argument[0] > 0:
                raise RuleError("looks ahead by more than one character; use `tail` for that")
            raise RuleError("looks behind by more than 64 characters")
    if not may_be_empty and tree.getwidth()[0] == 0:
        raise RuleError("can match empty text")
    if _ways(tree, frozenset())[0] > _MAX_WAYS:
        raise RuleError(
            "can backtrack too much: bound its repeats, or keep neighbouring ones from overlapping"
        )
    try:
        compile_pattern(pattern)
    except Exception as error:  # `regex` raises several kinds for a bad pattern.
        raise RuleError(f"is not a valid regular expression: {error}") from None
