"""Takes the strings out of each message, and says when and as what the message may go."""

from collections import Counter, deque
from collections.abc import Callable
from functools import partial
from time import monotonic
from typing import Any, Generic, NamedTuple, TypeVar, cast

import orjson

from handoff_filters.dialects.agents import MCP
from handoff_filters.dialects.catalog import UNKNOWN
from handoff_filters.dialects.paths import Place, find, replace, steps
from handoff_filters.dialects.spec import Dialect
from handoff_filters.engine import Locator
from handoff_filters.messages import codec
from handoff_filters.messages.guard import Guard, scanning
from handoff_filters.messages.joining.leaves import (
    MAX_STRINGS,
    OPERATION,
    STAMP,
    Fields,
    Leaf,
    context_of,
    is_batch,
    leaves_of,
    role_of,
)
from handoff_filters.messages.joining.nested import INSIDE, opened, with_string
from handoff_filters.messages.joining.positions import Position, Positions
from handoff_filters.messages.joining.templates import (
    MAX_TEMPLATE_BYTES,
    Template,
    may_vary,
    scalars,
)
from handoff_filters.messages.joining.texts import MORE_OF_A_KEY, Part, probe
from handoff_filters.messages.numbers import keep_types

T = TypeVar("T")
U = TypeVar("U")

_MAX_TEMPLATES = 8
_MAX_CALLS = 64
# A longer string may be media, which only the full scan tells from text.
_MAX_HOLE_CHARS = 127
_ADDRESSES = ("data:", "http://", "https://")
# A shorter string is no secret by itself: under a name such as `password`, or one such as `token`.
_LEAST_PASSWORD, _LEAST_KEY = 4, 8
_SHORT_PASSWORD = "xK9q2Lm"
_LEAST_SECRET_NUMBER = 100_000
_MAX_SCRAP_CHARS = 3  # Too short for an id, or for the whole prefix of a key.


class Joined(NamedTuple):
    """A string, and where it stands in its message and its stream."""

    place: Place
    position: Position
    part: Part


class Draft(Generic[T]):
    """A message whose joined strings are yet to be decided, or to be redacted."""

    def __init__(self, data: bytes, strings: list[Joined], dialect: Dialect, due: float) -> None:
        self.data, self.strings, self.dialect, self.due = data, strings, dialect, due
        # Makes what is to be sent from the message's final bytes.
        self.frame: Callable[[bytes], Any] = bytes

    @property
    def is_ready(self) -> bool:
        return all(
            part.is_exempt
            or (
                part.is_decided
                and not (part.is_suspect and position.ids.are_in_doubt)
                and not part.is_disputed
            )
            for _, position, part in self.strings
        )

    def framed(self, outer: Callable[[bytes], U]) -> "Draft[U]":
        inner = self.frame
        self.frame = lambda data: outer(inner(data))
        return cast("Draft[U]", self)


class Intake:
    """What the joiner makes of one message that is scanned in full."""

    def __init__(
        self, take: Callable[["Intake", Any], list[Place]], name: bytes | None, dialect: Dialect
    ) -> None:
        # Given the message, scans its strings and returns their places.
        self.take = partial(take, self)
        self.name, self.dialect = name, dialect
        self.unclear: list[Joined] = []  # Those that are undecided, or hold a secret.
        self.has_findings = False
        self.is_streaming = False  # It has a string at a position whose strings vary.
        self.may_repeat = False


class _Slot(NamedTuple):
    """What the fast path needs of a template's hole."""

    field: Place | None
    leaf: Leaf | None
    position: Position | None
    context: str
    # If its name wakes a rule, the length from which any value could be a secret. Otherwise 0.
    least_secret: int


class _Known(NamedTuple):
    template: Template
    slots: list[_Slot]
    name: bytes | None
    quotes: int
    dialect: Dialect
    has_fields: bool


