"""Messages that are arrays of strings, which may be pieces of one text or an event's arguments.

`["token", "ab"]` and `["cd", "ef"]` look alike. What tells is the first string: an event's name
is a word or an id, or comes again. Until that is clear, such an array has two *readings*: as a
tuple, and as a batch. A secret is hidden if either finds it, unless that one has proved wrong.
"""

import re
from collections import deque
from dataclasses import dataclass
from string import digits
from typing import Any

from handoff_filters.messages.joining.leaves import STAMP, Leaf, is_strings, leaves_of

_MAX_EVENT_STRINGS = 3
_ENOUGH = 8  # Arrays to judge by.
_MAX_NAME_CHARS = 64  # That are kept.
_MAY_BE_NAME = re.compile(r"[\w$/][\w$/:.@#-]*(?: [\w-]+){0,2}", re.ASCII)
_WORDS = re.compile(r"(?:[$/_:. -]?[A-Z]?[a-z]{3,}+)++|(?:_?[A-Z]{3,12}+(?![A-Z]))++")


@dataclass(eq=False)
class Reading:
    """One way to take the arrays that are ambiguous."""

    is_wrong: bool = False


class Arrays:
    """What one stream's top-level arrays of strings have shown themselves to be."""

    def __init__(self) -> None:
        self.are_batches = False  # For certain, but for the events among them.
        self.are_named = False  # The protocol starts each event with its name.
        self._as_tuple, self._as_batch = Reading(), Reading()
        self._firsts: deque[str] = deque(maxlen=_ENOUGH)

    def read(self, message: Any, name: bytes | None) -> list[tuple[Leaf, Reading | None]]:
        """The strings of the next message. An ambiguous one has each twice."""
        if self._has_events and is_strings(message):
            is_event = self._is_event(message)
            # A message with a reading gets no template, which could not tell events from batches.
            reading = None if is_event and not self.are_batches else Reading()
            return [(leaf, reading) for leaf in leaves_of(message, name, has_batches=not is_event)]
        is_ambiguous = not self.are_batches and is_strings(message) and self._observe(message)
        leaves = leaves_of(message, name, has_batches=self.are_batches)
        if not is_ambiguous:
            return [(leaf, None) for leaf in leaves]
        pairs = zip(leaves, leaves_of(message, name, has_batches=True), strict=True)
        readings = self._as_tuple, self._as_batch
        return [each for pair in pairs for each in zip(pair, readings, strict=True)]

    def _observe(self, strings: list[str]) -> bool:
        """True if the array is ambiguous."""
        firsts = self._firsts
        if not _may_be_event(strings):
            self.are_batches, self._as_tuple.is_wrong = True, not self._as_batch.is_wrong
            return False
        if len(firsts) == _ENOUGH and self._names_recur:
            return False
        firsts.append(strings[0][:_MAX_NAME_CHARS])
        if len(firsts) > 1:
            self._as_batch.is_wrong = self._names_recur or self._look_like_names
        return True

    def _is_event(self, strings: list[str]) -> bool:
        is_name = self.are_named or strings[0][:_MAX_NAME_CHARS] in self._firsts
        return is_name and _may_be_event(strings)

    @property
    def _has_events(self) -> bool:
        """Whether events have shown their names too plainly for a batch to disprove them."""
        if self.are_named or not self.are_batches:
            return self.are_named
        return self._names_are_few and sum(map(len, self._firsts)) > 2

    @property
    def _look_like_names(self) -> bool:
        """Whether each first string is a word, or one of ids that start alike or count up."""
        ids = [it for it in self._firsts if not (_WORDS.fullmatch(it) or STAMP.fullmatch(it))]
        stems = {it.rstrip(digits)[:2] for it in ids}
        return not ids or (len(set(ids)) > 1 and len(stems) == 1)

    @property
    def _names_recur(self) -> bool:
        """One character may come again by chance, but seldom three times."""
        longer = [first for first in self._firsts if len(first) > 1]
        return len(set(longer)) < len(longer) or self._names_are_few

    @property
    def _names_are_few(self) -> bool:
        return 3 * len(set(self._firsts)) <= len(self._firsts) + 1


def _may_be_event(strings: list[str]) -> bool:
    return len(strings) <= _MAX_EVENT_STRINGS and bool(_MAY_BE_NAME.fullmatch(strings[0]))
