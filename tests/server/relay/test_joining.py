"""The wait for a next message, on real connections."""

import asyncio
import json

import pytest
from aiohttp import web

from handoff_gateway.server.relay import poll_sessions
from tests.support.secrets import GITHUB_MARKER, github_token
from tests.support.upstreams import start_stream, websocket

TOKEN = github_token()
FIRST, REST = {"p": TOKEN[:20]}, {"p": f"{TOKEN[20:]} ok"}
POLL = "/socket.io/?EIO=4&transport=polling&sid="


async def test_a_stalled_event_stream_goes_on_and_the_rest_is_hidden(net):
    seen = asyncio.Event()

    async def handler(request):
        response = await start_stream(request)
        for message in (FIRST, REST):
            await response.write(b"data: %b\n\n" % json.dumps(message).encode())
            await seen.wait()
        return response

    async with net.http.get(await net.relay(handler, join_ms=20)) as response:
        assert json.loads((await response.content.readline())[6:]) == {"p": GITHUB_MARKER}
        seen.set()
        assert await response.read() == b'\ndata: {"p": " ok"}\n\n'


async def test_a_stalled_socket_goes_on_and_the_rest_is_hidden(net):
    async def converse(socket):
        for message in (FIRST, REST):
            await socket.send_json(message)
            await socket.receive()

    async with net.http.ws_connect(await net.relay(websocket(converse), join_ms=20)) as socket:
        assert await socket.receive_json() == {"p": GITHUB_MARKER}
        await socket.send_json({})
        assert await socket.receive_json() == {"p": " ok"}


def polls(*bodies):
    left = list(bodies)

    async def handler(request):
        return web.Response(text=left.pop(0))

    return handler


async def poll(net, relay, sid="s"):
    async with net.http.get(relay + POLL + sid) as response:
        return (await response.text()).split("\x1e")


async def test_a_key_split_over_polls_is_hidden(net):
    relay = await net.relay(polls(*(f'42["t",{json.dumps(it)}]' for it in (FIRST, REST))))
    assert await poll(net, relay) == [f'42["t",{{"p": "{it}"}}]' for it in (GITHUB_MARKER, " ok")]


@pytest.mark.parametrize(
    ("body", "code"), [(f'42["{TOKEN}', "bad_json"), ("2" * 999, "frame_too_large")]
)
async def test_a_broken_poll_ends_the_session_with_an_error_packet(net, body, code):
    relay = await net.relay(polls("2", body), max_event_bytes=500)
    assert await poll(net, relay) == ["2"]
    error, close = await poll(net, relay)
    assert (json.loads(error.removeprefix("44"))["data"]["code"], close) == (code, "1")


async def test_sessions_are_bounded(net, monkeypatch):
    monkeypatch.setattr(poll_sessions, "MAX_SESSIONS", 2)
    relay = await net.relay(polls(*"222"))
    for sid in "abc":
        await poll(net, relay, sid)
    assert [bool(net.upstream_client.polls.get(sid)) for sid in "abc"] == [False, True, True]
