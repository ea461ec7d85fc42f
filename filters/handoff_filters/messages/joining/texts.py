"""One joined text, and the strings that are its parts."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Protocol

from handoff_filters import Finding
from handoff_filters.engine import Locator, Piece, value_of
from handoff_filters.messages.joining.leaves import Fields

# Enough to judge an undecided value again: the longest that is held, and what leads up to it.
_TAIL = 2048
_IDLE_TAIL = 512  # Enough while no rule waits, since none looks as far back from its value.
# In a jumble, a key's public prefix may itself look like the start of a secret.
_PREFIX = 16
_MAX_GAP = 4  # Too little for a space and a second key's prefix.
# A shorter piece may begin with the one before it by chance.
_SURELY_CUMULATIVE = 8
_WORD = re.compile(r"(?:[A-Z]?[a-z]+|[A-Z]+|\d+)(?![\w+/-])")
MORE_OF_A_KEY = re.compile(rf"(?!{_WORD.pattern})[A-Za-z0-9]+(?![\w/-])")
_KEY_BLOCKS = ("private-key", "putty-key")
# To the scanner, a port could be the start of a password.
_ENDS_IN_PORT = re.compile(
    r"(?:(?:https?|wss?)://[\w.-]+:\d{2,5}|://[\w.-]+:\d{4,5})[.,;:!?)\]]{0,2}\Z", re.ASCII
)


class IdVerdict(Protocol):
    """What a position has concluded about the ids that tell its texts apart."""

    are_likely: bool

    @property
    def may_be_none(self) -> bool: ...


@dataclass(eq=False, slots=True)
class Span:
    """A secret's place in a text or a string."""

    finding: Finding
    base: int = 0
    # The text ended inside what only might have become a secret.
    is_cut_off: bool = False
    # Set once the stand-in has been sent, so that the rest of the value gets no other.
    stand_in: str | None = None
    is_void: bool = False
    # The finding is the scanner's own, which grows with the value. It may lag behind `least_end`.
    is_live: bool = False
    least_end: int = 0
    # In the text of all strings: the part that has the character before it, and the place there.
    lead: "tuple[Part, int] | None" = None

    @property
    def start(self) -> int:
        return self.base + self.finding.start

    @property
    def end(self) -> int:
        return max(self.base + self.finding.end, self.least_end)


Found = list[tuple[int, int, Span]]  # Secrets, each with its start and end in one string.


def probe(locator: Locator, text: str, context: str = "", *, strict: bool = True) -> list[Span]:
    """The secrets in a text, if it ended here."""
    spans = [Span(finding) for finding in locator.probe(text, context, strict=strict)]
    if spans and spans[-1].end == len(text):
        ended = locator.probe(f"{text}\n", context, strict=strict)
        spans[-1].is_cut_off = not (ended and ended[-1].end > spans[-1].start)
    return spans


