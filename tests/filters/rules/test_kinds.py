"""Each kind of text that agents print: exactly the secrets go, however the text is cut."""

import json
import random
import re
import string
from itertools import count
from urllib.parse import quote, quote_plus

import pytest

from handoff_filters import Redactor
from handoff_filters.rules.loading import built_in_documents, built_in_fragments, patterns_of
from handoff_filters.rules.rule import compile_pattern
from handoff_filters.tools.examples import fill
from tests.filters.engine.streaming import LIVE, STRICT, streamed
from tests.filters.rules.samples import HIDDEN, UNCHANGED
from tests.support.secrets import leaks, random_text

FORMS = {name: form for it in built_in_documents() for name, form in it.get("forms", {}).items()}


def cases(kinds):
    return [
        pytest.param(text, id=f"{kind} {number}")
        for kind, texts in kinds.items()
        for number, text in enumerate(texts)
    ]


def generate(template):
    seeds = count()
    return re.sub("~", lambda _: random_text(20, next(seeds)), template)


def blanked(text, redactor=LIVE):
    """The redacted text with `█` for each marker, having checked that cuts do not change it."""
    output = redactor.redact(text)
    assert streamed(text, redactor) == streamed(re.findall("(?s).{1,5}", text), redactor) == output
    assert redactor.redact(output) == output
    return re.sub(r"\[REDACTED:[\w-]+\]", "█", output)


@pytest.mark.parametrize("template", cases(HIDDEN))
def test_secrets_go_and_the_rest_stays(template):
    marked = generate(template)
    assert blanked(re.sub("[«»]", "", marked)) == re.sub("«[^»]*»", "█", marked)


@pytest.mark.parametrize("template", cases(HIDDEN))
def test_inside_a_json_string(template):
    marked = generate(template)
    output = json.loads(LIVE.redact(json.dumps({"out": re.sub("[«»]", "", marked), "code": 0})))
    assert output["code"] == 0
    assert not any(leaks(it, output["out"]) for it in re.findall("«([^»]*)»", marked))


@pytest.mark.parametrize("template", cases(UNCHANGED))
def test_lookalike_stays(template):
    assert blanked(generate(template)) == generate(template)


@pytest.mark.parametrize("name", FORMS)
def test_examples_of_a_form(name):
    form = compile_pattern(
        patterns_of({"lead": FORMS[name]["pattern"]}, built_in_fragments())["lead"]
    )
    for example in FORMS[name]["examples"]:
        text, secret = fill(example)
        assert form.search(text, text.index("password") + len("password"))
        assert not leaks(secret, LIVE.redact(text))


@pytest.mark.parametrize(
    ("name", "confidence"), [("widget_token", "low"), ("key", "low"), ("refreshToken", "high")]
)
def test_ambiguous_name_gives_low_confidence(name, confidence):
    scanner = LIVE.scanner()
    scanner.feed(f'"{name}": "{random_text(32)}" ')
    assert [it.confidence for it in scanner.findings] == [confidence]


def test_value_named_afterwards_needs_strict():
    assert blanked(f"{random_text(24)} is the root password", STRICT) == "█ is the root password"


def test_only_the_exact_sample_of_a_standard_stays():
    sample = "access_token=2YotnFZFEjr1zCsicMWpAA"
    assert blanked(sample) == sample
    assert blanked(sample + "7") == blanked(sample[:-1] + "b") == "access_token=█"


@pytest.mark.parametrize(
    "line",
    [
        "certs/a.key:{n}:{}",
        "certs/a.key-{n}-{}",
        "{n:6}\t{}",
        "api-1  | {}",
        "2031-01-02T03:04:{n:02}.123Z {}",
        "Jan  2 03:04:{n:02} box app[812]: {}",
        "build\tRun tests\t2031-01-02T03:04:{n:02}Z {}",
        'level=info msg="{}" n={n}',
        '{{"log":"{}\\n","stream":"stdout"}}',
        "\x1b[36mweb |\x1b[0m {}",
        "#12 0.4{n} {}",
        "+    {}",
        "// {}",
        "│ {} │",
        "5b1f0c7e (Ann Lee 2031-01-02 {n:2}) {}",
    ],
)
def test_key_block_behind_a_prefix(line):
    def block(body):
        lines = ["-----BEGIN EC PRIVATE KEY-----", *body, "-----END EC PRIVATE KEY-----", "Done"]
        return "".join(line.format(it, n=n) + "\n" for n, it in enumerate(lines, 7))

    body = [random_text(64, n, string.ascii_letters + "0123456789+/") for n in range(5)]
    body += ["+/" + random_text(62), random_text(8, 9)]
    assert blanked(block(body)) == block("█" * 7)


def test_key_in_one_line_governs_no_other():
    rest = f'",\n"publicKey": "{random_text(200, 1)}",\n"roles": ["password"]'
    assert blanked(f'"MIICXAIBAAKBgQ{random_text(600)}{rest}') == f'"MIICXAIBAAKBgQ█{rest}'


@pytest.mark.parametrize("gap", ["\n", "\r\n  ", " \\\n  ", '"\n    "', "' + '", " │\n│ "])
@pytest.mark.parametrize(("prefix", "length"), [("ghp_", 36), ("sk-ant-api03-", 95), ("AIza", 35)])
@pytest.mark.parametrize("first", [12, 24, 33])
def test_wrapped_key(gap, prefix, length, first):
    key = random_text(length)
    text = f"see {prefix}{key[:first]}{gap}{key[first:]}\n{random_text(20, 1)}"
    assert blanked(text) == f"see {prefix}█{gap}█\n{random_text(20, 1)}"


