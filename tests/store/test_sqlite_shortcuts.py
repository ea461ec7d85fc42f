"""Writing in sets and reading from memory give what one plain operation at a time would."""

import asyncio
from collections import defaultdict
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

from hypothesis import given, settings
from hypothesis import strategies as st

from handoff_gateway.store import open_store
from handoff_gateway.store.contract import (
    Add,
    Append,
    Assign,
    Conflict,
    Delete,
    Expect,
    Full,
    LogEntry,
    Put,
    Remove,
    Rewrite,
)
from handoff_gateway.store.sqlite import cache, tables

NAMES = ("0", 'é"')
names, small = st.sampled_from(NAMES), st.integers(0, 2)
data = st.sampled_from([b"", b"x", b"y" * 400])
appends = st.builds(Append, names, names, st.integers(1, 4), data)
changes = st.one_of(
    appends,
    st.builds(Expect, names, small),
    st.builds(Put, names, data),
    st.builds(Delete, names),
    st.builds(Add, names, st.sampled_from("abc"), st.none() | small),
    st.builds(Remove, names, st.sampled_from("abc")),
    st.builds(Assign, names, names),
    st.builds(Rewrite, names, st.sampled_from([(), (LogEntry(2, b"new"),)])),
)
calls = st.one_of(
    st.tuples(st.just("commit"), st.lists(changes, max_size=5)),
    st.tuples(st.just("append"), st.lists(appends, max_size=2, unique_by=lambda each: each.log)),
    st.tuples(st.just("get"), st.lists(names, min_size=1, max_size=2)),
)


class Model:
    """The contract, one change at a time."""

    def __init__(self):
        self.records, self.writers = {}, {}
        self.indexes, self.logs = defaultdict(set), defaultdict(list)

    def version(self, key):
        return self.records.get(key, (0,))[0]

    def commit(self, changes):
        if any(type(each) is Expect and self.version(each.key) != each.version for each in changes):
            return Conflict
        for add in changes:
            if type(add) is Add and add.limit is not None:
                members = self.indexes[add.index]
                if len(members) >= add.limit and add.member not in members:
                    return Full
        for change in changes:
            match change:
                case Put(key, data):
                    self.records[key] = self.version(key) + 1, data
                case Delete(key):
                    self.records.pop(key, None)
                case Add(index, member):
                    self.indexes[index].add(member)
                case Remove(index, member):
                    self.indexes[index].discard(member)
                case Assign(log, writer):
                    self.writers[log] = writer
                case Append():
                    self.append([change])
                case Rewrite(log, entries):
                    self.logs[log], self.writers[log] = list(entries), None
        return None

    def append(self, appends):
        refused = {each.log for each in appends if self.writers.get(each.log) != each.writer}
        for each in appends:
            log = self.logs[each.log]
            if each.log not in refused and (not log or log[-1][0] < each.position):
                log.append((each.position, each.data))
        return refused


async def play(store, rounds):
    model, history = Model(), [{}]  # The records after each write.
    seen = 0  # No read may show an earlier state than this.

    async def write(call, number, expected):
        nonlocal seen
        try:
            assert await call == expected
        except (Conflict, Full) as refusal:
            assert type(refusal) is expected
        seen = max(seen, number)

    async def get(keys):
        earliest, found = seen, await store.get(*keys)
        assert found in [[state.get(key) for key in keys] for state in history[earliest:]]

    for steps in rounds:
        tasks = []
        for (kind, argument), pause in steps:
            if kind == "get":
                tasks.append(asyncio.create_task(get(argument)))
            else:
                expected = getattr(model, kind)(argument)
                history.append(dict(model.records))
                call = getattr(store, kind)(argument)
                tasks.append(asyncio.create_task(write(call, len(history) - 1, expected)))
            if pause is not None:
                await asyncio.sleep(pause)
        await asyncio.gather(*tasks)
        for name in NAMES:
            assert await store.get(name) == [model.records.get(name)]
            assert await store.members(name, limit=9) == sorted(model.indexes[name])
            assert await store.count(name) == [len(model.indexes[name])]
            assert await store.read(name, 0, 9) == model.logs[name]
    return model


@settings(max_examples=150, deadline=None, derandomize=True)
@given(
    st.lists(
        st.lists(st.tuples(calls, st.sampled_from([None, None, 0, 1e-4])), min_size=3, max_size=12),
        min_size=1,
        max_size=3,
    ),
    st.sampled_from([0, 700, 1 << 20]),
)
def test_overlapping_calls_agree_with_a_plain_model(rounds, cache_bytes):
    async def run(directory):
        store = await open_store(None, directory)
        try:
            model = await play(store, rounds)
            stored = await store._read(lambda db: tables.get(db, NAMES))
            assert stored == [model.records.get(name) for name in NAMES]
            assert store._cache.size <= cache_bytes
        finally:
            await store.close()

    with TemporaryDirectory() as folder, patch.object(cache, "MAX_BYTES", cache_bytes):
        asyncio.run(run(Path(folder)))


async def test_what_was_just_written_is_read_from_memory_unless_it_is_large(opened):
    store = await opened()
    await store.commit([Put("a", b"1"), Delete("b"), Put("c", bytes(cache.MAX_RECORD_BYTES))])
    with patch.object(tables, "get", wraps=tables.get) as from_disk:
        assert await store.get("a", "b") == [(1, b"1"), None]
        assert not from_disk.called
        await store.get("c")
        assert from_disk.called


def test_a_read_that_a_write_overtakes_is_not_remembered():
    records, read = cache.RecordCache(), object()
    records.begin_read(["a"], read)
    records.begin_write(["a"])
    records.end_write(["a"], None)
    records.end_read(["a"], read, [None])
    assert records.get(["a"]) is None


async def test_a_malformed_read_fails_alone(opened):
    store = await opened()
    good, bad = await asyncio.gather(store.get("a"), store.get("\ud800"), return_exceptions=True)
    assert good == [None]
    assert type(bad) is UnicodeEncodeError
