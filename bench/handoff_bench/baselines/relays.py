"""The least that a Python relay can do: `python -m handoff_bench.baselines.relays KIND [URL]`.

All run on uvloop, with no compression, pings, access log, authentication, scanning or storage.
The WebSocket relays decode only the `id` of a frame, with the gateway's own JSON library, and
forward the bytes that came. A reader names its stream in the path.
"""

import asyncio
import gc
import sys
from contextlib import suppress

import aiohttp
import msgspec
import uvloop
from aiohttp import WSMsgType, web
from websockets.asyncio.server import ServerConnection, serve
from websockets.exceptions import ConnectionClosed

_HOST = "127.0.0.1"


class _Addressed(msgspec.Struct, gc=False):
    id: str


_address = msgspec.json.Decoder(_Addressed).decode


async def aiohttp_relay() -> int:
    readers: dict[str, web.WebSocketResponse[bool]] = {}

    async def relay(request: web.Request) -> web.StreamResponse:
        socket = web.WebSocketResponse(compress=False, decode_text=False)
        readers[request.path[1:]] = socket
        await socket.prepare(request)
        with suppress(ConnectionError):
            while (message := await socket.receive()).type is WSMsgType.TEXT:
                await readers[_address(message.data).id].send_frame(message.data, WSMsgType.TEXT)
        readers.pop(request.path[1:], None)
        return socket

    app = web.Application()
    app.router.add_get("/{stream:.*}", relay)
    return await _listen(app)


async def websockets_relay() -> int:
    readers: dict[str, ServerConnection] = {}

    async def relay(socket: ServerConnection) -> None:
        assert socket.request
        readers[socket.request.path[1:]] = socket
        with suppress(ConnectionClosed):
            while True:
                frame = await socket.recv(decode=False)
                await readers[_address(frame).id].send(frame, text=True)
        readers.pop(socket.request.path[1:], None)

    server = await serve(relay, _HOST, 0, compression=None, ping_interval=None, backlog=2048)
    port: int = next(iter(server.sockets)).getsockname()[1]
    return port


async def aiohttp_proxy(upstream: str) -> int:
    """Copies a response's bytes as they come, and parses nothing of them."""
    session = aiohttp.ClientSession(upstream, connector=aiohttp.TCPConnector(limit=0))

    async def proxy(request: web.Request) -> web.StreamResponse:
        async with session.post(request.path, data=await request.read()) as answer:
            response = web.StreamResponse(headers={"Content-Type": answer.content_type})
            await response.prepare(request)
            with suppress(ConnectionError, aiohttp.ClientError):
                async for data in answer.content.iter_any():
                    await response.write(data)
            return response

    app = web.Application()
    app.router.add_post("/{path:.*}", proxy)
    return await _listen(app)


async def _listen(app: web.Application) -> int:
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, _HOST, 0, backlog=2048).start()
    port: int = runner.addresses[0][1]
    return port


async def _serve(kind: str, *arguments: str) -> None:
    relays = {"aiohttp": aiohttp_relay, "websockets": websockets_relay}
    port = await (aiohttp_proxy(*arguments) if kind == "proxy" else relays[kind]())
    gc.freeze()  # As the gateway does.
    print(f"Listening on http://{_HOST}:{port}", flush=True)
    await asyncio.Event().wait()


if __name__ == "__main__":
    uvloop.run(_serve(*sys.argv[1:]))
