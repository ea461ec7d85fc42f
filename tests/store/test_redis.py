import asyncio
import random
import signal
import subprocess
import sys
import traceback
from urllib.parse import quote

import pytest

from handoff_gateway.store import StoreError, locate
from handoff_gateway.store.contract import (
    RESYNC,
    Add,
    Append,
    Assign,
    Conflict,
    Delete,
    Expect,
    Notify,
    Put,
    Remove,
    Rewrite,
    Unavailable,
)
from tests.store.helpers import Heard
from tests.support import needs
from tests.support.redis import RedisServer, free_port

needs.module("redis")

PASSWORD = random.Random(4).randbytes(9).hex()


@pytest.fixture
def server(tmp_path):
    with RedisServer(tmp_path / "redis", appendonly=True) as server:
        yield server


@pytest.fixture
def certificate(tmp_path):
    options = "-x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=test"
    options += " -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem"
    command = [needs.program("openssl"), "req", *options.split()]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    return tmp_path / "cert.pem", tmp_path / "key.pem"


async def test_other_nodes_hear_notices_and_the_logs_that_grew(opened, new_url):
    url = new_url("redis")
    here, there = await opened(url), await opened(url)
    heard = Heard(there)
    await here.commit([Assign("日本", "w"), Notify("committed", b"x")])
    for _ in range(2):
        await here.append([Append("日本", "w", 1, b"text"), Append("fenced", "w", 1, b"")])
    await here.publish("last")
    assert await heard.next(3) == [("committed", b"x"), ("日本", b""), ("last", b"")]
    assert await there.read("日本", 0, 9) == [(1, b"text")]


async def test_nodes_that_race_lose_no_update(opened, new_url):
    async def increment(store):
        for _ in range(30):
            while True:
                [(version, data)] = await store.get("n")
                try:
                    await store.commit([Expect("n", version), Put("n", b"%d" % (int(data) + 1))])
                    break
                except Conflict:
                    continue

    url = new_url("redis")
    nodes = [await opened(url) for _ in range(3)]
    await nodes[0].commit([Put("n", b"0")])
    await asyncio.gather(*map(increment, nodes))
    assert await nodes[0].get("n") == [(91, b"90")]


@pytest.mark.parametrize("elsewhere", ["/1", "/0?namespace=other"])
async def test_databases_and_namespaces_are_apart(opened, server, elsewhere):
    ours, theirs = await opened(server.url), await opened(server.url.removesuffix("/0") + elsewhere)
    heard = Heard(ours)
    await theirs.commit([Put("a", b""), Notify("theirs")])
    await ours.publish("ours")
    assert await heard.next() == [("ours", b"")]
    assert await ours.get("a") == [None]


async def test_keys_share_a_cluster_slot_and_none_outlives_its_data(opened, server):
    from redis.crc import key_slot

    store = await opened(server.url)
    await store.commit([Put("{a}", b""), Add("{b}", "m"), Assign("{c}", "w")])
    await store.append([Append("{c}", "w", 1, b"")])
    assert len({key_slot(key) for key in server.command("KEYS", "*")}) == 1
    await store.commit([Delete("{a}"), Remove("{b}", "m"), Rewrite("{c}")])
    assert server.command("KEYS", "*") == [b"{handoff:default}:meta"]


@pytest.mark.parametrize("call_while_down", [False, True])
async def test_the_store_outlives_a_killed_server(opened, server, call_while_down):
    store = await opened(server.url)
    heard = Heard(store)
    await store.commit([Put("a", b"acknowledged")])
    await store.get("a")
    server.kill()
    for call in [store.get("a"), store.commit([Put("a", b"lost")])] if call_while_down else []:
        with pytest.raises(Unavailable):
            await call
    server.start()
    assert await heard.next() == [(RESYNC, b"")]
    assert await store.get("a") == [(1, b"acknowledged")]
    await store.commit([Notify("again")])
    assert await heard.next() == [("again", b"")]


