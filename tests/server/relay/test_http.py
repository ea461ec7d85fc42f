import asyncio
import gzip
import json
import logging
import socket
import zlib

import aiohttp
import pytest
from aiohttp import web
from yarl import URL

from tests.support import model_streams as streams
from tests.support.model_streams import chat_chunk, parse_sse, sse
from tests.support.secrets import GITHUB_MARKER, github_token, leaks
from tests.support.upstreams import recording, start_stream, streaming

pytestmark = pytest.mark.usefixtures("both_paths")

TOKEN = github_token()
HELD = sse([chat_chunk({"content": TOKEN[:12]})])


async def fetch(net, url, method="GET", **options):
    async with net.http.request(method, url, allow_redirects=False, **options) as response:
        return response, await response.read()


async def test_a_request_and_its_response_cross_unchanged(net):
    seen = []

    async def handler(request):
        seen.append((request, await request.read()))
        headers = [("Set-Cookie", "a=1"), ("Set-Cookie", "b=2"), ("Retry-After", "3")]
        return web.Response(status=429, body=b'{ "a" : 1 }', headers=headers)

    relay = await net.relay_to(await net.upstream(handler) + "/v1?version=2")
    headers = {"Authorization": f"Bearer {TOKEN}", "Connection": "X-Hop", "X-Hop": "1"}
    for _ in range(2):
        url = URL(f"{relay}/a%2Fb/c?q=%20+x", encoded=True)
        response, body = await fetch(net, url, "PATCH", data=b"{ }", headers=headers)
    request, sent = seen[-1]
    assert (request.method, request.raw_path) == ("PATCH", "/v1/a%2Fb/c?version=2&q=%20+x")
    assert (sent, request.headers["Authorization"]) == (b"{ }", f"Bearer {TOKEN}")
    assert not {"X-Hop", "Cookie"} & set(request.headers)
    assert (response.status, body, response.headers["Retry-After"]) == (429, b'{ "a" : 1 }', "3")
    assert response.headers.getall("Set-Cookie") == ["a=1", "b=2"]


@pytest.mark.parametrize(
    ("scan", "sent", "returned"),
    [
        ("both", GITHUB_MARKER, GITHUB_MARKER),
        ("requests", GITHUB_MARKER, TOKEN),
        ("responses", TOKEN, GITHUB_MARKER),
    ],
    ids=["both", "requests", "responses"],
)
async def test_each_direction_is_scanned_unless_turned_off(net, scan, sent, returned):
    async def handler(request):
        assert await request.json() == {"prompt": sent}
        return web.json_response({"answer": TOKEN})

    _, body = await fetch(net, await net.relay(handler, scan=scan), "POST", json={"prompt": TOKEN})
    assert json.loads(body) == {"answer": returned}


async def test_a_large_compressed_request_is_scanned(net):
    seen = []
    body = gzip.compress(f"{'word ' * 50_000}{TOKEN}".encode())
    relay = await net.relay(recording(seen))
    await fetch(net, relay, "POST", data=body, headers={"Content-Encoding": "gzip"})
    assert seen[0][1].decode().endswith(f"word {GITHUB_MARKER}")


async def test_a_reply_is_the_same_streamed_and_unstreamed(net):
    text = f"Set DB_PASSWORD={TOKEN[9:]} and use {github_token(1)}."

    async def handler(request):
        if request.query:
            return await streaming(sse(streams.chat(list(text))))(request)
        return web.json_response({"choices": [{"message": {"content": text}}]})

    relay = await net.relay(handler)
    whole = json.loads((await fetch(net, relay))[1])["choices"][0]["message"]["content"]
    events = parse_sse((await fetch(net, f"{relay}?stream"))[1])[:-2]
    assert "".join(event["choices"][0]["delta"]["content"] for event in events) == whole != text


