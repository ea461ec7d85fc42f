"""Sort anchors by what has followed them so far.

Nearly every anchor is ordinary text, such as the word "key", and is *dead* at its rule's screen.
One is *dormant* while its lead may go on and no value has begun: it holds no text, and is looked at
again with the next chunk. Only one that is *awake* costs a candidate or a scope.
"""

from collections.abc import Iterable

from handoff_filters.engine.escapes import may_hold_escape
from handoff_filters.engine.pacing import checkpoint
from handoff_filters.engine.parts import Text
from handoff_filters.engine.ruleset import Anchor, RuleSet
from handoff_filters.rules.rule import LEAD_LIMIT


def triage(
    text: str, anchors: Iterable[Anchor], final: bool, encoded_end: int = 0
) -> tuple[list[Anchor], list[Anchor]]:
    """Those that are awake, and those that are dormant.

    Before `encoded_end`, a verbatim rule reads another text than this, so its screen is no guide.
    """
    awake, dormant = [], []
    last = -1 if final else len(text)
    for anchor in anchors:
        checkpoint()
        rule, origin, end = anchor
        if end == last and rule.lead:
            dormant.append(anchor)
        elif rule.screen(text, end, end + LEAD_LIMIT) or (end < encoded_end and rule.verbatim):
            if not final and rule.is_dormant(text, end):
                dormant.append(anchor)
            elif rule.admits(text, origin):
                awake.append(anchor)
    return awake, dormant


def wakes_none(rules: RuleSet, context: str, whole: Text) -> bool:
    """A quick test, true only if no rule can fire in a whole text."""
    if len(whole) > LEAD_LIMIT or may_hold_escape(text := whole[:]):
        return False  # A longer text would often be searched twice.
    text = context + text
    anchors = rules.anchors(text) + rules.live_words(text, 0)
    return not (anchors and triage(text, anchors, True)[0])
