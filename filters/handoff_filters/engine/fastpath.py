"""The way around the full scan, which nearly every token of a stream takes.

Invariant: after each chunk, a fast path has handed out exactly the text and findings that its
channel would have, had it been fed every chunk itself.

A token may go around the channel if it wakes no rule, opens no escape, and no value is under way.
For most, a table tells at one lookup a byte that no anchor ends in them. The rest take a `triage`.
The channel is told of such tokens later, in one piece, and always before it is asked anything.
"""

from collections.abc import Sequence
from typing import TypeGuard

from handoff_filters.engine.anchors import MAX_KEY, STOP
from handoff_filters.engine.channel import Channel
from handoff_filters.engine.escapes import may_hold_escape
from handoff_filters.engine.findings import Piece, Scanned
from handoff_filters.engine.known import KnownValues
from handoff_filters.engine.ruleset import PRINTABLE, WORD_CHARACTERS, RuleSet
from handoff_filters.rules.rule import LONG_WORD

_SMALL_CHUNK = 96  # Up to this length, the table beats the fixed cost of a full scan.
_MAX_SKIPPED = 512
_SHORT_WORD = 128


class FastPath:
    """Stands before one channel, and feeds it only the chunks that need a full scan."""

    __slots__ = (
        "_channel",
        "_held",
        "_initials",
        "_is_idle",
        "_is_new",
        "_known",
        "_rows",
        "_search",
        "_skipped",
        "_state",
        "_strict",
        "_word",
    )

    def __init__(self, name: str, rules: RuleSet, known: KnownValues, strict: bool) -> None:
        self._channel = Channel(name, rules, known, strict)
        self._search, self._known, self._strict = rules.search, known, strict
        self._initials = known.initials
        # The characters of a word that is held until it ends.
        self._word = PRINTABLE if known.word_hold else WORD_CHARACTERS * strict
        self._is_new = True
        self._rows: Sequence[tuple[int, ...]] = ()
        self._state = -1  # The table's, after all input. Negative: the channel needs each chunk.
        self._is_idle = False  # The state is valid, no text is held and no anchor is dormant.
        self._skipped = ""  # Input that the channel has not been told of.
        self._held = ""  # While the state is valid: input that has not been handed out.

    @property
    def channel(self) -> Channel:
        """The channel, brought up to date."""
        if self._skipped:
            self._catch_up()
        return self._channel

    @property
    def held(self) -> int:
        return self._channel.held if self._state < 0 else len(self._held)

    def passes(self, text: str) -> TypeGuard[Scanned]:
        """Take a token that may be sent as it is. If not, nothing has changed: `feed` it."""
        if not (self._is_idle and 0 < len(text) <= _SMALL_CHUNK):
            return False
        state, rows, initials = self._state, self._rows, self._initials
        try:
            for byte in text.encode():
                state = rows[state][byte]
        except UnicodeEncodeError:
            return False  # A lone surrogate.
        if state == STOP:
            return False
        if initials and not initials.isdisjoint(text) and self._known.may_start(text):
            return False
        self._state = state
        self._skipped = skipped = self._skipped + text
        if len(skipped) > _MAX_SKIPPED:
            self._catch_up()
        return True

    def feed(self, text: str, final: bool = False) -> Sequence[Piece]:
        is_token = not final and 0 < len(text) <= _SMALL_CHUNK
        if is_token and self._state >= 0 and (ready := self._skip(text)) is not None:
            return (Scanned(ready),) if ready else ()
        channel = self.channel
        self._state, self._is_idle = -1, False
        pieces = channel.feed(text, final)
        # One chunk is no reason to build the table.
        if is_token and (not self._is_new or self._search.has_prefilter):
            self._resume()
        self._is_new = False
        return pieces

    def _skip(self, text: str) -> str | None:
        """What to hand out, where the most that a token needs is to wait. Else None."""
        state, rows = self._state, self._rows
        for byte in text.encode("utf-8", "surrogatepass"):
            state = rows[state][byte]
        if state == STOP and may_hold_escape(text):
            return None
        unsent = self._held + text
        stop = len(unsent)
        if self._word:
            if stop >= (LONG_WORD if self._strict else _SHORT_WORD):
                return None
            stop = len(unsent.rstrip(self._word))
        if self._initials and (stop := self._known.clear_until(unsent, stop)) < 0:
            return None
        channel, has_anchor = self._channel, state == STOP
        if (has_anchor or channel.dormant) and not self.channel.sleeps_through(text, has_anchor):
            return None
        if has_anchor:
            state = self._search.prefilter.state_after(channel.recent[-MAX_KEY:] + text)
        self._state, self._held = state, unsent[stop:]
        self._skipped += text
        self._is_idle = not (self._word or self._held or channel.dormant)
        if len(self._skipped) > _MAX_SKIPPED:
            self._catch_up()
        return unsent[:stop]

    def _catch_up(self) -> None:
        self._channel.skip(self._skipped, self._held)
        self._skipped = ""

    def _resume(self) -> None:
        channel = self._channel
        if (held := channel.plain_unsent()) is None:
            return
        table = self._search.prefilter
        self._rows, self._state, self._held = table.rows, table.state_after(channel.recent), held
        self._is_idle = not (self._word or held or channel.dormant)
