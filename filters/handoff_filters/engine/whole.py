"""Hindsight within a whole value: what is found in any of its texts is hidden in all of them.

Every text is scanned once before any is handed out. Only those that came before a new value was
learned, and may hold it, are scanned again. So no text is scanned more than twice.
"""

from collections.abc import Iterable, Iterator
from typing import Any

from handoff_filters.engine.channel import Channel
from handoff_filters.engine.escapes import resolve
from handoff_filters.engine.findings import Piece, Scanned
from handoff_filters.engine.known import MAX_LEARNED_LENGTH, KnownValues, Label
from handoff_filters.engine.pacing import checkpoint
from handoff_filters.engine.ruleset import RuleSet
from handoff_filters.rules.randomness import worth_learning

_HEAD = 10  # No value that is worth learning is shorter.
_MAX_LENGTHS = 64  # Of the values with one head. Each is looked up wherever that head stands.
_WINDOW = 128  # Both kinds of value are sought this far, so that a run of hits stays linear.
_BATCH = 8192  # Characters. A longer text is not searched for known values, but scanned again.


class _AllValues(KnownValues):
    """A scanner's known values and, for as long as one value is scanned, all that do not fit."""

    __slots__ = ("_extra", "_lengths", "_longest", "_scanners", "_shared")

    def __init__(self, known: KnownValues) -> None:
        for name in KnownValues.__slots__:
            setattr(self, name, getattr(known, name))
        self._scanners = known
        self._extra: dict[str, Label] = {}
        self._lengths: dict[str, tuple[int, ...]] = {}  # By head, the longest first.
        self._longest = 0
        self._shared: dict[Any, Any] = {}

    def learn(self, value: str, label: Label) -> None:
        if value in self._extra or value in self._scanners:
            return
        self._scanners.learn(value, label)
        if value not in self._scanners:
            lengths = {len(value), *self._lengths.get(value[:_HEAD], ())}
            if len(lengths) > _MAX_LENGTHS or not worth_learning(value):
                return
            # There may be a hundred thousand, so they share what they can.
            if label.known_as == value:
                label = label._replace(known_as="")
            ordered = tuple(sorted(lengths, reverse=True))
            self._extra[value] = self._shared.setdefault(label, label)
            self._lengths[value[:_HEAD]] = self._shared.setdefault(ordered, ordered)
            self._longest = max(self._longest, len(value))
        self.learned += 1

    def first(
        self, text: str, start: int, stop: int, final: bool
    ) -> tuple[int, int, Label | None] | None:
        if not self._extra:
            return super().first(text, start, stop, final)
        for begin in range(start, stop, _WINDOW):
            end = min(begin + _WINDOW, stop)
            hits = (
                super().first(text, begin, end, final),
                self._first_extra(text, begin, end, final),
            )
            if any(hits):
                return min(filter(None, hits), key=lambda hit: (hit[0], -hit[1], bool(hit[2])))
        return None

    def _first_extra(
        self, text: str, start: int, stop: int, final: bool
    ) -> tuple[int, int, Label | None] | None:
        heads, undecided = self._lengths, stop if final else len(text) - self._longest
        for place in range(start, min(stop, undecided)):
            if text[place : place + _HEAD] in heads:
                for length in heads[text[place : place + _HEAD]]:
                    if label := self._extra.get(value := text[place : place + length]):
                        label = label._replace(known_as=label.known_as or value)
                        return place, place + len(value), label
        return (max(start, undecided), len(text), None) if undecided < stop else None


def shows_in(known: KnownValues, text: str) -> bool:
    """Whether a known value may stand in the text."""
    for start in range(0, len(text), _BATCH):
        checkpoint()
        part = resolve(text[start : start + _BATCH + MAX_LEARNED_LENGTH])
        if known.first(part, 0, len(part), True):
            return True
    return False


class WholeScan:
    """Give `first` every text of a value, and then `final` the same texts in the same order."""

    __slots__ = ("_count", "_found", "_given", "_known", "_rules", "_stale", "has_findings")

    def __init__(self, rules: RuleSet, known: KnownValues) -> None:
        self.has_findings = False
        self._rules, self._known = rules, _AllValues(known)
        self._found: dict[int, list[Piece]] = {}  # By the text's number. Empty: scan it again.
        self._count = self._given = 0
        self._stale = 0  # The texts up to this number were scanned without some known value.

    def first(self, text: str, context: str = "", channel: str = "") -> list[Piece]:
        """The text's pieces as far as is known now; for a long text, perhaps only the last."""
        self._count += 1
        learned, pieces = self._known.learned, list[Piece]()
        for batch in self._scan(text, context, channel):
            if self._known.learned > learned:
                self._stale, pieces = self._count, batch
            else:
                pieces += batch
        if self._stale == self._count or not all(isinstance(piece, str) for piece in pieces):
            self.has_findings = True
            self._found[self._count] = [] if self._stale == self._count else pieces
        return pieces

    def final(self, text: str, context: str = "", channel: str = "") -> Iterable[list[Piece]]:
        """The text's pieces, in batches, so that a long text's findings need not all be kept."""
        checkpoint()
        self._given += 1
        pieces = self._found.pop(self._given, None)
        if self._given <= self._stale and (pieces is not None or self._may_hold_a_value(text)):
            return self._scan(text, context, channel)
        return [pieces or [Scanned(text)]]

    def _may_hold_a_value(self, text: str) -> bool:
        return len(text) > _BATCH or shows_in(self._known, text)

    def _scan(self, text: str, context: str, name: str) -> Iterator[list[Piece]]:
        channel, unfinished = Channel(name, self._rules, self._known, True, context), list[Piece]()
        for start in range(0, len(text) or 1, _BATCH):
            checkpoint()
            is_last = start + _BATCH >= len(text)
            batch = unfinished + channel.feed(text[start : start + _BATCH], is_last)
            # A finding comes before its value has ended, and a gate may need all of the value.
            unfinished = [] if is_last or not batch else [batch.pop()]
            yield batch
