"""Scan one stream of text.

The channel walks through its text once, from left to right. It stops at the first place whose
fate depends on input still to come, and everything before that place has been handed out. Each
step rests on an answer that no later input can change, so the output depends on the text alone
and never on how it was split into chunks.

Secrets that overlap become one finding. The one that starts first names it, and among those that
start together, the rule with the best priority.
"""

from heapq import heapify, heappop, heappush
from itertools import count

from handoff_filters.engine.candidate import Candidate
from handoff_filters.engine.escapes import View
from handoff_filters.engine.findings import Finding, Piece, Scanned, attach_value
from handoff_filters.engine.hidden import HiddenValue
from handoff_filters.engine.known import MAX_LEARNED_LENGTH, KnownValues, Label
from handoff_filters.engine.pacing import checkpoint
from handoff_filters.engine.ruleset import PRINTABLE, WORD_CHARACTERS, Anchor, RuleSet
from handoff_filters.engine.scopes import BEFORE, OpenScopes
from handoff_filters.engine.triage import triage
from handoff_filters.rules.rule import (
    DECLARED,
    GUARDED,
    HOLD_LIMIT,
    LEAD_LIMIT,
    LONG_WORD,
    MAX_ANCHOR,
    Answers,
    Rule,
)

_HISTORY = BEFORE + MAX_ANCHOR + LEAD_LIMIT  # How far back from a value a rule can look.
_SLICE = 1 << 13  # A longer chunk is taken in slices, which bounds the candidates and the time.
_KNOWN_STRIDE = 2048  # Searching no further for known values keeps a run of hits linear.

_tie_breaker = count()


class _Secret:
    """The value that is being hidden, and the rules that may still make it longer."""

    __slots__ = ("end", "finding", "growing", "is_held", "may_pass", "reach", "start", "value")

    def __init__(self, finding: Finding, start: int, label: Label, is_held: bool) -> None:
        self.finding = finding
        self.value = HiddenValue(label.prefix, label.known_as, label.decode)
        attach_value(finding, self.value)
        self.is_held = is_held  # The finding is yet to be handed out.
        self.may_pass = True  # No declared or guarded value is part of it.
        self.start = self.end = start
        self.reach: dict[Rule, int] = {}  # Where each rule's latest value ends.
        self.growing: list[Rule] = []

    def grow(self, text: str, final: bool) -> None:
        for rule in self.growing[:]:
            self.reach[rule], over = rule.extend(text, self.reach[rule], final)
            self.end = max(self.end, self.reach[rule])
            if over:
                self.growing.remove(rule)

    def shift(self, count: int) -> None:
        self.start -= count
        self.end -= count
        self.reach = {rule: end - count for rule, end in self.reach.items()}


