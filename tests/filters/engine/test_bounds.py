"""Hostile input costs work in proportion to its size, and bounded memory."""

import sys
import tracemalloc
from itertools import product

import pytest

from handoff_filters.rules.checks import CHECKS
from handoff_filters.rules.rule import Value
from handoff_filters.rules.scopes.base import MAX_UNIT
from tests.filters.engine.streaming import LIVE, STRICT
from tests.support.secrets import random_text

HOSTILE = [
    ("", "sk-"),
    ("", "password="),
    ("-----BEGIN PRIVATE KEY-----", "A"),
    ("", "ghp_"),
    ("", "://a:"),
    ("", "eyJ-"),
    ("ghp_abc", "\u200b"),
    ("password=", "\\"),
    ("key=", "[REDACTED:"),
    ("", "password,token\n"),
    ("", "keys=["),
    ("", "PRIVATE KEY----- a"),
    ("password=a", "%20"),
]


def calls_made(action):
    made = []
    sys.setprofile(lambda *_: made.append(None))
    try:
        action()
    finally:
        sys.setprofile(None)
    return len(made)


def feed(scanner, opening, unit, size, chunk):
    scanner.feed(opening)
    text = unit * (size // len(unit))
    for start in range(0, len(text), chunk):
        scanner.feed(text[start : start + chunk])
        assert scanner.held() < 20_000


@pytest.mark.parametrize(("opening", "unit"), HOSTILE)
@pytest.mark.parametrize("chunk", [50, 1 << 20])
def test_work_is_linear(opening, unit, chunk):
    def calls(size):
        return calls_made(lambda: feed(STRICT.scanner(), opening, unit, size, chunk))

    feed(STRICT.scanner(), opening, unit, 8000, chunk)  # Compiles the rules involved.
    assert calls(8000) < 6 * calls(2000)


@pytest.mark.parametrize("check", CHECKS)
def test_check_ends_on_repetitive_values(check):
    """A pattern that can read a repeat in two ways would never finish on one of these."""
    for first, second, last in product("aA1_-. ", "aA1_-. ", "1!"):
        value = Value("ab" + (first + second) * 100 + last + "!", "api_secret=", " ", 4)
        assert CHECKS[check](value) in ("high", "low", None)


def test_scopes_are_bounded_in_number_and_in_what_they_keep():
    scanner = LIVE.scanner()
    scanner.feed("id,password\n" * 50)
    scopes = scanner._channels[""].channel._scopes
    assert sum(scope.rule.scope == "table" for scope in scopes.open) == 2
    scanner.feed("1," + "a" * (MAX_UNIT - 3))
    assert scopes.open
    scanner.feed("a")
    assert not scopes.open


def test_long_snake_case_name_is_no_password():
    text = "password=" + "some_name_" * 40 + "2\n"
    assert LIVE.redact(text) == text


@pytest.mark.parametrize("head", ["aaaaaa", ""], ids=["alike", "distinct"])
def test_learned_values_do_not_multiply_the_work(head):
    def work(values):
        scanner = LIVE.scanner()
        scanner.feed(f"ghp_aaaaaa{random_text(30)} ")
        scanner.feed("".join(f"ghp_{head}{random_text(30, seed)} " for seed in range(values)))
        return calls_made(lambda: scanner.feed("a" * 2000))

    assert work(400) < 2 * work(100)


@pytest.mark.parametrize(("opening", "unit"), [HOSTILE[2], HOSTILE[6], ("", "plain words ")])
def test_memory_is_bounded(opening, unit):
    feed(LIVE.scanner(), opening, unit, 2000, 90)
    scanner = LIVE.scanner()
    tracemalloc.start()
    try:
        feed(scanner, opening, unit, 20_000 if unit == "\u200b" else 300_000, 90)
        kept, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert kept < 200_000
