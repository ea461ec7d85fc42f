import asyncio
import json
import os
import stat

import pytest
from click.testing import CliRunner

from handoff_gateway.cli import main
from handoff_gateway.store import Locked, StoreError, locate, open_store
from handoff_gateway.store.contract import Add, Append, Assign, LogEntry, Put, Rewrite
from handoff_gateway.store.location import RecordItem
from handoff_gateway.store.transfer import Counts, export_store, import_store

NAMES = ["", "a\r\nb", "*", "\u2028", "\uffff", "😀"]
ENTRIES = [LogEntry(position, b"%d" % position) for position in range(0, 2400, 2)]


async def fill(url, directory):
    store = await open_store(url, directory)
    for _ in range(3):
        await store.commit([Put(name, bytes(range(256))) for name in NAMES])
    await store.commit([Add("i", f"{name}{n}") for name in NAMES for n in range(200)])
    await store.commit([Rewrite("sealed", [LogEntry(1, b"replaced")])])
    await store.commit([Rewrite("sealed", ENTRIES), Assign("live", "w"), Assign("new", "w")])
    await store.append([Append("live", "w", 1, b"")])
    await store.close()


@pytest.fixture
def backup(tmp_path):
    path, source = tmp_path / "backup.jsonl", tmp_path / "source"
    asyncio.run(fill(None, source))
    asyncio.run(export_store(locate(None, source), path))
    return path


@pytest.mark.parametrize("kind", ["sqlite", "redis"])
async def test_everything_moves_between_stores(url, kind, new_url, opened, tmp_path, data_dir):
    first, second, target = tmp_path / "first", tmp_path / "second", new_url(kind)
    await fill(url, tmp_path / "source")
    exported = await export_store(locate(url, tmp_path / "source"), first)
    imported = await import_store(first, locate(target, data_dir))
    assert exported == imported == Counts(records=6, members=1200, writers=2, entries=1201)
    await export_store(locate(target, data_dir), second)
    assert first.read_bytes() == second.read_bytes()

    store = await opened(target)
    await store.commit([Put("*", b"next")])
    assert await store.get("😀", "*") == [(3, bytes(range(256))), (4, b"next")]
    assert await store.count("i") == [1200]
    assert await store.read("sealed", -1, 9999) == ENTRIES
    assert await store.append([Append(log, "w", 2, b"") for log in ("live", "new", "sealed")]) == {
        "sealed"
    }


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (lambda lines: [], "not a handoff-gateway export"),
        (lambda lines: lines[1:], "not a handoff-gateway export"),
        (lambda lines: [b'{"version":1}\n', *lines[1:]], "not a handoff-gateway export"),
        (lambda lines: [lines[0].replace(b"1", b"2"), *lines[1:]], "format 2, newer"),
        (lambda lines: lines[:-1], "no trailer"),
        (lambda lines: [*lines[:2000], lines[2000][:20]], "cut short at line 2001"),
        (lambda lines: [*lines[:2000], b"\xff\n", *lines[2000:]], "damaged at line 2001"),
        (lambda lines: lines[:2000] + lines[2001:], "counts or checksum"),
        (lambda lines: lines[:2000] + lines[1999:], "line 2001 is repeated"),
        (lambda lines: [line.replace(b"AAEC", b"AAED") for line in lines], "counts or checksum"),
        (lambda lines: lines + lines, "goes on after its trailer"),
    ],
)
async def test_a_bad_file_changes_nothing(url, backup, data_dir, damage, reason):
    backup.write_bytes(b"".join(damage(backup.read_bytes().splitlines(keepends=True))))
    with pytest.raises(StoreError, match=reason):
        await import_store(backup, locate(url, data_dir))
    with pytest.raises(StoreError, match="no store"):
        await locate(url, data_dir).dump(print)
    assert not data_dir.exists()


async def test_a_file_saved_on_windows_is_read(backup, data_dir):
    backup.write_bytes(b"\xef\xbb\xbf" + backup.read_bytes().replace(b"\n", b"\r\n") + b"\r\n")
    assert (await import_store(backup, locate(None, data_dir))).records == 6


@pytest.mark.parametrize("change", [Put("a", b""), Add("i", "m"), Assign("l", "w")])
async def test_a_store_that_holds_anything_is_refused(store, opened, url, backup, data_dir, change):
    await store.commit([change])
    await store.close()
    with pytest.raises(StoreError, match="not empty"):
        await import_store(backup, locate(url, data_dir))
    assert await (await opened(url)).get("*") == [None]


async def test_a_running_gateway_keeps_an_import_out(opened, backup, data_dir):
    await opened()
    with pytest.raises(Locked):
        await import_store(backup, locate(None, data_dir))


async def test_an_interrupted_import_is_never_served_and_can_be_run_again(
    url, opened, backup, data_dir
):
    def interrupted():
        yield from (RecordItem(f"left{n}", 1, b"") for n in range(1000))
        raise InterruptedError

    with pytest.raises((InterruptedError, StoreError)):
        await locate(url, data_dir).load(interrupted())
    if url is not None:
        with pytest.raises(StoreError, match="has not finished"):
            await opened(url)
    await import_store(backup, locate(url, data_dir))
    assert await (await opened(url)).get("left0", "*") == [None, (3, bytes(range(256)))]


async def test_sqlite_exports_one_moment_of_a_running_gateway(opened, data_dir):
    store, loop, items = await opened(), asyncio.get_running_loop(), []
    await store.commit([Put("a", b""), Add("i", "early")])

    def write(item):
        items.append(item)
        asyncio.run_coroutine_threadsafe(store.commit([Add("i", "late")]), loop).result()

    await asyncio.to_thread(asyncio.run, locate(None, data_dir).dump(write))
    assert [item.member for item in items[1:]] == ["early"]
    assert await store.count("i") == [2]


async def test_redis_refuses_an_export_that_a_write_overlaps(opened, new_url, data_dir):
    url = new_url("redis")
    store, loop = await opened(url), asyncio.get_running_loop()
    await store.commit([Put("a", b"")])

    def write(item):
        asyncio.run_coroutine_threadsafe(store.commit([Put("b", b"")]), loop).result()

    with pytest.raises(StoreError, match="changed during the export"):
        await asyncio.to_thread(asyncio.run, locate(url, data_dir).dump(write))


def run(*arguments, **env):
    return CliRunner().invoke(main, [str(argument) for argument in arguments], env=env)


def test_the_commands_restore_and_back_up(url, backup, data_dir, tmp_path):
    copy = tmp_path / "copy.jsonl"
    imported = run("import", backup, "--data", data_dir, "--store", url or "sqlite")
    assert (imported.exit_code, imported.stdout) == (0, "")
    assert "records: 6, index members: 1,200, log entries: 1,201" in imported.stderr
    assert run("export", copy, HANDOFF_DATA=str(data_dir), HANDOFF_STORE=url).exit_code == 0
    assert copy.read_bytes() == backup.read_bytes()
    assert json.loads(copy.read_bytes().splitlines()[0])["version"] == 1
    assert os.name != "posix" or stat.S_IMODE(copy.stat().st_mode) == 0o600


def test_a_failed_export_keeps_the_last_backup(backup, tmp_path):
    before, files = backup.read_bytes(), set(tmp_path.iterdir())
    for options, reason in [([], "pass --force"), (["--force"], "no store")]:
        result = run("export", backup, "--data", tmp_path / "mistyped", *options)
        assert result.exit_code == 1
        assert reason in result.stderr
    assert (backup.read_bytes(), set(tmp_path.iterdir())) == (before, files)