class Text:
    """The strings of one position and one set of ids. Places count from its first character."""

    __slots__ = (
        "_channel",
        "_hash",
        "_is_cumulative",
        "_judged",
        "_locator",
        "_offset",
        "_tail",
        "_void",
        "decided",
        "is_clear",
        "is_repeat",
        "length",
        "sent",
        "spans",
    )

    def __init__(self, locator: Locator) -> None:
        self._locator, self._channel = locator, str(id(self))
        self.length = 0
        self.decided = 0  # The fate of every character before this place is known.
        self.spans: list[Span] = []
        self.sent = 0, ""  # A place inside a secret whose stand-in has gone out, and that stand-in.
        self.is_repeat = False  # The last string was the whole text, unchanged.
        self.is_clear = True  # Nothing in the last string is undecided or secret.
        self._offset = self._hash = 0  # Of the last string, which is not kept: it may be large.
        self._is_cumulative = False
        self._tail = ""
        self._judged = 0
        self._void: Span | None = None

    def add(self, value: str, is_plain: bool) -> int | None:
        """Where the string starts in this text. None if it must start another."""
        offset, last, new = self.length, self.length - self._offset, value
        may_extend = len(value) > last >= _SURELY_CUMULATIVE if self._offset else last
        if may_extend and len(value) >= last and hash(value[:last]) == self._hash:
            offset, new = self._offset, value[last:]
            self._is_cumulative |= bool(new) and last >= _SURELY_CUMULATIVE
        elif len(value) == self.length >= _SURELY_CUMULATIVE and value.endswith(self._tail):
            offset, new = 0, ""  # The last event of many protocols gives the whole text again.
            self._is_cumulative = True
        elif self._is_cumulative or (not is_plain and self._is_interrupted_by(value)):
            return None
        self.is_repeat = not (offset or new)
        self._offset, self._hash = offset, hash(value)
        if new:
            self.length += len(new)
            self._tail = tail = self._tail + new
            if self._locator.passes(new, self._channel):
                self.decided = self.length
                if len(tail) > _IDLE_TAIL:
                    self._tail = tail[-_IDLE_TAIL:]
            else:
                if len(tail) > 2 * _TAIL:
                    self._tail = tail[-_TAIL:]
                self._keep(self._locator.feed(new, self._channel))
                self.decided = self.length - self._locator.held(self._channel)
        spans = self.spans
        self.is_clear = self.decided == self.length and not (spans and spans[-1].end > offset)
        return offset

    def _is_interrupted_by(self, value: str) -> bool:
        """A key at the start of a message is one, though the last message ended in a word."""
        last = self._tail[-1:]
        rule = (last.isalnum() or last in ("_", "-")) and self._locator.opens_key(value)
        if not rule:
            return False
        if not (self.is_suspect or (self.spans and self.spans[-1].end == self.length)):
            is_missed = not rule.admits(self._tail + value, len(self._tail))
            return is_missed and not self._locator.spans_anchor(self._tail, value)
        # The inside of a key may spell a prefix by chance, but not a second key after the first.
        first, second = self._probe_tail(), probe(self._locator, value, strict=False)
        return bool(first and second) and not (first[-1].is_cut_off or second[0].is_cut_off)

    def has_ended_before(self, answer: str) -> bool:
        """Whether the last answer ended in a whole secret, and this one starts with a word."""
        if self._judged == self.length and all(it.end <= self.decided for it in self.spans[-1:]):
            return False  # That was asked when its message went out.
        if self.is_clear or not _WORD.match(answer) or not (spans := self._probe_tail()):
            return False
        last = spans[-1]
        is_whole = last.end == self.length and not last.is_cut_off
        return is_whole and not last.finding.rule.startswith(_KEY_BLOCKS)

    def _keep(self, pieces: Iterable[Piece]) -> None:
        for piece in pieces:
            if isinstance(piece, Finding):
                self._add_span(Span(piece, is_live=True))

    def _add_span(self, span: Span) -> None:
        last = self.spans[-1] if self.spans else None
        if last and last.is_live and not span.is_live and span.start < last.end:
            last.least_end = span.end
        elif last and last.start == span.start:  # It was judged early.
            last.finding, last.base, last.is_cut_off = span.finding, span.base, span.is_cut_off
            last.is_live = span.is_live
        else:
            self.spans.append(span)

    @property
    def is_suspect(self) -> bool:
        """Whether a rule waits, and not only an unfinished word or the start of a known value."""
        return self.decided < self.length and bool(self._locator.suspects(self._channel))

    @property
    def is_waiting(self) -> bool:
        """Whether a rule has begun to match, though its value may be yet to start."""
        return self._channel in self._locator.channels and any(
            self._locator.suspects(self._channel)
        )

    def has_secret_near(self, place: int) -> bool:
        """Whether the place is in a whole secret, or in the prefix before one."""
        return any(it.start - _PREFIX <= place < it.end and not it.is_cut_off for it in self.spans)

    def continues_void(self, span: Span) -> bool:
        """Whether a span is only more of a void one, as after a line break or between quotes."""
        last = self._void
        is_more = bool(
            last
            and last.finding.rule == span.finding.rule
            and 0 <= span.start - last.end < _MAX_GAP
        )
        if span.is_void or is_more:
            self._void = span
        return is_more

    @property
    def ends_in_line_break(self) -> bool:
        """Whether only that is held, in case the key before it goes on in the next line."""
        last = self.spans[-1] if self.spans else None
        is_after_key = (
            last and last.end == self.decided and not last.finding.rule.startswith(_KEY_BLOCKS)
        )
        return bool(is_after_key) and self._tail[self.decided - self.length :] in ("\n", "\r\n")

    @property
    def suspects_vendor(self) -> bool:
        return self.decided < self.length and any(self._locator.suspects(self._channel))

    @property
    def ends_in_port(self) -> bool:
        return bool(_ENDS_IN_PORT.search(self._tail[-320:]))

    def judge(self) -> None:
        """Add what would be secret if the text ended here. It may yet go on."""
        if self.decided < self.length and self._judged < self.length:
            self._judged = self.length
            for span in self._probe_tail():
                if span.end > self.decided:
                    self._add_span(span)

    def _probe_tail(self) -> list[Span]:
        spans = probe(self._locator, self._tail, strict=self._locator.is_strict)
        for span in spans:
            span.base = self.length - len(self._tail)
        return spans

    def close(self) -> None:
        self.judge()
        self._locator.close(self._channel)
        self.decided = self.length

    def spans_in(self, start: int, end: int) -> Iterator[Span]:
        """Those that reach into a part. Parts are asked for in order, so earlier ones can go."""
        spans = self.spans
        while len(spans) > 1 and spans[0].end <= start:
            del spans[0]
        for span in spans:
            if span.start < end and span.end > start and not span.is_void:
                if span.stand_in is None and span.start < self.sent[0] <= span.end:
                    span.stand_in = self.sent[1]
                yield span


def is_unsettled(locator: Locator, text: str, end: str) -> bool:
    """Whether the end of a text is secret or undecided."""
    trial = Text(locator)
    trial.add(text, True)
    is_found = bool(trial.spans) and trial.spans[-1].end > len(text) - len(end)
    is_suspect = trial.is_suspect
    trial.close()
    return is_found or is_suspect


