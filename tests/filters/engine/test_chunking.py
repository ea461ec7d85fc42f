"""The first promise: output depends on the text, and never on how it was cut."""

import base64
import json
from dataclasses import replace
from urllib.parse import quote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from handoff_filters import render
from handoff_filters.engine.channel import Channel
from handoff_filters.engine.known import KnownValues
from handoff_filters.engine.ruleset import RuleSet
from handoff_filters.tools.examples import fill
from tests.filters.engine import reference
from tests.filters.engine.streaming import LIVE, STRICT, cut
from tests.support.secrets import random_text

RULES = [it for rule in LIVE.rule_set.rules for it in (rule, *rule.parts)]
UNSCOPED = RuleSet([replace(rule, parts=()) for rule in RULES if not rule.scope])
KNOWN = "plum-otter-7391"
quick = settings(max_examples=100, derandomize=True, deadline=None, database=None)


def templates(rules):
    return st.sampled_from(
        [it for rule in rules for it in (*rule.examples, *rule.counter_examples)]
    )


# General rules are few, and the most intricate, so they are drawn as often as all the others.
TEMPLATES = templates(RULES) | templates([rule for rule in RULES if rule.general])
SAMPLES = st.builds(lambda template, seed: fill(template, seed)[0], TEMPLATES, st.integers(0, 3))
DISGUISES = st.sampled_from(
    [
        str,
        str,
        json.dumps,
        lambda text: json.dumps(json.dumps(text)),
        quote,
        lambda text: base64.encodebytes(text.encode()).decode(),
        lambda text: text.encode().hex(),
        lambda text: f"{text[:9]}\x1b[1;35m{text[9:20]}\u200b{text[20:]}",
        lambda text: text[: len(text) * 2 // 3],
    ]
)
GLUE = st.sampled_from(
    [
        *" \n.,:=\"'\\%[雪🦊\x1b\u200b",
        "\\n",
        "\\u00",
        "key=",
        "password: ",
        "[REDACTED:jwt]",
        KNOWN,
        KNOWN[:9],
        "a" * 600,
    ]
)
TEXTS = st.lists(st.builds(lambda f, text: f(text), DISGUISES, SAMPLES) | GLUE, max_size=8).map(
    "".join
)


@pytest.mark.parametrize(
    ("redactor", "options"),
    [(LIVE, {}), (STRICT, {}), (LIVE, {"values": [KNOWN]}), (LIVE, {"guarded": [KNOWN]})],
    ids=["live", "strict", "declared", "guarded"],
)
@quick
@given(text=TEXTS, size=st.integers(1, 9), data=st.data())
def test_output_after_any_prefix_depends_on_that_prefix_alone(redactor, options, text, size, data):
    def run(chunks):
        scanner = redactor.scanner(**options)
        so_far = render([piece for chunk in chunks for piece in scanner.feed(chunk)])
        return so_far, render([*scanner.feed(text[stop:]), *scanner.close()]), scanner.findings

    stop = data.draw(st.integers(0, len(text)) | st.just(len(text)))
    places = data.draw(st.lists(st.integers(0, stop), max_size=6))
    expected = run([text[:stop]])
    assert run(cut(text[:stop], places)) == expected
    assert run(cut(text[:stop], range(0, stop, size))) == expected


@quick
@given(
    st.lists(TEMPLATES, max_size=5), st.sampled_from([" and ", ". ", "\n", ", "]), st.integers(1, 9)
)
def test_stream_equals_the_whole_text_reference(chosen, separator, size):
    # Each value is drawn from its own seed: the reference learns none. Nor has it any scopes.
    samples = [fill(it, seed)[0] for seed, it in enumerate(chosen) if not set(it) & set("%\\")]
    text = separator.join(samples) + " \n"
    channel = Channel("", UNSCOPED, KnownValues(), strict=False)
    pieces = [it for chunk in cut(text, range(0, len(text), size)) for it in channel.feed(chunk)]
    assert render([*pieces, *channel.feed("", final=True)]) == reference.redact(
        UNSCOPED.rules, text
    )


@pytest.mark.parametrize("redactor", [LIVE, STRICT], ids=["live", "strict"])
@quick
@given(st.lists(st.builds(lambda f, text: f(text), DISGUISES, SAMPLES), max_size=4))
def test_redacting_again_changes_nothing(redactor, samples):
    once = redactor.redact("\n".join(samples))
    assert redactor.redact(once) == once


@quick
@given(TEXTS)
def test_findings_account_for_every_change(text):
    scanner = LIVE.scanner()
    output = render([*scanner.feed(text), *scanner.close()])
    for finding in reversed(scanner.findings):
        text = text[: finding.start] + finding.marker + text[finding.end :]
    assert text == output


@quick
@given(SAMPLES, st.integers(1, 2))
def test_json_stays_valid(sample, layers):
    text = (
        json.dumps({"note": sample, "after": 1})
        if layers == 1
        else json.dumps(json.dumps([sample]))
    )
    parsed = json.loads(LIVE.redact(text))
    assert parsed["after"] == 1 if layers == 1 else len(json.loads(parsed)) == 1


def test_a_value_in_a_scope_may_start_with_half_an_escape():
    value = random_text(20, seed=3)
    text = f"id,password\n1,%{ord(value[0]):X}{value[1:]}\n"
    stream = LIVE.stream()
    assert "".join(map(stream.feed, text)) + stream.close() == LIVE.redact(text)
    assert "%" not in LIVE.redact(text)


def test_half_an_escape_does_not_wait_for_a_scope_that_has_yet_to_open():
    stream = LIVE.stream()
    tokens = ["the key", " is", " up", " by", " 47", "%"]
    assert "".join(map(stream.feed, tokens)) == "".join(tokens)
