import pytest

from handoff_filters import Finding, Redactor
from handoff_filters.engine import RiskGate

DECLARED = "plum-otter-7391"


def high(rule="key"):
    return Finding(rule, "high", "", 0, 1)


def low(rule="guess"):
    return Finding(rule, "low", "", 0, 1)


def test_redact_never_closes():
    gate = RiskGate("redact")
    assert gate.feed(["a ", high(), " b"]) == ("a [REDACTED:key] b", "", "")
    assert (gate.is_due, gate.rules) == (False, ())


@pytest.mark.parametrize("action", ["cutover", "review", "block"])
def test_the_gate_closes_at_the_finding_and_stays_closed(action):
    gate = RiskGate(action)
    assert gate.feed(["a ", high(), " b"]) == ("a ", "[REDACTED:key] b", "[REDACTED:key]")
    assert gate.feed([high("later"), " c"]) == ("", "[REDACTED:later] c", "")
    assert gate.rules == ("key",)


def test_low_findings_add_up_and_each_rule_is_named_once():
    gate = RiskGate("cutover", low_findings=3)
    assert gate.feed([low("a"), low("a")]).sent == "[REDACTED:a]" * 2
    assert gate.feed([low("b")]).withheld == "[REDACTED:b]"
    assert gate.rules == ("a", "b")


def test_a_whole_value_passes_and_closes_the_gate_at_the_next_text():
    gate = RiskGate("cutover")
    assert gate.render(["a ", high(), " b"]) == "a [REDACTED:key] b"
    assert gate.feed([""]) == ("", "", "")
    assert gate.feed(["c", high()]) == ("", "c[REDACTED:key]", "")


def test_each_finding_is_reported_once_on_either_side_of_the_cut():
    found, findings = [], [low(), high(), high("later"), low("whole")]
    gate = RiskGate("cutover", on_finding=found.append)
    gate.feed(findings[:3])
    gate.render(findings[3:])
    assert found == findings


def test_the_cut_falls_in_one_place_wherever_the_text_is_split():
    text = f"use {DECLARED} today"
    for split in range(len(text) + 1):
        scanner, gate = Redactor().scanner([DECLARED]), RiskGate("cutover")
        steps = scanner.feed(text[:split]), scanner.feed(text[split:]), scanner.close()
        sent, withheld, _ = map("".join, zip(*map(gate.feed, steps), strict=True))
        assert (sent, withheld) == ("use ", "[REDACTED:declared] today")


def test_the_gate_chooses_the_stand_in_for_streams_and_whole_values():
    class Stars(RiskGate):
        def stand_in(self, finding):
            return "***"

    scanner, gate = Redactor().scanner([DECLARED]), Stars()
    assert gate.feed([*scanner.feed(f"a {DECLARED}"), *scanner.close()]).sent == "a ***"
    assert scanner.redact(f"a {DECLARED}", gate=gate) == "a ***"
    assert scanner.redact_json({DECLARED: [DECLARED]}, gate=gate) == {"***": ["***"]}
    parts, _ = scanner.hindsight({"": [DECLARED[:4], DECLARED[4:]]}, gate=gate)
    assert parts == {"": ["***", ""]}
