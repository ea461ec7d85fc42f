import asyncio
import json
import logging
import random

import pytest
from aiohttp import WSMsgType, web
from websockets.asyncio.client import connect
from websockets.exceptions import ConnectionClosed, InvalidStatus

from tests.support import model_streams as streams
from tests.support.model_streams import chat_chunk
from tests.support.secrets import GITHUB_MARKER, github_token, leaks
from tests.support.upstreams import websocket

TOKEN = github_token()


def dial(url, **options):
    return connect(url.replace("http", "ws", 1), proxy=None, **options)


async def echo(socket):
    async for message in socket:
        data = message.data
        await (socket.send_str(data) if message.type is WSMsgType.TEXT else socket.send_bytes(data))


def saying(*messages, code=1000, reason=b""):
    async def converse(socket):
        for each in messages:
            await (socket.send_bytes if isinstance(each, bytes) else socket.send_str)(each)
        await socket.close(code=code, message=reason)

    return websocket(converse)


async def everything(url):
    messages = []
    async with dial(url) as client:
        with pytest.raises(ConnectionClosed):
            while True:
                messages.append(await client.recv())
    return messages, client.close_code, client.close_reason


async def test_subprotocol_compression_pings_and_frames_cross(net):
    relay = await net.relay(websocket(echo, protocols=["b"]))
    async with dial(relay, subprotocols=["a", "b"]) as client:
        assert client.subprotocol == "b"
        assert [each.name for each in client.protocol.extensions] == ["permessage-deflate"]
        await (await client.ping(b"\xffhi"))
        for message in ["", "größe ", '{ "a" : 1 }', b"\xff\x00\x01", b"\x00" * 64, "x " * 50_000]:
            await client.send(message)
            assert await client.recv() == message
    assert net.upstream_client.observers["requests"].unscanned_bytes == 3


async def test_an_offer_that_is_not_taken_up_stays_out_of_the_log(net, caplog):
    async def handler(request):
        return await websocket(echo)(request.clone(headers=_without_offers(request)))

    caplog.set_level(logging.DEBUG, "aiohttp")
    async with dial(await net.relay(handler), subprotocols=[f"key.{TOKEN}"]) as client:
        assert client.subprotocol is None
    assert not leaks(TOKEN, caplog.text)


def _without_offers(request):
    return {key: value for key, value in request.headers.items() if "Protocol" not in key}


@pytest.mark.parametrize("kind", [str, str.encode])
async def test_bare_text_is_one_stream_and_is_released_before_the_close(net, kind):
    relay = await net.relay(saying(*map(kind, f"use {TOKEN} or ghp_ab")))
    messages, code, _ = await everything(relay)
    assert (kind("").join(messages), code) == (kind(f"use {GITHUB_MARKER} or ghp_ab"), 1000)


async def test_binary_frames_that_cut_a_character_are_still_text(net):
    data = f"雪 {TOKEN} 雪".encode()
    messages, _, _ = await everything(await net.relay(saying(data[:-1], data[-1:])))
    assert not leaks(TOKEN[4:], b"".join(messages).decode())


async def test_what_the_client_sends_is_scanned_and_its_close_crosses(net):
    heard = asyncio.Future()

    async def listen(socket):
        texts = []
        while (message := await socket.receive()).type is WSMsgType.TEXT:
            texts.append(message.data)
        heard.set_result(("".join(texts), message.data, message.extra))

    async with dial(await net.relay(websocket(listen))) as client:
        await client.send(TOKEN[:9])
        await client.send(f"{TOKEN[9:]} ")
        await client.close(4321, "bye")
    assert await heard == (f"{GITHUB_MARKER} ", 4321, "bye")
    assert client.close_code == 4321


async def test_the_upstreams_close_crosses_with_its_reason_scanned(net):
    relay = await net.relay(saying(TOKEN[:9], code=4000, reason=TOKEN.encode()))
    assert await everything(relay) == (["ghp_"], 4000, GITHUB_MARKER)


async def test_whole_messages_hold_nothing(net):
    async with dial(await net.relay(websocket(echo), whole_messages=True)) as client:
        await client.send("ghp_ab")
        assert await client.recv() == "ghp_ab"
        await client.send(TOKEN)
        assert await client.recv() == GITHUB_MARKER


