"""A gateway that is stopping gives a relayed reply `drain_s`, and then its protocol's error."""

import asyncio
import json

import pytest
from aiohttp import web

from tests.support.gateway import eventually


def delta(text):
    choices = [{"index": 0, "delta": {"content": text}}]
    event = {"id": "c", "object": "chat.completion.chunk", "choices": choices}
    return f"data: {json.dumps(event)}\n\n".encode()


@pytest.fixture
def stop_during(net, start_gateway):
    """Start a gateway before a handler, which is given an event that is set after the test."""
    finish = asyncio.Event()

    async def start(handler, drain_s):
        async def handle(request):
            return await handler(request, finish)

        upstreams = {"m": {"url": await net.upstream(handle), "agents": ["*"]}}
        node = await start_gateway(server={"drain_s": drain_s}, upstreams=upstreams)
        net.stack.callback(finish.set)
        return node, await node.http("ann"), finish

    return start


async def begin_to_stop(node):
    stopping = asyncio.create_task(node.stop())

    async def is_draining():
        return node.core.draining

    await eventually(is_draining)
    return stopping


async def chat(request, finish):
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)
    await response.write(delta("first "))
    await finish.wait()
    await response.write(delta("last") + b"data: [DONE]\n\n")
    return response


async def test_a_stream_may_finish(stop_during):
    node, http, finish = await stop_during(chat, 600)
    async with http.post("/v1/upstreams/m") as response:
        stopping = await begin_to_stop(node)
        finish.set()
        assert await response.read() == delta("first ") + delta("last") + b"data: [DONE]\n\n"
    await stopping


async def test_a_stream_that_is_out_of_time_ends_in_an_error(stop_during):
    node, http, _ = await stop_during(chat, 0.1)
    async with http.post("/v1/upstreams/m") as response:
        await node.stop()
        error = (await response.read()).removeprefix(delta("first "))
    assert json.loads(error.partition(b"data: ")[2])["error"]["code"] == "draining"


async def test_a_call_that_has_no_answer_yet_gets_503(stop_during):
    asked = asyncio.Event()

    async def silent(_, finish):
        asked.set()
        await finish.wait()
        return web.Response()

    node, http, _ = await stop_during(silent, 0)
    calling = asyncio.ensure_future(http.post("/v1/upstreams/m"))
    await asked.wait()
    await node.stop()
    response = await calling
    assert (response.status, (await response.json())["retryable"]) == (503, True)


@pytest.mark.parametrize(("drain_s", "last"), [(600, "response.done"), (0.1, "error")])
async def test_a_sockets_reply(stop_during, drain_s, last):
    async def realtime(request, finish):
        socket = web.WebSocketResponse()
        await socket.prepare(request)
        ids = {"event_id": "e", "response_id": "r", "item_id": "i", "output_index": 0}
        await socket.send_json({"type": "response.output_text.delta", "delta": "first ", **ids})
        await finish.wait()
        await socket.send_json({"type": "response.done", "event_id": "e", "response": {"id": "r"}})
        await socket.receive()
        return socket

    node, http, finish = await stop_during(realtime, drain_s)
    async with http.ws_connect("/v1/upstreams/m") as socket:
        await socket.receive()
        stopping = await begin_to_stop(node)
        if last != "error":
            finish.set()
        assert [message.json()["type"] async for message in socket] == [last]
        assert socket.close_code == 1012
    await stopping