@pytest.mark.parametrize("line", ["AWS_S3_URL=x", "Then restart.", "done"])
def test_line_after_a_short_key_stays(line):
    assert blanked(f"sk-proj-{random_text(48)}\n{line}") == f"sk-proj-█\n{line}"


def test_handle_is_no_short_key():
    text = f"ghp_hgk{'12345' * 4}\n{random_text(36)}"
    assert blanked(text) == text


def test_wrapped_key_behind_line_numbers():
    key = random_text(36)
    assert blanked(f"   9\tghp_{key[:20]}\n  10\t{key[20:]}\n") == "   9\tghp_█\n  10\t█\n"


def shown(row):
    return row.decode().replace("\n", ".")


DUMPS = {
    "xxd": lambda at, row: f"{at:08x}: {row.hex(' ', -2):40} {shown(row)}",
    "hd": lambda at, row: f"{at:08x}  {row[:8].hex(' '):24} {row[8:].hex(' '):24} |{shown(row)}|",
    "od": lambda at, row: f"{at:07o}" + "".join(f"{repr(chr(it))[1:-1]:>4}" for it in row),
}


@pytest.mark.parametrize("dump", DUMPS)
@pytest.mark.parametrize("margin", [0, 5, 11, 14])
def test_hex_dump(dump, margin):
    key = random_text(36)
    data = f"{'a' * margin}\nghp_{key}\n{'z' * 40}".encode()
    rows = [DUMPS[dump](at, data[at : at + 16]) for at in range(0, len(data), 16)]
    output = blanked("\n".join(rows))
    assert not leaks(key, output.replace(" ", ""), run=4)
    assert not leaks(key.encode().hex(), output.replace(" ", ""))
    assert output.endswith(rows[-1])


@pytest.mark.parametrize("dump", DUMPS)
@pytest.mark.parametrize("setting", ["json", "numbered"])
def test_hex_dump_in_a_tool_result(dump, setting):
    key = random_text(36)
    data = f"A=ghp_{key}".encode()
    rows = [DUMPS[dump](at, data[at : at + 16]) for at in range(0, len(data), 16)]
    numbered = "".join(f"{n:6}\t{row}\n" for n, row in enumerate(rows))
    text = json.dumps({"out": "\n".join(rows)}) if setting == "json" else numbered
    assert not leaks(key, blanked(text).replace(" ", ""), run=4)


@pytest.mark.parametrize("case", [str.lower, str.upper])
def test_narrow_hex_dump(case):
    key = "ab12" + random_text(4) + "cafe" + random_text(24)
    data = f"key ghp_{key}".encode()
    rows = [(at, data[at : at + 8]) for at in range(0, len(data), 8)]
    text = "".join(f"{at:08x}: {case(row.hex(' ', -2))}  {shown(row)}\n" for at, row in rows)
    assert not leaks(key, blanked(text), run=4)


def test_switching_a_rule_off_covers_its_parts(tmp_path):
    (tmp_path / "rules.toml").write_text('disable = ["private-key"]')
    text = f"a | -----BEGIN PRIVATE KEY-----\na | {random_text(64)}\n"
    assert Redactor(rules=[tmp_path / "rules.toml"]).redact(text) == text != LIVE.redact(text)


ALPHANUMERIC = string.ascii_letters + string.digits
ALPHABETS = [
    ALPHANUMERIC,
    ALPHANUMERIC + "!@#$%^&*",
    ALPHANUMERIC + "!#$%&*()-_=+[]{}<>:?",
    ALPHANUMERIC + string.punctuation,
    ALPHANUMERIC + "+/",
    string.ascii_lowercase + string.digits + "!@#$%^&*(-_=+)",
]
SETTINGS = {
    "json": lambda it: json.dumps({"user": "ann", "password": it}),
    "env": lambda it: f"DB_PASSWORD={it}\nDB_PORT=5432\n",
    "quoted env": lambda it: "export DB_PASSWORD='{}'\n".format(it.replace("'", "'\\''")),
    "yaml": lambda it: f"db:\n  password: {it}\n",
    "quoted yaml": lambda it: "db:\n  password: '{}'\n".format(it.replace("'", "''")),
    "url": lambda it: f"postgres://app:{quote(it, safe='')}@db:5432/main",
    "query": lambda it: f"https://a.test/login?user=ann&password={quote_plus(it)}&next=1",
}


def leaked_passwords(number, seed=0):
    """Those of which 6 characters in a row are left, as the setting writes them."""
    chance = random.Random(seed)
    for _ in range(number):
        password = "".join(chance.choices(chance.choice(ALPHABETS), k=chance.randint(12, 32)))
        for setting in SETTINGS.values():
            before, after = setting("0PLACE0").split("0PLACE0")
            text = setting(password)
            output = LIVE.redact(text).removeprefix(before).removesuffix(after)
            if leaks(text[len(before) : -len(after)], output, run=6):
                yield text, output


def test_at_most_one_generated_password_in_a_hundred_leaks():
    assert len(list(leaked_passwords(500))) <= 500 * len(SETTINGS) // 100
