"""A block waits for its value's end, but not for a sender that falls silent there."""

import asyncio

import pytest
from aiohttp import web

from tests.support import model_streams as streams
from tests.support.findings import matched
from tests.support.gateway import eventually
from tests.support.secrets import github_token, leaks

KEY = github_token()


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr("handoff_gateway.core.findings.recorder._OPEN_S", 0)


async def is_recorded(node):
    await eventually(lambda: matched(node, KEY))


async def test_a_handoff_s_caller(pair):
    caller, callee = await pair.accepted(on_risk="block")
    for text in ("Use ", KEY[:30], KEY[30:]):
        await caller.send("chunk", id="h1", text=text)
    assert "blocked" in str((await callee.until("outcome"))[-1])
    await is_recorded(pair.near)


async def test_a_relayed_reply(start_gateway, serve):
    async def stall(request):
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        for text in ("Use ", KEY[:30], KEY[30:]):
            await response.write(streams.sse([{"choices": [{"delta": {"content": text}}]}]))
            await asyncio.sleep(0.01)
        await ended.wait()
        return response

    ended = asyncio.Event()
    upstream = {"agents": ["*"], "url": await serve(stall), "on_risk": "block"}
    gateway = await start_gateway(upstreams={"m": upstream})
    http = await gateway.http("researcher")
    async with asyncio.timeout(10), http.get("/v1/upstreams/m") as response:
        text = await response.text()
    ended.set()
    assert "blocked" in text
    assert not leaks(KEY[4:], text)
    await is_recorded(gateway)


@pytest.mark.parametrize("protocols", [(), ("handoff.room.v1",)], ids=["raw", "messages"])
async def test_a_room_s_member(start_gateway, protocols):
    gateway = await start_gateway(rooms={"team": {"members": ["*"], "on_risk": "block"}})
    http = await gateway.http("researcher")
    async with asyncio.timeout(10), http.ws_connect("/v1/rooms/team", protocols=protocols) as ws:
        for text in ("Use ", KEY[:30], KEY[30:]):
            await (ws.send_json({"type": "say", "text": text}) if protocols else ws.send_str(text))
        async for _ in ws:
            pass
    assert ws.close_code == 1008
    await is_recorded(gateway)
