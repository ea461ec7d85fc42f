"""The scopes that are open in one channel.

A rule has at most two at a time: the oldest, which a look-alike inside it must not end, and the
newest. That bounds memory, and the work for each character. Scopes open in the order in which
their leads end, and each has read up to there before it counts as open, so chunking cannot matter.
"""

from collections.abc import Iterator

from handoff_filters.engine.candidate import Candidate
from handoff_filters.engine.pacing import checkpoint
from handoff_filters.engine.ruleset import Anchor
from handoff_filters.rules.scopes import SCOPES, Opening, Scope

BEFORE = 256  # Of the text before its anchor, a scope sees this much.


class OpenScopes:
    """Opens scopes at their anchors, feeds them, and turns their spots into candidates."""

    __slots__ = ("_prefixes", "open")

    def __init__(self, prefixes: tuple[str, ...]) -> None:
        self._prefixes = prefixes
        self.open: dict[Scope, int] = {}  # With how far each has read, oldest first.

    def candidates(self, text: str, leads: list[tuple[int, Anchor]]) -> Iterator[Candidate]:
        """Read on to the end of the text, given the anchors whose leads end in it, and where."""
        for place, (rule, origin, end) in sorted(leads, key=lambda it: it[0]):
            checkpoint()
            for scope in [it for it in self.open if it.rule is rule]:
                yield from self._read(scope, text, place)
            for scope in [it for it in self.open if it.rule is rule][1:]:
                del self.open[scope]
            before = text[max(origin - BEFORE, 0) : origin]
            opening = Opening(rule, before, text[origin:end], text[end:place], self._prefixes)
            self.open[SCOPES[rule.scope](opening)] = place
        for scope in list(self.open):
            yield from self._read(scope, text, len(text))

    def _read(self, scope: Scope, text: str, stop: int) -> Iterator[Candidate]:
        for at, check in scope.read(text, self.open[scope], stop):
            yield Candidate(scope.rule, at, at, at, located=True, check=check)
        if scope.is_over:
            del self.open[scope]
        else:
            self.open[scope] = stop

    def shift(self, count: int) -> None:
        self.open = {scope: place - count for scope, place in self.open.items()}
