"""A request's history, without the items that its client has sent before.

An *item* is one element of the array that an agent resends on every turn. It is *plain* if its
scan did nothing: no rule fired, no known value stood in it, nothing was lifted out, and it holds
nothing that a trip looks for. The client's memory then keeps a keyed hash of its bytes, with a
*note* of the values that were sought. When those bytes come again, the item is *spared*: the
parsed request has None in its place.

Which values a request is searched for is known only after its scan. So that scan is tentative,
and is repeated with every item in place unless it sought just what the note says.
"""

import re
from collections import Counter
from collections.abc import Container
from typing import Any

import msgspec

from handoff_filters.dialects.calls import HISTORIES
from handoff_filters.dialects.catalog import recognise
from handoff_filters.dialects.paths import Place
from handoff_filters.engine import checkpoint, memory_of
from handoff_filters.engine.jsoncopy import JsonCopy
from handoff_filters.engine.memory import ClientMemory
from handoff_filters.messages import codec
from handoff_filters.messages.guard import Guard
from handoff_filters.messages.restoring import Incomplete, Trip, concerns_a_trip

# Splitting and hashing cannot pause. Past these, only a request's texts are remembered.
_MAX_BYTES, _MAX_ITEMS = 8 * 2**20, 4096
_MAX_WATCHED = 64  # Each new item is searched for each of a trip's own values.

_FIELDS: list[Any] = [(key, list[msgspec.Raw] | str, "") for key in HISTORIES]
_split = msgspec.json.Decoder(msgspec.defstruct("Request", _FIELDS)).decode
_OPENINGS = {key: re.compile(rb'"%b"\s*:\s*\[' % key.encode()) for key in HISTORIES}
_GAP = re.compile(rb"\s*,?\s*")


def read_history(guard: Guard, data: bytes) -> "History | None":
    """None if the guard remembers nothing, or the request is not one whose items can be spared."""
    if not (memory := memory_of(guard.scanner)) or len(data) > _MAX_BYTES:
        return None
    try:
        arrays = _split(data)
        for key in HISTORIES:
            if isinstance(items := getattr(arrays, key), list) and 0 < len(items) <= _MAX_ITEMS:
                return History(guard, memory, data, key, items)
    except (ValueError, RecursionError, msgspec.DecodeError):
        pass
    return None


class History:
    """One request, cut into its items and the rest. Raises ValueError if it cannot be."""

    def __init__(
        self, guard: Guard, memory: ClientMemory, data: bytes, key: str, items: list[Any]
    ) -> None:
        self._guard, self._memory, self._key, self._items = guard, memory, key, items
        self._data = data
        self._start = end = self._opening(data)
        self._ends: list[int] = []
        for item in items:
            start = next(_GAP.finditer(data, end)).end()
            if not data.startswith(item, start):
                raise ValueError("another array has the same key")
            self._ends.append(end := start + len(item))
        self._rest = data[: self._start] + data[end:]
        self.request = _parse(self._rest)
        if self.request.get(key) != []:
            raise ValueError("another array has the same key and items")
        if recognise(self.request).spelled or guard.policy.exemptions.reach(self.request, key):
            raise ValueError("how an item is scanned depends on what stands around it")

        self._digests = memory.digests(items, key)
        notes = list(map(memory.recall, self._digests))
        # An item that another conversation shares may have another note.
        counts = Counter(filter(None, notes))
        self._note = max(counts, key=counts.__getitem__, default=b"")
        self.is_partial = bool(counts)
        self.request[key] = [
            None if note == self._note else _parse(bytes(item))
            for item, note in zip(items, notes, strict=True)
        ]

    def _opening(self, data: bytes) -> int:
        if not (match := _OPENINGS[self._key].search(data)):
            raise ValueError("the array's key is written with escapes")
        return match.end()

    def fill(self) -> None:
        """Put the spared items in the request."""
        self.is_partial, parsed = False, self.request[self._key]
        for at, item in enumerate(self._items):
            if parsed[at] is None:
                parsed[at] = _parse(bytes(item))

    def redact(self, trip: Trip | None, special: Container[Place], request: Any) -> Any:
        """Scan the request, and remember its plain items. May raise Incomplete."""
        if request is not self.request:  # A trip goes over its own result again.
            return self._guard.redact_json(request)
        clean, hits, sought = self._guard.redact_with_evidence(request)
        # A trip parses the arguments of its local tools, which changes what an item's texts are.
        globs, watched = (trip.globs, trip.watch()) if trip else (None, [])
        note = self._memory.digest(sought, repr((globs, watched)))
        if self.is_partial and (note != self._note or not hits.isdisjoint(request)):
            raise Incomplete
        for at, item in enumerate(request[self._key] if len(watched) <= _MAX_WATCHED else ()):
            if item is not None and (self._key, at) not in special:
                texts = JsonCopy(item).texts
                if hits.isdisjoint(texts) and not concerns_a_trip(texts, watched):
                    self._memory.remember(self._digests[at], note)
        return clean

    def rewrite(self, clean: Any) -> bytes:
        """The request's bytes, changed to hold `clean`."""
        if not self.is_partial:
            return codec.rewrite(self._data, clean)
        rest = codec.rewrite(self._rest, {**clean, self._key: []})
        opening, data, done = self._opening(rest), memoryview(self._data), self._start
        pieces: list[bytes | memoryview] = [rest[:opening]]
        for item, end, new in zip(self._items, self._ends, clean[self._key], strict=True):
            if new is not None:
                pieces += data[done : end - len(item)], codec.rewrite(bytes(item), new)
                done = end
        return b"".join([*pieces, data[done : self._ends[-1]], rest[opening:]])


def _parse(data: bytes) -> dict[str, Any]:
    checkpoint()
    value = codec.loads(data)
    if not isinstance(value, dict) or codec.hides_text(data, value):
        raise ValueError("this is not an object, or it has a key twice")
    return value
