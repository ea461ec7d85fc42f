"""How one rule reads text: a public anchor, a public lead, then the secret value.

    DB_PASS  WORD = "  hunter2  "
      anchor  lead     value

Every answer here is a function of a bounded window of text, and is given only once no further
input could change it. That is why chunking cannot matter, and why time is linear. "Could this
still change?" is `Pattern.may_grow`: once the window is no prefix of anything that the pattern
matches, every path through the pattern has ended inside it.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from functools import cached_property, partial
from typing import Any, Literal, NamedTuple

from handoff_filters.rules.matching import TIMEOUT, Match, Pattern, compile_pattern, shared_pattern

Confidence = Literal["high", "low"]

# The rule names of known values: those that a sender declares, and those in the vault.
DECLARED, GUARDED = "declared", "vault"

MAX_NAME = MAX_ANCHOR = 64
# The search ignores ASCII case only, so of any other anchor it takes just the last characters.
KEY_LENGTH = 6
CONTEXT = 128  # Characters before an anchor that a rule may look at.
LEAD_LIMIT = 128  # Characters between an anchor and its value.
HOLD_LIMIT = 512  # A value still undecided at this length is judged on what there is.
LONG_WORD = 20  # A word of this length wakes the rules that have no anchor.

# Rules read text with its escapes resolved, so none can match a character that opens an escape.
INVISIBLE = "\u00ad\u200b\u200c\u200d\u200e\u200f\u2060\ufeff"
OPENERS = "\\%\x1b" + INVISIBLE
# How rules see a quote escaped once, and more than once. Were both read as `"`, an escaped quote
# inside a password would look like its end.
ESCAPED_QUOTES = "\u2033\u2034"
QUOTES = frozenset(f"\"'`«「“{ESCAPED_QUOTES}")

_MAX_ANSWERS = 16

# What is left of an overlong value, if its rule does not say.
_REST_OF_WORD = r"""[^\s"'`\u2033\u2034]{1,256}"""
# A lead with one of these stands between a name and its value, not inside a credential.
_SEPARATOR = re.compile(r"""[\s,:;="']""")


class RuleError(ValueError):
    """A rule file cannot be used. The message names the file, the rule and the reason."""


class Wait(Enum):
    """No answer yet: it depends on input still to come."""

    MORE = "more"


class Value(NamedTuple):
    """A would-be secret in its setting, as a check sees it."""

    text: str
    before: str  # The context, anchor and lead.
    after: str  # The next character, if there is one.
    anchor_at: int  # Where in `before` the anchor starts.

    def __repr__(self) -> str:
        return "Value(...)"


Check = Callable[[Value], Confidence | None]
Verdict = tuple[int, Confidence] | Literal[Wait.MORE] | None


class Answers(dict[tuple[Check, Value], Confidence | None]):
    """The latest answers of checks, which depend on the value alone.

    Text that repeats itself asks the same at every anchor, and a check is the dearest step.
    """

    __slots__ = ()

    def __missing__(self, question: tuple[Check, Value]) -> Confidence | None:
        if len(self) >= _MAX_ANSWERS:
            self.clear()
        check, value = question
        answer = self[question] = check(value)
        return answer


@dataclass(frozen=True, repr=False, eq=False)
class Rule:
    """A rule, ready to run. Its patterns are compiled when its anchor is first seen."""

    name: str
    kind: str
    confidence: Confidence
    priority: int  # Of two values that start together, the lower number names the finding.
    anchors: tuple[str, ...]  # None at all: the rule tries each long word, in `strict` only.
    value: str
    check: Check
    ignore_case: bool = False
    word_start: bool = False
    behind: str = ""
    lead: str = ""
    tail: str = ""
    stop: str = ""
    more: str = ""
    cut_off: int = 8  # The least of a value that is redacted when the text ends inside it.
    general: bool = False  # Gives way to a vendor's rule that fires inside its value.
    encoded: bool = False
    built_in: bool = True
    # For a rule's encoded twin: the plain anchor, and what decodes the text after it.
    plain_anchor: str = ""
    decode: Callable[[str], str] | None = None
    verbatim: bool = False  # A percent-encoded space, quote, `/` or `@` does not end the value.
    scope: str = ""  # Names the reader that finds the values after the lead; see `scopes`.
    letters: str = ""  # The alphabet, and the length that a whole key of this kind usually has.
    usual_length: int = 0
    parts: tuple["Rule", ...] = ()  # More ways to find the same thing, under the same name.
    examples: tuple[str, ...] = ()
    counter_examples: tuple[str, ...] = ()

    def __repr__(self) -> str:
        return f"Rule({self.name!r})"

    @property
    def profile(self) -> str:
        """The least profile in which the rule runs."""
        return "live" if self.anchors else "strict"

    def public_prefix(self, head: str) -> str:
        """What belongs to the credential, of the anchor and lead in `head`."""
        if self.general or (self.lead and _SEPARATOR.search(head)):
            return ""
        return self.plain_anchor or head

    def admits(self, text: str, origin: int) -> bool:
        """Whether what precedes `origin` lets an anchor start there."""
        if self.word_start and origin:
            previous = text[origin - 1]
            if previous.isascii() and (previous.isalnum() or previous in "_-"):
                return False
        if not self.behind:
            return True
        context = text[max(origin - CONTEXT, 0) : origin]
        return self._behind(context, 0, len(context)) is not None

    def locate(self, text: str, anchor_end: int, final: bool) -> tuple[int, bool] | None:
        """Where the value starts, and whether that is settled. Unsettled, it can only move on."""
        if not self.lead:
            return anchor_end, True
        end, limit = self.lead_end(text, anchor_end), anchor_end + LEAD_LIMIT
        if not final and len(text) < limit and _may_grow(self._lead, text, anchor_end, limit):
            return (end if end is not None and self._may_follow(text, end) else len(text)), False
        return None if end is None else (end, True)

    def lead_end(self, text: str, anchor_end: int) -> int | None:
        """Where the lead ends, if it has. A scope's ends in a set character, so that is final."""
        if not self.lead:
            return anchor_end
        lead = self._lead.match(text, anchor_end, anchor_end + LEAD_LIMIT)
        return lead.end() if lead else None

    def is_dormant(self, text: str, anchor_end: int) -> bool:
        """Whether no value has begun and no scope has opened, though more text may do either."""
        if len(text) >= anchor_end + LEAD_LIMIT:
            return False
        end = self.lead_end(text, anchor_end)
        return end is None or (end == len(text) and not self.scope)

    @property
    def pattern(self) -> str:
        """All that has to follow an anchor."""
        parts = (self.lead,) if self.scope else (self.lead, self.value, self.tail)
        return "".join(f"(?:{part})" for part in parts)

    @cached_property
    def screen(self) -> Match:
        """Where this does not match after an anchor, the rule finds nothing there."""
        # An operator's patterns are known not to backtrack too much only one by one.
        return (shared_pattern(self.pattern, True) if self.built_in else self._lead).may_match

    def _may_follow(self, text: str, start: int) -> bool:
        limit = start + HOLD_LIMIT
        return _may_grow(self._value, text, start, limit) or bool(
            self._value.match(text, start, limit)
        )

    def judge(
        self,
        text: str,
        origin: int,
        start: int,
        final: bool,
        check: Check | None = None,
        answers: Answers | None = None,
    ) -> Verdict:
        """The end and confidence of the secret at `start`, if it passes a scope's `check` too."""
        limit = start + HOLD_LIMIT
        unfinished = _may_grow(self._value, text, start, limit)
        if unfinished and not final and len(text) <= limit:
            return Wait.MORE
        if unfinished and len(text) > limit:
            end = limit
        elif match := self._value.match(text, start, limit):
            end = match.end("value")
        elif unfinished and self.anchors and len(text) - start >= self.cut_off:
            end = len(text)
        else:
            return None
        if self.stop and text[start - 1 : start] not in QUOTES:
            stop = self._match_stop(text[start:end])
            end = start + stop.start() if stop else end
        if end == start:
            return None
        before = text[max(origin - CONTEXT, 0) : start]
        value = Value(text[start:end], before, text[end : end + 1], min(origin, CONTEXT))
        answers = Answers() if answers is None else answers
        confidence = answers[self.check, value]
        if confidence and check:
            confidence = answers[check, value]
        return confidence and (end, "low" if self.confidence == "low" else confidence)

    def goes_on(self, start: int, end: int) -> bool:
        """Whether a secret judged to lie here may continue."""
        return bool(self.more) or end - start == HOLD_LIMIT

    def extend(self, text: str, end: int, final: bool) -> tuple[int, bool]:
        """Follow a secret from `end`, step by step. Returns its new end and whether it is over."""
        while True:
            limit = end + HOLD_LIMIT
            if not final and len(text) < limit and _may_grow(self._more, text, end, limit):
                return end, False
            step = self._more.match(text, end, limit)
            if not step or step.end() == end:
                return end, True
            end = step.end()

    @cached_property
    def _behind(self) -> Match:
        return shared_pattern(self.behind, self.built_in).match_backwards

    @cached_property
    def _lead(self) -> Pattern:
        return shared_pattern(self.lead, self.built_in)

    @cached_property
    def _value(self) -> Pattern:
        return shared_pattern(f"(?P<value>{self.value})(?:{self.tail})", self.built_in)

    @cached_property
    def _more(self) -> Pattern:
        return shared_pattern(self.more or _REST_OF_WORD, self.built_in)

    @cached_property
    def _match_stop(self) -> Callable[[str], Any]:
        if self.built_in:
            return re.compile(self.stop, re.ASCII).search
        return partial(compile_pattern(self.stop).search, timeout=TIMEOUT)


def _may_grow(pattern: Pattern, text: str, start: int, limit: int) -> bool:
    return start == len(text) or bool(pattern.may_grow(text, start, limit))
