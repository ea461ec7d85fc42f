import json

from tests.support.secrets import GITHUB_MARKER, github_token


async def test_an_entry_is_written_read_listed_and_deleted(operator):
    await operator("board", "put", "plans/a", '{"step": 1}', "--if-version", 0)
    written = await operator("board", "put", "plans/a", json.dumps({"note": github_token()}))
    assert written.stderr == "Wrote plans/a, version 2; redacted 1 github-token\n"
    assert (await operator("board", "put", "plans/a", "3", "--if-version", 1)).exit_code == 6

    assert (await operator("board", "get", "plans/a", "--field", "note")).stdout == GITHUB_MARKER
    assert json.loads((await operator("board", "get", "plans/a", "--version", 1)).stdout) == {
        "step": 1
    }
    history = json.loads((await operator("board", "history", "plans/a", "--json")).stdout)
    assert [version["version"] for version in history] == [1, 2]
    _, row = (await operator("board", "list", "plans/")).stdout.splitlines()
    assert row.split()[:2] == ["plans/a", "2"]

    assert (await operator("board", "delete", "plans/a")).exit_code == 0
    assert (await operator("board", "get", "plans/a")).exit_code == 5


async def test_text_is_not_taken_for_json_unless_asked(operator):
    refused = await operator("board", "put", "k", "plain words")
    assert (refused.exit_code, "--text" in refused.stderr) == (2, True)
    await operator("board", "put", "k", "007", "--text")
    assert json.loads((await operator("board", "get", "k", "--json")).stdout)["value"] == "007"


async def test_an_agents_token_is_used_in_place_of_the_operators(gateway, operator):
    denied = await operator("board", "put", "plans/a", "1", "--token", await gateway.token("a"))
    assert denied.exit_code == 4


async def test_watch_goes_on_after_a_restart_and_says_so(gateway, spawn):
    watch = await spawn("a", "board", "watch")
    await watch.stderr.readline()
    await gateway.restart()
    assert b"missed" in await watch.stderr.readline()
    await watch.stderr.readline()
    await (await spawn("a", "board", "put", "output/a/k")).communicate(b"[1]\n")
    assert await watch.stdout.readline() == b"output/a/k  version 1\n"
