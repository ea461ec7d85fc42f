"""The built-in rules, and operators' rule files."""

import re
from pathlib import Path

import pytest

from handoff_filters import Redactor, RuleError
from handoff_filters.tools.examples import failed_examples
from tests.filters.engine.streaming import LIVE, at_every_cut
from tests.support.secrets import github_token, random_text

ACME = '[rules.acme]\nkind = "Clé"\nanchors = ["acme_"]\n'
SIMPLE = ACME + 'alphabet = "base62"\nlength = 20\n'
KEY = "acme_" + random_text(30)
COVERAGE = Path(__file__).parents[3] / "docs" / "coverage.md"


@pytest.fixture
def load(tmp_path):
    def load(text, encoding="utf-8", profile="live"):
        path = tmp_path / "rules.toml"
        path.write_bytes(text.encode(encoding))
        return Redactor(profile, rules=[path])

    return load


@pytest.mark.parametrize("rule", LIVE.rule_set.rules, ids=lambda rule: rule.name)
def test_examples_and_counter_examples(rule):
    assert rule.examples
    assert rule.counter_examples
    assert [fault for seed in range(3) for fault in failed_examples(LIVE, rule, seed)] == []


def test_coverage_page_lists_every_rule_under_its_profile():
    live, strict = COVERAGE.read_text().split("## Formats")[1].split("### Strict only")
    for profile, section in (("live", live), ("strict", strict)):
        listed = set(re.findall(r"(?m)(?:^|^\| |, )`([\w-]+)`(?=[,.]| \|)", section))
        listed -= {"high-entropy"}
        assert listed == {rule.name for rule in LIVE.rule_set.rules if rule.profile == profile}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_own_rule_as_windows_saves_it(load, encoding):
    redactor = load(SIMPLE.replace("\n", "\r\n"), encoding)
    assert at_every_cut(f"token={KEY}.", redactor) == "token=acme_[REDACTED:acme]."
    assert redactor.version == load(SIMPLE).version != LIVE.version


def test_allowlist_covers_only_its_rules_and_values(load):
    redactor = load(f'{SIMPLE}[[allowlists]]\nrules = ["acme"]\ncontains = ["TESTONLY"]')
    assert "REDACTED" not in redactor.redact(f"acme_testonly{KEY[5:]}")
    assert "REDACTED" in redactor.redact(KEY)
    assert "REDACTED" in redactor.redact(f"ghp_testonly{KEY[5:]}")


def test_allowlist_takes_a_whole_key(load):
    redactor = load(f'[[allowlists]]\nvalues = ["{github_token()}"]')
    assert at_every_cut(f"TOKEN={github_token()} ", redactor) == f"TOKEN={github_token()} "
    assert "REDACTED" in redactor.redact(github_token()[:-1] + "0")


def test_rules_can_be_switched_on_and_off(load):
    redactor = load('enable = ["high-entropy"]\ndisable = ["jwt"]', profile="strict")
    assert redactor.redact(random_text(40)) == "[REDACTED:high-entropy]"
    assert "jwt" not in redactor.rule_names


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (ACME + "value = '(a+)+b'", "backtrack"),
        (ACME + "value = '(?:a|aa){1,60}b'", "backtrack"),
        (ACME + r"value = '\w*\w*\w*!'", "backtrack"),
        (ACME + r"value = '(\w)\1'", "back-reference"),
        (ACME + r"value = '\w+(?=end)'", "looks ahead"),
        (ACME + r"value = '\w+$'", "no known start or end"),
        (ACME + r"value = '\w*'", "empty"),
        (ACME + "value = '('", "not a valid regular expression"),
        (ACME + "value = '{{nothing}}'", "unknown fragment"),
        (ACME, "needs either"),
        (SIMPLE + "lenght = 3", "did you mean 'length'"),
        (SIMPLE.replace("20", '"20"'), "whole number"),
        (SIMPLE.replace('"acme_"', '"a"'), "anchor must have"),
        (SIMPLE.replace("rules.acme", "rules.jwt"), "taken"),
        ("[rules.a]\nvalue = '[a-z]{8}'", "needs `anchors`"),
        ('disable = ["jwts"]', "did you mean 'jwt'"),
        ('[[allowlists]]\ncontains = [""]', "allow everything"),
        ("[[rules]]\nid = 'x'", "rules import"),
        ("[rules", "not valid TOML"),
    ],
)
def test_bad_rule_file_is_refused_with_the_reason(load, text, reason):
    with pytest.raises(RuleError, match=reason) as refusal:
        load(text)
    assert "rules.toml" in str(refusal.value)
    assert "\n" not in str(refusal.value)