@pytest.mark.parametrize("compressed", [False, True])
async def test_each_event_arrives_before_the_next_is_written(net, compressed):
    read, event = asyncio.Semaphore(0), sse([chat_chunk({"content": "a "})])

    async def handler(request):
        packer = zlib.compressobj(wbits=31)
        response = await start_stream(request, **{"Content-Encoding": "gzip"} if compressed else {})
        for _ in range(3):
            packed = packer.compress(event) + packer.flush(zlib.Z_SYNC_FLUSH)
            await response.write(packed if compressed else event)
            await read.acquire()
        await response.write_eof(packer.flush() if compressed else b"")
        return response

    async with net.http.get(await net.relay(handler)) as response:
        assert ("Content-Encoding" in response.headers) == compressed
        for _ in range(3):
            assert await response.content.readexactly(len(event)) == event
            read.release()
        assert await response.read() == b""


@pytest.mark.parametrize("size", [1000, 2**16])  # The first is forwarded where it is read.
async def test_a_client_that_does_not_read_stops_the_upstream(net, size):
    progress, wrote_all = asyncio.Event(), asyncio.Event()

    async def handler(request):
        response = await start_stream(request, "image/png")
        for _ in range(2000 * 2**16 // size):
            await response.write(b"\xff" * size)
            progress.set()
            await asyncio.sleep(0)
        wrote_all.set()
        return response

    async with net.http.get(await net.relay(handler)) as response:
        with pytest.raises(TimeoutError):
            while await asyncio.wait_for(progress.wait(), 0.3):
                progress.clear()
        assert not wrote_all.is_set(), "128 MB was buffered"
        assert await response.content.readexactly(2**24) == b"\xff" * 2**24


@pytest.mark.parametrize("has_started", [False, True])
async def test_a_client_that_leaves_cancels_the_upstream_request(net, has_started):
    arrived = asyncio.Future()

    async def handler(request):
        if has_started:
            await start_stream(request)
        arrived.set_result(request)
        await asyncio.Future()

    call = asyncio.create_task(fetch(net, await net.relay(handler)))
    request = await arrived
    call.cancel()
    async with asyncio.timeout(10):
        while request.transport is not None:  # noqa: ASYNC110
            await asyncio.sleep(0.02)


async def test_nothing_in_a_request_changes_the_host(net):
    seen, strayed = [], []
    other = URL(await net.upstream(recording(strayed))).authority
    upstream = await net.upstream(recording(seen))
    relay = URL(await net.relay_to(f"{upstream}/v1"))
    targets = [f"//{other}/", f"/@{other}/", f"http://{other}/x", f"/\\{other}", "/a/%2e%2e/../b"]
    statuses = []
    for target in targets:
        reader, writer = await asyncio.open_connection(relay.host, relay.port)
        head = f"GET {target} HTTP/1.1\r\nHost: {other}\r\nX-Forwarded-Host: {other}\r\n\r\n"
        writer.write(head.encode())
        statuses.append(int((await reader.readline()).split()[1]))
        writer.close()
    assert statuses == [200, 200, 200, 200, 400]
    assert not strayed
    for request, _ in seen:
        assert request.path.startswith("/v1/")
        assert other not in "".join(request.headers.values())


async def test_a_redirect_is_handed_to_the_client(net):
    strayed = []
    other = await net.upstream(recording(strayed))

    async def handler(request):
        return web.Response(status=307, headers={"Location": request.query["to"]})

    upstream = await net.upstream(handler)
    relay = await net.relay_to(f"{upstream}/v1")
    for to, location in [(other, other), (f"{upstream}/v1/a?b=1", "/a?b=1"), ("/v1/c", "/c")]:
        response, _ = await fetch(net, relay, params={"to": to})
        assert (response.status, response.headers["Location"]) == (307, location)
    with pytest.raises(aiohttp.WSServerHandshakeError):
        async with aiohttp.ClientSession(middlewares=[_no_redirects]) as session:
            await session.ws_connect(relay, params={"to": other})
    assert not strayed


async def _no_redirects(request, send):
    response = await send(request)
    assert response.status == 307
    response.status = 400
    return response


async def test_an_upstream_that_is_down(net):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        relay = await net.relay_to(f"http://127.0.0.1:{unused.getsockname()[1]}")
        response, body = await fetch(net, relay)
    error = json.loads(body)
    assert (response.status, error["code"], error["retryable"]) == (
        502,
        "upstream_unreachable",
        True,
    )
    assert "refused" in error["message"]


async def test_an_upstream_that_never_answers(net):
    async def handler(request):
        await asyncio.Future()

    response, body = await fetch(net, await net.relay(handler, read_timeout_s=0.1))
    assert (response.status, json.loads(body)["code"]) == (504, "upstream_timeout")


@pytest.mark.parametrize("code", ["upstream_timeout", "upstream_cut_off"])
async def test_a_stream_that_stalls_or_breaks_ends_in_one_error(net, code):
    was_read = asyncio.Event()

    async def handler(request):
        response = await start_stream(request)
        await response.write(HELD + f"data: {TOKEN}".encode())
        await was_read.wait()
        if code == "upstream_cut_off":
            request.transport.abort()
        await asyncio.Future()

    async with net.http.get(await net.relay(handler, read_timeout_s=0.5)) as response:
        assert parse_sse(await response.content.readuntil(b"\n\n")) == [
            chat_chunk({"content": "ghp_"})
        ]
        was_read.set()
        (error,) = parse_sse(await response.read())
    assert error["error"]["code"] == code


async def test_text_that_is_blocked_is_left_unfinished(net):
    handler = streaming(f"use {TOKEN} now".encode(), content_type="text/plain")
    with pytest.raises(aiohttp.ClientPayloadError):
        await fetch(net, await net.relay(handler, on_risk="block"))


@pytest.mark.parametrize(
    ("encoding", "body", "content_type", "code"),
    [
        ("gzip", gzip.compress(b"[" + b" " * 10**7), "application/json", "stream_too_large"),
        ("gzip", gzip.compress(b": x\n\n" * 10**6), "text/event-stream", "stream_too_large"),
        ("gzip", b"not gzip at all", "application/json", "bad_encoding"),
        ("compress", TOKEN.encode(), "text/plain", "bad_encoding"),
    ],
    ids=["inflating JSON", "inflating events", "corrupt", "unknown"],
)
async def test_a_body_that_cannot_be_read_is_an_error(net, encoding, body, content_type, code):
    handler = streaming(body, content_type=content_type, **{"Content-Encoding": encoding})
    _, answer = await fetch(net, await net.relay(handler, max_body_bytes=100_000))
    assert f'"code":"{code}"'.encode() in answer


async def test_a_request_that_inflates_past_the_limit_is_refused(net):
    seen = []
    relay = await net.relay(recording(seen), max_body_bytes=1000)
    options = {"data": gzip.compress(b" " * 10**5), "headers": {"Content-Encoding": "gzip"}}
    response, _ = await fetch(net, relay, "POST", **options)
    assert (response.status, seen) == (413, [])


async def test_a_blocked_request_never_reaches_the_upstream(net):
    seen = []
    relay = await net.relay(recording(seen), on_risk="block")
    response, body = await fetch(net, relay, "POST", json={"prompt": TOKEN})
    assert (response.status, json.loads(body)["error"]["code"]) == (422, "blocked")
    call = {"jsonrpc": "2.0", "id": 4, "method": "tools/call", "params": {"arguments": [TOKEN]}}
    error = json.loads((await fetch(net, relay, "POST", json=call))[1])
    assert (error["id"], error["error"]["data"], seen) == (4, {"code": "blocked"}, [])


async def test_an_error_in_a_json_rpc_stream_answers_the_request(net):
    progress = {"jsonrpc": "2.0", "method": "notifications/progress", "params": {"message": TOKEN}}
    relay = await net.relay(streaming(sse([progress])), on_risk="block")
    _, body = await fetch(net, relay, "POST", json={"jsonrpc": "2.0", "id": 9, "method": "a"})
    (error,) = parse_sse(body)
    assert (error["id"], error["error"]["data"]) == (9, {"code": "blocked"})


async def test_observe_counts_and_changes_nothing(net, caplog):
    caplog.set_level(logging.DEBUG)
    stream = sse(streams.chat(list(TOKEN))[:-1]) + b"data: {broken\n\n"

    async def handler(request):
        assert await request.json() == {"prompt": TOKEN}
        return await streaming(stream)(request)

    relay = await net.relay(handler, on_risk="observe")
    assert (await fetch(net, relay, "POST", json={"prompt": TOKEN}))[1] == stream
    assert [observer.findings for observer in net.upstream_client.observers.values()] == [
        {"github-token": 1}
    ] * 2
    assert "REDACTION IS OFF" in caplog.text
    assert not leaks(TOKEN[4:], caplog.text)


async def test_unjoined_json_stays_json_and_the_log_says_so_once(net, caplog):
    relay = await net.relay(streaming(sse([{"say": f'"{TOKEN}"'}, {"say": "b"}])), join_ms=0)
    for _ in range(2):
        events = parse_sse((await fetch(net, relay))[1])
        assert events == [{"say": f'"{GITHUB_MARKER}"'}, {"say": "b"}]
    assert caplog.text.count("text_path") == 1


async def test_an_a2a_client_cannot_be_led_around_the_relay(net):
    async def handler(request):
        interfaces = [
            {"url": "http://agent.example/rpc", "protocolBinding": "JSONRPC"},
            {"url": "http://agent.example/", "protocolBinding": "GRPC"},
        ]
        card = {"supportedInterfaces": interfaces, "capabilities": {"pushNotifications": True}}
        return web.json_response(card | {"signatures": [{}]})

    relay = await net.relay(handler)
    assert json.loads((await fetch(net, f"{relay}/.well-known/agent-card.json"))[1]) == {
        "supportedInterfaces": [{"url": f"{relay}/rpc", "protocolBinding": "JSONRPC"}],
        "capabilities": {"pushNotifications": False},
    }
    call = {"jsonrpc": "2.0", "id": 1, "method": "CreateTaskPushNotificationConfig"}
    assert b"bypass the relay" in (await fetch(net, relay, "POST", json=call))[1]


async def test_an_https_upstream_must_have_a_trusted_certificate(net, certificate):
    cert, context = certificate
    upstream = await net.upstream(recording([]), ssl_context=context)
    assert b"not trusted" in (await fetch(net, await net.relay_to(upstream)))[1]
    trusting = await net.relay_to(upstream.replace("https", "wss"), ca_file=str(cert))
    assert (await fetch(net, trusting))[0].status == 200


@pytest.mark.parametrize(
    ("location", "path"),
    [("/base", "/"), ("/base?a=1", "/?a=1"), ("/base//localhost/x", "//localhost/x")],
)
async def test_a_redirect_within_the_upstream_stays_on_the_relay(net, location, path):
    async def handler(request):
        return web.Response(status=307, headers={"Location": location})

    relay = await net.relay_to(f"{await net.upstream(handler)}/base")
    async with net.http.get(f"{relay}/a/b", allow_redirects=False) as response:
        followed = response.url.join(URL(response.headers["Location"]))
    assert str(followed) == relay + path


@pytest.mark.parametrize("encoding", ["br", "zstd", "compress"])
async def test_an_encoding_that_was_not_asked_for_is_named_as_the_cause(net, encoding):
    relay = await net.relay(streaming(b"data: x\n\n", **{"Content-Encoding": encoding}))
    response, body = await fetch(net, relay)
    assert (response.status, json.loads(body)["code"]) == (502, "bad_encoding")
