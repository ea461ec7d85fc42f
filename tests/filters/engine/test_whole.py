"""A value that is found anywhere in a whole value is hidden in all of it."""

import json
import tracemalloc

import pytest

from handoff_filters import Redactor
from handoff_filters.engine import PAUSE, RiskGate
from handoff_filters.engine.channel import Channel
from tests.support.logs import passwords

REDACTOR = Redactor()
(V,) = passwords(1)
MARKER = REDACTOR.scanner().redact(f"password={V}").removeprefix("password=")


@pytest.mark.parametrize(
    "value",
    [
        f"log in with {V} as admin. password={V}",
        f"{'x ' * 9000}{V} {'y ' * 9000}password={V}",
        [f"log in with {V}", "nothing", f"password={V}"],
        {"summary": f"use {V}", "facts": {"password": V}},
        {V: 1, "deep": [[{"password": V}]]},
    ],
    ids=["one text", "a long text", "a list", "an object", "a key"],
)
def test_an_earlier_copy_is_hidden(value):
    expected = json.loads(json.dumps(value).replace(V, MARKER))
    assert REDACTOR.redact_json(value) == expected
    if isinstance(value, str):
        assert REDACTOR.scanner().redact(value) == expected


def test_an_escaped_copy_is_hidden():
    escaped = f"%{ord(V[0]):02X}{V[1:]}"
    assert REDACTOR.redact_json([f"see {escaped}", f"password={V}"])[0] == f"see {MARKER}"


def test_the_gate_sees_each_finding_once_and_in_order():
    seen, scanner = [], REDACTOR.scanner()
    scanner.redact_json([f"use {V}", f"password={V}"], gate=RiskGate(on_finding=seen.append))
    assert [finding.start for finding in seen] == [4, 9]
    assert (scanner.findings, scanner.finding_count) == (seen, 2)


@pytest.mark.parametrize("head", ["", "Zq81xK"], ids=["unlike", "alike"])
def test_more_values_than_a_scanner_remembers(head):
    values = [head + each for each in passwords(1500)]
    text = " ".join(values) + "".join(f"\npassword={each}" for each in values)
    assert REDACTOR.scanner().redact(text).count(MARKER) == 3000
    revised, _ = REDACTOR.scanner().hindsight({"": [text]})
    assert revised[""][0].count(MARKER) == 3000


@pytest.fixture
def scanned(monkeypatch):
    texts, feed = [], Channel.feed
    monkeypatch.setattr(Channel, "feed", lambda *args: texts.append(args[1]) or feed(*args))
    return texts


def test_a_text_is_scanned_again_only_for_a_value_outside_its_findings(scanned):
    value = ["clean " * 40, f"{'so ' * 50}{V}", f"password={V}", f"password={V} and {V}"]
    REDACTOR.redact_json(value)
    assert scanned == [*value, value[1], value[3]]


def test_work_grows_in_step_with_the_number_of_values():
    def steps(count):
        values, taken = passwords(count), []
        token = PAUSE.set(lambda: taken.append(None))
        REDACTOR.redact_json([*values, *(f"password={each}" for each in values)])
        PAUSE.reset(token)
        return len(taken)

    assert steps(1600) < 4.2 * steps(400)


def test_a_value_of_many_small_strings_needs_little_memory():
    value = ["a"] * 20_000
    REDACTOR.redact_json(value[:1])
    tracemalloc.start()
    try:
        REDACTOR.redact_json(value)
        assert tracemalloc.get_traced_memory()[1] < 60 * len(value)
    finally:
        tracemalloc.stop()
