"""Which of the fields beside a position's strings are ids.

A name says little: `id` may differ in every message, and a stream's id may be called anything. What
tells is a value that comes back after another (A, B, A), which a counter or a clock never does.
"""

from collections.abc import Iterable, Sequence
from itertools import groupby

from handoff_filters.dialects.paths import Place
from handoff_filters.messages.joining.leaves import ORDINAL, Fields, is_prose, role_of
from handoff_filters.messages.joining.texts import Part, Text

# A field that takes this many new values in a row is a counter, until one of them comes back.
_COUNTER_AFTER = 16
# When a field changes, an id's earlier value may take this many messages to come back.
_DOUBT = 12
# Or this many, if the change came in the middle of a value.
_LONG_DOUBT = 256
_MAX_VALUES, _MAX_FIELDS = 64, 64
_MAX_INDEX, _FEW = 64, 8
# Inferring reads the history, so after this many tries it is done only now and then.
_FREE_TRIES, _RETRY_EVERY = 8, 64
_FIRST: Place = (0,)  # Where an event that is an array has its name.


class Ids:
    """What one position has learned of its fields."""

    def __init__(self, position: Place) -> None:
        self._own = position
        self.paths: tuple[Place, ...] = ()
        # Ids that are not sure may be a coincidence, and those not even likely may be a kind of
        # message, which can change within one text, as from `start` to `delta`.
        self.are_sure = self.are_likely = self._are_named = self._are_stages = False
        # While this is above zero, the last strings may belong to texts that are not yet apart.
        self.doubt = 0
        self._interruptions: dict[Place, int] = {}
        # A continuation may leave out the ids, so each field keeps its last value.
        self.fields: Fields = {}
        # The values of each field that has changed, and the count at which each came first.
        self._seen: dict[Place, dict[str | int | None, int]] = {}
        self._last: Fields | None = None
        self._repeated: set[Place] = set()
        self._count = self._tries = self._retry_at = 0

    @property
    def are_in_doubt(self) -> bool:
        return bool(self.doubt) or any(
            until > self._count for until in self._interruptions.values()
        )

    @property
    def candidates(self) -> list[Place]:
        """The fields that have changed, and are not yet known to be ids or counters."""
        seen = self._seen
        return [it for it in seen if len(seen[it]) < _COUNTER_AFTER and it not in self.paths]

    def is_new(self, path: Place, value: str | int | None) -> bool:
        """Whether the latest string is the first with this value of a candidate."""
        return self._seen[path].get(value) == self._count

    def interrupt(self, path: Place) -> None:
        """A value may have been cut off by another text's string, if this field is an id."""
        self._interruptions[path] = self._count + _LONG_DOUBT

    @property
    def may_be_none(self) -> bool:
        """A batch looks like a row of texts, and `start`, then `delta`, like the names of two."""
        return bool(self.paths) and (self.paths[-1][-1] == ORDINAL or self._are_stages)

    def settle(self) -> None:
        self.doubt = 0
        self._interruptions.clear()

    def key(self, fields: Fields) -> tuple[object, ...]:
        return tuple([fields.get(path, self.fields.get(path)) for path in self.paths])

    def observe(self, fields: Fields, text: Text | None) -> bool:
        """Take the fields of the string after `text`. True if the ids are to be inferred anew."""
        self._count += 1
        if self.doubt:
            self.doubt -= 1
        if fields is self._last and self._count > _DOUBT:
            return False
        self._last, known, is_news = fields, self.fields, False
        for path, value in fields.items():
            last = known.get(path)
            if last == value:
                if path not in self._repeated:
                    self._repeated.add(path)
                    is_news |= path in self._seen and _may_name(path, value)
            elif path == self._own:
                continue
            elif last is not None:
                known[path] = value
                if path not in self.paths:
                    is_news |= self._change(path, last, value, text)
                elif not self._are_named:
                    is_news |= isinstance(value, str) and is_prose(value)
            elif len(known) < _MAX_FIELDS:
                known[path] = value
        if self.paths and not self._are_named:
            is_news |= self._count % (_RETRY_EVERY if self._count > 2 * _DOUBT else 4) == 0
        if not is_news or self._count < self._retry_at:
            return False
        self._tries += 1
        self._retry_at = self._count + _RETRY_EVERY if self._tries > _FREE_TRIES + _DOUBT else 0
        return True

    def _change(self, path: Place, last: str | int, value: str | int, text: Text | None) -> bool:
        seen = self._seen.get(path) or self._seen.setdefault(path, {last: 0})
        if len(seen) < _COUNTER_AFTER:
            self.doubt = _DOUBT
            if text and text.is_suspect:
                self.interrupt(path)
        elif self._interruptions:
            self._interruptions.pop(path, None)
        if value in seen:
            return True
        seen[value] = self._count
        if len(seen) > _MAX_VALUES:
            del seen[next(iter(seen))]
        return path in self._repeated and _may_name(path, value)

    def infer(self, parts: Sequence[Part]) -> bool:
        """Choose the ids that fit the recent strings' fields. True if they are others than were."""
        history = [part.fields for part in parts]
        values = {path: [it[path] for it in history if path in it] for path in self._seen}
        ranks = {path: _rank(path, each) for path, each in values.items() if each}
        chosen: list[Place] = []
        are_sure = are_named = True
        are_likely = False
        for path in sorted(ranks, key=ranks.__getitem__):
            each, is_named = values[path], role_of(path) == "id"
            is_solid = is_named and all(isinstance(v, str) or 0 <= v < _MAX_INDEX for v in each)
            is_varied = len(each) >= 2 * _DOUBT and 2 * len(set(each)) > len(each)
            if not is_solid and (is_varied or _is_text(each)):
                continue
            if path[-1] == ORDINAL and (chosen or _shrinks(each)):
                continue  # The array is a batch of pieces, and not a row of texts.
            if not is_solid and len(set(each)) > 1 and all(_is_size(part, path) for part in parts):
                continue
            # Within the texts that are apart already, so that a counter of each is not an id too.
            groups = _groups(history, chosen, path)
            comes_back = any(map(_comes_back, groups))
            # A number may have been a counter of each text, if another field tells them apart.
            may_stay = isinstance(each[0], str) or len(set(each)) <= (1 if chosen else _FEW)
            was_id = path in self.paths and may_stay
            if (
                comes_back
                or was_id
                or (_may_name(path, each[0]) and any(map(_holds_then_changes, groups)))
            ):
                chosen.append(path)
                self._interruptions.pop(path, None)
                is_proven = comes_back or (was_id and self.are_sure)
                is_weak = role_of(path) == "kind" or path[-1] == ORDINAL or type(each[0]) is bool
                is_steady = not is_weak and 2 * len(set(each)) <= len(each)
                are_named &= is_solid and is_proven
                are_sure &= is_proven and (is_solid or (is_steady and all(map(_is_name, each))))
                are_likely |= is_solid or is_steady
        self.are_sure, self._are_named = are_sure and bool(chosen), are_named and bool(chosen)
        self.are_likely = are_likely
        firsts = values[_FIRST] if chosen == [_FIRST] else []
        self._are_stages = "".join(map(str, firsts)).isalpha() and not _comes_back(firsts)
        if set(chosen) == set(self.paths):
            return False
        self.paths = tuple(chosen)
        return True