class Joiner:
    """Joins the strings of one stream's messages. Its methods may raise StreamAborted."""

    def __init__(self, guard: Guard) -> None:
        self._guard = guard
        self._wait_s = guard.policy.join_ms / 1000
        self._locator = Locator(guard.scanner)
        self._positions = Positions(self._locator)
        self.templates: list[_Known] = []
        # For each outline of a message: the last one's values, and the places that have varied.
        self._outlines: dict[tuple[Place, ...], tuple[list[Any], set[Place]]] = {}
        self._calls: deque[Any] = deque(maxlen=_MAX_CALLS)
        self._has_batches = False

    def take_turn(self) -> None:
        """The other side has spoken."""
        self._positions.turn += 1

    def close(self) -> None:
        """Every text has ended, so every draft is ready."""
        with scanning():
            self._positions.close()
        self.templates = []

    def is_piece(self, place: Place, value: str) -> bool:
        """Whether a string under a cursor's name, such as `next_token`, is part of a text."""
        return len(value) < _LEAST_KEY or self._positions.is_in_secret(place)

    def begin(self, name: bytes | None, dialect: Dialect) -> Intake:
        return Intake(self._take, name, dialect)

    @scanning()
    def _take(self, intake: Intake, message: Any) -> list[Place]:
        locator, learned = self._locator, self._locator.learned
        is_rpc = intake.dialect is MCP and "id" in message
        is_call = is_rpc and self._is_new_call(message)
        self._has_batches |= is_batch(message)
        may_nest = not (is_rpc or intake.dialect.texts)
        leaves = self._leaves(message, intake.name, may_nest=may_nest)
        if intake.dialect is UNKNOWN:
            self._notice_text_in_label(leaves)
        strings: list[tuple[Joined, bool]] = []
        last: dict[Position, Part] = {}
        for leaf in leaves:
            position, part = self._positions.at(leaf.position), Part(leaf.value, leaf.fields)
            if (before := last.get(position)) and _is_whole_item(before, leaf.value):
                self._positions.end_list_item(position)
            elif is_call:
                self._positions.end_answer(position, leaf.value)
            last[position] = part
            is_plain = locator.is_plain(leaf.value)
            if not (is_plain and locator.is_plain(leaf.context, long_words=True)):
                part.alone = probe(locator, leaf.value, leaf.context)
            is_clear = self._positions.add(position, part, is_plain=is_plain, is_first=not before)
            if part.alone or not is_clear:
                self._weigh(position, part, intake.dialect, is_call)
            intake.is_streaming |= position.count > 1
            strings.append((Joined(leaf.place, position, part), is_clear))
        doubtful = {
            it.position for it, is_clear in strings if not is_clear and it.position.ids.doubt
        }
        taken = []
        for leaf, (string, is_clear) in zip(leaves, strings, strict=True):
            if locator.learned > learned and len(leaves) > 1:
                # What is found in one string is hidden in all of them.
                string.part.alone = probe(locator, leaf.value, leaf.context)
            is_clear = is_clear and not (string.part.alone or string.position in doubtful)
            # Under a key that is itself redacted, there would be no way back to the string. And
            # in a large message, a clean one is scanned again with those that were left out.
            if self._has_secret_key(leaf.place) or (is_clear and len(leaves) == MAX_STRINGS):
                continue
            if not is_clear and not any(string.part.texts()):
                continue  # A label, which is redacted with the rest of its message.
            if INSIDE not in leaf.place:
                taken.append(leaf.place)
            elif not is_clear:
                # The string around it is scanned with the rest, and `finish` puts this one back.
                with_string(message, leaf.place, "")
            if not is_clear:
                intake.unclear.append(string)
                intake.has_findings |= bool(string.part.alone) or string.part.is_suspect
        intake.may_repeat = not (is_rpc or any(INSIDE in leaf.place for leaf in leaves))
        return taken

    def _leaves(self, message: Any, name: bytes | None, *, may_nest: bool = False) -> list[Leaf]:
        if may_nest:
            message = opened(message, self._positions.has_text)
        return leaves_of(message, name, has_batches=self._has_batches)

    def _is_new_call(self, message: dict[str, Any]) -> bool:
        """False for a further result under one id, which is how some servers stream."""
        call = "method" in message, hash(str(message["id"]))
        if "method" not in message and call in self._calls:
            return False
        self._calls.append(call)
        return True

    def _notice_text_in_label(self, leaves: list[Leaf]) -> None:
        """If a message has only one string to say, that may be text whatever its name."""
        said = [leaf for leaf in leaves if role_of(leaf.position) != "kind"] or leaves
        if len(said) == 1 and (position := self._positions.at(said[0].position)).is_label:
            value = said[0].value
            is_scrap = 0 < len(value) <= _MAX_SCRAP_CHARS and not value.isdigit()
            position.is_label = not (is_scrap or self._locator.opens_key(value))

    def _has_secret_key(self, place: Place) -> bool:
        locator = self._locator
        keys = (step for step in place if isinstance(step, str))
        return any(not locator.is_plain(key) and locator.probe(key) for key in keys)

    def _weigh(self, position: Position, part: Part, dialect: Dialect, is_call: bool) -> None:
        """Decide whether a string that is not plainly clean is worth a wait."""
        texts = [text for text, _ in part.texts()]
        is_open = any(text.is_suspect for text in texts)
        is_found = any(text.spans and text.spans[-1].end > at for text, at in part.texts())
        part.is_suspect |= is_open or is_found
        for span in part.alone:
            if not span.is_cut_off and (span.start or not part.is_suspect):
                self._locator.learn(span.finding)
        if any(text.suspects_vendor for text in texts):
            return
        # A dialect's other fields are mostly constants, and a vault makes every last word wait.
        is_constant = bool(dialect.texts) and position.count < 2 and not is_open
        part.is_exempt = (
            is_call
            or is_constant
            or position.is_answering
            or all(text.is_repeat for text in texts)
            or (not is_found and all(text.ends_in_port for text in texts))
        )

    def draft(self, data: bytes, strings: list[Joined], dialect: Dialect) -> Draft[Any]:
        self._positions.drafts += 1
        return Draft(data, strings, dialect, monotonic() + self._wait_s)

    def finish(self, draft: Draft[Any]) -> bytes:
        """The message to send. Text that is still undecided is judged as if it had ended."""
        guard = self._guard
        self._positions.drafts -= 1
        with scanning():
            strings = [
                (place, part, part.redact(guard.stand_in, self._locator, position.ids))
                for place, position, part in draft.strings
            ]
        is_changed = any(safe != part.value for _, part, safe in strings)
        if not (is_changed or any(INSIDE in place for place, _, _ in strings)):
            return draft.data
        guard.check()
        message = codec.loads(draft.data)
        for place, _, safe in strings:
            with_string(message, place, safe)
        message = keep_types(codec.loads(draft.data), message)
        for path in draft.dialect.token_ids if is_changed else ():
            for place, value in list(find(message, steps(path))):
                replace(message, place, type(value)())
        return codec.rewrite(draft.data, message)

    def learn(self, data: bytes, name: bytes | None, dialect: Dialect) -> None:
        """Make a template of a message that passed unchanged, if one like it came before."""
        if len(data) > MAX_TEMPLATE_BYTES:
            return
        message = codec.loads(data)
        found = dict(scalars(message))
        outline = tuple(found)
        earlier, places = self._outlines.pop(outline, (None, set[Place]()))
        self._outlines[outline] = list(found.values()), places
        if len(self._outlines) > _MAX_TEMPLATES:
            del self._outlines[next(iter(self._outlines))]
        if earlier is None:
            return
        places.update(at for at, old in zip(found, earlier, strict=True) if found[at] != old)
        leaves = self._leaves(message, name)
        varying = {place for place in places if may_vary(place, found[place])}
        for leaf in leaves:
            if self._positions.at(leaf.position).count > 1:
                varying.add(leaf.place)
        joined = {leaf.place for leaf in leaves}
        if any(isinstance(found[at], str) and at not in joined for at in varying) or not all(
            may_vary(at, found[at]) for at in varying
        ):
            return
        shared = Counter(leaf.position for leaf in leaves)
        if any(shared[leaf.position] > 1 for leaf in leaves if leaf.place in varying):
            return  # Elements of one array, whose fields differ.
        template = Template(message, varying, leaves)
        slots = [self._slot(hole.place, hole.field, hole.leaf) for hole in template.holes]
        texts = [slot for slot in slots if slot.position and not slot.position.is_label]
        has_fields = any(slot.field and [slot] != texts for slot in slots)
        known = _Known(template, slots, name, _bare_quotes(data), dialect, has_fields)
        self.templates = [known, *self.templates[: _MAX_TEMPLATES - 1]]

    def _slot(self, place: Place, field: Place | None, leaf: Leaf | None) -> _Slot:
        name = next((step for step in reversed(place) if isinstance(step, str)), "")
        context = leaf.context if leaf else context_of(name)
        is_named = name in ("value", "Value") and not leaf
        is_named |= not self._locator.is_plain(context, long_words=True)
        least = _LEAST_PASSWORD if self._locator.probe(_SHORT_PASSWORD, context) else _LEAST_KEY
        position = self._positions.at(leaf.position) if leaf else None
        return _Slot(field, leaf, position, context, least * is_named)

    def feed(self, data: bytes, name: bytes | None) -> Draft[Any] | bool:
        """Take a message that fits a template. True if it is clean, and False if none fits."""
        if len(data) > MAX_TEMPLATE_BYTES:
            return False
        try:
            message = orjson.loads(data)
        except ValueError:
            return False
        # More quotes than the template's could be a key that is there twice, and hides a value.
        quotes = _bare_quotes(data) if b"\\" in data else data.count(b'"')
        for known in self.templates:
            if known.quotes == quotes and known.name == name:
                values = known.template.match(message)
                if values is not None:
                    try:
                        return self._feed_values(data, known, values)
                    except (TimeoutError, ValueError):
                        with scanning():
                            raise
        return False

    def _feed_values(self, data: bytes, known: _Known, values: list[Any]) -> Draft[Any] | bool:
        is_plain = self._locator.is_plain
        changes: Fields = {}
        strings = []
        for at, (field, leaf, position, context, least_secret) in enumerate(known.slots):
            value = values[at]
            if leaf and position:
                if len(value) > _MAX_HOLE_CHARS or value.startswith(_ADDRESSES):
                    return False
                is_stamp = position.is_stamp and bool(STAMP.fullmatch(value))
                plain = is_plain(value, long_words=is_stamp)
                may_be_secret = not plain or 0 < least_secret <= len(value)
                if may_be_secret and self._locator.probe(value, context):
                    return False
                if not is_stamp:
                    strings.append((leaf, position, value, plain))
            elif not -_LEAST_SECRET_NUMBER < value < _LEAST_SECRET_NUMBER:
                # A long integer has been read as a float.
                is_text = type(value) is int and (least_secret or not is_plain(str(value)))
                if is_text or abs(value) >= 2**63:
                    return False
            if field and known.has_fields:
                changes[field] = value
        self._guard.observer.scanned_chars += len(data)
        unclear = []
        for leaf, position, value, plain in strings:
            part = Part(value, leaf.fields | changes if changes else leaf.fields)
            if not self._positions.add(position, part, is_plain=plain):
                self._weigh(position, part, known.dialect, False)
                unclear.append(Joined(leaf.place, position, part))
        return self.draft(data, unclear, known.dialect) if unclear else True


def _is_whole_item(part: Part, following: str) -> bool:
    """Whether a string ends in a secret, and the next in its list does not look like more of it."""
    is_patch = any(path[-1] in OPERATION for path in part.fields if path)
    if is_patch or (MORE_OF_A_KEY.match(following) and not STAMP.fullmatch(following)):
        return False
    return any(span.end == len(part.value) and not span.is_cut_off for span in part.alone)


def _bare_quotes(data: bytes) -> int:
    return data.replace(b"\\\\", b"").replace(b'\\"', b"").count(b'"')
