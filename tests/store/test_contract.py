"""The contract, run on every store."""

import asyncio
import random

import pytest

from handoff_gateway.store.contract import (
    Add,
    Append,
    Assign,
    Conflict,
    Delete,
    Expect,
    Full,
    LogEntry,
    Notify,
    Put,
    Remove,
    Rewrite,
    Unavailable,
)
from tests.store.helpers import Heard

AWKWARD = [
    *("", " ", "a", "A", "a ", "1", "01", "1.0", "null", "-", "+", "(a", "[a", "*", "%", "{b}"),
    *(
        "'\"\\",
        "\\u0041",
        "\r\n",
        "\x01",
        "\x7f",
        "é",
        "e\u0301",
        "日本",
        "\uffff",
        "😀",
        "k" * 5000,
    ),
]


async def test_a_record_counts_its_versions_from_one(store):
    assert await store.get("a") == [None]
    await store.commit([Put("a", b"one")])
    await store.commit([Put("a", b"two"), Put("b", b""), Put("b", b"")])
    assert await store.get("b", "c", "a", "b") == [(2, b""), None, (2, b"two"), (2, b"")]
    await store.commit([Delete("a"), Put("a", b"anew"), Delete("b"), Delete("c")])
    assert await store.get("a", "b") == [(1, b"anew"), None]


async def test_empty_calls_do_nothing(store):
    await store.commit([Add("i", "m"), Rewrite("l", [LogEntry(1, b"")])])
    await store.commit([])
    assert await store.get() == await store.count() == []
    assert await store.members("i", limit=0) == await store.read("l", 0, 0) == []
    assert await store.append([]) == set()


@pytest.mark.parametrize("stale", [Expect("a", 0), Expect("a", 2), Expect("absent", 1)])
async def test_a_conflict_changes_nothing(store, stale):
    await store.commit([Expect("a", 0), Put("a", b"kept")])
    with pytest.raises(Conflict):
        await store.commit([Put("a", b"lost"), Add("i", "m"), Assign("l", "w"), stale])
    assert await store.get("a") == [(1, b"kept")]
    assert await store.count("i") == [0]
    assert await store.append([Append("l", "w", 1, b"")]) == {"l"}


async def test_conditions_see_the_state_before_the_commit(store):
    await store.commit([Put("a", b""), Expect("a", 0), Add("i", "x", 1), Add("i", "y", 1)])
    with pytest.raises(Full) as full:
        await store.commit([Put("a", b"lost"), Remove("i", "x"), Add("i", "z", 2)])
    assert full.value.index == "i"
    assert await store.get("a") == [(1, b"")]
    assert await store.members("i", limit=9) == ["x", "y"]


async def test_a_full_index_takes_a_member_it_already_has(store):
    await store.commit([Add("i", "x")])
    await store.commit([Add("i", "x", 1)])
    assert await store.count("i") == [1]
    with pytest.raises(Full):
        await store.commit([Add("empty", "x", 0)])


async def test_a_conflict_is_reported_ahead_of_a_full_index(store):
    with pytest.raises(Conflict):
        await store.commit([Add("i", "x", 0), Expect("a", 1)])


async def test_one_of_many_racing_swaps_wins_and_bystanders_succeed(store):
    swaps = [store.commit([Expect("a", 0), Put("a", b"%d" % n)]) for n in range(300)]
    adds = [store.commit([Add("i", str(n), 100)]) for n in range(300)]
    results = await asyncio.gather(*swaps, *adds, return_exceptions=True)
    assert [type(result) for result in results] == (
        [type(None)] + [Conflict] * 299 + [type(None)] * 100 + [Full] * 200
    )
    assert await store.get("a") == [(1, b"0")]


async def test_a_malformed_commit_fails_alone(store):
    results = await asyncio.gather(
        store.commit([Put("a", b"")]),
        store.commit([Put("b", b""), Put("\ud800", b"")]),
        store.commit([Put("c", b"")]),
        return_exceptions=True,
    )
    assert [type(result) for result in results] == [type(None), UnicodeEncodeError, type(None)]
    assert await store.get("a", "b", "c") == [(1, b""), None, (1, b"")]


