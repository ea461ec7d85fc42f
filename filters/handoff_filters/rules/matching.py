"""Match a pattern against a window of text that may be yet to end.

The `regex` library does that by itself, and has the timeout that an operator's pattern needs. But
`re` is several times faster, so a built-in pattern is rewritten for it: in the *partial* pattern,
the end of the window can stand for each step.
"""

import re
from collections.abc import Callable, Iterator
from functools import cached_property, lru_cache
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import regex

# Python has no public parser for regular expressions. This one is what `re` itself runs on.
parser: Any = import_module("re._parser")
_compiler: Any = import_module("re._compiler")

# CPU seconds for one match of an operator's pattern. Loading refuses slow patterns; should one
# slip through, its stream fails instead of the process.
TIMEOUT = 0.5

Match = Callable[[str, int, int], Any]  # Takes a text, and a window's start and end.

_FLAGS = re.ASCII.value  # The compiler tests them at each step, and an enum is slow at that.
_END = (parser.AT, parser.AT_END_STRING)
_CHARACTERS = (parser.LITERAL, parser.NOT_LITERAL, parser.IN, parser.ANY)
_REPEATS = (parser.MAX_REPEAT, parser.MIN_REPEAT, parser.POSSESSIVE_REPEAT)
_LOOKS = (parser.ASSERT, parser.ASSERT_NOT)


def compile_pattern(pattern: str) -> "regex.Pattern[str]":
    import regex  # Slow to import, and clean text may never need it.

    # With Unicode classes, a token that touches Japanese text would have no boundary.
    return regex.compile(pattern, regex.ASCII)


class Pattern:
    """A pattern, and the questions to ask of a window. Each is compiled when first asked."""

    def __init__(self, source: str, built_in: bool) -> None:
        self._source, self._built_in = source, built_in

    @cached_property
    def match(self) -> Match:
        """Its match at the window's start."""
        return _compile(self._tree) if self._suits_re else self._in_regex("match", False)

    @cached_property
    def match_backwards(self) -> Match:
        """Its match up to the window's end."""
        return Pattern(f"(?r)(?:{self._source})", self._built_in)._in_regex("match", False)

    @cached_property
    def may_grow(self) -> Match:
        """Whether a path through it reaches the window's end, so that more text may matter."""
        if not self._suits_re:
            return self._in_regex("fullmatch", True)
        return _compile(_sequence(self._tree, [*_partial(self._tree, exact=True), _END]))

    @cached_property
    def may_match(self) -> Match:
        """False only if it does not match, and will not whatever follows the window."""
        if not self._built_in:
            return self._in_regex("match", True)
        return _compile(_sequence(self._tree, _partial(self._tree, exact=False)))

    @property
    def _tree(self) -> Any:
        return _parse(self._source)

    @cached_property
    def _suits_re(self) -> bool:
        return self._built_in and not any(map(_varies_behind, descend(self._tree)))

    def _in_regex(self, method: str, partial: bool) -> Match:
        run = getattr(compile_pattern(self._source), method)

        def match(text: str, start: int, end: int) -> Any:
            # The fourth argument keeps the GIL, which a busy thread takes far longer to give back.
            return run(text, start, end, False, partial, None if self._built_in else TIMEOUT)

        return match


@lru_cache(maxsize=1024)
def shared_pattern(source: str, built_in: bool) -> Pattern:
    """Many rules have a pattern in common, and a large one takes 30 ms to compile."""
    return Pattern(source, built_in)


@lru_cache(maxsize=16)  # A tree is large, and is asked for a few times in a row.
def _parse(source: str) -> Any:
    return _with_atomic_groups(parser.parse(source, _FLAGS))


def children(node: Any) -> list[Any]:
    kind, argument = node
    if kind is parser.BRANCH:
        return list(argument[1])
    if kind is parser.SUBPATTERN or kind in _REPEATS or kind in _LOOKS:
        return [argument[-1]]
    return [argument] if kind is parser.ATOMIC_GROUP else []


def descend(tree: Any) -> Iterator[Any]:
    for node in tree:
        yield node
        for child in children(node):
            yield from descend(child)


def _is_one_character(tree: Any) -> bool:
    return len(tree) == 1 and tree[0][0] in _CHARACTERS


def _with_atomic_groups(tree: Any) -> Any:
    """Write `(...)++` as `(?>(...)+)`. Before Python 3.11.5, `re` gets the first wrong."""
    for at, (kind, argument) in enumerate(tree):
        for child in children(tree[at]):
            _with_atomic_groups(child)
        if kind is parser.POSSESSIVE_REPEAT and not _is_one_character(argument[2]):
            tree[at] = parser.ATOMIC_GROUP, _sequence(tree, [(parser.MAX_REPEAT, argument)])
    return tree


def _looks_ahead(node: Any) -> bool:
    kind, argument = node
    return kind is parser.AT or (kind in _LOOKS and argument[0] > 0)


def _varies_behind(node: Any) -> bool:
    """Whether this looks behind by a varying width, which `re` cannot."""
    kind, argument = node
    return kind in _LOOKS and argument[0] < 0 and len(set(argument[1].getwidth())) > 1


def _compile(tree: Any) -> Match:
    match: Match = _compiler.compile(tree, _FLAGS).match
    return match


def _sequence(tree: Any, nodes: Any) -> Any:
    return parser.SubPattern(tree.state, list(nodes))


def _partial(tree: Any, exact: bool) -> Iterator[Any]:
    """The partial pattern's steps. Unless `exact`, it skips what `re` lacks, and matches more."""

    def inside(body: Any) -> Any:
        return _sequence(tree, _partial(body, exact))

    def either(*options: Any) -> Any:
        return parser.BRANCH, (None, [_sequence(tree, option) for option in options])

    for node in tree:
        kind, argument = node
        if kind is parser.BRANCH:
            # `re` skips an option by its first character, as long as that stands bare.
            options = [
                [it[0], *inside(it[1:])] if it and it[0][0] in _CHARACTERS else inside(it)
                for it in argument[1]
            ]
            yield either(*options, [_END])
        elif kind is parser.SUBPATTERN:
            yield kind, (None, *argument[1:3], inside(argument[3]))
        elif kind is parser.ATOMIC_GROUP:
            # A group that may have taken more than the pattern's would must give it back.
            yield from [(kind, inside(argument))] if exact else inside(argument)
        elif kind in _REPEATS:
            least, most, body = argument
            if not _is_one_character(body):
                yield kind, (least, most, inside(body))
            elif least:
                too_few = [(parser.POSSESSIVE_REPEAT, (0, least, body))] * (least > 1)
                yield either([node], [*too_few, _END])
            else:
                yield node
        elif any(map(_varies_behind, descend([node]))):
            continue
        elif kind in _LOOKS and _looks_ahead(node):
            undecided = [*inside(argument[1]), _END]
            if not any(map(_looks_ahead, descend(argument[1]))):
                undecided.insert(0, (parser.ASSERT_NOT, argument))  # Its match would be final.
            yield either(undecided, [node]) if exact else either([node], undecided)
        else:
            yield either([node], [_END])
