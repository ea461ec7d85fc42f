import base64
import json
import pickle
import re
from urllib.parse import quote

import pytest

from handoff_filters import Finding, Redactor, RiskMeter, TooManyChannels, render
from handoff_filters.engine.anchors import STOP, AnchorSearch, key_of
from tests.filters.engine.streaming import LIVE, STRICT, at_every_cut, streamed
from tests.support.secrets import GITHUB_MARKER, github_token, leaks, random_text

TOKEN = github_token()
VALUE = random_text(20, seed=3)
KNOWN = "plum-otter-7391"


def test_clean_text_and_anchors_do_not_wait():
    stream = LIVE.stream()
    chunks = ["Log", " in", " 100%", " with", " gh", "p_"]
    assert [stream.feed(chunk) for chunk in chunks] == chunks


def test_finding_comes_as_soon_as_it_is_certain_and_its_end_follows():
    scanner = LIVE.scanner()
    text, finding = scanner.feed(f"use {TOKEN}", "a")
    assert text == "use ghp_"
    assert list(scanner.feed("abc ok", "a")) == [" ok"]
    assert finding == Finding("github-token", "high", "a", 8, 47)


def test_channels_are_separate_and_bounded():
    scanner = LIVE.scanner(max_channels=2)
    scanner.feed(TOKEN[:10], "a")
    assert render(scanner.feed("plain", "b")) == "plain"
    assert (scanner.channels, scanner.held("a"), scanner.held("b")) == (["a", "b"], 6, 0)
    with pytest.raises(TooManyChannels):
        scanner.feed("x", "c")
    assert render(scanner.close("a")) == TOKEN[4:10]
    assert render(scanner.feed("x", "c")) == "x"


def test_password_is_learned_though_its_marker_took_the_next_word_too():
    text = f"a password={VALUE} {random_text(13, seed=4)} b {VALUE} c"
    scanner = LIVE.scanner()
    redacted = render([*scanner.feed(text), *scanner.close()])
    assert redacted == "a password=[REDACTED:password] b [REDACTED:password] c"


def test_random_value_is_learned_in_every_channel_but_a_plain_word_is_not():
    scanner = LIVE.scanner()
    scanner.feed("warm", "b"), scanner.feed(" up", "b")
    scanner.feed(f"password={VALUE} postgres://postgres:postgres@db ", "a")
    pieces = [piece for char in f"{VALUE} on postgres." for piece in scanner.feed(char, "b")]
    assert render([*pieces, *scanner.close("b")]) == "[REDACTED:password] on postgres."


@pytest.mark.parametrize("value", [KNOWN, 'a "b" & c/d é'])
@pytest.mark.parametrize(
    "disguise",
    [
        str,
        json.dumps,
        quote,
        lambda it: base64.b64encode(b"x" + it.encode()).decode(),
        lambda it: it.encode().hex(),
    ],
)
@pytest.mark.parametrize("kind", ["values", "guarded"])
def test_known_value_in_any_disguise(value, disguise, kind):
    output = at_every_cut(f"it is {disguise(value)} ok", **{kind: [value]})
    assert "[REDACTED:" in output
    assert not leaks(disguise(value), output)


def test_declared_json_does_not_blank_unrelated_code():
    code = 'def f():\n    return {\n  "a": 1\n}\n'
    assert at_every_cut(code, values=[json.dumps({"id": VALUE}, indent=2)]) == code


def test_short_value_is_refused_and_none_is_added():
    scanner = LIVE.scanner()
    with pytest.raises(ValueError, match="at least 6"):
        scanner.declare([KNOWN, "abcde"])
    assert scanner.redact(KNOWN) == KNOWN


def test_a_right_guess_at_a_guarded_value_looks_like_a_wrong_one():
    def trace(guess):
        scanner = LIVE.scanner(guarded=[KNOWN])
        return [len(render(scanner.feed(char))) for char in f"try {guess} {guess}"], len(
            render(scanner.close())
        )

    assert trace("plum-otter-73") == trace("blum-otter-73")


def test_fork_takes_a_snapshot():
    scanner = LIVE.scanner(values=[KNOWN])
    twin = scanner.fork()
    twin.redact(f"token={VALUE}")
    assert twin.redact(KNOWN) == "[REDACTED:declared]"
    assert (scanner.redact(VALUE), scanner.findings) == (VALUE, [])


