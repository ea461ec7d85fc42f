"""A value that the end of a turn splits is hidden, and the words around it are not."""

import pytest

from handoff_filters import Finding, Redactor
from handoff_gateway.core.streams.turns import TurnScanner
from tests.support.secrets import GITHUB_MARKER, github_token, leaks, random_text

KEY = github_token()
REDACTOR = Redactor()


def scan(*turns, step=1000, secrets=()):
    scanner = REDACTOR.scanner()
    scanner.declare(secrets)
    source, said = TurnScanner(scanner), []
    for turn in turns:
        pieces = [p for at in range(0, len(turn), step) for p in source.feed(turn[at : at + step])]
        pieces += source.close()
        said.append("".join(p.marker if isinstance(p, Finding) else p for p in pieces))
        source.begin_turn()
    return said


@pytest.mark.parametrize("step", [1, 1000])
@pytest.mark.parametrize("key", [KEY, "sk-ant-api03-" + random_text(93, 1) + "AA"])
def test_a_key_is_hidden_wherever_the_turn_ends(key, step):
    for split in range(1, len(key)):
        first, second = scan(f"Use {key[:split]}", f"{key[split:]} today.", step=step)
        assert first.startswith("Use ")
        assert second.endswith(" today.")
        assert "[REDACTED:" in first + second
        assert not leaks(key[-36:], first + second), split


def test_a_key_is_hidden_across_many_turns():
    assert not leaks(KEY[4:], "".join(scan("Hi", KEY[:7], KEY[7:14], "", KEY[14:], "Bye")))


def test_a_private_key_is_hidden_across_turns():
    lines = [random_text(64, seed) + "\n" for seed in range(20)]
    opening, closing = (f"-----{word} RSA PRIVATE KEY-----\n" for word in ("BEGIN", "END"))
    said = scan(opening + "".join(lines[:9]), "".join(lines[9:]) + closing + "Done")
    assert not leaks("".join(lines), "".join(said))
    assert said[1].endswith("Done")


def test_a_declared_value_of_plain_words_is_hidden():
    said = scan("It is correct", "horsebattery, yes", secrets=["correcthorsebattery"])
    assert said[1] == "[REDACTED:declared], yes"


@pytest.mark.parametrize("step", [1, 1000])
@pytest.mark.parametrize(
    "before", [f"Use {KEY}", "See http://localhost:8080", "And the password:", "ok"]
)
@pytest.mark.parametrize(
    "after", ["Thanks, that works.", "next", "OK", "1. Run it", "", "世界 hello"]
)
def test_an_ordinary_next_turn_is_unchanged(before, after, step):
    assert scan(before, after, step=step)[1] == after


def test_a_turn_that_starts_with_a_key_does_not_continue_the_last_word():
    assert scan("hello", f"{KEY} it is") == ["hello", f"{GITHUB_MARKER} it is"]