class Part:
    """One string of one message, and its place in the texts that it may belong to."""

    __slots__ = (
        "all",
        "all_at",
        "alone",
        "fields",
        "is_exempt",
        "is_suspect",
        "last_stand_in",
        "own",
        "own_at",
        "value",
    )

    def __init__(self, value: str, fields: Fields) -> None:
        self.value, self.fields = value, fields
        # The text of its ids, and the text of every string at its position.
        self.own: Text | None = None
        self.all: Text | None = None
        self.own_at = self.all_at = 0
        self.alone: list[Span] | tuple[()] = ()  # What is secret in the string by itself.
        self.is_suspect = False  # It ended in an undecided value or a secret, in some text.
        self.last_stand_in: str | None = None
        self.is_exempt = False  # It is an ordinary end of an answer, which must not wait.

    def texts(self) -> Iterator[tuple[Text, int]]:
        if self.own:
            yield self.own, self.own_at
        if self.all:
            yield self.all, self.all_at

    @property
    def is_decided(self) -> bool:
        end = len(self.value)
        return all(text.decided >= at + end or text.ends_in_line_break for text, at in self.texts())

    @property
    def is_disputed(self) -> bool:
        """Whether a secret in the text of all strings may yet prove to be another text's."""
        spans = self.all.spans if self.all else ()
        return any(
            (own := span.lead[0].own)
            and own is not self.own
            and own.is_waiting
            and not _is_explained(span)
            for span in spans
            if span.lead and span.end > self.all_at and span.stand_in is None and not span.is_void
        )

    def redact(self, found: Found, stand_in: Callable[[Finding], str], locator: Locator) -> str:
        """The string without these secrets or its own. A stand-in goes where its value starts."""
        value, size = self.value, len(self.value)
        for span in self.alone:
            if self._stands(span, found):
                found.append((span.start, span.end, span))
                if not span.is_cut_off:
                    locator.learn(span.finding)
        kept: list[str] = []
        done = 0
        for start, end, spans in _merged(found):
            sent = next((it.stand_in for it in spans if it.stand_in is not None), None)
            marker = stand_in(spans[0].finding) if sent is None else sent
            for span in spans:
                span.stand_in = marker
            kept += value[done : max(start, 0)], marker if sent is None or start >= 0 else ""
            done = end
            if end >= size:
                self.last_stand_in = marker
                self.note_stand_in()
        return "".join(kept) + value[done:]

    def note_stand_in(self) -> None:
        """Tell its texts, which may be new, that the secret at its end has had its stand-in."""
        if self.last_stand_in is not None:
            for text, at in self.texts():
                text.sent = at + len(self.value), self.last_stand_in

    def secrets(self, locator: Locator, ids: IdVerdict) -> Found:
        """What its texts hold that reaches into it. One that is undecided is judged now."""
        size = len(self.value)
        for text, at in self.texts():
            if text.decided < at + size:
                text.judge()
        own, every = (
            [(it.start - at, it.end - at, it) for it in text.spans_in(at, at + size)]
            if text
            else []
            for text, at in ((self.own, self.own_at), (self.all, self.all_at))
        )
        if ids.may_be_none:
            return own + every
        # The text of all strings is only a net, for ids that prove to be none. Where they are
        # likely, it is a jumble, in which only a vendor's format can be believed.
        near = self.own.spans_in(self.own_at, self.own_at + size + _PREFIX) if self.own else ()
        whole = [(it.start - self.own_at, it.end - self.own_at) for it in near if not it.is_cut_off]
        for start, end, span in every:
            span.is_void = any(a < end + _PREFIX and start < b for a, b in whole)
            span.is_void |= _is_explained(span)
            if self.own and ids.are_likely and span.stand_in is None:
                span.is_void |= locator.is_general(span.finding.rule)
            if self.all:
                span.is_void |= self.all.continues_void(span)
        return own + [each for each in every if not each[2].is_void]

    def _stands(self, span: Span, joined: Found) -> bool:
        """Whether what a string holds by itself is still secret, now that its text is known."""
        for start, end, other in joined:
            # The string shows only the start of a key, which a looser rule took for a whole one.
            key = value_of(other.finding)
            if key and key.prefix and start - len(key.prefix) <= span.start < end > span.end:
                return False
        if any(start < span.end and span.start < end for start, end, _ in joined):
            return span.start > 0 or not any(at for _, at in self.texts())
        goes_on = any(text.length > at + len(self.value) for text, at in self.texts())
        return not (span.is_cut_off and goes_on and self.is_decided)


def _is_explained(span: Span) -> bool:
    """Whether what led up to a secret in the jumble leads up to one in its own text."""
    if span.lead is None:
        return False
    part, at = span.lead
    return part.own is not None and part.own.has_secret_near(part.own_at + at)


def _merged(found: Found) -> list[tuple[int, int, list[Span]]]:
    merged: list[tuple[int, int, list[Span]]] = []
    for start, end, span in sorted(found, key=lambda each: each[0]):
        if merged and start < merged[-1][1]:
            first, last, spans = merged[-1]
            merged[-1] = first, max(last, end), [*spans, span]
        else:
            merged.append((start, end, [span]))
    return merged
