"""Hindsight within a whole value: what is found in any of its texts is hidden in all of them.

The rules go over every text first, and learn its values. Then each text is searched for all the
values. The plain way would be to scan it again with them, and that is done wherever one stands
outside the text's findings. Anywhere else, a second scan would only repeat the first.
"""

from bisect import bisect_right
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

from handoff_filters.engine.anchors import native_search
from handoff_filters.engine.channel import Channel
from handoff_filters.engine.escapes import View
from handoff_filters.engine.findings import Finding, Piece
from handoff_filters.engine.known import MIN_LENGTH, KnownValues, Label
from handoff_filters.engine.memory import ClientMemory
from handoff_filters.engine.pacing import checkpoint
from handoff_filters.engine.parts import Text
from handoff_filters.engine.ruleset import RuleSet
from handoff_filters.engine.triage import wakes_none
from handoff_filters.rules.randomness import worth_learning

_HEAD = 10  # No value that is worth learning is shorter.
_MAX_LENGTHS = 64  # Of the values with one head. Each is looked up wherever that head stands.
_WINDOW = 128  # Both kinds of value are sought this far, so that a run of hits stays linear.
_BATCH = 8192  # Characters between two checkpoints.
_MAX_KEPT = 20_000  # Pieces. A text whose findings do not fit is scanned again.
_MAX_QUIET = 20_000  # Different texts whose repeats are recognised.
_STRIDE = 64  # Such repeats between two checkpoints.
_FEW_HEADS = 4  # For more, one native search beats a search for each.
_MAX_HEADS = 4096  # For more, building that search would keep other scans waiting.

_Entry = tuple[Text, str]  # A text and its context.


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

    @property
    def heads(self) -> Collection[str]:
        return {*super().heads, *(head[:MIN_LENGTH] for head in self._lengths)}

    def listed(self) -> list[tuple[str, str]]:
        """Each value with its rule, on which it depends whether a part of it is hidden too."""
        tables = (*self._by_head.values(), self._extra)
        return sorted((value, label.rule) for table in tables for value, label in table.items())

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


class _Learner(KnownValues):
    """Has a channel search for nothing, and passes on what it learns."""

    __slots__ = ("_pupil",)

    def __init__(self, pupil: KnownValues) -> None:
        super().__init__()
        self.allowed, self._pupil = pupil.allowed, pupil

    def learn(self, value: str, label: Label) -> None:
        self._pupil.learn(value, label)


class _ValueSearch:
    """Searches whole texts for the values that are known now."""

    def __init__(self, known: KnownValues) -> None:
        self._known = known
        self.heads = set(known.heads)
        self._native = None
        if _FEW_HEADS < len(self.heads) <= _MAX_HEADS:
            self._native = native_search([head.encode("ascii", "replace") for head in self.heads])

    def spans(self, text: Text) -> Iterator[tuple[int, int]]:
        """Where each value stands in the text, in order of their starts."""
        view, done = View(), 0
        for start in range(0, len(text), _BATCH):
            checkpoint()
            is_last = start + _BATCH >= len(text)
            view.append(text[start : start + _BATCH], is_last)
            done = len(view.text) if is_last else max(len(view.text) - _HEAD, 0)
            for place in self._places(view.text, done):
                checkpoint()
                if hit := self._known.first(view.text, place, place + 1, is_last):
                    if hit[2] is None:
                        done = place
                        break
                    yield view.input_start(place), view.input_end(hit[1])
            if not is_last:
                view.forget(done)

    def _places(self, text: str, stop: int) -> list[int]:
        """Every place before `stop` where a head stands, and perhaps others."""
        if self._native:
            hits = self._native(text.encode("ascii", "replace"))
            return [start for _, start, _ in hits if start < stop]
        if len(self.heads) > _FEW_HEADS:
            return [at for at in range(stop) if text[at : at + MIN_LENGTH] in self.heads]
        places = []
        for head in self.heads:
            place = -1
            while 0 <= (place := text.find(head, place + 1)) < stop:
                places.append(place)
        return sorted(places)


def shows_in(known: KnownValues, text: str) -> bool:
    """Whether a known value stands in the text."""
    return any(_ValueSearch(known).spans(text))


