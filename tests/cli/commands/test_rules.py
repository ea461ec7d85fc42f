import json

import pytest
from click.testing import CliRunner

from handoff_filters import Redactor
from handoff_gateway.cli import main
from tests.support.secrets import github_token, leaks, random_text

TOKEN = github_token()
GITLEAKS = r"""
[[rules]]
id = "prefixed"
regex = '''\b(acme_(?i)[[:alnum:]]{20})(?:['"\s]|$)'''
entropy = 3
[[rules.allowlists]]
stopwords = ["sample"]

[[rules]]
id = "named"
regex = '''(?i)[\w.-]{0,50}?(?:wombat|numbat)[ ]{0,3}=[ ]{0,3}([a-z0-9]{12})'''

[[rules]]
id = "late"
regex = '''[a-z0-9]{24}ACME'''

[[rules]]
id = "by-path"
path = '''\.p12$'''

[[rules]]
id = "slow"
regex = '''slow_(?:[a-z]+)+!'''
"""


def rules(*arguments, **options):
    return CliRunner().invoke(main, ["rules", *map(str, arguments)], **options)


def test_list():
    assert "github-token" in rules("list").stdout
    assert len(json.loads(rules("list", "--json").stdout)) >= 150


def test_test_says_why_and_shows_no_value():
    result = rules("test", input=f"use {TOKEN} or api_key=YOUR_API_KEY")
    assert result.exit_code == 0
    assert "github-token matches: anchor 'ghp_' at 4" in result.stdout
    assert "placeholder" in result.stdout
    assert not leaks(TOKEN, result.stdout)
    assert rules("test", "plain").exit_code == 1


def test_test_takes_text_that_starts_with_a_dash():
    result = rules("test", f"--token {random_text(24)}")
    assert result.stdout.startswith("--token [REDACTED:named-secret]")


def test_test_runs_an_operators_examples(tmp_path):
    path = tmp_path / "rules.toml"
    path.write_text('[rules.a]\nanchors=["acme_"]\nvalue="[0-9]{9}"\nexamples=["acme_{letters:9}"]')
    result = rules("test", "--examples", "--rules", path)
    assert result.exit_code == 1
    assert result.stdout.startswith("a does not fire on the example")


def test_import_reports_each_rule_and_its_output_works(tmp_path):
    source, target = tmp_path / "gitleaks.toml", tmp_path / "rules.toml"
    source.write_text(GITLEAKS, encoding="utf-16")
    report = rules("import", source, "-o", target).stderr.splitlines()
    assert [line.split()[0] for line in report[:5]] == ["live"] * 2 + ["strict-only"] + [
        "rejected"
    ] * 2
    assert "path" in report[3]
    assert "backtrack" in report[4]

    redact = Redactor("strict", rules=[target]).redact
    assert redact(f"acme_{random_text(20)}.") == "acme_[REDACTED:gitleaks-prefixed]."
    assert "REDACTED" not in redact(f"acme_sample{random_text(14)} ")
    assert redact(f"MY_NUMBAT = {random_text(12)}") == "MY_NUMBAT = [REDACTED:gitleaks-named]"
    assert redact(random_text(24).lower() + "ACME") == "[REDACTED:gitleaks-late]"
    assert "exists" in rules("import", source, "-o", target).stderr


def test_import_refuses_a_string_in_place_of_a_list(tmp_path):
    source = tmp_path / "gitleaks.toml"
    source.write_text(GITLEAKS.replace('["sample"]', '"sample"'))
    result = rules("import", source)
    assert result.exit_code == 2
    assert "`stopwords` must be a list" in result.stderr


def test_score_counts_and_lists_misses(tmp_path):
    rows = [
        {"text": TOKEN, "secret": TOKEN, "major": True},
        {"text": "say swordfish", "secret": "swordfish", "rule": "word"},
        {"text": f"clean {TOKEN}"},
    ]
    path = tmp_path / "corpus.jsonl"
    path.write_text("\n".join(map(json.dumps, rows)))
    output = rules("score", path).stdout
    for expected in (":2  word", "1 of 2 hidden", "Major: 1 of 1", "False findings: 1 "):
        assert expected in output
    assert "swordfish" not in output


@pytest.mark.parametrize(
    "row",
    [
        "{",
        "[]",
        '{"text": "a", "secret": "b"}',
        '{"text": "a", "Secret": "a"}',
        '{"text": "a", "major": "no"}',
    ],
)
def test_score_names_a_bad_line(tmp_path, row):
    path = tmp_path / "corpus.jsonl"
    path.write_text(f"\n{row}\n")
    result = rules("score", path)
    assert result.exit_code == 2
    assert "line 2" in result.stderr
