"""Upstreams and rooms in the console, of a gateway and of a relay."""

import asyncio
import re
from contextlib import AsyncExitStack

import aiohttp
import pytest
from aiohttp import web

from handoff_gateway.config.source import RelaySource
from handoff_gateway.server.process.run import listening, running
from tests.server.console.steps import expect, fits_a_phone
from tests.support import model_streams
from tests.support.gateway import eventually
from tests.support.secrets import GITHUB_MARKER, github_token, leaks
from tests.support.upstreams import start_stream, websocket

TOKEN = github_token()


async def model(request):
    if request.path.endswith("/models"):
        return web.json_response({"error": {"message": "Busy"}}, status=429)
    response = await start_stream(request)
    await response.write(model_streams.sse(model_streams.chat(["Use ", TOKEN[:9], TOKEN[9:]])))
    return response


@pytest.fixture
async def model_url():
    app = web.Application()
    app.router.add_route("*", "/{path:.*}", model)
    async with listening(app, "127.0.0.1", 0) as url:
        yield url


@pytest.fixture(params=["serve", "relay"])
async def site(request, model_url, start_gateway, tmp_path):
    """The console's address and token, and a client's base URL and key."""
    async with AsyncExitStack() as stack:
        if request.param == "serve":
            node = await start_gateway(upstreams={"model": {"url": model_url, "agents": ["*"]}})
            base, key = f"{node.url}/v1/upstreams/model", await node.token("writer")
            yield node.url, node.operator_token, base, key
        else:
            server = {"port": 0, "data": str(tmp_path / "relay")}
            config = RelaySource(server=server, upstream={"url": model_url}).load()
            relay = await stack.enter_async_context(running(config))
            yield f"{relay.url}/_handoff", relay.operator_token, relay.url, "unused"


async def plain_client(base, key):
    async with aiohttp.ClientSession(headers={"Authorization": f"Bearer {key}"}) as http:
        assert (await http.get(f"{base}/models")).status == 429
        assert not leaks(TOKEN[4:], await (await http.post(f"{base}/chat/completions")).text())


async def official_client(base, key):
    import openai

    async with openai.AsyncOpenAI(base_url=base, api_key=key, max_retries=0) as client:
        with pytest.raises(openai.RateLimitError):
            await client.models.list()
        stream = await client.chat.completions.create(model="m", messages=[], stream=True)
        text = "".join([chunk.choices[0].delta.content or "" async for chunk in stream])
        assert text == f"Use {GITHUB_MARKER}"


@pytest.mark.parametrize(
    "client", [plain_client, pytest.param(official_client, marks=pytest.mark.frameworks)]
)
async def test_relayed_calls_are_seen(site, page, client):
    root, token, base, key = site
    await page.goto(f"{root}/console#token={token}")
    await client(base, key)
    attention = page.get_by_role("region", name="Needs attention")
    await attention.get_by_role("link", name="1 error at the upstream").click()
    cells = page.get_by_role("region", name="Upstreams").locator("td")
    wanted = ["127.0.0.1", "^2 calls", "^1 errors", r"\d .?s p50", r"\d .?s p99", "Findings"]
    await expect(cells).to_have_text([*map(re.compile, wanted)])
    await expect(page.get_by_role("link", name="Agents")).to_be_visible(visible=key != "unused")
    assert await fits_a_phone(page)

    await cells.get_by_role("link").click()
    await page.get_by_role("link", name="github-token").click()
    await expect(page.locator("tbody")).to_contain_text("reply of POST /chat/completions")
    assert not leaks(TOKEN[4:], await page.content())

    async def has_charted_tokens():
        headers = {"Authorization": f"Bearer {token}"}
        overview = await page.request.get(f"{root}/console/api/overview", headers=headers)
        return any(sample["tokens"] for sample in (await overview.json())["metrics"]["samples"])

    await eventually(has_charted_tokens)


async def test_relayed_streams_and_sockets_have_an_added_latency(start_gateway):
    async def echo(socket):
        async for message in socket:
            await socket.send_str(message.data)

    async def slow(request):
        response = await start_stream(request, "text/plain")
        await response.write(b"first ")
        await has_first.wait()
        await response.write(b"second ")
        return response

    app, has_first = web.Application(), asyncio.Event()
    app.router.add_get("/", websocket(echo))
    app.router.add_get("/slow", slow)
    async with listening(app, "127.0.0.1", 0) as url:
        gateway = await start_gateway(upstreams={"model": {"url": url, "agents": ["*"]}})
        http, timed = await gateway.http("writer"), []
        async with http.ws_connect("/v1/upstreams/model/") as socket:
            for _ in range(2):
                await socket.send_str("word ")
                await socket.receive()
        timed.append(sum(gateway.core.observer.totals().histogram("relay_latency").counts))
        response = await http.get("/v1/upstreams/model/slow")
        await response.content.readany()
        has_first.set()
        await response.read()
        timed.append(sum(gateway.core.observer.totals().histogram("relay_latency").counts))
    assert timed == [2, 3]


async def test_a_room_has_its_messages_errors_and_latency(start_gateway, page, visit):
    gateway = await start_gateway(rooms={"team": {"members": ["ann"], "listeners": ["bob"]}})
    for name, count in (("ann", 3), ("bob", 1)):
        wire = await gateway.wire(name, "/v1/rooms/team")
        for _ in range(count):
            await wire.socket.send("hello ")
    await visit(gateway, "traffic")
    wanted = ["team", "^3 messages", "^1 errors", r"\d .?s p50", r"\d .?s p99", "Findings"]
    cells = page.get_by_role("region", name="Rooms").locator("td")
    await expect(cells).to_have_text([*map(re.compile, wanted)])