class WholeScan:
    """The scan of one whole value's texts."""

    def __init__(
        self, rules: RuleSet, known: KnownValues, memory: ClientMemory | None = None
    ) -> None:
        self._rules, self._known, self._memory = rules, _AllValues(known), memory
        self._learner = _Learner(self._known)
        self._digests: dict[_Entry, bytes] = {}  # Of the first texts in which no rule fired.
        self._found: dict[int, list[Piece]] = {}  # By the text's number. Empty: scan it again.
        self._room = _MAX_KEPT

    @property
    def sought(self) -> str:
        """Every value that the texts are searched for, as one text to be hashed."""
        return repr(self._known.listed())

    def changes(
        self, texts: Sequence[Text], contexts: Sequence[str], channels: Sequence[str] = ()
    ) -> Iterator[tuple[int, Iterable[list[Piece]]]]:
        """The number of each text with a finding, in order, and its pieces in batches."""
        for number, entry in enumerate(zip(texts, contexts, strict=True)):
            if entry not in self._digests:
                self._apply_rules(number, entry, channels[number] if channels else "")
            elif not number % _STRIDE:
                checkpoint()
        if self._known.initials:
            self._search_values(texts, contexts)
        for number in sorted(self._found):
            text, context = texts[number], contexts[number]
            name = channels[number] if channels else ""
            if pieces := self._found.pop(number):
                yield number, [pieces]
            else:
                yield number, _batches(Channel(name, self._rules, self._known, True, context), text)

    def _apply_rules(self, number: int, entry: _Entry, name: str) -> None:
        checkpoint()
        (text, context), memory = entry, self._memory
        digest = memory.digest(text, context) if memory else b""
        if not memory or memory.recall(digest) is None:
            if not wakes_none(self._rules, context, text) and self._scan(number, entry, name):
                return
            if memory:
                memory.remember(digest)
        if len(self._digests) < _MAX_QUIET:
            self._digests[entry] = digest

    def _scan(self, number: int, entry: _Entry, name: str) -> bool:
        """Whether a rule fires in the text. If so, keep its pieces while there is room."""
        text, context = entry
        channel, pieces = Channel(name, self._rules, self._learner, True, context), list[Piece]()
        for batch in _batches(channel, text):
            if len(pieces) <= self._room:
                pieces += batch
        if channel.has_fired:
            self._found[number] = kept = pieces if len(pieces) <= self._room else []
            self._room -= len(kept)
        return channel.has_fired

    def _search_values(self, texts: Sequence[Text], contexts: Sequence[str]) -> None:
        """Mark for a second scan each text with a known value outside its findings."""
        search, memory, found = _ValueSearch(self._known), self._memory, self._found
        # A remembered text's note names the values of which it is known to hold none.
        note = memory.digest(self.sought) if memory else b""
        free: set[Text] = set()
        for number, text in enumerate(texts):
            if not number % _STRIDE:
                checkpoint()
            if len(text) < MIN_LENGTH or text in free or found.get(number) == []:
                continue
            digest = self._digests.get((text, contexts[number]))
            is_noted = memory and digest and memory.recall(digest) == note
            if not (is_noted or _covers(found.get(number, []), search.spans(text))):
                found[number] = []
            elif digest is not None:
                free.add(text)
                if memory and not is_noted:
                    memory.remember(digest, note)


def _covers(pieces: list[Piece], spans: Iterable[tuple[int, int]]) -> bool:
    """Whether each span lies within one of the findings."""
    if not pieces:
        return not any(spans)
    findings = [piece for piece in pieces if isinstance(piece, Finding)]
    starts = [finding.start for finding in findings]
    return all(
        (count := bisect_right(starts, start)) and end <= findings[count - 1].end
        for start, end in spans
    )


def _batches(channel: Channel, text: Text) -> Iterator[list[Piece]]:
    unfinished = list[Piece]()
    for start in range(0, len(text) or 1, _BATCH):
        checkpoint()
        is_last = start + _BATCH >= len(text)
        batch = unfinished + channel.feed(text[start : start + _BATCH], is_last)
        # A finding comes before its value has ended, and a gate may need all of the value.
        unfinished = [] if is_last or not batch else [batch.pop()]
        yield batch
