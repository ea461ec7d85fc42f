import asyncio
import json

import aiohttp
from aiohttp import web
from aiohttp.test_utils import TestServer

from handoff_gateway.config.source import RelaySource
from handoff_gateway.server.process.run import running
from tests.support.findings import put
from tests.support.process import run_command
from tests.support.secrets import GITHUB_MARKER, github_token, leaks, random_text

KEY = github_token()


async def test_listing_and_allowing(gateway, operator):
    await put(gateway, [KEY, "password=hunter2"])
    table = (await operator("findings", "--agent", "researcher", "--since", "1h")).stdout
    assert len(table.splitlines()) == 3
    assert not leaks(KEY, table)
    assert "No findings." in (await operator("findings", "--exposed")).output
    (record,) = json.loads((await operator("findings", "--rule", "github-token", "--json")).stdout)

    await operator("findings", "--allow", record["fingerprint"], "--note", "a fixture")
    assert "a fixture" in (await operator("findings", "--allowed")).stdout
    assert await put(gateway, KEY) == KEY
    await operator("findings", "--disallow", record["fingerprint"])
    assert await put(gateway, KEY) == GITHUB_MARKER
    assert (await operator("findings", "--signing-key")).stdout.startswith("whsec_")
    assert (await operator("findings", "--allowed", "--match")).exit_code == 2


async def test_match_against_a_relay(tmp_path):
    async def answer(_):
        return web.json_response({})

    app = web.Application()
    app.router.add_post("/chat", answer)
    async with TestServer(app) as upstream:
        server, url = {"port": 0, "data": str(tmp_path)}, str(upstream.make_url(""))
        async with running(RelaySource(server=server, upstream={"url": url}).load()) as relay:
            async with aiohttp.request("POST", f"{relay.url}/chat", json=[KEY, github_token(1)]):
                pass
            arguments = "findings", "--match", "--json", "--data", str(tmp_path)
            pasted = f"\ufeff{KEY}\r\n"
            result = await asyncio.to_thread(run_command, *arguments, input=pasted)
    (record,) = json.loads(result.stdout)
    assert (record["from"], record["to"], record["call"]) == ("client", "127.0.0.1", "POST /chat")
    assert "No record says that it reached a reader" in result.stderr


async def test_match_says_when_it_cannot_compare(tmp_path, monkeypatch):
    async def match(secret, planted=()):
        monkeypatch.setenv("HANDOFF_SECRET", random_text(32, seed=secret))
        source = RelaySource(server={"port": 0, "data": str(tmp_path)}, upstream={"url": url})
        async with running(source.load()) as relay:
            async with aiohttp.request("POST", relay.url, json=planted):
                pass
            arguments = "findings", "--match", "--data", str(tmp_path)
            return (await asyncio.to_thread(run_command, *arguments, input=KEY)).stderr

    async with TestServer(web.Application()) as upstream:
        url = str(upstream.make_url(""))
        assert "another secret" not in await match(1, [KEY])
        assert "another secret" in await match(2)
        assert "another secret" in await match(2, [github_token(1)])
