"""The released SDK, in a process of its own, against today's gateway."""

import json
from pathlib import Path

import pytest

from tests.compat import release
from tests.support.process import GatewayProcess
from tests.support.secrets import GITHUB_MARKER, github_token

EXPECTED = {
    "stream": {
        "offer": ["caller", "Shout", {"lang": "fr"}],
        "text": "un café, merci",
        "reply": "UN CAFÉ, MERCI",
        "result": {"words": 3},
        "state": "completed",
    },
    "cutover": {
        "pointer": "output/caller/cut",
        "rules": ["github-token"],
        "text": f"Log in with {GITHUB_MARKER} today.",
    },
    "refusal": ["scope", {"lines": 14}, "ask the poet"],
    "queue": 42,
    "directory": [["directory", True, ["caller"]]],
    "board": {
        "changed": 1,
        "stale": "version_conflict",
        "values": [{"step": 1}, {"step": 2, "key": GITHUB_MARKER}],
        "history": [1, 2],
        "left": [],
    },
    "blocking": ["HELLO WORLD", "done", 7],
}


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    program = Path(__file__).with_name("old_program.py")
    with GatewayProcess(tmp_path_factory.mktemp("data"), "--open") as gateway:
        return json.loads(release.run_python("-P", program, gateway.url, github_token()))


def test_the_program_runs_on_the_released_code(seen):
    assert any(Path(seen["sdk"]).is_relative_to(each) for each in release.python_path().split(":"))


@pytest.mark.parametrize("scenario", EXPECTED)
def test_the_released_sdk_works(seen, scenario):
    assert seen[scenario] == EXPECTED[scenario]
