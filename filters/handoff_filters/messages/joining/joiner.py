"""Takes the strings out of each message, and says when and as what the message may go."""

from collections import deque
from collections.abc import Callable
from functools import partial
from itertools import groupby
from time import monotonic
from typing import Any, Generic, NamedTuple, TypeVar, cast

from handoff_filters.dialects.agents import MCP
from handoff_filters.dialects.catalog import UNKNOWN
from handoff_filters.dialects.paths import Place, find, replace, steps
from handoff_filters.dialects.spec import Dialect
from handoff_filters.engine import Locator
from handoff_filters.messages import codec
from handoff_filters.messages.guard import Guard, scanning
from handoff_filters.messages.joining.arrays import Arrays, Reading
from handoff_filters.messages.joining.leaves import (
    MAX_STRINGS,
    OPERATION,
    STAMP,
    Leaf,
    role_of,
)
from handoff_filters.messages.joining.nested import INSIDE, opened, with_string
from handoff_filters.messages.joining.positions import Position, Positions
from handoff_filters.messages.joining.templates import LEAST_KEY, Templates
from handoff_filters.messages.joining.texts import MORE_OF_A_KEY, Found, Part, probe
from handoff_filters.messages.numbers import keep_types

T = TypeVar("T")
U = TypeVar("U")

_MAX_CALLS = 64
_MAX_SCRAP_CHARS = 3  # Too short for an id, or for the whole prefix of a key.


class Joined(NamedTuple):
    """A string, and where it stands in its message and its stream."""

    place: Place
    position: Position
    part: Part
    reading: Reading | None = None

    @property
    def is_misread(self) -> bool:
        return bool(self.reading and self.reading.is_wrong)

    @property
    def is_ready(self) -> bool:
        part = self.part
        if part.is_exempt or self.is_misread:
            return True
        is_doubtful = part.is_suspect and self.position.ids.are_in_doubt
        return part.is_decided and not (is_doubtful or part.is_disputed)


class Draft(Generic[T]):
    """A message whose joined strings are yet to be decided, or to be redacted."""

    def __init__(self, data: bytes, strings: list[Joined], dialect: Dialect, due: float) -> None:
        self.data, self.strings, self.dialect, self.due = data, strings, dialect, due
        # Makes what is to be sent from the message's final bytes.
        self.frame: Callable[[bytes], Any] = bytes

    @property
    def is_ready(self) -> bool:
        return all(string.is_ready for string in self.strings)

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


