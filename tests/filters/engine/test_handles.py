import base64
import pickle

import pytest

from handoff_filters import Finding
from handoff_filters.engine import HANDLE, make_handle
from handoff_filters.tools.examples import fill
from tests.filters.engine.streaming import LIVE, STRICT, at_every_cut, streamed
from tests.support.secrets import GITHUB_MARKER, github_token, leaks, random_text

H, H2 = (make_handle(b"key", "ann", value) for value in ("one", "two"))
OWN = random_text(32, seed=5)


def test_a_handle_depends_on_the_key_the_owner_and_the_value():
    others = [(b"other", "ann", "one"), (b"key", "bob", "one"), (b"key", "an", "none")]
    handles = {H, H2, *(make_handle(*other) for other in others)}
    assert len(handles) == 5
    assert all(map(HANDLE.fullmatch, handles))
    assert make_handle(b"key", "ann", "one") == H


@pytest.mark.parametrize("rule", LIVE.rule_set.rules, ids=lambda rule: rule.name)
def test_a_handle_in_the_place_of_any_rule_s_value_is_left_alone(rule):
    for example in rule.examples:
        scanner = STRICT.scanner()
        pieces = [*scanner.feed(fill(example)[0]), *scanner.close()]
        text = "".join(H if isinstance(piece, Finding) else piece for piece in pieces) + "\n"
        assert H in text
        assert streamed([text], STRICT) == streamed(text, STRICT) == streamed(text) == text


@pytest.mark.parametrize(
    "text",
    [
        f"GITHUB_TOKEN=ghp_{H}",
        f"postgres://app:{H}@db/main",
        f'{{"password": "{H}", "api_key": "sk-proj-{H2}"}}',
        f"-----BEGIN PRIVATE KEY-----\n{(H + chr(10)) * 50}-----END PRIVATE KEY-----",
    ],
)
def test_no_cut_has_a_handle_masked(text):
    assert at_every_cut(text) == at_every_cut(text, STRICT) == text


@pytest.mark.parametrize(
    "template",
    [
        "ghp_{h}{secret}",
        "password={h}{secret}",
        "password={secret}{h}",
        "api_key={h}{secret}{h}",
        "postgres://{h}:{secret}@db",
        "AKIA{h} goes with {secret}",
        "-----BEGIN PRIVATE KEY-----\n{h}\n{secret}\n{h}\n",
    ],
)
def test_a_handle_shields_no_secret_beside_it(template):
    secret = random_text(40, seed=3)
    assert not leaks(secret, at_every_cut(template.format(h=H, secret=secret), STRICT))


def test_a_key_that_touches_a_handle_is_found():
    assert at_every_cut(f"{H}{github_token()} {H}") == f"{H}{GITHUB_MARKER} {H}"


def test_a_guarded_redactor_hides_its_value_in_each_spelling():
    redactor = pickle.loads(pickle.dumps(LIVE.guarding(OWN)))
    assert at_every_cut(f"it is {OWN}.", redactor) == f"it is {OWN[:6]}[REDACTED:vault]."
    for encoded in (OWN.encode().hex(), base64.b64encode(b"x" + OWN.encode()).decode()):
        assert not leaks(encoded[10:], at_every_cut(encoded, redactor))
    assert (redactor.version, redactor.rule_names) == (LIVE.version, LIVE.rule_names)


def test_guarding_keeps_the_fast_path_and_confirms_no_guess():
    scanner = LIVE.guarding(OWN).scanner()
    scanner.feed("some ")
    scanner.feed("words ")
    assert scanner.passes("unfini")
    right, wrong = (LIVE.guarding(OWN).scanner() for _ in range(2))
    right.feed(OWN[:20])
    wrong.feed(OWN[:6] + "z" * 14)
    assert right.held() == wrong.held()
    assert streamed([OWN[:-1]], LIVE.guarding(OWN)) == OWN[:-1]
