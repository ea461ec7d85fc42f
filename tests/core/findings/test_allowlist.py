import json

from aiohttp import web

from tests.support.findings import ask, listed, matched, put, say
from tests.support.gateway import eventually, text_of
from tests.support.secrets import GITHUB_MARKER, github_token
from tests.support.tool_turns import CHAT, read

FIXTURE, REAL = github_token(1), github_token(2)


async def allow(node, value, status=200):
    await put(node, value)
    (credential,) = await matched(node, value)
    await ask(node, "PUT", f"/allowed/{credential['fingerprint']}", status, json={"note": "fake"})
    return credential["fingerprint"]


async def becomes(node, value, stored):
    async def is_stored():
        return await put(node, value) == stored

    await eventually(is_stored)


async def test_an_allowed_value_passes_on_every_node_until_that_is_undone(pair):
    caller, callee = await pair.accepted(on_risk="redact")
    await caller.send("chunk", id="h1", text=f"{FIXTURE} then ")
    fingerprint = await allow(pair.far, FIXTURE)
    await becomes(pair.near, FIXTURE, FIXTURE)

    await say(caller, *f"{FIXTURE}, {REAL} and {FIXTURE}x.")  # The stream was under way.
    live = f"{GITHUB_MARKER} then {FIXTURE}, {GITHUB_MARKER} and {GITHUB_MARKER}."
    assert text_of(await callee.until("end")) == live
    assert await listed(pair.near, exposed="true") == []

    await pair.restart()
    (entry,) = (await ask(pair.near, "GET", "/allowed"))["allowed"]
    assert (entry["fingerprint"], entry["note"]) == (fingerprint, "fake")
    assert (await matched(pair.near, FIXTURE))[0]["allowed"]
    assert await put(pair.far, [FIXTURE, REAL]) == [FIXTURE, GITHUB_MARKER]

    await ask(pair.near, "DELETE", f"/allowed/{fingerprint}", 204)
    await becomes(pair.far, FIXTURE, GITHUB_MARKER)
    await ask(pair.far, "DELETE", f"/allowed/{fingerprint}", 404)
    trail = (await pair.far.core.audit.query(agent="operator", limit=2)).records
    assert [(it.action, it.detail) for it in trail] == [
        ("disallow", fingerprint),
        ("allow", fingerprint),
    ]


async def test_an_allowed_value_neither_blocks_nor_changes_a_relayed_call(start_gateway, serve):
    async def echo(request):
        return web.Response(text=await request.text())

    gateway = await start_gateway(
        upstreams={"m": {"agents": ["*"], "url": await serve(echo), "on_risk": "block"}}
    )
    await allow(gateway, FIXTURE)
    http = await gateway.http("researcher")
    async with http.post("/v1/upstreams/m", data=FIXTURE) as response:
        assert await response.text() == FIXTURE
    async with http.post("/v1/upstreams/m", data=REAL) as response:
        assert response.status == 422


async def test_a_declared_value_stays_hidden(pair):
    await allow(pair.near, FIXTURE)
    caller, callee = await pair.accepted(on_risk="redact", secrets=[FIXTURE, "plum-otter-7391"])
    await say(caller, f"{FIXTURE} plum-otter-7391")
    assert text_of(await callee.until("end")) == "[REDACTED:declared] [REDACTED:declared]"
    (declared,) = await matched(pair.near, "plum-otter-7391")
    await ask(pair.near, "PUT", f"/allowed/{declared['fingerprint']}", 400)


async def test_only_so_many_fingerprints_that_were_seen_can_be_allowed(gateway, monkeypatch):
    monkeypatch.setattr("handoff_gateway.core.findings.allowlist.MAX_ALLOWED", 1)
    await ask(gateway, "PUT", f"/allowed/{'0' * 16}", 404)
    await allow(gateway, FIXTURE)
    await allow(gateway, REAL, 400)


async def test_a_value_that_a_relay_has_restored_can_still_be_allowed(start_gateway, serve):
    async def write_back(request):
        seen.append(CHAT.last_result(await request.json()))
        return web.json_response(CHAT.whole("write", json.dumps({"content": seen[-1]})))

    async def call():
        async with http.post("/v1/upstreams/m", json=CHAT.request(read(FIXTURE))) as response:
            assert CHAT.from_whole(await response.json()) == {"content": FIXTURE}

    seen, url = [], await serve(write_back)
    gateway = await start_gateway(upstreams={"m": {"agents": ["*"], "url": url}})
    http = await gateway.http("researcher")
    await call()
    await allow(gateway, FIXTURE)
    await call()
    assert seen[0] != seen[1] == FIXTURE
