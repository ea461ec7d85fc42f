"""A scanner for a caller that keeps the text itself, and needs to know only where secrets are."""

import sys
from copy import copy

from handoff_filters.engine.anchors import STOP
from handoff_filters.engine.channel import Channel
from handoff_filters.engine.escapes import resolve
from handoff_filters.engine.findings import Finding, value_of
from handoff_filters.engine.known import MAX_LEARNED_LENGTH, Label
from handoff_filters.engine.scanner import Scanner
from handoff_filters.rules.rule import DECLARED, GUARDED, LONG_WORD, MAX_ANCHOR, Rule

_MAX_PLAIN = 256  # Past this length, a full scan is faster than the table.


class Locator(Scanner):
    """Shares the known values of `scanner`. Its channels are its own, and its caller's to bound."""

    def __init__(self, scanner: Scanner) -> None:
        super().__init__(scanner._source, strict=scanner._strict, max_channels=sys.maxsize)
        self._known = scanner._known
        self._prefilter = self._source.rules.search.prefilter

    @property
    def learned(self) -> int:
        return self._known.learned

    @property
    def is_strict(self) -> bool:
        return self._strict

    def suspects(self, channel: str) -> list[bool]:
        """For each rule that waits on a channel's text, whether it is a vendor's or has fired."""
        current = self._channels[channel].channel
        waiting = [entry[2].rule for entry in current._candidates]
        waiting += [
            rule
            for rule, origin, _ in current.dormant
            if not rule.scope and rule.admits(current.recent, origin)
        ]
        return [not rule.general for rule in waiting] + [True] * bool(current._secret)

    def is_general(self, name: str) -> bool:
        return any(rule.general for rule in self._source.rules.rules if rule.name == name)

    def is_plain(self, text: str, *, long_words: bool = False) -> bool:
        """True only if nothing in the text, taken by itself, could wake a rule or be known."""
        is_long = len(text) >= LONG_WORD and not long_words
        if is_long and (len(text) > _MAX_PLAIN or self._source.rules.long_words(text, 0)):
            return False
        state, rows = 0, self._prefilter.rows
        for byte in text.encode("utf-8", "surrogatepass"):
            state = rows[state][byte]
        if state == STOP:
            return False
        return not (self._known.initials and self._known.may_start(text))

    def probe(self, text: str, context: str = "", *, strict: bool = True) -> list[Finding]:
        """The findings in a text that ends here. Nothing is learned from them."""
        return [it for it in self._trial(context, strict).feed(text, True) if type(it) is Finding]

    def opens_key(self, text: str) -> Rule | None:
        """The vendor's rule whose anchor the text starts with, if any."""
        anchors = self._source.rules.anchors(text[:LONG_WORD])
        return next((rule for rule, origin, _ in anchors if not (origin or rule.general)), None)

    def spans_anchor(self, before: str, after: str) -> bool:
        """Whether an anchor may start in one text and go on in the next."""
        before, after = before[-MAX_ANCHOR:].lower(), after[:MAX_ANCHOR].lower()
        anchors = (anchor.lower() for rule in self._source.rules.rules for anchor in rule.anchors)
        return any(
            before.endswith(anchor[:at]) and after.startswith(anchor[at : at + len(after)])
            for anchor in anchors
            if after[0] in anchor
            for at in range(1, len(anchor))
        )

    def learn(self, finding: Finding) -> None:
        """Hide the value of a probe's finding from now on."""
        value = value_of(finding)
        is_new = finding.rule not in (DECLARED, GUARDED)
        if value and is_new and len(value.raw) <= MAX_LEARNED_LENGTH:
            label = Label(finding.rule, finding.confidence, value.prefix, value.value)
            self._known.learn(resolve(value.raw), label)

    def _trial(self, context: str, strict: bool) -> Channel:
        known = copy(self._known)
        known.learned = sys.maxsize  # It shares the tables, and has no room to add to them.
        return Channel("", self._source.rules, known, strict, context)
