"""One agent's large values and slow reading cost the other agents, and its own streams, nothing."""

import asyncio
import json
import os
import resource
import socket
from contextlib import AsyncExitStack, contextmanager

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Upstream

from tests.support.gateway import WAIT_S, Pair, eventually
from tests.support.logs import logs
from tests.support.process import GatewayProcess

MB = 1 << 20
LOGS = logs(100_000)
SLOW = LOGS * 70  # Minutes of scanning, none of which any test waits for.


async def until(condition):
    async def holds():
        return condition()

    await eventually(holds)


def send_only(node, method, path, headers, body=b""):
    """A client that sends a request and reads nothing, with no room to receive."""
    lines = [f"{method} {path} HTTP/1.1", "Host: localhost", f"Content-Length: {len(body)}"]
    lines += [f"{name}: {value}" for name, value in headers.items()]

    async def send():
        raw = socket.socket()
        raw.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        raw.connect(("127.0.0.1", int(node.url.rpartition(":")[2])))
        reader, writer = await asyncio.open_connection(sock=raw, limit=1024)
        writer.write("\r\n".join([*lines, "", ""]).encode() + body)
        return reader, writer

    return send()


@pytest.fixture
async def start(start_gateway):
    """A gateway with the upstream `m`, which answers with the size of the request."""

    async def measure(request):
        return web.json_response(sum([len(piece) async for piece in request.content.iter_any()]))

    async with AsyncExitStack() as stack:

        async def start(handler=measure, upstream=None, **config):
            app = web.Application()
            app.router.add_route("*", "/", handler)
            url = str((await stack.enter_async_context(Upstream(app))).make_url("/"))
            settings = {"url": url, "agents": ["*"], **(upstream or {})}
            return await start_gateway(upstreams={"m": settings}, **config)

        yield start


async def hand_off(node, text):
    async def measure(task):
        return sum([len(text) async for text in task.text()])

    await node.serve("cy", measure)
    bob = await node.agent("bob")
    async with asyncio.timeout(WAIT_S):
        assert (await bob.run_subtask("cy", "Measure", stream=text)).result == len(text)


async def test_abandoned_requests_delay_nobody_and_are_dropped(start):
    node = await start()
    scheduler, headers = node.core.background.scheduler, await node.headers("ann")
    body = (LOGS * 20).encode()
    clients = [await send_only(node, "POST", "/v1/upstreams/m", headers, body) for _ in range(6)]
    await until(lambda: scheduler.jobs == 6)
    await hand_off(node, "hello")
    assert scheduler.jobs == 6
    for _, writer in clients:
        writer.transport.abort()
    await until(lambda: not scheduler.jobs and not node.core.quotas.buffered)


async def test_a_smaller_handoff_overtakes_a_large_write(gateway):
    scheduler, ann = gateway.core.background.scheduler, await gateway.wire("ann")
    await ann.send("put", key="output/ann/logs", value=SLOW)
    await until(lambda: scheduler.jobs)
    await hand_off(gateway, "plain words " * 25_000)
    assert scheduler.jobs == 1
    ann.drop()
    await until(lambda: not scheduler.jobs and not gateway.core.quotas.buffered)


async def test_a_large_value_holds_up_neither_its_senders_streams_nor_its_pings(gateway):
    caller, callee = await Pair(gateway, gateway).accepted()
    await caller.send("open", id="h2", to="writer", summary="Look", mode="push", data=SLOW)
    await until(lambda: gateway.core.background.scheduler.jobs)
    await caller.send("chunk", id="h1", seq=1, text="still here ")
    await callee.expect("chunk", id="h1", text="still here ")
    await asyncio.wait_for(await caller.socket.ping(), WAIT_S)
    assert gateway.core.background.scheduler.jobs == 1


async def test_unread_answers_stay_within_the_limit(start_gateway):
    node = await start_gateway(limits={"buffered_bytes": 32 * MB})
    ann, value = await node.agent("ann"), "plain words " * 600_000
    await ann.board.put("output/ann/big", value)
    path, headers = "/v1/board/output/ann/big", await node.headers("ann")
    clients = [await send_only(node, "GET", path, headers) for _ in range(150)]
    statuses = [(await reader.readline()).split()[1] for reader, _ in clients]
    assert (statuses.count(b"200"), statuses.count(b"503")) == (4, 146)
    assert 4 * len(value) < node.core.quotas.buffered <= 32 * MB
    await hand_off(node, "plain words " * 25_000)  # Large things leave room for small ones.
    for _, writer in clients:
        writer.transport.abort()
    await until(lambda: not node.core.quotas.buffered)
    async with (await node.http("ann")).get(path) as response:
        assert (await response.json())["value"] == value