class Joiner:
    """Joins the strings of one stream's messages. Its methods may raise StreamAborted."""

    def __init__(self, guard: Guard) -> None:
        self._guard = guard
        self._wait_s = guard.policy.join_ms / 1000
        self._locator = Locator(guard.scanner)
        self._positions = Positions(self._locator)
        self._templates = Templates(self._locator, self._positions)
        self._calls: deque[Any] = deque(maxlen=_MAX_CALLS)
        self._arrays = Arrays()

    def take_turn(self) -> None:
        """The other side has spoken."""
        self._positions.turn += 1

    def expect_names(self) -> None:
        self._arrays.are_named = True

    def close(self) -> None:
        """Every text has ended, so every draft is ready."""
        with scanning():
            self._positions.close()
        self._templates.latest = []

    def is_piece(self, place: Place, value: str) -> bool:
        """Whether a string under a cursor's name, such as `next_token`, is part of a text."""
        return len(value) < LEAST_KEY or self._positions.is_in_secret(place)

    def begin(self, name: bytes | None, dialect: Dialect) -> Intake:
        return Intake(self._take, name, dialect)

    @scanning()
    def _take(self, intake: Intake, message: Any) -> list[Place]:
        locator, learned = self._locator, self._locator.learned
        is_rpc = intake.dialect is MCP and "id" in message
        is_call = is_rpc and self._is_new_call(message)
        may_nest = not (is_rpc or intake.dialect.texts)
        whole = opened(message, self._positions.has_text) if may_nest else message
        had_batches, read = self._arrays.are_batches, self._arrays.read(whole, intake.name)
        if self._arrays.are_batches != had_batches:
            self._templates.latest = []  # Their strings stand at other positions from now on.
        leaves = [leaf for leaf, _ in read]
        if intake.dialect is UNKNOWN:
            self._notice_text_in_label(leaves)
        strings: list[tuple[Joined, bool]] = []
        last: dict[Position, Part] = {}
        for leaf, reading in read:
            position, part = self._positions.at(leaf.position), Part(leaf.value, leaf.fields)
            if (before := last.get(position)) and _is_whole_item(before, leaf.value):
                self._positions.end_list_item(position)
            elif is_call:
                self._positions.end_answer(position, leaf.value)
            last[position] = part
            is_plain = locator.is_plain(leaf.value)
            if not (is_plain and locator.is_plain(leaf.context, long_words=True)):
                part.alone = probe(locator, leaf.value, leaf.context)
            is_clear = self._positions.add(position, part, is_plain, is_first=not before)
            if part.alone or not is_clear:
                self._weigh(position, part, intake.dialect, is_call)
            intake.is_streaming |= position.count > 1
            strings.append((Joined(leaf.place, position, part, reading), is_clear))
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
        is_special = any(reading or INSIDE in leaf.place for leaf, reading in read)
        intake.may_repeat = not (is_rpc or is_special)
        return taken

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
            strings = {
                place: self._redact(list(readings))
                for place, readings in groupby(draft.strings, lambda it: it.place)
            }
        is_changed = any(strings[it.place] != it.part.value for it in draft.strings)
        if not (is_changed or any(INSIDE in place for place in strings)):
            return draft.data
        guard.check()
        message = codec.loads(draft.data)
        for place, safe in strings.items():
            with_string(message, place, safe)
        message = keep_types(codec.loads(draft.data), message)
        for path in draft.dialect.token_ids if is_changed else ():
            for place, value in list(find(message, steps(path))):
                replace(message, place, type(value)())
        return codec.rewrite(draft.data, message)

    def _redact(self, readings: list[Joined]) -> str:
        """One string, without what any of its readings shows to be secret."""
        found: Found = []
        for string in readings:
            if not string.is_misread:
                found += string.part.secrets(self._locator, string.position.ids)
        first, *others = (string.part for string in readings)
        safe = first.redact(found, self._guard.stand_in, self._locator)
        for part in others:
            part.last_stand_in = first.last_stand_in
            part.note_stand_in()
        return safe

    def learn(self, data: bytes, name: bytes | None, dialect: Dialect) -> None:
        """Let messages like this one, which passed unchanged, take the fast path."""
        self._templates.learn(data, name, dialect, self._arrays.are_batches)

    def feed(self, data: bytes, name: bytes | None) -> Draft[Any] | bool:
        """Take a message that fits a template. True if it is clean, and False if none fits."""
        template = self._templates.match(data, name)
        try:  # `scanning`, without its cost for each message.
            if not (template and (holes := template.read(self._locator))):
                return False
            self._guard.observer.scanned_chars += len(data)
            (strings, fields), unclear = holes, []
            for leaf, position, value, is_plain in strings:
                part = Part(value, leaf.fields | fields if fields else leaf.fields)
                if not self._positions.add(position, part, is_plain):
                    self._weigh(position, part, template.dialect, False)
                    unclear.append(Joined(leaf.place, position, part))
        except (TimeoutError, ValueError):
            with scanning():
                raise
        return self.draft(data, unclear, template.dialect) if unclear else True


def _is_whole_item(part: Part, following: str) -> bool:
    """Whether a string ends in a secret, and the next in its list does not look like more of it."""
    is_patch = any(path[-1] in OPERATION for path in part.fields if path)
    if is_patch or (MORE_OF_A_KEY.match(following) and not STAMP.fullmatch(following)):
        return False
    return any(span.end == len(part.value) and not span.is_cut_off for span in part.alone)
