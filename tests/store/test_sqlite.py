import asyncio
import os
import random
import sqlite3
import stat
import subprocess
import sys
import threading
from contextlib import closing, contextmanager

import pytest

from handoff_gateway.store import Locked, StoreError
from handoff_gateway.store.contract import (
    Append,
    Assign,
    Erase,
    LogEntry,
    Put,
    Rewrite,
    Unavailable,
)
from handoff_gateway.store.sqlite import calls, erasure, transaction
from tests.store.helpers import contents

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX modes and limits")

HOLD_OPEN = """
import asyncio, pathlib, sys
from handoff_gateway.store import open_store
from handoff_gateway.store.contract import Put

async def main():
    store = await open_store(None, pathlib.Path(sys.argv[1]))
    await store.commit([Put("a", b"acknowledged")])
    print("ready", flush=True)
    sys.stdin.read()

asyncio.run(main())
"""

UPGRADE = """
import os, sqlite3, sys
db = sqlite3.connect(sys.argv[1])
db.execute("PRAGMA user_version = 99")
os._exit(0) if sys.argv[2] == "crashed" else db.close()
"""


@contextmanager
def other_process(data_dir):
    command = [sys.executable, "-c", HOLD_OPEN, data_dir]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline().strip() == b"ready"
        yield
        process.kill()


def upgrade(data_dir, ending):
    subprocess.run([sys.executable, "-c", UPGRADE, data_dir / "store.db", ending], check=True)


def on_disk(data_dir):
    return b"".join(contents(data_dir).values())


@pytest.fixture
def stalled_disk(monkeypatch):
    """Holds the writing thread inside its transaction until the event is set."""
    released, apply = threading.Event(), transaction.apply
    monkeypatch.setattr(transaction, "apply", lambda *args: (apply(*args), released.wait(20))[0])
    yield released
    released.set()


async def test_a_killed_gateway_frees_its_directory_and_loses_nothing(opened, data_dir):
    with other_process(data_dir), pytest.raises(Locked, match=r"^the data directory .* in use.*$"):
        await opened()
    assert await (await opened()).get("a") == [(1, b"acknowledged")]


async def test_the_lock_holds_within_a_process(opened):
    first = await opened()
    for _ in range(2):
        with pytest.raises(Locked):
            await opened("sqlite")
    await first.commit([Put("a", b"")])


@posix_only
@pytest.mark.parametrize("exists", [False, True])
async def test_the_files_are_private(opened, tmp_path, exists):
    directory = tmp_path / "odd ?name#%20é"
    if exists:
        directory.mkdir(mode=0o755)
    await (await opened(None, directory)).commit([Put("a", b"")])
    assert stat.S_IMODE(directory.stat().st_mode) == 0o700
    assert {path.name: stat.S_IMODE(path.stat().st_mode) for path in directory.iterdir()} == (
        dict.fromkeys(["store.db", "store.db-wal", "store.db-shm", "store.lock"], 0o600)
    )


@pytest.mark.parametrize("ending", ["closed", "crashed"])
async def test_a_newer_schema_is_refused_untouched(opened, data_dir, ending):
    await (await opened()).close()
    upgrade(data_dir, ending)
    (data_dir / "store.lock").unlink()
    before = contents(data_dir)
    with pytest.raises(StoreError, match="schema 99, newer"):
        await opened()
    assert contents(data_dir) == before


async def test_other_files_in_the_way_are_named_and_kept(opened, data_dir):
    data_dir.mkdir()
    (data_dir / "store.db").write_bytes(b"notes" * 100)
    with pytest.raises(StoreError, match="not a database"):
        await opened()
    with pytest.raises(StoreError, match="Not a directory"):
        await opened(None, data_dir / "store.db")
    assert contents(data_dir) == {"store.db": b"notes" * 100}


async def test_reads_go_on_while_writes_wait_and_then_share_a_commit(
    opened, data_dir, stalled_disk
):
    store = await opened()
    writes = asyncio.gather(*(store.commit([Put("a", b"")]) for _ in range(200)))
    await asyncio.sleep(0)
    assert await store.get("a") == [None]
    stalled_disk.set()
    await writes
    assert await store.get("a") == [(200, b"")]
    # Each transaction adds at least one page to the WAL.
    assert (data_dir / "store.db-wal").stat().st_size < 20 * 4096


