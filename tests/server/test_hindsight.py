"""A value that is found late in a whole value is not delivered or stored where it stood first."""

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Upstream

from tests.support.gateway import Pair
from tests.support.logs import passwords

(V,) = passwords(1)
TEXT = f"log in with {V} as admin. password={V}"
HIDDEN = TEXT.replace(V, "[REDACTED:password]")


@pytest.mark.parametrize("mode", ["push", "pointer"])
async def test_data_a_result_and_an_entry(gateway, mode):
    caller, callee = await Pair(gateway, gateway).accepted(mode=mode, data=TEXT, on_risk="redact")
    accepted = callee.frames[-1]
    if mode == "pointer":
        accepted["data"] = (await callee.ask("get", key=accepted["pointer"]))["value"]
    await callee.ask("put", key="output/writer/note", value=TEXT)
    entry = await callee.ask("get", key="output/writer/note")
    await callee.send("complete", id="h1", result=TEXT)
    result = (await caller.until("outcome"))[-1]["result"]
    assert [accepted["data"], entry["value"], result] == [HIDDEN] * 3
    assert V.encode() not in gateway.stored_bytes()


async def test_two_fields_of_an_envelope(gateway):
    callee, caller = await gateway.wire("writer"), await gateway.agent("researcher")
    await caller.hand_off("writer", f"Log in with {V}", facts={"password": V}, on_risk="redact")
    assert (await callee.expect("offer"))["summary"] == "Log in with [REDACTED:password]"
    assert V.encode() not in gateway.stored_bytes()


FORM = '--b\r\nContent-Disposition: form-data; name="{}"\r\n\r\n{}\r\n'.format
BODIES = {
    "text/plain": TEXT,
    "application/json": f'{{"first": "use {V}", "then": {{"password": "{V}"}}}}',
    "application/x-ndjson": f'{{"first": "use {V} now"}}\n{{"password": "{V}"}}\n',
    "multipart/form-data; boundary=b": f"{FORM('note', f'use {V}')}{FORM('password', V)}--b--\r\n",
}


@pytest.mark.parametrize("media", BODIES)
async def test_a_relayed_request(start_gateway, media):
    received = []

    async def keep(request):
        received.append(await request.text())
        return web.Response()

    app = web.Application()
    app.router.add_post("/", keep)
    async with Upstream(app) as upstream:
        settings = {"url": str(upstream.make_url("/")), "agents": ["*"]}
        http = await (await start_gateway(upstreams={"m": settings})).http("ann")
        await http.post("/v1/upstreams/m", data=BODIES[media], headers={"Content-Type": media})
    assert received == [BODIES[media].replace(V, "[REDACTED:password]")]
