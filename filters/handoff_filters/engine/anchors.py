"""Find many literals at once, ignoring ASCII case.

A native Aho-Corasick search says where they are. A table automaton in Python says only whether a
token may hold the end of one, which it does faster than any call into a library.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cached_property

from ahocorasick_rs import BytesAhoCorasick, Implementation

from handoff_filters.rules.rule import KEY_LENGTH, OPENERS

# The faster native automaton takes far longer to build, which a short run never wins back.
_DENSE_AFTER = 1 << 18
# A table grows with its keys, but a short key of plain words, such as " with ", is often met.
MAX_KEY = 12

STOP = 1  # The state of a table that has met one of its keys. A walk never leaves it.

_Search = Callable[[bytes], list[tuple[int, int, int]]]  # Gives key, start and end, by their ends.


def _encode(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")


def key_of(literal: str, is_encoded: bool = False) -> bytes:
    """The end of a literal, which is searched for. Callers compare all of it."""
    length = MAX_KEY if literal.isascii() and not is_encoded else KEY_LENGTH
    return _encode(literal[-length:]).lower()


class Table:
    """An Aho-Corasick automaton over UTF-8, with every transition spelled out.

    `rows[state][byte]` is the next state. Rows are tuples of integers, which the garbage collector
    does not walk.
    """

    def __init__(self, keys: Collection[bytes]) -> None:
        following: dict[bytes, set[int]] = {key: set() for key in keys}
        for key in keys:
            for length, byte in enumerate(key):
                following.setdefault(key[:length], set()).add(byte)
        starts = sorted(following, key=len)[1:]  # So that a row comes after its fallback's.
        self._states = {b"": 0} | {start: state for state, start in enumerate(starts, STOP + 1)}
        self.rows: list[tuple[int, ...]] = [(0,) * 256] * (len(starts) + 2)
        self.rows[STOP] = (STOP,) * 256
        for start, state in self._states.items():
            row = fallback = self.rows[self._state_of(start[1:])]
            if following[start]:
                changed = list(fallback)
                for byte in following[start]:
                    longer = start + bytes([byte])
                    is_stop = longer in keys or fallback[byte] == STOP
                    changed[byte] = changed[longer.upper()[-1]] = (
                        STOP if is_stop else self._states[longer]
                    )
                row = tuple(changed)
            self.rows[state] = row

    def state_after(self, text: str) -> int:
        """Where a walk goes on from, whatever keys the text holds."""
        return self._state_of(_encode(text[-MAX_KEY:]).lower())

    def _state_of(self, data: bytes) -> int:
        while data not in self._states:
            data = data[1:]
        return self._states[data]


def native_search(keys: Sequence[bytes], dense: bool = False) -> _Search:
    """Finds every key, in either case."""
    kind = Implementation.DFA if dense else Implementation.ContiguousNFA
    find = BytesAhoCorasick(
        [key.lower() for key in keys], implementation=kind
    ).find_matches_as_indexes
    return lambda data: find(data.lower(), True)


class AnchorSearch:
    """Finds a fixed set of keys. Each automaton is built on first use."""

    def __init__(self, keys: Iterable[bytes]) -> None:
        self._keys = list(keys)
        self._sparse_left = _DENSE_AFTER  # Bytes.

    @cached_property
    def prefilter(self) -> Table:
        """Stops at anything that needs a closer look: a key, or the opening of an escape."""
        self._sparse_left = 0
        return Table({*self._keys, *map(_encode, OPENERS)})

    @property
    def has_prefilter(self) -> bool:
        return "prefilter" in vars(self)

    @cached_property
    def _sparse(self) -> _Search:
        return native_search(self._keys)

    @cached_property
    def _dense(self) -> _Search:
        return native_search(self._keys, dense=True)

    def find(self, text: str, after: int = 0) -> list[tuple[int, int]]:
        """The number and end of each key that ends past `after`."""
        base = after - MAX_KEY if after > MAX_KEY else 0
        recent = text[base:]
        data = _encode(recent)
        if self._sparse_left > 0:
            self._sparse_left -= len(data)
        hits = self._sparse(data) if self._sparse_left > 0 else self._dense(data)
        if not hits:
            return []
        if len(data) == len(recent):
            return [(key, base + end) for key, _, end in hits if base + end > after]
        found, counted = [], 0
        for key, _, end in hits:
            base += len(data[counted:end].decode("utf-8", "surrogatepass"))
            counted = end
            if base > after:
                found.append((key, base))
        return found
