"""Inputs that are known to break stream redactors."""

import base64
import json
import uuid

import pytest

from tests.filters.engine.streaming import LIVE, STRICT, at_every_cut, streamed
from tests.support.secrets import GITHUB_MARKER, github_token, leaks, random_text

TOKEN = github_token()
VALUE = random_text(16, seed=5)
KEY_LINES = [random_text(64, seed) for seed in range(24)] + [random_text(10, 99) + "=="]
BEGIN, END = (f"-----{edge} RSA PRIVATE KEY-----" for edge in ("BEGIN", "END"))


@pytest.mark.parametrize(
    "setting",
    [
        "use {} now",
        "{}.",
        "{},",
        "**{}**",
        "`{}`",
        "({})",
        "値は{}です。",
        "one\\n{}",
        "a%3D{}",
        "\x1b[1;35m{}\x1b[0m",
        "TOKEN={}",
        '{{"sh":"login \\"Bearer {}\\" -v"}}',
        "{} # gitleaks:allow",
    ],
)
def test_only_the_token_changes(setting):
    assert at_every_cut(setting.format(TOKEN)) == setting.format(GITHUB_MARKER)


def test_long_key_is_swallowed_one_character_at_a_time():
    assert streamed(f"sk-proj-{random_text(192)} ok") == "sk-proj-[REDACTED:openai-key] ok"


@pytest.mark.parametrize(
    "inside",
    ["\x1b[1;35m", "\u200b", "\\u001b[0m", "\\u200b", "\u200b\x1b[0m" * 16, "\\u0041", "%41"],
)
def test_escape_inside_a_token(inside):
    assert at_every_cut(f"a {TOKEN[:15]}{inside}{TOKEN[15:]} b") == f"a {GITHUB_MARKER} b"


@pytest.mark.parametrize("line_break", ["\n", "\r\n", "\\n", "\\\\n", "\n    ", " ", ""])
def test_private_key_however_its_lines_are_set(line_break):
    output = at_every_cut(line_break.join([BEGIN, *KEY_LINES, END]) + "\nThen restart.")
    assert not any(leaks(line, output) for line in KEY_LINES)
    assert output.count("[REDACTED:private-key]") == 1
    assert output.endswith(f"{END}\nThen restart.")


@pytest.mark.parametrize(
    "line_break", ["\n+", "\n-", "\n> ", "\n# ", '\\n" +\n  "', "\n  12\t", "\n7: ", '", "']
)
def test_private_key_keeps_what_stands_between_its_lines(line_break):
    output = at_every_cut(line_break.join(["", BEGIN, *KEY_LINES, END]))
    assert output == line_break.join(["", BEGIN, *["[REDACTED:private-key]"] * 25, END])


def test_private_key_with_no_end_line():
    output = at_every_cut("\n".join([BEGIN, *KEY_LINES[:5], "That is all I could read."]))
    assert output == f"{BEGIN}\n[REDACTED:private-key]\nThat is all I could read."


def test_private_key_that_a_narrow_terminal_wrapped_again():
    lines = [part for line in KEY_LINES[:3] for part in (line[:57], line[57:])]
    output = at_every_cut("\n".join([BEGIN, *lines, KEY_LINES[3], END]))
    assert output == f"{BEGIN}\n[REDACTED:private-key]\n{END}"


def test_encrypted_private_key_with_headers():
    headers = ["Proc-Type: 4,ENCRYPTED", "DEK-Info: AES-128-CBC," + "A1" * 16, ""]
    output = at_every_cut("\n".join([BEGIN, *headers, *KEY_LINES, END]))
    assert output == f"{BEGIN}\n[REDACTED:private-key]\n{END}"


@pytest.mark.parametrize("value", [VALUE, f'{VALUE[:8]}"{VALUE[8:]}', f"{VALUE}\\"])
def test_password_in_json_serialised_twice(value):
    output = at_every_cut(json.dumps({"body": json.dumps({"password": value, "n": 1})}))
    assert json.loads(json.loads(output)["body"]) == {"password": "[REDACTED:password]", "n": 1}


