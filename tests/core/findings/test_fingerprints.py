import base64
import json
import textwrap
from urllib.parse import quote

import pytest

from handoff_filters import Redactor
from handoff_filters.engine import value_of
from handoff_gateway.core.findings.fingerprints import fingerprint, fingerprints_in
from handoff_gateway.core.secret import Secret
from tests.support.secrets import github_token, random_text

SECRET, REDACTOR = Secret(), Redactor()
KEY = github_token()
PASSWORD = f"Zq8&{random_text(9)}/x"
BODY = "MIIEvQIBADANBgkqhkiG9w0BAQEFAASC" + random_text(600)
PEM = "\n".join(
    ["-----BEGIN PRIVATE KEY-----", *textwrap.wrap(BODY, 64), "-----END PRIVATE KEY-----"]
)


def encoded(text):
    return base64.b64encode(text.encode()).decode()


def found_in(chunks, **options):
    scanner = REDACTOR.scanner(**options)
    for chunk in chunks:
        scanner.feed(chunk)
    scanner.close()
    return {fingerprint(SECRET, value_of(finding)) for finding in scanner.findings}


@pytest.mark.parametrize(
    ("credential", "texts"),
    [
        (
            KEY,
            [
                f"Authorization: Bearer {KEY}\n",
                f"password={KEY}",
                f"https://x:{KEY}@github.com/",
                f"{KEY} or {KEY[4:]}",
                f"{KEY[:20]}\x1b[0m{KEY[20:]}",
                encoded(KEY),
                encoded(f"A={KEY}\nB=1\n"),
                KEY.encode().hex(),
            ],
        ),
        (PASSWORD, [f'password = "{PASSWORD}"', f"postgres://a:{quote(PASSWORD, safe='')}@db/"]),
        (PEM, [PEM, json.dumps({"key": PEM}), PEM.replace("\n", "\r\n")]),
    ],
    ids=["token", "password", "private key"],
)
def test_a_credential_has_one_fingerprint_however_it_appears(credential, texts):
    (wanted,) = found_in([f"It is {credential} now"], values=[credential])
    for text in texts:
        assert found_in([text]) == found_in(text) == found_in([text], strict=True) == {wanted}, text
    for pasted in (
        credential,
        f"  {credential}\r\n",
        f'"{credential}"\n',
        f"PASSWORD='{credential}'",
    ):
        assert wanted in fingerprints_in(SECRET, REDACTOR, pasted)


@pytest.mark.parametrize("value", [KEY[4:], PASSWORD, "c2Vj:cmV0=Zq8xk0=="])
@pytest.mark.parametrize(
    "line",
    [
        "DB={}\n",
        "export DB='{}'",
        'DB = "{}"  # The old one.',
        '  "db": "{}",',
        "A=1\r\ndb: {}\r\n",
        "X-Auth: Custom {}",
        "`{}`",
    ],
)
def test_a_pasted_line_matches_whatever_it_calls_the_value(value, line):
    (wanted,) = found_in([value], values=[value])
    assert wanted in fingerprints_in(SECRET, REDACTOR, line.format(value))


def test_a_pasted_url_matches_its_escaped_password():
    url = f"postgres://app:{quote(f'p@{PASSWORD}#', safe='')}@db/main"
    (wanted,) = found_in([url])
    assert wanted in fingerprints_in(SECRET, REDACTOR, url)


def test_every_rules_examples_are_matched_when_pasted():
    for rule in REDACTOR.rule_set.rules:
        for example in rule.examples:
            assert found_in([example]) <= set(fingerprints_in(SECRET, REDACTOR, example)), rule


def test_credentials_and_installations_differ():
    assert found_in([KEY]) != found_in([github_token(1)])
    assert found_in([KEY]).isdisjoint(fingerprints_in(Secret(), REDACTOR, KEY))
