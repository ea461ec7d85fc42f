"""The strings at one path, sorted into texts."""

from collections import deque
from itertools import islice

from handoff_filters.dialects.paths import Place
from handoff_filters.engine import Locator
from handoff_filters.messages.joining.ids import Ids
from handoff_filters.messages.joining.leaves import STAMP, is_prose, paths_of, role_of
from handoff_filters.messages.joining.texts import Part, Text, is_unsettled

MAX_POSITIONS = 256
MAX_TEXTS = 512
# The strings that are kept, so that they can be sorted again when the ids become clear.
_HISTORY, _MAX_KEPT_CHARS = 256, 2048
_RECENT, _RECENT_CHARS = 48, 96
# After this many strings that each answered the other side, a position is not a stream.
_ANSWERS = 2


class Position:
    """One path of a connection's messages."""

    __slots__ = ("all", "answers", "count", "ids", "is_label", "is_stamp", "texts", "turn")

    def __init__(self, path: Place) -> None:
        self.ids = Ids(path)
        self.all: Text | None = None
        self.texts: dict[tuple[object, ...], Text] = {}
        # Ids, types and times would spell nonsense if they were joined.
        self.is_label = role_of(path) is not None
        self.is_stamp = True
        self.count = 0  # Of the strings that said something new.
        self.answers, self.turn = 0, -1

    @property
    def is_answering(self) -> bool:
        return self.answers >= _ANSWERS


