"""The scopes that are open in one channel.

A rule has at most two at a time: the oldest, which a look-alike inside it must not end, and the
newest. That bounds memory, and the work for each character. Scopes open in the order in which
their leads end, and each has read up to there before it counts as open, so chunking cannot matter.
"""

from collections.abc import Iterator
from typing import NamedTuple

from handoff_filters.engine.candidate import Candidate
from handoff_filters.engine.pacing import checkpoint
from handoff_filters.engine.ruleset import BUNDLE
from handoff_filters.rules.rule import Rule, Wait
from handoff_filters.rules.scopes import SCOPES, Opening, Scope

_BEFORE = 256  # Of the text before its anchor, a scope sees this much.

_NewAnchors = list[tuple[Rule, int, int]]  # The rule, start and end of each.


class _Anchor(NamedTuple):
    """An anchor whose lead is yet to end."""

    rule: Rule
    before: str
    origin: int
    end: int


class OpenScopes:
    """Opens scopes at their anchors, feeds them, and turns their spots into candidates."""

    __slots__ = ("_prefixes", "open", "waiting")

    def __init__(self, prefixes: tuple[str, ...]) -> None:
        self._prefixes = prefixes
        self.waiting: list[_Anchor] = []
        self.open: dict[Scope, int] = {}  # With how far each has read, oldest first.

    def stay_shut(self, text: str) -> bool:
        """Whether no scope opens in the text. If so, anchors that can open none are dropped."""
        waiting = []
        for place, anchor in self._leads(text, []):
            if place is Wait.MORE:
                waiting.append(anchor)
            elif place is not None:
                return False
        self.waiting = waiting
        return True

    def candidates(self, text: str, anchors: _NewAnchors) -> Iterator[Candidate]:
        """Read on to the end of the text, given the anchors that are new in it."""
        places = list(self._leads(text, anchors))
        self.waiting = [it for place, it in places if place is Wait.MORE]
        opened = [(place, it) for place, it in places if isinstance(place, int)]
        for place, (rule, before, origin, end) in sorted(opened, key=lambda it: it[0]):
            for scope in [it for it in self.open if it.rule is rule]:
                yield from self._read(scope, text, place)
            for scope in [it for it in self.open if it.rule is rule][1:]:
                del self.open[scope]
            opening = Opening(rule, before, text[origin:end], text[end:place], self._prefixes)
            self.open[SCOPES[rule.scope](opening)] = place
        for scope in list(self.open):
            yield from self._read(scope, text, len(text))

    def _leads(
        self, text: str, anchors: _NewAnchors
    ) -> Iterator[tuple[int | Wait | None, _Anchor]]:
        """Where each anchor's scope opens. A bundle whose lead has ended gives way to its rules."""
        leads = [(it.rule.opens(text, it.end), it) for it in self.waiting]
        for rule, origin, end in anchors:
            checkpoint()
            if (place := rule.opens(text, end)) is not None and rule.admits(text, origin):
                before = text[max(origin - _BEFORE, 0) : origin]
                leads.append((place, _Anchor(rule, before, origin, end)))
        for place, anchor in leads:
            if anchor.rule.scope != BUNDLE or not isinstance(place, int):
                yield place, anchor
                continue
            for rule in anchor.rule.parts:
                place = rule.opens(text, anchor.end)
                if place is not None and rule.admits(text, anchor.origin):
                    yield place, anchor._replace(rule=rule)

    def _read(self, scope: Scope, text: str, stop: int) -> Iterator[Candidate]:
        for at, check in scope.read(text, self.open[scope], stop):
            yield Candidate(scope.rule, at, at, at, located=True, check=check)
        if scope.is_over:
            del self.open[scope]
        else:
            self.open[scope] = stop

    def shift(self, count: int) -> None:
        self.open = {scope: place - count for scope, place in self.open.items()}
        self.waiting = [
            it._replace(origin=it.origin - count, end=it.end - count) for it in self.waiting
        ]