async def test_the_queue_and_the_wait_are_bounded(opened, stalled_disk, monkeypatch):
    store = await opened()
    with monkeypatch.context() as limits:
        limits.setattr(calls, "MAX_WAITING", 2)
        limits.setattr(calls, "TIMEOUT_S", 0.01)
        for reason in ("did not answer", "did not answer", "already waiting"):
            with pytest.raises(Unavailable, match=reason):
                await store.commit([Put("a", b"")])
    stalled_disk.set()
    await store.commit([])
    assert await store.get("a") == [(2, b"")]


async def test_freed_space_is_reused(opened, data_dir):
    sizes = []
    for n in range(6):
        store = await opened()
        entries = [LogEntry(position, bytes(1000)) for position in range(1000)]
        await store.commit([Rewrite(f"l{n - 1}"), *[Rewrite(f"l{n}", entries)] * 2])
        await store.close()
        sizes.append(len(on_disk(data_dir)))
    assert sizes[-1] < 1.1 * sizes[0]


async def test_a_rewrite_erases_the_old_bytes_of_interleaved_logs(opened, data_dir):
    store, rng = await opened(), random.Random(3)
    live = [f"<{n}>" for n in range(40)]
    await store.commit([Assign(log, "w") for log in live])
    for position in range(1, 150):
        await store.append(
            [Append(log, "w", position, log.encode() * rng.randrange(3, 200)) for log in live]
        )
        ended = live.pop(rng.randrange(len(live)))
        live.append(f"<{position + 40}>")
        assert ended.encode() * 3 in on_disk(data_dir)
        await store.commit([Rewrite(ended, [LogEntry(1, b"revised")]), Assign(live[-1], "w")])
        assert ended.encode() * 3 not in on_disk(data_dir)


async def churned(store):
    """Records that grew and shrank, which moves them between pages, and were then replaced."""
    rng, marks = random.Random(1), [b"<%d>" % number for number in range(1500)]
    for number in range(len(marks)):
        changed = {number, *(rng.randrange(max(0, number - 20), number + 1) for _ in range(3))}
        await store.commit([Put(f"k{n}", marks[n] + bytes(rng.randrange(900))) for n in changed])
    await store.commit([*(Put(f"k{n}", b"new") for n in range(0, len(marks), 2)), Erase()])
    return marks[::2]


async def test_erase_leaves_no_copy_of_records_that_moved_between_pages(opened, data_dir):
    marks = await churned(await opened())
    stored = on_disk(data_dir)
    assert [mark for mark in marks if mark in stored] == []


async def test_a_database_over_the_limit_is_not_rebuilt(opened, data_dir, monkeypatch):
    monkeypatch.setattr(erasure, "MAX_REBUILT_BYTES", 0)
    marks = await churned(await opened())
    stored = on_disk(data_dir)
    assert 0 < sum(mark in stored for mark in marks) < len(marks) / 10


async def test_erasure_that_an_export_holds_up_follows_it(opened, data_dir):
    store = await opened()
    await store.commit([Assign("l", "w")])
    await store.append([Append("l", "w", 1, b"regretted")])
    with closing(sqlite3.connect(data_dir / "store.db")) as export:
        export.executescript("BEGIN; SELECT * FROM entries")
        await store.commit([Rewrite("l", [LogEntry(1, b"revised")])])
        assert b"regretted" in on_disk(data_dir)
    async with asyncio.timeout(10):
        while b"regretted" in on_disk(data_dir):  # noqa: ASYNC110
            await asyncio.sleep(0.05)


@posix_only
async def test_a_full_disk_fails_only_what_does_not_fit_and_only_while_full(opened):
    import resource

    store, large = await opened(), bytes(40 << 20)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (32 << 20, limits[1]))
    try:
        results = await asyncio.gather(
            *(store.commit([Put(key, large if key == "c" else b"")]) for key in "abcd"),
            return_exceptions=True,
        )
        assert [type(result) for result in results if result] == [Unavailable]
        assert await store.get(*"abcd") == [(1, b""), (1, b""), None, (1, b"")]
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    await store.commit([Put("c", large)])
    assert await store.get("c") == [(1, large)]
