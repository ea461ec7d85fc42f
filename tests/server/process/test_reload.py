"""Reloading a running gateway: by signal, route and command, with one process and several."""

import asyncio
import json
import os
import re
import signal
import ssl
import subprocess
from contextlib import asynccontextmanager

import aiohttp
import pytest
from aiohttp import web
from websockets.asyncio.client import connect as connect_socket

from handoff_filters import Redactor
from handoff_gateway import connect
from handoff_gateway.config import parse_config
from handoff_gateway.config.changes import applicable
from handoff_gateway.config.source import ConfigSource, RelaySource
from handoff_gateway.core import rule_archive
from handoff_gateway.server.process.reload import Reloader
from handoff_gateway.server.process.run import running
from tests.server.rooms.helpers import until_closed
from tests.support import needs
from tests.support.gateway import eventually
from tests.support.process import GatewayProcess, run_command
from tests.support.secrets import github_token

ACME, ZETA = (f"{name}_live_{github_token(7)[4:]}" for name in ("acme", "zeta"))
LINE = f"{ACME} and {ZETA}. "


def rule(name):
    return (
        f'[rules.{name}]\nanchors = ["{name}_live_"]\nalphabet = "base62"\nlength = 20\n'
        f'examples = ["{name}_live_{github_token(7)[4:]}"]\n'
    )


class Files:
    def __init__(self, folder):
        self.config, self.rules, self.data = (folder / n for n in ("c.toml", "r.toml", "data"))
        self.write("")
        self.rules.write_text(rule("acme"))

    def write(self, tables):
        self.config.write_text(f'[scanner]\nrules = ["r.toml"]\n{tables}')

    def redactor(self):
        return Redactor(rules=[self.rules])


@pytest.fixture
def files(tmp_path):
    return Files(tmp_path)


@pytest.fixture
async def http():
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(force_close=True)) as session:
        yield session


@asynccontextmanager
async def started(source):
    reloader = Reloader(source, source.load())
    async with running(*reloader.loaded, reloader.reload) as node:
        reloader.nodes.append(node)
        yield node


def open_gateway(files):
    return started(ConfigSource(files.config, {"port": 0, "data": str(files.data), "open": True}))


@asynccontextmanager
async def upstream(handler):
    app = web.Application()
    app.router.add_get("/", handler)
    runner = web.AppRunner(app, shutdown_timeout=0.1)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    await runner.cleanup()


async def saying_the_line(request):
    return web.Response(text=LINE)


async def reload(http, node, prefix=""):
    headers = {"Authorization": f"Bearer {node.operator_token}"}
    async with http.post(f"{node.url}{prefix}/v1/admin/reload", headers=headers) as response:
        return await response.json()


async def get(http, url):
    async with http.get(url) as response:
        return await response.text()


async def test_a_hundred_reloads_under_load_drop_and_change_no_stream(files, http):
    """A handoff and a relayed stream begin at each reload, and write through the next five."""
    rounds, ticks = 100, [asyncio.Event() for _ in range(105)]

    async def pieces(start):
        for number in range(5):
            yield LINE[:20]  # Each reload falls within a value.
            await ticks[start + number].wait()
            yield LINE[20:]

    async def model(request):
        response = web.StreamResponse(headers={"Content-Type": "text/plain"})
        await response.prepare(request)
        async for piece in pieces(int(request.query["start"])):
            await response.write(piece.encode())
        return response

    async with upstream(model) as url:
        files.write(f'[upstreams.model]\nurl = "{url}"\nagents = ["*"]')
        async with (
            open_gateway(files) as node,
            connect(node.url, name="caller") as caller,
            connect(node.url, name="callee") as callee,
        ):

            async def read(task):
                return "".join([text async for text in task.text()])

            serving, streams = asyncio.create_task(callee.serve(read, concurrency=16)), []
            for start in range(rounds):
                files.rules.write_text(rule("zeta" if start % 2 else "acme") + rule(f"r{start}x"))
                rules = files.redactor()
                assert (await reload(http, node))["ruleset"] == rules.version
                if start:
                    ticks[start - 1].set()
                handoff = await caller.hand_off(
                    "callee", "Load", stream=pieces(start), on_risk="redact"
                )
                call = await http.get(f"{node.url}/v1/upstreams/model?agent=a&start={start}")
                streams.append((rules.version, rules.redact(LINE) * 5, handoff, call))
            for tick in ticks:
                tick.set()
            for version, expected, handoff, call in streams:
                assert await handoff.result() == await call.text() == expected
                entry = await caller.board.get(f"output/caller/{handoff.id}")
                assert (entry.value["text"], entry.value["ruleset"]) == (expected, version)
            assert len({expected for _, expected, *_ in streams}) == 2
            serving.cancel()
            metrics = await get(http, f"{node.url}/metrics")
            assert 'direction="responses",rule="acme",upstream="model"} 250.0' in metrics


