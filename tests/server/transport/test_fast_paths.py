"""Frames keep their order and content, whichever way the network cuts and joins them."""

import asyncio
import random
from contextlib import asynccontextmanager
from itertools import pairwise

import pytest
from aiohttp import ClientSession, WSMsgType, web
from websockets.frames import Frame, Opcode

from handoff_gateway.protocol import events
from handoff_gateway.protocol.codec import encode
from handoff_gateway.server.transport.fast_paths import FastFrameReader
from handoff_gateway.server.transport.listener import listening
from handoff_gateway.server.transport.socket import Socket
from tests.support.gateway import eventually

HANDSHAKE = (
    b"GET / HTTP/1.1\r\nHost: localhost\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
    b"Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n"
)


def frame(data, opcode=Opcode.TEXT, fin=True):
    return Frame(opcode, data, fin).serialize(mask=True)


class Connection:
    def __init__(self):
        self.seen, self.direct = [], []
        self.ended = asyncio.Event()

    def take(self, payload):
        if payload == b"poison":
            raise ValueError("the frame held poison")
        self.seen.append(payload)
        self.direct.append(payload)
        return payload != b"full"

    async def handle(self, request):
        socket = Socket(request, max_frame=1 << 20)
        await socket.accept()
        reader = FastFrameReader(socket, self.take)
        while (message := await reader.receive())[0] in (WSMsgType.TEXT, WSMsgType.PING):
            self.seen.append(message[1])
        self.ended.set()
        return socket.response

    async def write(self, *pieces):
        for piece in pieces:
            self.writer.write(piece)
            await asyncio.sleep(0.002)  # So that the server nearly always reads each by itself.

    async def has_seen(self, count):
        async def enough():
            return len(self.seen) >= count

        await eventually(enough)

    async def say(self, *payloads):
        for payload in payloads:
            count = len(self.seen) + 1
            await self.write(frame(payload))
            await self.has_seen(count)


@asynccontextmanager
async def connected(early=b""):
    connection, app = Connection(), web.Application()
    app.router.add_get("/", connection.handle)
    async with listening(app, "127.0.0.1", 0) as url:
        reader, connection.writer = await asyncio.open_connection(
            "127.0.0.1", url.rpartition(":")[2]
        )
        connection.writer.write(HANDSHAKE + early)
        await reader.readuntil(b"\r\n\r\n")
        try:
            yield connection
        finally:
            connection.writer.transport.abort()


@pytest.mark.parametrize("switch", ["1", "0"])
async def test_a_lone_frame_is_taken_directly_while_there_is_room(monkeypatch, switch):
    monkeypatch.setenv("HANDOFF_FAST_PATHS", switch)
    sizes = [b"x" * size for size in (0, 125, 126, 5000)]
    async with connected() as connection:
        await connection.say(b"first", *sizes, b"full", b"waits", b"again")
        assert connection.direct == ([*sizes, b"full", b"again"] if switch == "1" else [])


@pytest.mark.parametrize("seed", range(6))
async def test_every_cutting_gives_the_same_messages(seed, both_paths):
    chance = random.Random(seed)
    payloads = [chance.randbytes(chance.choice([0, 5, 125, 126, 70_000])) for _ in range(30)]
    frames = [
        frame(data, Opcode.PING if len(data) == 5 and chance.random() < 0.3 else Opcode.TEXT)
        for data in payloads
    ]
    if seed % 2:
        frames[20] = frame(b"", fin=False) + frame(payloads[20], Opcode.CONT)
    wire, cuts = b"".join(frames), {0}
    for number in range(1, len(frames) + 1):
        end = len(b"".join(frames[:number]))
        cuts |= {end, end - chance.randrange(6)} if chance.random() < 0.2 else {end}
    cuts = sorted({*chance.sample(sorted(cuts), len(cuts) * 4 // 5), 0, len(wire)})
    async with connected() as connection:
        await connection.write(*(wire[start:end] for start, end in pairwise(cuts)))
        await connection.has_seen(len(payloads))
        assert connection.seen == payloads


@pytest.mark.parametrize("with_handshake", [False, True])
async def test_the_rest_of_a_frame_is_never_taken_for_a_frame(with_handshake):
    inner = frame(b"inner")
    header = bytes([0x81, 0x80 | len(inner), 0, 0, 0, 0])
    async with connected(early=header * with_handshake) as connection:
        if not with_handshake:
            await connection.say(b"first", b"second")
            await connection.write(header)
        await connection.write(inner)
        await connection.say(b"last")
        await connection.has_seen(2 if with_handshake else 4)
        assert connection.seen[-2:] == [inner, b"last"]


async def test_a_failure_ends_the_connection_and_quotes_nothing(caplog, monkeypatch):
    monkeypatch.setenv("HANDOFF_FAST_PATHS", "1")
    async with connected() as connection:
        await connection.say(b"first")
        await connection.write(frame(b"poison"))
        await connection.ended.wait()
    assert "ValueError" in caplog.text
    assert "ValueError: the frame" not in caplog.text


@pytest.mark.parametrize("seed", range(3))
async def test_events_that_share_a_write_all_arrive_in_order_before_the_close(seed, both_paths):
    chance = random.Random(seed)
    texts = ["x" * chance.choice([1, 1, 1, 200, 5000, 70_000]) for _ in range(60)]
    sent = [
        events.Chunk(id="h", seq=seq, text=text) if seq % 3 == 0 else events.Deleted(key=text)
        for seq, text in enumerate(texts)
    ]

    async def handle(request):
        socket = Socket(request, max_frame=1 << 20)
        await socket.accept()
        for event in sent:
            if chance.random() < 0.2:
                await asyncio.sleep(0)
                await socket.drained()
            socket.send(event)
        await socket.drained()
        socket.send(events.Ok())
        socket.close(1000, "")
        await socket.finish()
        return socket.response

    app = web.Application()
    app.router.add_get("/", handle)
    async with listening(app, "127.0.0.1", 0) as url, ClientSession() as client:
        received = [message.data.encode() async for message in await client.ws_connect(url)]
    assert received == [*map(encode, [*sent, events.Ok()])]
