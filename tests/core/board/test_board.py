import asyncio

import pytest

from handoff_gateway import GatewayError
from tests.support.gateway import eventually
from tests.support.secrets import GITHUB_MARKER, github_token, leaks, random_text

KEY = "output/ada/plan"


def fails_with(code):
    return pytest.raises(GatewayError, match=f"^{code}:")


@pytest.fixture
async def board(pair):
    return (await pair.near.agent("ada")).board


async def test_each_write_is_a_version_with_its_author_and_time(pair, board):
    await board.put(KEY, {"step": 1})
    await (await pair.far.agent("operator")).board.put(KEY, {"step": 2})
    first, second = await board.history(KEY)
    assert [(each.version, each.author) for each in (first, second)] == [
        (1, "ada"),
        (2, "operator"),
    ]
    assert first.time <= second.time
    assert (await board.get(KEY)).value == {"step": 2}
    assert (await board.get(KEY, version=1)).value == {"step": 1}


async def test_a_stale_version_changes_nothing(board):
    await board.put(KEY, "first", if_version=0)
    for stale in (0, 2):
        with fails_with("version_conflict"):
            await board.put(KEY, "second", if_version=stale)
    with fails_with("version_conflict"):
        await board.delete(KEY, if_version=2)
    assert len(await board.history(KEY)) == 1


async def test_compare_and_set_loses_no_update(pair, board):
    await board.put(KEY, 0)

    async def count(node):
        own = (await node.agent("ada")).board
        for _ in range(10):
            while True:
                entry = await own.get(KEY)
                try:
                    await own.put(KEY, entry.value + 1, if_version=entry.version)
                    break
                except GatewayError as error:
                    assert error.code == "version_conflict"

    await asyncio.gather(count(pair.near), count(pair.far), count(pair.far))
    assert (await board.get(KEY)).value == 30


async def test_http_has_etags_preconditions_and_fields(gateway):
    http, path = await gateway.http("ada"), f"/v1/board/{KEY}"
    value = {"a": {"b": [10, 20]}, "c": 3}
    assert (await http.put(path, json=value, headers={"If-None-Match": "*"})).status == 200
    assert (await http.put(path, json=0, headers={"If-None-Match": "*"})).status == 412
    assert (await http.put(path, json=0, headers={"If-Match": '"2"'})).status == 412
    assert (await http.put(path, json=0, headers={"If-Match": '"1"'})).headers["ETag"] == '"2"'
    for query, expected in [
        ("", 0),
        ("?version=1&field=a.b.1", 20),
        ("?version=1&field=c&field=a.b", {"c": 3, "a.b": [10, 20]}),
    ]:
        assert (await (await http.get(path + query)).json())["value"] == expected
    assert (await http.get(f"{path}?field=missing")).status == 404
    assert (await http.put(path, data="{oops")).status == 400


async def test_writes_are_scanned_and_the_answer_says_what_went(board):
    token, password = github_token(), random_text(16, seed=3)
    written = await board.put(KEY, {"note": f"use {token}", token: 1, "password": password})
    assert {each.rule: each.count for each in written.redacted}["github-token"] == 2
    value = (await board.get(KEY)).value
    assert value["note"] == f"use {GITHUB_MARKER}"
    assert not leaks(token[4:], str(value))
    assert not leaks(password, str(value))

    await board.put("output/ada/password", password)
    assert not leaks(password, (await board.get("output/ada/password")).value)


@pytest.mark.parametrize("key", ["", "output/ada/../bob/x", "output/ada//x", "a b", "k" * 300])
async def test_a_bad_key_is_refused(gateway, key):
    with fails_with("bad_key"):
        await (await gateway.agent("operator")).board.put(key, 1)


async def test_grants_by_glob(start_gateway):
    grants = {"*": {"read": ["team/*"]}, "editor-*": {"write": ["team/{agent}/*"]}}
    gateway = await start_gateway(agents=grants)
    editor, ada = (await gateway.agent("editor-1")).board, (await gateway.agent("ada")).board
    await editor.put("team/editor-1/notes", "hello")
    assert (await ada.get("team/editor-1/notes")).value == "hello"
    for denied in (
        ada.put("team/ada/notes", 1),
        ada.delete("team/editor-1/notes"),
        editor.put("team/editor-2/notes", 1),
        editor.get(KEY),
        editor.history(KEY),
    ):
        with fails_with("forbidden"):
            await denied


async def test_a_listing_pages_through_just_what_the_agent_may_read(pair, board):
    bob = await pair.far.agent("bob")
    for name in ("a", "a/b", "ab", "b", "c"):
        await board.put(f"output/ada/{name}", 1)
        await bob.board.put(f"output/bob/{name}", 1)
    await bob.hand_off("ada", "Read these", id="h1", data=1, keys=["output/bob/a", "output/bob/ab"])
    await (await anext((await pair.near.agent("ada")).inbox())).accept()

    async def keys(prefix):
        return [each.key.removeprefix("output/") async for each in board.list(prefix, page_size=2)]

    assert await keys("output/ada/a") == ["ada/a", "ada/a/b", "ada/ab"]
    assert await keys("output/bob") == ["bob/a", "bob/ab", "bob/h1"]
    assert len(await keys("")) == 8


async def test_a_watcher_hears_of_what_it_may_read_from_any_node(pair, board):
    bob, ada = (await pair.far.agent("bob")).board, (await pair.far.agent("ada")).board
    async with board.watch("output/") as changes:
        await bob.put("output/bob/private", 1)
        await ada.put(KEY, 1)
        written = await anext(changes)
        await ada.delete(KEY)
        deleted = await anext(changes)
    assert (written.key, written.version, written.deleted) == (KEY, 1, False)
    assert (deleted.key, deleted.deleted) == (KEY, True)


async def test_a_deleted_key_is_gone_and_its_versions_are_not_reused(board):
    await board.put(KEY, "old")
    await board.delete(KEY)
    for gone in (board.get(KEY), board.get(KEY, version=1), board.history(KEY), board.delete(KEY)):
        with fails_with("not_found"):
            await gone
    assert (await board.put(KEY, "new", if_version=0)).version == 2


async def test_an_entry_expires(pair, board):
    await board.put(KEY, "brief", ttl_s=0.05)

    async def is_removed():
        await pair.near.core.board.expire()
        return await pair.near.core.store.count("keys") == [0]

    await eventually(is_removed)
    with fails_with("not_found"):
        await board.get(KEY)


async def test_only_the_latest_versions_are_kept(start_gateway):
    gateway = await start_gateway(retention={"versions": 2})
    board = (await gateway.agent("ada")).board
    for value in range(4):
        await board.put(KEY, value)
    assert [each.version for each in await board.history(KEY)] == [3, 4]
    assert await gateway.core.store.get(f"value/{KEY} 2") == [None]


async def test_every_read_and_write_is_audited(pair, board):
    await board.put(KEY, "content")
    await board.get(KEY)
    with fails_with("forbidden"):
        await (await pair.far.agent("bob")).board.get(KEY)
    await board.delete(KEY)
    audit = pair.far.core.audit
    records = (await audit.query(key=KEY)).records
    assert [(each.agent, each.action) for each in reversed(records)] == [
        ("ada", "write"),
        ("ada", "read"),
        ("bob", "read_denied"),
        ("ada", "delete"),
    ]
    between = await audit.query(agent="ada", since=records[2].time, until=records[1].time)
    assert [each.action for each in between.records] == ["read"]
