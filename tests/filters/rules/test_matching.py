"""A built-in pattern, rewritten for `re`, answers as `regex` does for the pattern itself."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from handoff_filters.engine.escapes import resolve
from handoff_filters.rules.matching import Pattern, shared_pattern
from handoff_filters.rules.rule import LEAD_LIMIT
from handoff_filters.tools.examples import fill
from tests.filters.engine.streaming import LIVE

RULES = LIVE.rule_set


def assert_same(source, text, start):
    ours, theirs = shared_pattern(source, True), shared_pattern(source, False)
    for end in range(start + 1, min(len(text), start + LEAD_LIMIT) + 1):
        window = text, start, end
        found, expected = ours.match(*window), theirs.match(*window)
        assert (found and found.span()) == (expected and expected.span()), (source, window)
        assert bool(ours.may_grow(*window)) == bool(theirs.may_grow(*window)), (source, window)
        assert ours.may_match(*window) or not theirs.may_match(*window), (source, window)


@pytest.mark.parametrize("owner", [it for it in RULES.rules if it.general], ids=lambda it: it.name)
def test_at_every_cut_of_a_rules_examples(owner):
    examples = [it for rule in (owner, *owner.parts) for it in rule.examples]
    asked = 0
    for text in (resolve(fill(example, 0)[0]) for example in examples):
        for rule, _, end in RULES.anchors(text) + RULES.words(text):
            if rule.name == owner.name:
                assert_same(rule.pattern, text, end)
                asked += 1
    assert asked


LEAVES = st.sampled_from(["a", "b", "ab", "[ab]", "[^a]", r"\b", "(?<=a)", "(?<!b)", "(?<=a|bb)"])
REPEATS = st.sampled_from(["?", "*", "{2,3}", "+?", "++", "?+"])
PATTERNS = st.recursive(
    LEAVES,
    lambda inner: (
        st.builds("{}{}".format, inner, inner)
        | st.builds("(?:{}|{})".format, inner, inner)
        | st.builds("({}{})".format, st.sampled_from(["?=", "?!", "?>"]), inner)
        | st.builds("(?:{}){}".format, inner, REPEATS)
    ),
    max_leaves=6,
)
TEXTS = st.text("ab ", max_size=5)


@settings(max_examples=600, derandomize=True, deadline=None, database=None)
@given(PATTERNS, TEXTS, TEXTS)
def test_what_follows_a_window_never_changes_a_settled_answer(source, text, more):
    pattern = Pattern(source, built_in=True)
    whole, now = (pattern.match(it, 0, len(it)) for it in (text + more, text))
    assert pattern.may_match(text, 0, len(text)) or not (whole or now)
    if pattern._suits_re and not pattern.may_grow(text, 0, len(text)):
        assert (whole and whole.span()) == (now and now.span())