def test_strict_finds_a_late_marker():
    key = f"{random_text(52)}JQQJ99{random_text(26, 1)}"
    assert streamed(key) == key
    assert at_every_cut(f"use {key}.", STRICT) == "use [REDACTED:azure-key]."


def test_json_keys_are_context_and_are_scanned():
    value = {
        "password": f'{VALUE[:9]}"x',
        "env": [{"name": "API_TOKEN", "value": random_text(24, 8)}],
        github_token(1): 1,
        github_token(2): 2,
        GITHUB_MARKER: [None, True, 1.5, 1234567],
    }
    assert LIVE.redact_json(value) == {
        "password": "[REDACTED:password]",
        "env": [{"name": "API_TOKEN", "value": "[REDACTED:named-secret]"}],
        f"{GITHUB_MARKER} (2)": 1,
        f"{GITHUB_MARKER} (3)": 2,
        GITHUB_MARKER: [None, True, 1.5, 1234567],
    }


def test_deep_json_is_refused():
    value = []
    for _ in range(5000):
        value = [value]
    with pytest.raises(ValueError, match="nested"):
        LIVE.redact_json(value)


def test_hindsight_finds_a_value_named_only_later_in_another_channel():
    scanner = pickle.loads(pickle.dumps(LIVE.scanner()))
    parts, findings = scanner.hindsight(
        {
            "": [f"try {VALUE[:5]}", "", VALUE[5:9], f"{VALUE[9:]} or {GITHUB_MARKER}"],
            "b": [f"token={VALUE}"],
        }
    )
    assert parts[""] == ["try [REDACTED:named-secret]", "", "", f" or {GITHUB_MARKER}"]
    assert [finding.channel for finding in findings] == ["", "b"]


def test_findings_are_bounded_but_counted():
    scanner = LIVE.scanner()
    scanner.feed(f"{TOKEN} " * 1200)
    assert (len(scanner.findings), scanner.finding_count) == (1000, 1200)


def test_no_repr_shows_held_or_known_text():
    scanner = LIVE.scanner(values=[KNOWN])
    scanner.feed(f"password={VALUE}")
    shown = repr([scanner, vars(scanner), LIVE])
    assert not leaks(VALUE, shown)
    assert not leaks(KNOWN, shown)


def test_redactor_survives_pickling():
    copy = pickle.loads(pickle.dumps(Redactor("strict")))
    assert (copy.profile, copy.version, copy.redact(TOKEN)) == (
        "strict",
        LIVE.version,
        GITHUB_MARKER,
    )


def test_low_findings_add_up():
    meter = RiskMeter(low_findings=3)
    assert [meter.add(Finding("r", "low", "", 0, 1)) for _ in range(4)] == [
        False,
        False,
        True,
        True,
    ]
    assert RiskMeter().add(Finding("r", "high", "", 0, 1))


def test_the_search_finds_every_key_and_the_table_stops_at_each():
    anchors = [anchor for rule in LIVE.rule_set.rules for anchor in rule.anchors]
    keys = list(dict.fromkeys(map(key_of, anchors)))
    text = "雪".join(anchors) + "\ud83e" + "".join(anchors).upper()
    lowered = "".join(char.lower() if char.isascii() else char for char in text)
    expected = [
        (number, found.start() + len(key))
        for number, key in enumerate(map(bytes.decode, keys))
        for found in re.finditer(f"(?={re.escape(key)})", lowered)
        if found.start() + len(key) > 7
    ]
    search = AnchorSearch(keys)
    assert sorted(search.find(text, after=7)) == expected
    assert len(expected) > len(anchors)

    table = search.prefilter
    for _, end in expected:
        state = table.state_after(text[: end - 1])
        assert state != STOP
        for byte in text[end - 1].encode():
            state = table.rows[state][byte]
        assert state == STOP


@pytest.mark.parametrize(
    "text", ['password="{}" ok', "password={} ok.", '"password": "{}" ', "the password is {} ok."]
)
def test_a_password_is_found_without_waiting_for_much_more_text(text):
    assert "[REDACTED:password]" in LIVE.stream().feed(text.format(random_text(12, seed=5)))
