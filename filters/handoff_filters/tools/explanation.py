"""Say why each rule did or did not fire on a text, without showing any value."""

from collections.abc import Iterator
from dataclasses import replace

from handoff_filters.engine.escapes import View
from handoff_filters.engine.findings import Finding
from handoff_filters.redactor import Redactor
from handoff_filters.rules.checks import anything
from handoff_filters.rules.rule import Rule


def _outcome(rule: Rule, text: str, origin: int, anchor_end: int) -> tuple[bool, str]:
    if not rule.admits(text, origin):
        return False, "what stands before it rules it out"
    place = rule.locate(text, anchor_end, final=True)
    if place is None:
        return False, "nothing that introduces a value follows"
    verdict = rule.judge(text, origin, place[0], final=True)
    if isinstance(verdict, tuple):
        return True, "a value of the right shape follows, and passes the rule's check"
    if replace(rule, check=anything).judge(text, origin, place[0], final=True):
        return False, "the value reads as a placeholder, a name or code, or is allowed"
    return False, "what follows has the wrong length or characters"


def explain(redactor: Redactor, text: str) -> Iterator[str]:
    """One line for each finding, then one for each anchor outside the findings."""
    scanner = redactor.scanner()
    findings = [it for it in (*scanner.feed(text), *scanner.close()) if isinstance(it, Finding)]
    for it in findings:
        yield f"{it.rule} redacts characters {it.start} to {it.end} ({it.confidence} confidence)"

    view = View()
    view.append(text, final=True)
    rules = redactor.rule_set
    for rule, origin, end in (*rules.anchors(view.text), *rules.words(view.text)):
        position = view.input_start(origin)
        if rule.scope:
            continue  # Its values stand elsewhere, and are listed above.
        if any(it.start < position < it.end for it in findings):
            continue  # To name this anchor would show a piece of the value.
        fires, reason = _outcome(rule, view.text, origin, end)
        if rule.anchors:
            hidden = any(it.start == position for it in findings)
            anchor = "" if hidden else f" {view.text[origin:end]!r}"
            verb = "matches" if fires else "does not match"
            yield f"  {rule.name} {verb}: anchor{anchor} at {position}; {reason}"
        elif fires:
            verb = (
                "matches" if redactor.profile == "strict" else "would match with --profile strict"
            )
            yield f"  {rule.name} {verb}: the long word at {position} has the right shape"