async def test_a_stream_keeps_its_rules_through_a_crash_and_its_reply_gets_the_new(files):
    old = files.redactor()
    with GatewayProcess(files.data, "--open", "--config", files.config) as gateway:
        async with (
            connect(gateway.url, name="caller") as caller,
            connect(gateway.url, name="callee") as callee,
        ):
            handoff = await caller.hand_off("callee", f"About {ZETA}", on_risk="redact")
            await handoff.send(LINE)
            task = await anext(callee.inbox())
            reading = task.text()
            text = await anext(reading)
            files.rules.write_text(rule("zeta"))
            await asyncio.to_thread(lambda: (gateway.kill(), gateway.start()))
            await handoff.send(LINE)
            await handoff.end()
            assert text + "".join([each async for each in reading]) == old.redact(LINE) * 2
            await task.reply(f"{ZETA}.")
            await task.complete()
            assert "".join([each async for each in handoff.reply()]).count("[REDACTED:zeta]") == 1
            entry = await caller.board.get(f"output/caller/{handoff.id}")
            assert entry.value["ruleset"] == old.version
    assert ACME.encode() not in b"".join(path.read_bytes() for path in files.data.iterdir())


async def test_the_store_keeps_only_the_last_rule_sets(files, gateway, monkeypatch):
    monkeypatch.setattr(rule_archive, "KEPT", 2)
    archive, saved = gateway.core.rule_archive, []
    for name in ("one", "two", "three"):
        files.rules.write_text(rule(name))
        saved.append(files.redactor())
        await archive.save(saved[-1])
    restored = [await archive.restore(each.version, saved[2]) for each in saved]
    assert [each.rule_names[0] for each in restored] == ["three", "two", "three"]


@pytest.mark.parametrize(
    ("tables", "why"),
    [
        ("[rooms", "c.toml"),
        ("[risk]\non_risc = 1", "on_risc"),
        ('[vault.k]\nupstream = "none"\nagents = ["a"]\nenv = "X"', "vault.k.upstream"),
        ('[rooms.r]\nmembers = ["a"]\ntext_path = "a..b"', "rooms.r"),
        (None, "r.toml"),
    ],
)
async def test_a_bad_file_changes_nothing_and_says_why(files, http, tables, why):
    async with open_gateway(files) as node:
        before = node.gateway.redactor, repr(node.gateway.config)
        files.rules.write_text(rule("zeta") if tables else "[rules.x]\nanchors = 1")
        files.write(f'[routes.new]\nto = "b"\n{tables or ""}')
        answer = await reload(http, node)
        assert answer["message"].startswith("nothing was changed")
        assert why in answer["message"]
        assert (node.gateway.redactor, repr(node.gateway.config)) == before


async def test_a_file_that_is_caught_empty_changes_nothing(files, http):
    async with open_gateway(files) as node:
        for path in (files.rules, files.config):
            path.write_text("")
            assert f"{path.name} is empty" in (await reload(http, node))["message"]
        files.config.write_text("# Nothing.")
        assert (await reload(http, node))["ruleset"] == Redactor().version


async def test_upstreams_vault_routes_rooms_and_grants_follow_the_file(files, http, monkeypatch):
    monkeypatch.setenv("MODEL_KEY", "a-key-of-the-vault")

    async def model(request):
        return web.Response(text=str(request.headers["Authorization"].endswith("the-vault")))

    files.write('[rooms.team]\nmembers = ["ann", "bob"]')
    async with upstream(model) as url, open_gateway(files) as node:
        room = f"ws{node.url[4:]}/v1/rooms/team?agent="
        ann, bob = [await connect_socket(room + name, proxy=None) for name in ("ann", "bob")]
        files.write(
            f'[upstreams.model]\nurl = "{url}"\n'
            '[vault.main]\nupstream = "model"\nagents = ["ann"]\nenv = "MODEL_KEY"\n'
            '[routes.desk]\nto = "ann"\n[agents.ann]\nwrite = ["notes/*"]\n'
            '[rooms.team]\nmembers = ["ann", "cat"]\n[limits]\nchannels = 5'
        )
        assert (await reload(http, node))["needs_restart"] == ["limits.channels"]
        assert await get(http, f"{node.url}/v1/upstreams/model?agent=ann") == "True"
        assert await until_closed(bob) == ([], 1008)
        async with ann, connect_socket(room + "cat", proxy=None) as cat:
            await cat.send("hello ")
            assert await ann.recv() == "hello "
        async with connect(node.url, name="ann") as agent:
            assert agent.limits.channels != 5
            await agent.board.put("notes/1", 1)
            await agent.hand_off("desk", "Routed", data=1)
            assert (await anext(agent.inbox())).summary == "Routed"


