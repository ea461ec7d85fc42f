"""A body is read alike whether it comes whole or as a stream."""

import json

import aiohttp
import pytest
from aiohttp import web

from tests.support import model_streams as streams
from tests.support.model_streams import sse
from tests.support.secrets import GITHUB_MARKER, github_token
from tests.support.upstreams import KEY, recording, streaming

TOKEN = github_token()


@pytest.fixture(params=["whole", "streamed"])
def serving(request):
    def serving(body, content_type):
        async def whole(_):
            return web.Response(body=body, headers={"Content-Type": content_type})

        if request.param == "whole":
            return whole
        return streaming(*(bytes([byte]) for byte in body), content_type=content_type)

    return serving


async def read(net, url):
    async with net.http.get(url) as response:
        return await response.read()


@pytest.mark.parametrize(
    ("charset", "mark", "encoding"),
    [
        ("utf-32", "\ufeff", "utf-32-le"),
        ("utf-32", "\ufeff", "utf-32-be"),
        ("utf-8", "\ufeff", "utf-32-le"),
        ("UTF-32BE", "", "utf-32-be"),
        ("utf-32", "", "utf-32-le"),
        ("utf-16", "", "utf-16-be"),
        ("windows-1252", "", "cp1252"),
    ],
)
async def test_text_is_scanned_in_its_charset(site, serving, charset, mark, encoding):
    body = f"{mark}größe {TOKEN} {KEY} .".encode(encoding)
    await site.start(serving(body, f"text/plain; charset={charset}"), binary="block")
    _, clean = await site.get()
    assert clean == f"{mark}größe {GITHUB_MARKER} [REDACTED:vault] .".encode(encoding)


async def test_a_request_is_scanned_in_its_charset(net):
    seen, headers = [], {"Content-Type": "text/plain; charset=utf-32"}
    relay = await net.relay(recording(seen))
    async with net.http.post(relay, data=TOKEN.encode("utf-32"), headers=headers):
        assert seen[0][1] == GITHUB_MARKER.encode("utf-32")


@pytest.mark.parametrize("charset", ["cp037", "utf-7", "hex", "no-such", "utf-32"])
async def test_a_charset_that_cannot_be_read_falls_under_the_binary_policy(net, serving, charset):
    handler = serving(f"a {TOKEN}.".encode(), f"text/plain; charset={charset}")
    try:
        refusal = json.loads(await read(net, await net.relay(handler, binary="block")))["code"]
    except aiohttp.ClientPayloadError:
        refusal = "binary_frame"  # A stream of text can only break off.
    assert refusal == "binary_frame"
    assert await read(net, await net.relay(handler)) == f"a {GITHUB_MARKER}.".encode()


@pytest.mark.parametrize(
    "opening",
    ["\ufeff", "\n", "\r\n\r\n", ": hi\n\n", ":\n", "id: a\n", "retry: 5\n\n", "\ufeff:a\nid:1\n"],
)
async def test_events_served_as_plain_text_are_joined(net, serving, opening):
    body = opening.encode() + sse(streams.chat([TOKEN[:9], TOKEN[9:]]))
    lines = (await read(net, await net.relay(serving(body, "text/plain")))).decode("utf-8-sig")
    events = [json.loads(line[6:]) for line in lines.splitlines() if line.startswith("data: {")]
    deltas = (choice["delta"] for event in events for choice in event["choices"])
    assert "".join(delta.get("content", "") for delta in deltas) == GITHUB_MARKER


@pytest.mark.parametrize("opening", ["\n", ":) ", "id: 5\n\nkey ", "data: ", "dat", ":a\n:"])
async def test_text_that_only_opens_like_events_stays_text(net, serving, opening):
    relay = await net.relay(serving(f"{opening} {TOKEN}".encode(), "text/plain"))
    assert await read(net, relay) == f"{opening} {GITHUB_MARKER}".encode()


NUMBERS = f"[NaN, Infinity, -Infinity, 1e400, 1.10, 1E5, -0, {10**30}, 0.{'1' * 30}]"


@pytest.mark.parametrize(
    ("content_type", "frame"),
    [
        ("application/json", "\ufeff %s\n"),
        ("text/event-stream", "data: %s\n\n"),
        ("application/x-ndjson", "%s\n"),
    ],
)
async def test_only_the_secret_changes_in_json(net, serving, content_type, frame):
    def body(key):
        inner = f'{{"x": NaN , "e": [ ], "{key}" : ["\\u00e9\\/", {{}}, "{key}", 2.50] }}'
        return (frame % f'{{"n": {NUMBERS}, "a": {inner}, "z": 1.0e0}}').encode()

    relay = await net.relay(serving(body(TOKEN), content_type))
    assert await read(net, relay) == body(GITHUB_MARKER)


@pytest.mark.parametrize(
    ("content_type", "event", "ending"),
    [
        ("text/event-stream", b'data: {"a": "b"}\n\n', b""),
        ("text/event-stream", b'x: y\r\ndata: {"a": "b"}\r\n\r\n', b""),
        ("application/x-ndjson", b'{"a": "b"}', b"\n"),
        ("application/x-ndjson", b'{"a": "b"}', b"\r\n"),
    ],
)
async def test_an_event_of_exactly_the_limit_passes(net, serving, content_type, event, ending):
    event = event.replace(b"b", b"b " * 600)
    handler = serving((event + ending) * 2, content_type)
    fitting = await net.relay(handler, max_event_bytes=len(event))
    assert await read(net, fitting) == (event + ending) * 2
    smaller = await net.relay(handler, max_event_bytes=len(event) - 1)
    assert b"frame_too_large" in await read(net, smaller)