class Positions:
    """Every position of one stream. At a bound, the oldest is judged as if it had ended."""

    def __init__(self, locator: Locator) -> None:
        self._locator = locator
        self._positions: dict[Place, Position] = {}
        self._open: dict[Text, tuple[Position, tuple[object, ...] | None]] = {}
        self._history: deque[tuple[Position, Part]] = deque(maxlen=_HISTORY)
        self.drafts = 0  # The messages that are not finished yet.
        self.turn = 0  # How often the other side has spoken.

    def at(self, path: Place) -> Position:
        position = self._positions.pop(path, None) or Position(path)
        self._positions[path] = position
        if len(self._positions) > MAX_POSITIONS:
            del self._positions[next(iter(self._positions))]
        return position

    def has_text(self, place: Place) -> bool:
        """Whether strings have been joined at the position of a place."""
        return any(position.count for position in self._of(place))

    def is_in_secret(self, place: Place) -> bool:
        """Whether a text there has stopped in what may be a secret."""
        texts = (it for each in self._of(place) for it in (each.all, *each.texts.values()))
        return any(text and (text.is_waiting or text.is_suspect) for text in texts)

    def _of(self, place: Place) -> list[Position]:
        return [self._positions[path] for path in paths_of(place) if path in self._positions]

    def add(self, position: Position, part: Part, is_plain: bool, *, is_first: bool = True) -> bool:
        """Give a string its place in the position's texts. True if they have nothing to decide.

        It `is_first` unless its message has had another string at this position.
        """
        value, ids = part.value, position.ids
        if not value:
            return True
        if position.is_label or position.is_stamp:
            position.is_label = position.is_label and not is_prose(value)
            position.is_stamp = position.is_stamp and bool(STAMP.fullmatch(value))
            if position.is_label or position.is_stamp:
                return True
        if position.turn == self.turn:
            position.answers = 0 if is_first else position.answers
        else:
            position.answers += 1
            position.turn = self.turn
            # While the last string waits, the other side cannot have been answering it.
            if position.is_answering and not self.drafts:
                self.end_answer(position, value)
        if ids.observe(part.fields, position.all):
            self._regroup(position, part)
        if len(value) <= _MAX_KEPT_CHARS:
            self._history.append((position, part))
        # Behind a draft it waits anyway, and can be judged again if the ids change meanwhile.
        is_clear = not ids.doubt or not (
            self._may_be_secret_apart(position, part, is_plain) or self.drafts
        )
        if ids.paths:
            own = self._add_to_own(position, part, is_plain)
            is_clear &= own.is_clear
            # A constant that shares the position, such as a heartbeat's, would break others up.
            if ids.are_sure or (own.is_repeat and len(value) > 1):
                position.count += not own.is_repeat
                return is_clear
        text = position.all
        if text is None or (at := text.add(value, is_plain)) is None:
            text, at = self._restart(position, None, text, value), 0
        part.all, part.all_at = text, at
        position.count += not text.is_repeat
        if text.spans and text.spans[-1].end >= at:
            self._note_leads(text)
        return is_clear and text.is_clear

    def _recent(self, position: Position) -> list[Part]:
        recent = islice(reversed(self._history), _RECENT)
        return [part for owner, part in recent if owner is position][::-1]

    def _may_be_secret_apart(self, position: Position, part: Part, is_plain: bool) -> bool:
        """Whether the string would be suspect, if a field that has just changed were an id."""
        ids, is_harmless = position.ids, is_plain and len(part.value) <= _RECENT_CHARS
        for path in ids.candidates:
            value = part.fields.get(path)
            if is_harmless and ids.is_new(path, value):
                continue  # As with a counter, no other string would come before it.
            recent = self._recent(position)
            if len(same := [it for it in recent if it.fields.get(path) == value]) == len(recent):
                continue
            key = ids.key(part.fields)
            tail = "".join(it.value for it in same if ids.key(it.fields) == key)[-_RECENT_CHARS:]
            if not self._locator.is_plain(tail) and is_unsettled(self._locator, tail, part.value):
                part.is_suspect = True
                ids.interrupt(path)
        return part.is_suspect

    def _note_leads(self, text: Text) -> None:
        for span in text.spans:
            for _, part in reversed(self._history) if span.lead is None else ():
                if part.all is text and part.all_at < span.start:
                    span.lead = part, span.start - 1 - part.all_at
                    break

    def end_answer(self, position: Position, value: str) -> None:
        """The next string is a new answer, so its first word is no part of a whole secret."""
        for text in (position.all, *position.texts.values()):
            if text and text.has_ended_before(value):
                self._close(text)

    def _add_to_own(self, position: Position, part: Part, is_plain: bool) -> Text:
        key = position.ids.key(part.fields)
        text = position.texts.get(key)
        at = text.add(part.value, is_plain) if text else None
        if text is None or at is None:
            text, at = self._restart(position, key, text, part.value), 0
        part.own, part.own_at = text, at
        self._open[text] = self._open.pop(text)
        return text

    def _restart(
        self, position: Position, key: tuple[object, ...] | None, old: Text | None, value: str
    ) -> Text:
        if old:
            self._close(old)
        if len(self._open) >= MAX_TEXTS:
            self._close(next(it for it in self._open if it is not position.all))
        text = Text(self._locator)
        self._open[text] = position, key
        if key is None:
            position.all = text
        else:
            position.texts[key] = text
        text.add(value, True)
        return text

    def _regroup(self, position: Position, latest: Part) -> None:
        ids = position.ids
        parts = [part for owner, part in self._history if owner is position]
        if ids.infer([*parts, latest]):
            for text in list(position.texts.values()):
                self._close(text)
            for part in parts:
                part.own = None
                if ids.paths:
                    self._add_to_own(position, part, False)
                    part.note_stand_in()
        if ids.are_sure and position.all:
            self._close(position.all)
            for part in parts:
                part.all = None

    def end_list_item(self, position: Position) -> None:
        """The last string ended in a whole secret, so its neighbour is no part of that."""
        if position.all:
            self._close(position.all)

    def _close(self, text: Text) -> None:
        position, key = self._open.pop(text)
        text.close()
        if key is None:
            position.all = None
        else:
            del position.texts[key]

    def close(self) -> None:
        for text in list(self._open):
            self._close(text)
        for position in self._positions.values():
            position.ids.settle()
        self._history.clear()
