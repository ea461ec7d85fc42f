"""A place where an anchor was seen, on its way to a verdict."""

from handoff_filters.engine.escapes import View
from handoff_filters.engine.known import Label
from handoff_filters.engine.ruleset import RuleSet
from handoff_filters.rules.randomness import looks_random
from handoff_filters.rules.rule import HOLD_LIMIT, Answers, Check, Confidence, Rule, Wait


class Candidate:
    """A possible secret, placed in the channel's view. `start` only grows, so it orders a heap."""

    __slots__ = (
        "anchor_end",
        "check",
        "end",
        "goes_on",
        "label",
        "located",
        "origin",
        "rule",
        "start",
    )

    def __init__(
        self,
        rule: Rule,
        origin: int,
        anchor_end: int,
        start: int = 0,
        located: bool = False,
        check: Check | None = None,
    ) -> None:
        self.rule = rule
        self.origin = origin
        self.anchor_end = anchor_end
        self.start = self.end = max(start, anchor_end)
        self.located = located
        self.check = check  # A scope's, besides the rule's own.
        self.goes_on = False
        self.label: Label | None = None  # Set once this is certain to be a secret.

    def rank(self) -> tuple[int, int, int, int]:
        return self.start, self.rule.priority, self.origin, self.anchor_end

    def shift(self, count: int) -> None:
        self.origin -= count
        self.anchor_end -= count
        self.start -= count
        self.end -= count

    def locate(self, text: str, final: bool) -> bool:
        """Move `start` along the lead. False if no value can follow."""
        place = self.rule.locate(text, self.anchor_end, final)
        if place is None or (place[1] and place[0] < self.start):
            return False
        self.start, self.located = max(place[0], self.start), place[1]
        return True

    def decide(self, rules: RuleSet, view: View, final: bool, answers: Answers) -> bool:
        """Set `label` if the text shows a secret by now. False if it shows that there is none."""
        text = view.text
        read = view.verbatim(self.start) if self.rule.verbatim else text
        verdict = self.rule.judge(read, self.origin, self.start, final, self.check, answers)
        if not isinstance(verdict, tuple):
            return verdict is Wait.MORE
        end, confidence = verdict
        markers = rules.markers(text, self.origin, end, final)
        if markers is None:
            return True
        if markers:
            is_beside = self._secret_beside(rules, text, end, final)
            if not is_beside:
                return is_beside is None

        vendor = None
        if self.rule.general:
            vendor = self._vendor_inside(rules, view, end, final, answers)
        if vendor and not vendor.label:
            return True
        self.end = end
        self.goes_on = self.rule.goes_on(self.start, end)
        self.label = vendor.label if vendor else self._label(text, confidence)
        if vendor and vendor.origin == self.start:
            self.start = vendor.start  # Its prefix is public.
        return self.start < self.end

    def _label(self, text: str, confidence: Confidence) -> Label:
        prefix = self.rule.public_prefix(text[self.origin : self.start])
        return Label(self.rule.name, confidence, prefix, decode=self.rule.decode)

    def _secret_beside(self, rules: RuleSet, text: str, end: int, final: bool) -> bool | None:
        """A marker or handle stays as it is, but shields nothing next to it. None is not yet."""
        if self.rule.more:
            limit = self.start + HOLD_LIMIT
            end, is_over = self.rule.extend(text[:limit], end, final or len(text) >= limit)
            if not is_over:
                return None
        markers = rules.markers(text, self.origin, end, final)
        if markers is None:
            return None
        if self.origin < self.start and self.origin in markers[0]:
            return False
        inside = [marker for marker in markers if marker.stop > self.start]
        if not inside:
            return True
        starts = [self.start, *(marker.stop for marker in inside)]
        stops = [*(marker.start for marker in inside), end]
        head, *rest = (text[start:stop] for start, stop in zip(starts, stops, strict=True))
        if any(origin == 0 and not rule.general for rule, origin, _ in rules.anchors(head)):
            head = ""
        return any(map(looks_random, (head, *rest)))

    def _vendor_inside(
        self, rules: RuleSet, view: View, end: int, final: bool, answers: Answers
    ) -> "Candidate | None":
        """The first vendor's candidate in this value that is, or may become, a secret."""
        text = view.text
        inside = [
            Candidate(rule, self.start + origin, self.start + anchor_end)
            for rule, origin, anchor_end in rules.anchors(text[self.start : end])
            if not (rule.general or rule.scope) and rule.admits(text, self.start + origin)
        ]
        for vendor in sorted(inside, key=lambda it: (it.origin, it.rule.priority)):
            if vendor.locate(text, final) and (
                not vendor.located or vendor.decide(rules, view, final, answers)
            ):
                return vendor
        return None
