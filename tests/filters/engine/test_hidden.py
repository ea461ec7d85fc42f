import base64
import copy
import dataclasses
import pickle

import msgspec
import pytest

from handoff_filters import Finding, render
from handoff_filters.engine import hold_values, value_of
from handoff_filters.engine.hidden import MAX_KEPT_LENGTH
from tests.filters.engine.streaming import LIVE
from tests.support.secrets import GITHUB_MARKER, github_token, leaks, random_text

KEY = github_token()


def secrets_in(chunks, **options):
    scanner = LIVE.scanner(**options)
    for chunk in chunks:
        scanner.feed(chunk)
    scanner.close()
    return [value_of(finding) for finding in scanner.findings]


@pytest.mark.parametrize(
    ("text", "raw", "credential"),
    [
        (f"use {KEY} now", KEY[4:], KEY),
        (f"token = '{KEY}'", KEY[4:], KEY),
        ("postgres://app:s3cr%26et-Pw9@db/main", "s3cr%26et-Pw9", "s3cr&et-Pw9"),
        (f"{KEY[:9]}\u200b{KEY[9:]} ", f"{KEY[4:9]}\u200b{KEY[9:]}", KEY),
    ],
)
def test_a_secret_has_its_raw_text_and_its_credential_however_it_was_cut(text, raw, credential):
    for chunks in ([text], text):
        (secret,) = secrets_in(chunks)
        assert (secret.raw, secret.credential, secret.is_whole) == (raw, credential, True)


def test_an_encoded_or_repeated_value_names_the_same_credential():
    encoded = base64.b64encode(KEY.encode()).decode()
    assert [it.credential for it in secrets_in([f"{encoded} "])] == [KEY]
    assert [it.credential for it in secrets_in([f"{KEY} or {KEY[4:]}"])] == [KEY, KEY]
    assert [it.credential for it in secrets_in([f"x {KEY.encode().hex()}"], values=[KEY])] == [KEY]


def test_a_stream_tells_when_its_value_ends():
    scanner, ended = LIVE.scanner(), []
    _, finding = scanner.feed(f"use {KEY}")
    value_of(finding).when_ended(lambda secret: ended.append(secret.credential))
    assert ended == []
    scanner.feed(" now")
    assert ended == [KEY]


def test_a_scanner_that_holds_values_hands_out_whole_ones():
    scanner = LIVE.scanner()
    hold_values(scanner)
    assert render(scanner.feed(f"use {KEY}")) == "use ghp_"
    assert scanner.held() == 36
    finding, rest = scanner.feed(" now")
    assert (value_of(finding).is_whole, rest) == (True, " now")


def test_an_endless_value_is_kept_and_held_only_up_to_the_bound():
    scanner = LIVE.scanner()
    hold_values(scanner)
    assert render(scanner.feed(KEY + random_text(MAX_KEPT_LENGTH))) == GITHUB_MARKER
    assert render(scanner.feed("abc now")) == " now"
    secret = value_of(scanner.findings[0])
    assert (len(secret.raw), secret.is_whole) == (MAX_KEPT_LENGTH, False)


def test_a_finding_shows_no_value():
    _, finding, _ = LIVE.scanner().feed(f"use {KEY} now")
    assert finding == Finding("github-token", "high", "", 8, 44)
    shown = finding, dataclasses.asdict(finding), pickle.dumps(finding), value_of(finding)
    assert not leaks(KEY, repr((shown, msgspec.json.encode(finding))))
    assert value_of(copy.deepcopy(finding)) is None
    with pytest.raises(TypeError):
        pickle.dumps(value_of(finding))