async def test_an_answer_that_is_never_read_is_given_up(start_gateway):
    node = await start_gateway(limits={"grace_s": 0.2})
    await (await node.agent("ann")).board.put("output/ann/big", "plain words " * 600_000)
    reader, writer = await send_only(
        node, "GET", "/v1/board/output/ann/big", await node.headers("ann")
    )
    assert b" 200 " in await reader.readline()
    await until(lambda: not node.core.quotas.buffered)
    writer.transport.abort()


async def test_a_sockets_unread_answers_are_charged(start_gateway):
    node = await start_gateway(limits={"buffered_bytes": 32 * MB})
    ann, value = await node.wire("ann"), "plain words " * 600_000
    await ann.ask("put", key="output/ann/big", value=value)
    ann.socket.transport.pause_reading()
    for _ in range(8):
        await ann.send("get", key="output/ann/big")
    await until(lambda: node.core.quotas.buffered > 2 * len(value))
    ann.socket.transport.resume_reading()
    assert all([(await ann.next())["value"] == value for _ in range(8)])
    await until(lambda: not node.core.quotas.buffered)


async def test_uploads_past_the_limit_are_refused(start):
    node = await start(limits={"buffered_bytes": 16 * MB})
    body, headers = (LOGS * 62).encode(), await node.headers("ann")
    clients = [await send_only(node, "POST", "/v1/upstreams/m", headers, body) for _ in range(10)]
    for reader, _ in clients[2:]:
        assert b" 503 " in await reader.readline()
    await until(lambda: node.core.background.scheduler.jobs == 2)
    assert node.core.quotas.buffered == 2 * len(body)
    for _, writer in clients:
        writer.transport.abort()


@pytest.mark.parametrize("is_chunked", [False, True])
async def test_a_body_that_is_not_scanned_is_not_held(start, is_chunked):
    node = await start(upstream={"scan": "responses"}, limits={"buffered_bytes": MB})

    async def pieces():
        for _ in range(64):
            yield bytes(65536)

    headers = {} if is_chunked else {"Content-Length": str(4 * MB)}
    http = await node.http("ann")
    async with http.post("/v1/upstreams/m", data=pieces(), headers=headers) as response:
        assert await response.json() == 4 * MB


async def test_a_request_is_not_held_while_its_reply_streams(start):
    finish = asyncio.Event()

    async def slow(request):
        await request.content.read()
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        await finish.wait()
        return response

    node = await start(slow)
    async with (await node.http("ann")).post("/v1/upstreams/m", data="words " * 50_000):
        assert node.core.quotas.buffered == 0
        finish.set()


@contextmanager
def no_descriptors_left():
    limits, taken = resource.getrlimit(resource.RLIMIT_NOFILE), []
    highest = max(map(int, os.listdir("/dev/fd")))  # noqa: PTH208
    resource.setrlimit(resource.RLIMIT_NOFILE, (highest + 1, limits[1]))
    try:
        with pytest.raises(OSError, match="Too many open files"):
            while True:
                taken.append(socket.socket())
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
        for each in taken:
            each.close()


async def test_with_no_descriptors_left_the_gateway_is_overloaded(start):
    node = await start()
    http, wire, loop = await node.http("ann"), await node.wire("ann"), asyncio.get_running_loop()
    schema = {"$ref": "#/$defs/a", "$defs": {"a": {}}}  # Checked in a process of its own.
    await (await http.get("/healthz")).read()  # This connection is kept.
    with socket.socket() as late, no_descriptors_left():
        relayed = await (await http.post("/v1/upstreams/m")).json()
        checked = await wire.ask("register", contract={"params_schema": schema})
        late.setblocking(False)
        await loop.sock_connect(late, ("127.0.0.1", int(node.url.rpartition(":")[2])))
        await loop.sock_sendall(late, b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n")
        refused = json.loads((await loop.sock_recv(late, 999)).partition(b"\r\n\r\n")[2])
    for answer in (relayed, checked, refused):
        assert (answer.get("error", answer)["code"], answer["retryable"]) == ("overloaded", True)
    await hand_off(node, "hello")


async def test_sigterm_does_not_wait_for_abandoned_writes(tmp_path):
    with GatewayProcess(tmp_path, "--open") as process:
        async with aiohttp.ClientSession(process.url) as http:
            for key in "ab":
                async with http.ws_connect("/v1/ws?agent=ann") as ws:
                    await ws.send_json({"type": "put", "key": f"output/ann/{key}", "value": SLOW})
            # This one's client stays, and is told.
            path = "/v1/board/output/ann/c?agent=ann"
            waiting = asyncio.ensure_future(http.put(path, json=LOGS * 30))
            await asyncio.wait([waiting], timeout=0.5)
            assert await asyncio.to_thread(process.stop) == 0
            assert (await (await waiting).json())["code"] == "draining"
