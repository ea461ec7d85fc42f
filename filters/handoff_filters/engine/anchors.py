"""Find many literals at once, ignoring ASCII case.

Two searches give the same answers: a native Aho-Corasick one, and a table automaton in Python.
The table also vets single tokens, where it is faster than any call into a library.
"""

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property

from handoff_filters.rules.rule import KEY_LENGTH, OPENERS

# The faster native automaton takes far longer to build, which a short run never wins back.
_DENSE_AFTER = 1 << 18

_Hits = Sequence[tuple[int, int, int]]  # Key number, start and end, in order of their ends.


def _encode(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")


def key_of(anchor: str) -> bytes:
    """What is searched for. Callers compare the whole anchor."""
    return _encode(anchor[-KEY_LENGTH:]).lower()


class Table:
    """An Aho-Corasick automaton over UTF-8, with every transition spelled out.

    `rows[state][byte]` is the next state, and `ends[state]` numbers the keys that end there.
    Rows are tuples of integers, which the garbage collector does not walk.
    """

    def __init__(self, keys: Sequence[bytes]) -> None:
        self._keys = keys
        children: list[dict[int, int]] = [{}]
        self.ends: list[tuple[int, ...]] = [()]
        for number, key in enumerate(keys):
            state = 0
            for byte in key:
                if byte not in children[state]:
                    children[state][byte] = len(children)
                    children.append({})
                    self.ends.append(())
                state = children[state][byte]
            self.ends[state] += (number,)

        self.rows: list[tuple[int, ...]] = [(0,) * 256] * len(children)
        queue = deque([(0, 0)])
        while queue:
            state, fallback = queue.popleft()
            self.ends[state] += self.ends[fallback]
            row = list(self.rows[fallback])
            for byte, child in children[state].items():
                queue.append((child, row[byte]))
                row[byte] = row[bytes([byte]).upper()[0]] = child
            self.rows[state] = tuple(row)

        # A walk over these rows never leaves a state where a key ends, so one look at its last
        # state tells whether it met any.
        self.sticky_rows = [
            (state,) * 256 if self.ends[state] else row for state, row in enumerate(self.rows)
        ]
        # So each such state has a twin, from which a walk goes on once the key has been seen to.
        stops = [state for state, keys in enumerate(self.ends) if keys]
        self._moving_on = {state: twin for twin, state in enumerate(stops, len(self.rows))}
        self.sticky_rows += [self.rows[state] for state in stops]
        self.ends += [()] * len(stops)

    def search(self, data: bytes) -> _Hits:
        rows, ends, state = self.rows, self.ends, 0
        hits = []
        for end, byte in enumerate(data, 1):
            state = rows[state][byte]
            if ends[state]:
                hits += [(key, end - len(self._keys[key]), end) for key in ends[state]]
        return hits

    def state_after(self, text: str) -> int:
        """Where to go on from with `sticky_rows`."""
        rows, state = self.rows, 0
        for byte in _encode(text[-KEY_LENGTH:]):
            state = rows[state][byte]
        return self._moving_on.get(state, state)


def native_search(keys: Sequence[bytes], dense: bool = False) -> Callable[[bytes], _Hits] | None:
    """Finds every key, in either case. None without the library."""
    try:
        from ahocorasick_rs import BytesAhoCorasick, Implementation
    except ImportError:
        return None
    kind = Implementation.DFA if dense else Implementation.ContiguousNFA
    find = BytesAhoCorasick(
        [key.lower() for key in keys], implementation=kind
    ).find_matches_as_indexes
    return lambda data: find(data.lower(), True)


class AnchorSearch:
    """Finds a fixed set of keys. Each automaton is built on first use."""

    def __init__(self, keys: Iterable[bytes], native: bool = True) -> None:
        self._keys = list(keys)
        self._native = native
        self._searches: dict[bool, Callable[[bytes], _Hits]] = {}
        self._searched = 0

    @cached_property
    def prefilter(self) -> Table:
        """Stops at anything that needs a closer look: a key, or the opening of an escape."""
        return Table([*self._keys, *map(_encode, OPENERS)])

    @property
    def has_prefilter(self) -> bool:
        return "prefilter" in vars(self)

    def _search(self, data: bytes) -> _Hits:
        self._searched += len(data)
        dense = self._searched > _DENSE_AFTER or self.has_prefilter
        if dense not in self._searches:
            native = self._native and native_search(self._keys, dense)
            self._searches[dense] = native or Table(self._keys).search
        return self._searches[dense](data)

    def find(self, text: str, after: int = 0) -> list[tuple[int, int]]:
        """The number and end of each key that ends past `after`."""
        base = max(after - KEY_LENGTH + 1, 0)
        recent = text[base:]
        data = _encode(recent)
        if len(data) == len(recent):
            return [(key, base + end) for key, _, end in self._search(data) if base + end > after]
        found, counted = [], 0
        for key, _, end in self._search(data):
            base += len(data[counted:end].decode("utf-8", "surrogatepass"))
            counted = end
            if base > after:
                found.append((key, base))
        return found
