import json
import subprocess
import sys

import pytest

from tests.support.secrets import GITHUB_MARKER, github_token

TOKEN = github_token()
COMMAND = [sys.executable, "-m", "handoff_gateway", "redact"]


def redact(*arguments, data=b""):
    return subprocess.run([*COMMAND, *map(str, arguments)], input=data, capture_output=True)


def test_every_other_byte_passes_unchanged():
    setting = b"\xef\xbb\xbfa\r\n\xff\x00 %s \xe9\x9b"
    assert redact(data=setting % TOKEN.encode()).stdout == setting % GITHUB_MARKER.encode()


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32-le"])
def test_wide_text_is_scanned_and_keeps_its_encoding(encoding):
    def saved(token):
        return f"\ufeff🦊 {token}\r\n".encode(encoding) + b"\x01"

    assert redact(data=saved(TOKEN)).stdout == saved(GITHUB_MARKER)


def test_output_comes_as_input_arrives():
    with subprocess.Popen(
        COMMAND, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
    ) as pipe:
        pipe.stdin.write(f"use {TOKEN[:9]}".encode())
        assert pipe.stdout.read(100) == b"use ghp_"
        assert pipe.communicate(f"{TOKEN[9:]}!".encode())[0] == b"[REDACTED:github-token]!"


def test_json_gives_places_and_no_value():
    result = redact("--json", data=("雪\n" * 40_000 + f"use {TOKEN}\n").encode())
    assert result.returncode == 0
    assert json.loads(result.stdout) == {
        "file": "-",
        "line": 40_001,
        "column": 9,
        "rule": "github-token",
        "confidence": "high",
        "start": 80_008,
        "end": 80_044,
    }


def test_check_tells_clean_from_found_from_unreadable(tmp_path):
    (tmp_path / "a").write_text(TOKEN)
    assert redact("--check", data=b"clean").returncode == 0
    assert redact("--check", tmp_path / "a").returncode == 1
    result = redact("--check", tmp_path / "missing", tmp_path / "a")
    assert result.returncode == 2
    assert result.stdout.decode() == f"{tmp_path / 'a'}:1:5: github-token (high)\n"
    assert b"missing: No such file" in result.stderr


def test_bad_rule_file_lets_nothing_through(tmp_path):
    result = redact("--rules", tmp_path / "none.toml", data=b"text")
    assert (result.returncode, result.stdout, result.stderr.count(b"\n")) == (2, b"", 1)