async def test_a_relay_reloads_and_only_the_operator_may_ask(files, http):
    async with upstream(saying_the_line) as url:
        server = {"port": 0, "data": str(files.data)}
        async with started(RelaySource(files.config, server, {"url": url})) as relay:
            files.rules.write_text(rule("zeta"))
            async with http.post(f"{relay.url}/_handoff/v1/admin/reload") as response:
                assert response.status == 401
            assert "[REDACTED:acme]" in await get(http, relay.url)
            files.write('[upstreams.relay]\non_risk = "cutover"')
            answer = await reload(http, relay, "/_handoff")
            assert answer["needs_restart"] == ["upstreams.relay.on_risk"]
            assert await get(http, relay.url) == files.redactor().redact(LINE)


def test_turning_tls_on_or_moving_the_port_needs_a_restart():
    wanted = parse_config({"server": {"port": 1, "tls_cert": "c"}, "risk": {"on_risk": "block"}})
    config, held_back = applicable(parse_config({}), wanted)
    assert held_back == ["server.port", "server.tls_cert"]
    assert config == parse_config({"risk": {"on_risk": "block"}})


def test_sighup_renews_the_certificate_and_commands_still_find_the_gateway(files, tmp_path):
    cert, key = tmp_path / "cert.pem", tmp_path / "key.pem"

    def renew():
        command = [needs.program("openssl"), "req", "-x509", "-nodes", "-subj", "/CN=test"]
        command += ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1"]
        subprocess.run([*command, "-out", cert, "-keyout", key], check=True, capture_output=True)
        return cert.read_text()

    first = renew()
    with GatewayProcess(files.data, "--tls-cert", cert, "--tls-key", key) as gateway:
        key.write_text("half a renewal")
        refused = run_command("reload", "--data", files.data)
        assert refused.returncode != 0
        assert "TLS certificate" in refused.stderr
        assert ssl.get_server_certificate(("127.0.0.1", gateway.port)) == first
        second = renew()
        gateway.process.send_signal(signal.SIGHUP)

        async def has_reloaded():
            return "reloaded; " in gateway.log

        asyncio.run(eventually(has_reloaded))
        assert ssl.get_server_certificate(("127.0.0.1", gateway.port)) == second
        assert run_command("reload", "--data", files.data).returncode == 0


async def test_all_workers_reload_or_none_and_a_new_worker_gets_the_same(files, http, redis_url):
    flags = "--config", files.config, "--store", redis_url, "--workers", 2, "--log-level", "debug"
    with GatewayProcess(files.data, *flags) as fleet:

        async def versions():
            pages = [await get(http, f"{fleet.url}/metrics") for _ in range(24)]
            return {re.search(r'ruleset="(\w+)"', page)[1] for page in pages}

        async def workers(count):
            ready = re.findall(r"worker (\d+) is ready", fleet.log)
            return len(ready) == count and ready

        files.rules.write_text(rule("zeta"))
        zeta = files.redactor().version
        done = run_command("reload", "--json", "--data", files.data)
        assert json.loads(done.stdout) == {"ruleset": zeta, "needs_restart": []}
        assert await versions() == {zeta}

        files.rules.write_text(rule("acme"))
        files.write('[rooms.r]\nmembers = ["a"]\ntext_path = "a..b"')
        assert "rooms.r" in (await reload(http, fleet))["message"]
        os.kill(int((await workers(2))[0]), signal.SIGKILL)
        await eventually(lambda: workers(3))
        assert await versions() == {zeta}

        files.write("")
        fleet.process.send_signal(signal.SIGHUP)

        async def has_reloaded():
            return fleet.log.count("reloaded; ") == 2

        await eventually(has_reloaded)
        assert await versions() == {files.redactor().version}
