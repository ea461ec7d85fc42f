"""Screens: patterns for `re` that rule text out before the slower, exact steps see it.

A screen matches wherever its pattern does, and wherever the text ends inside a possible match. It
may match elsewhere too. So where it does not match, the pattern never will, whatever follows.

`regex` has such partial matching built in, but takes several times as long. `re` has no timeout,
so only built-in patterns get a screen.
"""

import re
from collections.abc import Callable, Iterator
from importlib import import_module
from typing import Any

# Python has no public parser for regular expressions. This one is what `re` itself runs on.
parser: Any = import_module("re._parser")
_compiler: Any = import_module("re._compiler")

Screen = Callable[[str, int, int], object]  # Takes a text, and a window's start and end.

_END = (parser.AT, parser.AT_END_STRING)
_CHARACTERS = (parser.LITERAL, parser.NOT_LITERAL, parser.IN, parser.ANY)
_REPEATS = (parser.MAX_REPEAT, parser.MIN_REPEAT, parser.POSSESSIVE_REPEAT)
_LOOKS = (parser.ASSERT, parser.ASSERT_NOT)


def build_screen(pattern: str) -> Screen:
    screen: Screen = _compiler.compile(_partial(parser.parse(pattern, re.ASCII)), re.ASCII).match
    return screen


def _partial(tree: Any) -> Any:
    """A sequence in which the end of the text can stand for each step."""
    return parser.SubPattern(tree.state, [*_steps(tree)])


def _steps(tree: Any) -> Iterator[Any]:
    def either(*options: Any) -> Any:
        return parser.BRANCH, (None, [parser.SubPattern(tree.state, [*it]) for it in options])

    for node in tree:
        kind, argument = node
        if kind is parser.BRANCH:
            # `re` skips an option by its first character, as long as that stands bare.
            options = [
                [it[0], *_steps(it[1:])] if it and it[0][0] in _CHARACTERS else _steps(it)
                for it in argument[1]
            ]
            yield either(*options, [_END])
        elif kind is parser.SUBPATTERN:
            yield kind, (None, *argument[1:3], _partial(argument[3]))
        elif kind is parser.ATOMIC_GROUP:
            yield from _steps(argument)
        elif kind in _REPEATS:
            least, most, body = argument
            if len(body) > 1 or body[0][0] not in _CHARACTERS:
                # It must give back what it took, which may be more than the pattern's would.
                yield parser.MAX_REPEAT, (least, most, _partial(body))
            elif least:
                yield either([node], [(parser.POSSESSIVE_REPEAT, (0, least, body)), _END])
            else:
                yield node
        elif kind in _LOOKS and argument[0] > 0:
            yield either([node], [*_steps(argument[1]), _END])
        elif kind not in _LOOKS or len(set(argument[1].getwidth())) == 1:
            yield either([node], [_END])  # `re` looks behind by a fixed width only.