class Channel:
    """The scan of one text. Rules see `context` before the input, but it is never handed out."""

    __slots__ = (
        "_answers",
        "_candidates",
        "_floor",
        "_known",
        "_name",
        "_place",
        "_rules",
        "_scopes",
        "_searched",
        "_secret",
        "_sent",
        "_strict",
        "_unsent",
        "_view",
        "dormant",
        "has_fired",
    )

    def __init__(
        self, name: str, rules: RuleSet, known: KnownValues, strict: bool, context: str = ""
    ) -> None:
        self._name = name
        self._rules = rules
        self._known = known
        self._strict = strict
        self._view = View(context)
        self._scopes = OpenScopes(rules.prefixes)
        self._searched = 0  # Anchors that end by this place have been seen.
        self._place = self._floor = len(context)  # How far the walk has come, and where it began.
        self.dormant: list[Anchor] = []  # Those that may yet lead to a value or open a scope.
        self._candidates: list[tuple[tuple[int, ...], int, Candidate]] = []
        self._answers = Answers()
        self._secret: _Secret | None = None
        self._sent = 0  # Input characters handed out or redacted.
        self._unsent = ""
        self.has_fired = False  # Whether anything was found, even if it was then allowed.

    @property
    def held(self) -> int:
        secret = self._secret
        return len(self._unsent) + (len(secret.value.raw) if secret and secret.is_held else 0)

    @property
    def held_finding(self) -> Finding | None:
        """The finding that waits for its value's end."""
        return self._secret.finding if self._secret and self._secret.is_held else None

    @property
    def recent(self) -> str:
        """The end of the text, as rules see it."""
        return self._view.text

    def plain_unsent(self) -> str | None:
        """The input that is held, unless a value, scope, escape or long word is under way."""
        text, place = self._view.text, self._place
        if self._candidates or self._secret or self._scopes.open or self._view.mid_escape:
            return None
        if self._strict and place and text[place - 1] in WORD_CHARACTERS:
            return None
        return self._unsent if self._unsent == text[place:] else None

    def sleeps_through(self, chunk: str, has_anchor: bool) -> bool:
        """Whether a chunk with no escape wakes no rule. If so, it must be skipped."""
        text = self._view.text + chunk
        new = self._rules.anchors(text, self._searched) if has_anchor else []
        awake, dormant = triage(text, self.dormant + new, False, self._view.encoded_end)
        if not awake:
            self.dormant = dormant
        return not awake

    def skip(self, text: str, unsent: str) -> None:
        """Take note of input that wakes no rule. All input but `unsent` has been sent."""
        self._view.append_plain(text)
        self._unsent = unsent
        self._sent = self._view.received - len(unsent)
        self._searched = len(self._view.text)
        self._place = self._searched - len(unsent)
        self._forget()

    def feed(self, chunk: str, final: bool = False) -> list[Piece]:
        pieces: list[Piece] = []
        start = 0
        while len(chunk) - start > _SLICE:
            self._scan(chunk[start : start + _SLICE], False, pieces)
            start += _SLICE
            checkpoint()
        self._scan(chunk[start:], final, pieces)
        return pieces

    def _scan(self, chunk: str, final: bool, pieces: list[Piece]) -> None:
        view = self._view
        view.append(chunk, final)
        self._unsent += chunk
        self._collect(view.text, final)
        if self._candidates or self._secret or self._strict or self._known.initials:
            self._walk(view.text, final, pieces)
        else:
            self._place = len(view.text)
        if self._secret:
            self._take_value(self._secret, pieces)
        elif self._expects_value():
            self._send(view.input_start(self._place), pieces)
        else:
            self._send(view.received, pieces)  # Half an escape, too: it cannot start a value.
        if not final:
            self._forget()

    def _expects_value(self) -> bool:
        """Whether a value may start with the next character."""
        if self._candidates or self._scopes.open or self._strict or self._known.initials:
            return True
        return any(not rule.scope for rule, _, _ in self.dormant)  # A scope has yet to open.

    def _collect(self, text: str, final: bool) -> None:
        """Make a candidate, or open a scope, for each anchor that wakes its rule."""
        anchors = self.dormant + self._rules.anchors(text, self._searched)
        if self._strict:
            anchors += self._rules.live_words(text, self._searched)
        self._searched = len(text)
        awake, self.dormant = triage(text, anchors, final, self._view.encoded_end)
        leads = []
        for anchor in awake:
            checkpoint()
            rule, origin, anchor_end = anchor
            if not rule.scope:
                if place := rule.locate(text, anchor_end, final):
                    self._push(Candidate(rule, origin, anchor_end, *place))
            elif (end := rule.lead_end(text, anchor_end)) is not None:
                leads.append((end, anchor))
        if leads or self._scopes.open:
            for candidate in self._scopes.candidates(text, leads):
                self._push(candidate)

    def _push(self, candidate: Candidate) -> None:
        heappush(self._candidates, (candidate.rank(), next(_tie_breaker), candidate))

    def _unfinished_word(self, text: str) -> int:
        """How much of the text's end is held because a secret may start in it unannounced."""
        held = 0
        if self._strict:
            word = text[-LONG_WORD:]  # A long word has candidates to hold it.
            held = (len(word) - len(word.rstrip(WORD_CHARACTERS))) % LONG_WORD
        if self._known.word_hold:
            word = text[-self._known.word_hold :]
            held = max(held, len(word) - len(word.rstrip(PRINTABLE)))
        return held

    def _walk(self, text: str, final: bool, pieces: list[Piece]) -> None:
        horizon = len(text)
        if not final and (self._strict or self._known.word_hold):
            horizon = max(horizon - self._unfinished_word(text), self._place)
        while True:
            checkpoint()
            secret, limit = self._secret, horizon
            if secret:
                secret.grow(text, final)
                limit = min(limit, secret.end, *(secret.reach[rule] for rule in secret.growing))
            candidate = self._next_candidate(text, limit, final)
            stop = max(candidate.start if candidate else limit, self._place)

            if self._known.initials and self._place < stop:
                if not self._walk_known(text, stop, final, pieces):
                    return
                continue
            self._place = stop
            if candidate and candidate.label:
                heappop(self._candidates)
                secret = self._redact(candidate.start, candidate.end, candidate.label, pieces)
                secret.reach[candidate.rule] = candidate.end
                if candidate.goes_on:
                    secret.growing.append(candidate.rule)
            elif secret and not secret.growing and stop >= secret.end:
                self._finish(secret, text, pieces)
            else:
                return

    def _next_candidate(self, text: str, limit: int, final: bool) -> Candidate | None:
        """The first candidate before `limit` that is, or may still become, a secret.

        Those behind it are not looked at, so a chunk costs the same however many are waiting.
        """
        heap = self._candidates
        while heap and heap[0][2].start < limit:
            candidate = heap[0][2]
            start = candidate.start
            if not candidate.located:
                alive = candidate.locate(text, final)
                if alive and candidate.located and candidate.start == start:
                    continue
            elif start < self._floor or (
                self._secret and start < self._secret.reach.get(candidate.rule, start)
            ):
                alive = False  # In the context, or in a value of the same rule.
            else:
                alive = bool(candidate.label) or candidate.decide(
                    self._rules, self._view, final, self._answers
                )
            if alive and candidate.start == start:
                return candidate
            heappop(heap)
            if alive:
                self._push(candidate)
        return None

    def _walk_known(self, text: str, stop: int, final: bool, pieces: list[Piece]) -> bool:
        """Move towards `stop`, as far as the next known value. False if that needs more input."""
        stop = min(stop, self._place + _KNOWN_STRIDE)
        hit = self._known.first(text, self._place, stop, final)
        if hit is None:
            self._place = stop
            return True
        self._place, end, label = hit
        markers = self._rules.markers(text, self._place, end, final)
        if label is None or markers is None:
            return False
        if not markers:
            self._redact(self._place, end, label, pieces)
        self._place += 1
        return True

    def _redact(self, start: int, end: int, label: Label, pieces: list[Piece]) -> _Secret:
        """Begin a finding, or merge into the present one."""
        if self._secret is None:
            self._send(self._view.input_start(start), pieces)
            finding = Finding(label.rule, label.confidence, self._name, self._sent, self._sent)
            is_held = self._known.holds_values or bool(self._known.allowed)
            if not is_held:
                pieces.append(finding)
            self._secret, self.has_fired = _Secret(finding, start, label, is_held), True
        elif end > self._secret.end:
            self._secret.value.known_as = ""  # It is more than that value.
        self._secret.may_pass &= label.rule not in (DECLARED, GUARDED)
        self._secret.end = max(self._secret.end, end)
        return self._secret

    def _take_value(self, secret: _Secret, pieces: list[Piece]) -> None:
        secret.finding.end = max(self._view.input_end(secret.end), self._sent)
        secret.value.extend(self._take(secret.finding.end))
        secret.value.undecided = self._unsent[:HOLD_LIMIT]
        if secret.is_held and secret.value.is_truncated:
            secret.is_held = False
            pieces.append(secret.finding)

    def _finish(self, secret: _Secret, text: str, pieces: list[Piece]) -> None:
        self._take_value(secret, pieces)
        self._secret = None
        finding, value = secret.finding, secret.value
        value.end()
        if secret.is_held:
            if secret.may_pass and value in self._known.allowed:
                pieces.append(Scanned(value.raw))
                return
            pieces.append(finding)
        is_new = finding.rule not in (DECLARED, GUARDED)
        if is_new and secret.end - secret.start <= MAX_LEARNED_LENGTH:
            label = Label(finding.rule, finding.confidence, value.prefix, value.value)
            self._known.learn(text[secret.start : secret.end], label)

    def _send(self, position: int, pieces: list[Piece]) -> None:
        if position > self._sent:
            pieces.append(Scanned(self._take(position)))

    def _take(self, position: int) -> str:
        length, self._sent = position - self._sent, position
        taken, self._unsent = self._unsent[:length], self._unsent[length:]
        return taken

    def _forget(self) -> None:
        """Drop the text that no rule can look back at any more."""
        count = self._place - _HISTORY
        secret = self._secret
        if secret and secret.end - secret.start <= MAX_LEARNED_LENGTH:
            count = min(count, secret.start)
        if count < _HISTORY * 2:
            return
        self._view.forget(count)
        self._place -= count
        self._floor -= count
        self._searched -= count
        self._scopes.shift(count)
        self.dormant = [(rule, at - count, end - count) for rule, at, end in self.dormant]
        if secret:
            secret.shift(count)
        for _, _, candidate in self._candidates:
            candidate.shift(count)
        self._candidates = [(it.rank(), order, it) for _, order, it in self._candidates]
        heapify(self._candidates)