async def test_replies_that_share_a_socket_are_scanned_apart(net):
    events = []
    for piece in TOKEN:
        events += [chat_chunk({"content": piece}), chat_chunk({"content": " "}) | {"id": "other"}]
    messages, _, _ = await everything(await net.relay(saying(*map(json.dumps, events))))
    first = [json.loads(each)["choices"][0]["delta"] for each in messages if "other" not in each]
    assert "".join(delta["content"] for delta in first) == GITHUB_MARKER


async def test_block_sends_the_protocols_error_and_closes(net):
    handler = saying(*map(json.dumps, streams.responses(list(TOKEN))))
    messages, code, reason = await everything(await net.relay(handler, on_risk="block"))
    assert (json.loads(messages[-1])["error"]["code"], code) == ("blocked", 1008)
    assert "github-token" in reason


async def test_observe_changes_no_frame(net):
    messages, _, _ = await everything(await net.relay(saying(*TOKEN), on_risk="observe"))
    assert messages == list(TOKEN)
    assert net.upstream_client.observers["responses"].findings == {"github-token": 1}


@pytest.mark.parametrize(
    ("message", "settings", "code"),
    [(b"\xff\x00", {"binary": "block"}, 1003), ("a" * 2000, {"max_event_bytes": 1000}, 1009)],
    ids=["binary", "oversized"],
)
async def test_a_message_that_cannot_be_scanned_closes_the_socket(net, message, settings, code):
    assert (await everything(await net.relay(saying(message), **settings)))[:2] == ([], code)


@pytest.mark.parametrize("compression", [None, "deflate"])
@pytest.mark.parametrize(
    "message", ["x " * 500, random.Random(1).randbytes(1000)], ids=["text", "incompressible"]
)
async def test_the_size_limit_is_exact(net, compression, message):
    relay = await net.relay(websocket(echo), max_event_bytes=1000)
    async with dial(relay, compression=compression) as client:
        await client.send(message)
        assert await client.recv() == message
        await client.send(message + message[:1])
        with pytest.raises(ConnectionClosed):
            await client.recv()
    assert client.close_code == 1009


@pytest.mark.parametrize("settings", [{}, {"on_risk": "observe"}, {"scan": "responses"}])
async def test_a_clients_text_that_is_not_utf8_closes_it_and_goes_no_further(net, settings):
    heard = asyncio.Future()

    async def listen(socket):
        heard.set_result(await socket.receive())

    async with dial(await net.relay(websocket(listen), **settings)) as client:
        await client.send(b"caf\xe9 ", text=True)
        await client.wait_closed()
    assert (client.close_code, (await heard).type) == (1007, WSMsgType.CLOSE)


async def test_an_upstreams_text_that_is_not_utf8_goes_no_further(net):
    relay = await net.relay(websocket(lambda each: each.send_frame(b"caf\xe9 ", WSMsgType.TEXT)))
    assert await everything(relay) == ([], 1007, "bad_encoding: a text frame is not UTF-8")


async def test_an_upstream_that_vanishes_gives_bad_gateway_and_no_held_text(net):
    async def handler(request):
        async def vanish(socket):
            await socket.send_str(TOKEN[:9])
            request.transport.close()

        return await websocket(vanish)(request)

    assert (await everything(await net.relay(handler)))[:2] == (["ghp_"], 1014)


async def test_a_client_that_vanishes_takes_the_upstream_connection_with_it(net):
    ended = asyncio.Future()

    async def listen(socket):
        ended.set_result(await socket.receive())

    async with dial(await net.relay(websocket(listen))) as client:
        client.transport.abort()
    assert (await ended).type is WSMsgType.CLOSED


async def test_a_refused_handshake_keeps_its_status_and_its_scanned_body(net):
    async def handler(request):
        return web.json_response({"error": f"bad key {TOKEN}"}, status=401)

    with pytest.raises(InvalidStatus) as refusal:
        await dial(await net.relay(handler))
    assert refusal.value.response.status_code == 401
    assert json.loads(refusal.value.response.body) == {"error": f"bad key {GITHUB_MARKER}"}