async def test_a_reader_never_sees_half_a_commit(store):
    writes = asyncio.gather(*(store.commit([Put("a", b""), Put("b", b"")]) for _ in range(600)))
    while not writes.done():
        first, second = await store.get("a", "b")
        assert first == second
        await asyncio.sleep(0)  # A read from memory does not yield.
    assert await store.get("a") == [(600, b"")]


async def test_a_cancelled_commit_is_whole_or_absent(store):
    for turns in range(12):
        commit = asyncio.create_task(store.commit([Put("a", b""), Put("b", b"")]))
        for _ in range(turns):
            await asyncio.sleep(0)
        commit.cancel()
        await store.commit([])
        first, second = await store.get("a", "b")
        assert first == second


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ({}, "abcde"),
        ({"limit": 2}, "ab"),
        ({"after": "b"}, "cde"),
        ({"after": ""}, "abcde"),
        ({"before": ""}, ""),
        ({"after": "a", "before": "e"}, "bcd"),
        ({"after": "d", "before": "b"}, ""),
        ({"reverse": True, "limit": 2}, "ed"),
        ({"reverse": True, "after": "aa", "before": "e"}, "dcb"),
    ],
)
async def test_members_lie_strictly_between_the_bounds(store, query, expected):
    await store.commit([Add("i", member) for member in "cadbe"] + [Add("j", "bb")])
    assert await store.members("i", **{"limit": 9} | query) == list(expected)


async def test_members_are_in_code_point_order(store):
    await store.commit([Add("i", member) for member in AWKWARD])
    assert await store.members("i", limit=99) == sorted(AWKWARD)
    for member, following in zip(sorted(AWKWARD), sorted(AWKWARD)[1:], strict=False):
        assert await store.members("i", after=member, limit=1) == [following]


async def test_the_count_follows_any_sequence_of_changes(store):
    rng, expected = random.Random(1), set()
    for _ in range(60):
        changes = [rng.choice([Add, Remove])("i", rng.choice("abc")) for _ in range(3)]
        for change in changes:
            (expected.add if isinstance(change, Add) else expected.discard)(change.member)
        await store.commit(changes)
        assert await store.count("other", "i") == [0, len(expected)]


async def test_any_name_serves_for_a_record_an_index_and_a_log_at_once(store):
    for name in AWKWARD:
        await store.commit([Put(name, name.encode()), Add(name, name), Assign(name, name)])
    assert await store.append([Append(name, name, 1, name.encode()) for name in AWKWARD]) == set()
    assert await store.append([Append(name, "?", 2, b"") for name in AWKWARD]) == set(AWKWARD)
    assert await store.get(*AWKWARD) == [(1, name.encode()) for name in AWKWARD]
    assert await store.count(*AWKWARD) == [1] * len(AWKWARD)
    for name in AWKWARD:
        assert await store.read(name, 0, 9) == [(1, name.encode())]


async def test_large_binary_values_come_back_whole(store):
    value = random.Random(2).randbytes(8 << 20)
    await store.commit([Put("a", value), Assign("l", "w")])
    await store.append([Append("l", "w", 1, value)])
    assert await store.get("a") == await store.read("l", 0, 1) == [(1, value)]


async def test_a_log_is_read_in_pages_by_position(store):
    await store.commit([Assign("l", "w")])
    for position in (0, 2, 10, 2**60 + 1):
        await store.append([Append("l", "w", position, b"x")])
    assert await store.read("l", -1, 2) == [(0, b"x"), (2, b"x")]
    assert await store.read("l", 2, 1) == await store.read("l", 9, 1) == [(10, b"x")]
    assert await store.read("l", 2**60, 9) == [(2**60 + 1, b"x")]
    assert await store.read("l", 2**60 + 1, 9) == await store.read("other", 0, 9) == []


async def test_a_position_at_or_below_the_last_is_ignored(store):
    await store.commit([Assign("l", "w")])
    for position, data in [(5, b"first"), (5, b"retry"), (3, b"late"), (6, b"next")]:
        assert await store.append([Append("l", "w", position, data)]) == set()
    assert await store.read("l", 0, 9) == [(5, b"first"), (6, b"next")]