async def test_a_silent_server_is_given_up_on_and_found_again(opened, server):
    store = await opened(f"{server.url}?timeout=0.5")
    heard = Heard(store)
    server.process.send_signal(signal.SIGSTOP)
    for call in (store.get("a"), store.publish("topic")):
        with pytest.raises(Unavailable, match=r"did not answer in 0\.5 s"):
            await call
    server.process.send_signal(signal.SIGCONT)
    assert await heard.next() == [(RESYNC, b"")]
    assert await store.get("a") == [None]


async def test_a_commit_whose_reply_is_lost_is_applied_once(opened, server):
    lose_reply = False

    async def relay(client_reader, client_writer):
        reader, writer = await asyncio.open_connection("127.0.0.1", server.port)

        async def pump(source, target):
            while (data := await source.read(65536)) and not (lose_reply and data == b":0\r\n"):
                target.write(data)
            target.close()

        await asyncio.gather(pump(client_reader, writer), pump(reader, client_writer))

    async with await asyncio.start_server(relay, "127.0.0.1", 0) as proxy:
        store = await opened(f"redis://127.0.0.1:{proxy.sockets[0].getsockname()[1]}")
        lose_reply = True
        for changes in ([Expect("a", 0), Put("a", b"")], [Put("a", b"")]):
            with pytest.raises(Unavailable):
                await store.commit(changes)
        assert await store.get("a") == [(2, b"")]
        await store.close()


async def test_a_server_out_of_memory_refuses_whole_commits_but_lets_data_go(opened, server):
    store = await opened(server.url)
    await store.commit([Put("a", b""), Assign("l", "w")])
    server.command("CONFIG", "SET", "maxmemory", 1)
    for call in (
        store.commit([Delete("a"), Put("b", b"")]),
        store.append([Append("l", "w", 1, b"")]),
    ):
        with pytest.raises(Unavailable, match="maxmemory"):
            await call
    assert await store.get("a", "b") == [(1, b""), None]
    await store.commit([Expect("a", 1), Delete("a"), Rewrite("l")])
    server.command("CONFIG", "SET", "maxmemory", 0)
    await store.commit([Put("b", b"")])
    assert await store.get("a", "b") == [None, (1, b"")]


async def test_a_replica_is_unavailable_until_it_is_promoted(opened, server, common_redis):
    store = await opened(server.url)
    server.command("REPLICAOF", "127.0.0.1", common_redis.port)
    with pytest.raises(Unavailable, match=r"read ?only replica"):
        await store.commit([Put("a", b"")])
    server.command("REPLICAOF", "NO", "ONE")
    await store.commit([Expect("a", 0), Put("a", b"")])


async def test_a_server_that_cannot_save_is_unavailable_until_it_can(opened, server):
    store = await opened(server.url)
    (server.directory / "dump.rdb").mkdir()
    server.command("CONFIG", "SET", "save", "3600 1")
    server.command("BGSAVE")
    while b"rdb_last_bgsave_status:err" not in server.command("INFO"):  # noqa: ASYNC110
        await asyncio.sleep(0.02)
    with pytest.raises(Unavailable, match="MISCONF"):
        await store.commit([Put("a", b"")])
    (server.directory / "dump.rdb").rmdir()
    server.command("SAVE")
    await store.commit([Expect("a", 0), Put("a", b"")])


async def test_a_loading_server_is_unavailable_until_it_has_loaded(opened, tmp_path):
    slow = ["--key-load-delay", 20_000, "--loading-process-events-interval-bytes", 1024]
    with RedisServer(tmp_path / "redis", options=slow) as server:
        store = await opened(server.url)
        await store.commit([Put(str(n), random.Random(n).randbytes(1024)) for n in range(50)])
        server.command("SAVE")
        server.kill()
        starting, reasons = asyncio.create_task(asyncio.to_thread(server.start)), []
        while True:
            try:
                [record] = await store.get("0")
                break
            except Unavailable as error:
                reasons.append(str(error))
                await asyncio.sleep(0.01)
        await starting
        assert record.version == 1
        assert any("loading" in reason for reason in reasons)