def _rank(path: Place, values: list[str | int]) -> tuple[int, ...]:
    is_number = not isinstance(values[0], str)
    return path[-1] == ORDINAL, role_of(path) != "id", is_number, len(set(values))


def _shrinks(ordinals: list[str | int]) -> bool:
    lengths = [str(it).partition("/")[2].zfill(8) for it in ordinals]
    return lengths != sorted(lengths)


def _is_size(part: Part, path: Place) -> bool:
    sizes = len(part.value), len(part.value.encode(errors="surrogatepass"))
    return path not in part.fields or part.fields[path] in sizes


def _may_name(path: Place, value: str | int) -> bool:
    """Whether a field that holds still and then changes is more likely an id than a slow clock."""
    role = role_of(path)
    return role == "id" or (role is None and path[-1] != ORDINAL and _is_name(value))


def _is_name(value: str | int) -> bool:
    return isinstance(value, str) and len(value) > 2 and not is_prose(value)


def _is_text(values: list[str | int]) -> bool:
    distinct = set(values)
    return len(distinct) > 4 and any(isinstance(it, str) and is_prose(it) for it in distinct)


def _groups(history: Iterable[Fields], by: list[Place], path: Place) -> list[list[str | int]]:
    groups: dict[tuple[object, ...], list[str | int]] = {}
    for fields in history:
        if path in fields:
            groups.setdefault(tuple(map(fields.get, by)), []).append(fields[path])
    return list(groups.values())


def _comes_back(values: list[str | int]) -> bool:
    return sum(1 for _ in groupby(values)) > len(set(values))


def _holds_then_changes(values: list[str | int]) -> bool:
    return 1 < len(set(values)) < len(values)
