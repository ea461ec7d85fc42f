"""A place where an anchor was seen, on its way to a verdict."""

from handoff_filters.engine.known import Label
from handoff_filters.engine.ruleset import RuleSet
from handoff_filters.rules.checks import looks_random
from handoff_filters.rules.rule import Rule, Wait


class Candidate:
    """A possible secret, placed in the channel's view. `start` only grows, so it orders a heap."""

    __slots__ = ("anchor_end", "end", "goes_on", "label", "located", "origin", "rule", "start")

    def __init__(
        self, rule: Rule, origin: int, anchor_end: int, start: int = 0, located: bool = False
    ) -> None:
        self.rule = rule
        self.origin = origin
        self.anchor_end = anchor_end
        self.start = self.end = max(start, anchor_end)
        self.located = located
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

    def decide(self, rules: RuleSet, text: str, final: bool) -> bool:
        """Set `label` if the text shows a secret by now. False if it shows that there is none."""
        verdict = self.rule.judge(text, self.origin, self.start, final)
        if not isinstance(verdict, tuple):
            return verdict is Wait.MORE
        end, confidence = verdict
        markers = rules.markers(text, self.origin, end, final)
        if markers is None:
            return True
        if markers and not self._secret_beside(markers, rules, text, end):
            return False

        vendor = self._vendor_inside(rules, text, end, final) if self.rule.general else None
        if vendor and not vendor.label:
            return True
        self.end = end
        self.goes_on = self.rule.goes_on(self.start, end)
        self.label = vendor.label if vendor else Label(self.rule.name, confidence)
        if vendor and vendor.origin == self.start:
            self.start = vendor.start  # Its prefix is public.
        return self.start < self.end

    def _secret_beside(self, markers: list[range], rules: RuleSet, text: str, end: int) -> bool:
        """Redacted text stays as it is, but a marker shields nothing next to it."""
        if self.origin in markers[0]:
            return False
        if markers[-1].stop <= self.start:
            return True
        head, rest = text[self.start : markers[0].start], text[markers[-1].stop : end]
        if any(origin == 0 and not rule.general for rule, origin, _ in rules.anchors(head)):
            head = ""
        return looks_random(head) or looks_random(rest)

    def _vendor_inside(
        self, rules: RuleSet, text: str, end: int, final: bool
    ) -> "Candidate | None":
        """The first vendor's candidate in this value that is, or may become, a secret."""
        inside = [
            Candidate(rule, self.start + origin, self.start + anchor_end)
            for rule, origin, anchor_end in rules.anchors(text[self.start : end])
            if not rule.general and rule.admits(text, self.start + origin)
        ]
        for vendor in sorted(inside, key=lambda it: (it.origin, it.rule.priority)):
            if vendor.locate(text, final) and (
                not vendor.located or vendor.decide(rules, text, final)
            ):
                return vendor
        return None