async def test_a_new_writer_fences_the_old_one(store):
    await store.commit([Assign("l", "old"), Assign("m", "old")])
    await store.append([Append("l", "old", 1, b"kept")])
    await store.commit([Assign("l", "new")])
    late = [Append(log, "old", 2, b"late") for log in ("l", "m", "unassigned")]
    assert await store.append(late) == {"l", "unassigned"}
    await store.append([Append("l", "new", 2, b"new")])
    assert await store.read("l", 0, 9) == [(1, b"kept"), (2, b"new")]
    assert await store.read("m", 0, 9) == [(2, b"late")]


async def test_a_commit_appends_only_for_the_writer_and_only_if_it_goes_ahead(store):
    await store.commit([Assign("l", "w"), Append("l", "w", 2, b"first")])
    with pytest.raises(Conflict):
        await store.commit([Append("l", "w", 3, b"refused"), Expect("a", 1)])
    late = [Append("l", "w", 2, b"retry"), Append("l", "old", 4, b"late"), Append("m", "w", 1, b"")]
    await store.commit([*late, Append("l", "w", 5, b"next")])
    assert await store.read("l", 0, 9) == [(2, b"first"), (5, b"next")]
    assert await store.read("m", 0, 9) == []


async def test_one_call_appends_to_thousands_of_logs(store):
    logs = [f"l{n}" for n in range(9001)]
    await store.commit([Assign(log, "w") for log in logs[1:]])
    assert await store.append([Append(log, "w", 1, log.encode()) for log in logs]) == {"l0"}
    for log in logs[1::500] + logs[-1:]:
        assert await store.read(log, 0, 9) == [(1, log.encode())]


async def test_a_rewrite_replaces_the_entries_and_leaves_no_writer(store):
    await store.commit([Assign("l", "w")])
    await store.append([Append("l", "w", 7, b"old")])
    await store.commit([Rewrite("l", [LogEntry(1, b"a"), LogEntry(3, b"b")])])
    assert await store.append([Append("l", "w", 8, b"late")]) == {"l"}
    await store.commit([Assign("l", "w")])
    await store.append([Append("l", "w", 4, b"c")])
    assert await store.read("l", 0, 9) == [(1, b"a"), (3, b"b"), (4, b"c")]


async def test_an_emptied_log_starts_again(store):
    await store.commit([Rewrite("l", [LogEntry(7, b"old")])])
    await store.commit([Rewrite("l"), Assign("l", "w")])
    await store.append([Append("l", "w", 1, b"new")])
    assert await store.read("l", 0, 9) == [(1, b"new")]


async def test_a_node_hears_its_notices_in_order_but_not_its_appends(store):
    heard = Heard(store)
    with pytest.raises(Conflict):
        await store.commit([Notify("lost"), Expect("a", 1)])
    await store.commit([Notify("日本", b"\x00\xff"), Assign("l", "w"), Notify("second")])
    await store.append([Append("l", "w", 1, b"")])
    await asyncio.gather(*(store.publish("count", b"%d" % n) for n in range(300)))
    assert await heard.next(2) == [("日本", b"\x00\xff"), ("second", b"")]
    assert await heard.next(300) == [("count", b"%d" % n) for n in range(300)]


async def test_a_failing_listener_does_not_stop_the_store(store):
    errors = asyncio.Queue()
    asyncio.get_running_loop().set_exception_handler(lambda _, context: errors.put_nowait(context))
    store.listen(lambda topic, payload: 1 / 0)
    await store.commit([Notify("first")])
    assert isinstance((await errors.get())["exception"], ZeroDivisionError)
    heard = Heard(store)
    await store.commit([Notify("second")])
    assert await heard.next() == [("second", b"")]


async def test_closing_finishes_the_writes_under_way(store, opened, url):
    commit = asyncio.create_task(store.commit([Put("a", b"x"), Add("i", "m"), Assign("l", "w")]))
    await asyncio.sleep(0)
    await store.close()
    await commit
    for call in (store.get("a"), store.commit([]), store.publish("topic")):
        with pytest.raises(Unavailable):
            await call
    again = await opened(url)
    assert again.shared == (url is not None)
    assert await again.get("a") == [(1, b"x")]
    assert await again.count("i") == [1]
    assert await again.append([Append("l", "w", 1, b"")]) == set()
