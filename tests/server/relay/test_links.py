"""Addresses stay behind the relay, and the relay's own origin becomes the upstream's."""

import asyncio

import pytest
from aiohttp import web

from handoff_gateway.server.relay import tickets
from tests.support.secrets import GITHUB_MARKER, github_token, random_text
from tests.support.upstreams import recording, start_stream, websocket

V = random_text(32, seed=1)


async def test_origin_and_referer_follow_host(net):
    seen = []
    url = await net.relay(recording(seen))
    await net.http.post(url, headers={"Origin": url, "Referer": f"{url}/lab?a=1"})
    headers = seen[0][0].headers
    assert headers["Origin"] == net.upstream_url == f"http://{headers['Host']}"
    assert headers["Referer"] == f"{net.upstream_url}/lab?a=1"


async def test_a_sockets_origin_follows_host(net):
    async def handler(request):
        return await websocket(lambda socket: socket.send_str(request.headers["Origin"]))(request)

    url = await net.relay(handler)
    async with net.http.ws_connect(url, origin=url) as socket:
        assert await socket.receive_str() == net.upstream_url


@pytest.mark.parametrize(
    "origin", ["https://other.example", "null", "http://127.0.0.1:1", "{}.other.example", "{}0"]
)
async def test_a_foreign_origin_stays_foreign(net, origin):
    seen = []
    url = await net.relay(recording(seen))
    foreign = {"Origin": origin.format(url), "Referer": f"{origin.format(url)}/page"}
    await net.http.post(url, headers=foreign)
    assert {name: seen[0][0].headers[name] for name in foreign} == foreign


async def test_a_name_that_anyone_could_point_at_the_relay_stays_foreign(site):
    seen = []
    await site.start(recording(seen))
    await site.get(headers=site.auth | {"Host": "other.example", "Origin": "http://other.example"})
    assert seen[0][0].headers["Origin"] == "http://other.example"


async def test_links_in_headers_and_json_point_at_the_relay(site):
    async def handler(request):
        own = f"http://{request.host}"
        body = {
            "data": [{"results_url": f"{own}/v1/batches/1/results"}],
            "next": f"{own}/v1/items?token={V}",
            "previous": "https://other.example/v1/items",
            "text": f"{own}/v1/items",
        }
        headers = {"Link": f'<{own}/v1/a>; rel="next", <https://other.example/v1/b>; rel="last"'}
        return web.json_response(body, headers=headers)

    await site.start(handler)
    async with site.net.http.get(site.url, headers=site.auth) as response:
        body = await response.json()
    assert body["data"] == [{"results_url": f"{site.url}/batches/1/results"}]
    assert body["next"] == f"{site.url}/items?token={V}"
    assert body["previous"] == "https://other.example/v1/items"
    assert not body["text"].startswith(site.url)
    links = f'<{site.url}/a>; rel="next", <https://other.example/v1/b>; rel="last"'
    assert response.headers["Link"] == links


def announcing(address, done):
    async def handler(request):
        response = await start_stream(request)
        await response.write(f"event: endpoint\ndata: {address.format(request.host)}\n\n".encode())
        await done.wait()
        return response

    return handler


async def test_a_sessions_address_arrives_at_once_and_unchanged(net):
    address, done = f"/message?sessionId={V}", asyncio.Event()
    async with net.http.get(await net.relay(announcing(address, done))) as response:
        event = await response.content.readuntil(b"\n\n")
    done.set()
    assert event == f"event: endpoint\ndata: {address}\n\n".encode()


@pytest.mark.parametrize(
    ("address", "expected"),
    [
        (f"/v1/message?sessionId={V}", f"/v1/upstreams/model/message?sessionId={V}"),
        ("http://{}/v1/message?s=1", "{}/v1/upstreams/model/message?s=1"),
        (f"message?sessionId={V}", f"message?sessionId={V}"),
        (f"/v1/{github_token()}/m", f"/v1/{GITHUB_MARKER}/m"),
    ],
)
async def test_a_sessions_address_stays_behind_a_gateway(site, address, expected):
    done = asyncio.Event()
    done.set()
    await site.start(announcing(address, done), vault=None, agents=["writer"])
    lines = (await site.get())[1].decode().splitlines()
    assert "".join(it[6:] for it in lines if it.startswith("data")) == expected.format(site.root)


async def test_an_upload_address_needs_no_token_and_opens_nothing_else(site, monkeypatch):
    async def handler(request):
        seen.append((request.path_qs, "Authorization" in request.headers))
        address = f"http://{request.host}/v1/files?upload_id=a%20b"
        return web.Response(headers={"X-Goog-Upload-URL": address})

    async def status(url, method="POST"):
        async with site.net.http.request(method, url) as response:
            return response.status

    seen = []
    await site.start(handler)
    address = (await site.get())[0].headers["X-Goog-Upload-URL"]
    assert await status(address) == 200
    assert seen[-1] == ("/v1/files?upload_id=a%20b", False)
    others = [address.replace(*it) for it in (("/files", "/chat"), ("=a", "=c"), ("=writer", "=x"))]
    assert [await status(url) for url in (*others, f"{address}&a=1", f"{address}é")] == [401] * 5
    assert await status(address, "DELETE") == 401
    with monkeypatch.context() as patch:
        patch.setattr(tickets, "_LIFE_S", -1)
        assert await status((await site.get())[0].headers["X-Goog-Upload-URL"]) == 401
    await site.gateway.tokens.revoke("writer")
    assert await status(address) == 401