@pytest.mark.parametrize("policy", ["allkeys-lru", "volatile-ttl"])
async def test_an_evicting_server_is_refused(opened, server, policy):
    server.command("CONFIG", "SET", "maxmemory-policy", policy)
    with pytest.raises(StoreError, match=f"maxmemory-policy {policy}: set it to noeviction"):
        await opened(server.url)
    assert server.command("DBSIZE") == 0


async def test_a_newer_schema_is_refused_and_fences_running_gateways(opened, server):
    running = await opened(server.url)
    server.command("HSET", "{handoff:default}:meta", "schema", 99)
    with pytest.raises(StoreError, match="schema 99, newer"):
        await opened(server.url)
    with pytest.raises(Unavailable, match="schema"):
        await running.commit([Put("a", b"")])
    assert server.command("DBSIZE") == 1


async def test_a_password_is_used_and_never_shown(opened, tmp_path, caplog):
    caplog.set_level("DEBUG")
    password = f"{PASSWORD}/@#?"
    with RedisServer(tmp_path / "redis", options=["--requirepass", password]) as server:
        store = await opened(server.url.replace("//", f"//:{quote(password, safe='')}@"))
        await store.commit([Put("a", b"")])
        with pytest.raises(StoreError, match="password") as wrong:
            await opened(server.url.replace("//", f"//:{PASSWORD}@"))
    with pytest.raises(Unavailable) as gone:
        await store.get("a")
    shown = traceback.format_exception(wrong.value) + traceback.format_exception(gone.value)
    assert PASSWORD not in "".join(shown) + caplog.text


@pytest.mark.parametrize(
    ("template", "reason"),
    [
        ("postgres://u:{}@127.0.0.1", "redis:// or rediss://"),
        ("redis://:{}/x@127.0.0.1", "percent-encoded"),
        ("redis://:{}@", "HOST"),
        ("redis://:{}@127.0.0.1/first", "DATABASE"),
        ("redis://127.0.0.1?password={}", "unknown option"),
        ("redis://:{}@127.0.0.1?namespace=a*", "namespace must be"),
        ("redis://:{}@127.0.0.1?timeout=0", "timeout must be"),
        ("redis://:{}@127.0.0.1?ssl_ca_certs=ca.pem", "rediss://"),
    ],
)
def test_a_bad_url_is_explained_without_being_repeated(template, reason, data_dir):
    with pytest.raises(StoreError, match=reason) as refusal:
        locate(template.format(PASSWORD), data_dir)
    assert PASSWORD not in "".join(traceback.format_exception(refusal.value))


async def test_a_missing_extra_names_the_command(opened, monkeypatch):
    monkeypatch.setitem(sys.modules, "redis", None)
    with pytest.raises(StoreError, match=r"pip install 'handoff-gateway\[redis\]'"):
        await opened("redis://127.0.0.1")


async def test_tls_checks_the_certificate_and_its_name(opened, tmp_path, certificate):
    (cert, key), port = certificate, free_port()
    tls = ["--tls-port", port, "--tls-cert-file", cert, "--tls-key-file", key]
    trust = f"ssl_ca_certs={cert}&ssl_certfile={cert}&ssl_keyfile={key}"
    with RedisServer(tmp_path / "redis", options=[*tls, "--tls-ca-cert-file", cert]):
        store = await opened(f"rediss://127.0.0.1:{port}?{trust}")
        heard = Heard(store)
        await store.commit([Put("a", b""), Notify("topic")])
        assert await heard.next() == [("topic", b"")]
        for url in (f"rediss://127.0.0.1:{port}", f"rediss://localhost:{port}?{trust}"):
            with pytest.raises(StoreError, match="certificate verify failed"):
                await opened(url)
        await store.close()