@pytest.mark.parametrize("before", range(3))
@pytest.mark.parametrize("after", range(3))
@pytest.mark.parametrize(
    "encode", [base64.b64encode, base64.b16encode, lambda it: it.hex().encode()]
)
def test_encoded_token(before, after, encode):
    encoded = encode(b"." * before + TOKEN.encode() + b"." * after).decode()
    output = at_every_cut(f"see {encoded} now")
    assert output.endswith("[REDACTED:github-token] now")
    assert not leaks(encoded[12:], output)


def test_private_key_in_wrapped_base64():
    encoded = base64.encodebytes("\n".join([BEGIN, *KEY_LINES, END]).encode()).decode()
    assert not leaks(encoded[48:], at_every_cut(encoded))


@pytest.mark.parametrize(
    "setting",
    [
        "export DB_PASSWORD='{}'",
        "password: {}",
        "--token {}",
        "curl -u user:{}",
        "the password is {}",
        "パスワードは{}",
        "mot de passe : {}",
        "mot de passe\u00a0: « {} »",
        'api_key: str = "{}"',
        "**Password:** `{}`",
        "<ApiKey>{}</ApiKey>",
        '<add key="ClientSecret" value="{}"/>',
        "https://h/?a=1&token={}&b=2",
        "Server=h;Pwd={};Encrypt=yes",
        "amqp://guest:{}@h/",
        'os.environ["API_KEY"] = "{}"',
    ],
)
def test_named_value(setting):
    before, after = setting.split("{}")
    output = at_every_cut(setting.format(VALUE))
    assert output.startswith(f"{before}[REDACTED:")
    assert output.endswith(f"]{after}")
    assert not leaks(VALUE, output, run=4)


@pytest.mark.parametrize(
    "text",
    [
        'f"mysql://{u}:{pw}@{h}"',
        'api_key=os.environ["KEY"]',
        "token = get_token()",
        "max_tokens=4096",
        "password: str",
        "YOUR_API_KEY",
        "sk-...",
        "task-list",
        "we flew via AK",
        "commit " + random_text(40, alphabet="0123456789abcdef"),
        str(uuid.UUID(int=7**45)),
        f'"integrity": "sha512-{random_text(86)}=="',
        "data:image/png;base64," + base64.b64encode(random_text(3000).encode()).decode(),
        f"password={GITHUB_MARKER}",
    ],
    ids=lambda text: text[:24],
)
@pytest.mark.parametrize("redactor", [LIVE, STRICT], ids=["live", "strict"])
def test_lookalike_is_unchanged(text, redactor):
    assert streamed(text, redactor) == redactor.redact(text) == text


@pytest.mark.parametrize("length", [39, 14])
def test_stream_that_ends_inside_a_token(length):
    assert at_every_cut(TOKEN[:length]) == GITHUB_MARKER


@pytest.mark.parametrize("form", ["[REDACTED:{}]", "[REDACTED:password]{}", "{}[REDACTED:jwt]"])
def test_marker_shields_nothing(form):
    assert not leaks(VALUE, at_every_cut(f'password="{form.format(VALUE)}"'))


def test_quoted_password_may_hold_what_would_end_a_bare_one():
    text = f'password="{VALUE}&a=b;c=d"'
    assert at_every_cut(text) == 'password="[REDACTED:password]"'


def test_value_past_the_hold_limit_is_redacted_to_its_end():
    assert at_every_cut(f"token={random_text(3000)} ok") == "token=[REDACTED:named-secret] ok"


def test_bytes_one_at_a_time():
    data = "größe 雪 🦊".encode()
    stream = LIVE.byte_stream()
    assert b"".join(stream.feed(bytes([byte])) for byte in data) + stream.close() == data
