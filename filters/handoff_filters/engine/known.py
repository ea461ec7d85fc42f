"""Values that are redacted wherever they appear: declared, guarded, or found earlier."""

import json
from collections.abc import Callable, Collection, Container, Iterable, Iterator
from functools import partial
from itertools import pairwise
from typing import NamedTuple

from handoff_filters.engine.escapes import resolve
from handoff_filters.engine.hidden import HiddenValue
from handoff_filters.rules.encoded import HEX, spellings
from handoff_filters.rules.randomness import worth_learning
from handoff_filters.rules.rule import DECLARED, GUARDED, Confidence, Rule, Value

MIN_LENGTH = 6  # Anything shorter turns up in ordinary text.
MAX_LEARNED_LENGTH = 4096
_MAX_LEARNED = 1024  # Values per scanner. Later ones are still redacted where a rule finds them.
_MAX_PER_HEAD = 64  # Each place where a head stands is compared with all of its values.
_FEW_HEADS = 32  # Each hit searches for every head again.
_MIN_CUT_OFF = 8
_UNRESERVED = frozenset(b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-._~")


class Label(NamedTuple):
    """What a finding of a value will be reported as."""

    rule: str
    confidence: Confidence
    # As in `HiddenValue`.
    prefix: str = ""
    known_as: str = ""
    decode: Callable[[str], str] | None = None

    def __repr__(self) -> str:
        return f"Label({self.rule!r})"


def _forms(value: str) -> Iterator[str]:
    """A value as it stands, escaped for JSON or a URL, and encoded."""
    escaped = json.dumps(value)[1:-1]
    data = value.encode("utf-8", "surrogatepass")
    percent = "".join(chr(byte) if byte in _UNRESERVED else f"%{byte:02X}" for byte in data)
    yield from (value, escaped, json.dumps(escaped)[1:-1], percent, percent.replace("%20", "+"))
    yield json.dumps(value, ensure_ascii=False)[1:-1]
    for spelling, alignment in spellings(value):
        yield spelling
        if alignment == HEX:
            yield spelling.upper()


def rules_for(value: str) -> Iterator[Rule]:
    """Rules that hide a long value at no cost to clean text, unlike a known value.

    Each spelling's first few characters are its anchor, and so are public. What follows is held
    whatever it is, and hidden only if all of it is right, so no guess at a part is confirmed.
    """
    for form in dict.fromkeys(map(resolve, _forms(value))):
        public = min(MIN_LENGTH, len(form) // 4)
        rest = form[public:]
        pattern = f"[{' ' if ' ' in rest else '!'}-~]{{{len(rest)}}}"
        yield Rule(GUARDED, GUARDED, "high", -1, (form[:public],), pattern, partial(_equals, rest))


def _equals(expected: str, value: Value) -> Confidence | None:
    return "high" if value.text == expected else None


class KnownValues:
    """One scanner's known values, shared by its channels."""

    __slots__ = (
        "_by_head",
        "_openings",
        "_pairs",
        "allowed",
        "holds_values",
        "initials",
        "learned",
        "word_hold",
    )

    def __init__(self) -> None:
        self.initials: set[str] = set()  # Empty as long as nothing is known.
        self.learned = 0
        self.allowed: Container[HiddenValue] = ()  # False findings, which pass as text.
        self.holds_values = False  # Whether a finding waits for the end of its value.
        self.word_hold = 0  # With guarded values: how much of an unfinished word is held.
        self._by_head: dict[str, dict[str, Label]] = {}  # By their first MIN_LENGTH characters.
        self._openings: set[str] = set()  # Every prefix of a head.
        self._pairs: set[tuple[str, str]] = set()  # The first two characters of each.

    def copy(self) -> "KnownValues":
        twin = KnownValues()
        twin.learned, twin.word_hold = self.learned, self.word_hold
        twin.allowed, twin.holds_values = self.allowed, self.holds_values
        twin.initials |= self.initials
        twin._openings |= self._openings
        twin._pairs |= self._pairs
        twin._by_head = {head: dict(values) for head, values in self._by_head.items()}
        return twin

    def __contains__(self, value: str) -> bool:
        return value in self._by_head.get(value[:MIN_LENGTH], ())

    def update(self, other: "KnownValues") -> None:
        """Add the values that `other` knows."""
        self.learned = max(self.learned, other.learned)
        for values in other._by_head.values():
            for value, label in values.items():
                self._add(value, label)

    def learn_found(self, other: "KnownValues") -> None:
        """Learn the values that `other` has found, and not those that it was given."""
        for values in other._by_head.values():
            for value, label in values.items():
                if label.rule not in (DECLARED, GUARDED):
                    self.learn(value, label)

    def declare(self, values: Iterable[str], rule: str = DECLARED) -> None:
        """Add all of the values or, if one is too short, none."""
        if isinstance(values, str):
            raise TypeError("expected a list of values, not one string")
        values = [value.strip() for value in values]
        if any(len(resolve(value)) < MIN_LENGTH for value in values):
            raise ValueError(f"a known value must have at least {MIN_LENGTH} characters")
        for value in values:
            for form in _forms(value):
                self._add(resolve(form), Label(rule, "high", known_as=value))
                if rule == GUARDED:
                    # Rounded up, so that the hold does not tell a value's length either.
                    self.word_hold = max(self.word_hold, -(-len(form) // 1024) * 1024)

    def learn(self, value: str, label: Label) -> None:
        """Remember a value that a rule found, unless it could also be ordinary text."""
        alike = self._by_head.get(value[:MIN_LENGTH], ())
        room = self.learned < _MAX_LEARNED and len(alike) < _MAX_PER_HEAD
        if room and value not in alike and worth_learning(value):
            self._add(value, label)
            self.learned += 1
        if " " in value:  # The password may be the first group alone, and the rest another's.
            self.learn(value.partition(" ")[0], Label(label.rule, label.confidence))

    def _add(self, value: str, label: Label) -> None:
        if len(value) >= MIN_LENGTH:
            self._by_head.setdefault(value[:MIN_LENGTH], {}).setdefault(value, label)
            self._openings.update(value[:length] for length in range(1, MIN_LENGTH + 1))
            self._pairs.add((value[0], value[1]))
            self.initials.add(value[0])

    def declared_in(self, text: str) -> bool:
        return any(
            label.rule in (DECLARED, GUARDED) and value in text
            for values in self._by_head.values()
            for value, label in values.items()
        )

    @property
    def heads(self) -> Collection[str]:
        """No known value stands in a text that holds none of these."""
        return self._by_head.keys()

    def may_start(self, text: str) -> bool:
        """A quick test of a few characters: whether a value might start in them."""
        openings = self._openings
        if text[-1:] in openings:
            return True
        return not self._pairs.isdisjoint(pairwise(text)) and self.clear_until(text) < len(text)

    def clear_until(self, text: str, stop: int | None = None) -> int:
        """Where, before `stop`, a few characters end in what may become a value; else `stop`.

        Negative if a whole head stands there, and only `first` can tell.
        """
        initials, openings = self.initials, self._openings
        for place, char in enumerate(text[:stop]):
            if char in initials and text[place : place + MIN_LENGTH] in openings:
                return place if place + MIN_LENGTH > len(text) else -1
        return len(text) if stop is None else stop

    def first(
        self, text: str, start: int, stop: int, final: bool
    ) -> tuple[int, int, Label | None] | None:
        """The start, end and label of the first value that starts in `text[start:stop]`.

        Without a label, the text ends in what may yet become a value.
        """
        for place in self._heads(text, start, stop):
            end, found, left = place, None, len(text) - place
            for value, label in self._by_head[text[place : place + MIN_LENGTH]].items():
                if not text.startswith(value[:left], place):
                    continue
                length = min(len(value), left)
                if length < len(value):
                    if not final:
                        return place, len(text), None
                    # To redact part of a guarded value would confirm a guess at that part.
                    if label.rule == GUARDED or length < max(_MIN_CUT_OFF, len(value) // 2):
                        continue
                if place + length > end:
                    end, found = place + length, label
            if found:
                return place, end, found
        if not final:
            for place in range(max(start, len(text) - MIN_LENGTH + 1), stop):
                if text[place:] in self._openings:
                    return place, len(text), None
        return None

    def _heads(self, text: str, start: int, stop: int) -> Iterator[int]:
        """Each place in the range where a head starts, by whichever search is cheaper."""
        heads = self._by_head
        if len(heads) > min((stop - start) // 4, _FEW_HEADS):
            yield from (at for at in range(start, stop) if text[at : at + MIN_LENGTH] in heads)
            return
        while True:
            places = [text.find(head, start, stop + MIN_LENGTH - 1) for head in heads]
            start = min((place for place in places if place >= 0), default=stop)
            if start == stop:
                return
            yield start
            start += 1
