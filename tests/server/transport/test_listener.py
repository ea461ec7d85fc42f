"""Connections that show no token, and requests that are not HTTP."""

import asyncio
import json
import ssl
from contextlib import suppress

import pytest
from websockets.exceptions import InvalidHandshake

from handoff_gateway.server.transport.socket import Socket
from tests.support.gateway import WAIT_S
from tests.support.secrets import github_token, leaks


@pytest.fixture
async def dial():
    writers = []

    async def open_socket(gateway, request=""):
        port = int(gateway.url.rpartition(":")[2])
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        writers.append(writer)
        writer.write(request.encode())
        return reader

    yield open_socket
    for writer in writers:
        writer.transport.abort()


async def until_closed(reader):
    with suppress(ConnectionResetError):
        return await asyncio.wait_for(reader.read(), WAIT_S)


@pytest.mark.parametrize("secure", [False, True])
async def test_idle_sockets_do_not_lock_an_agent_out(start_gateway, dial, certificate, secure):
    server, options = {}, {}
    if secure:
        server, options = certificate, {"ssl": ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)}
        options["ssl"].check_hostname, options["ssl"].verify_mode = False, ssl.CERT_NONE
    gateway = await start_gateway(server=server, limits={"unauthenticated_connections": 4})
    early = await gateway.wire("early", **options)
    idle = [await dial(gateway) for _ in range(20)]
    late = await gateway.wire("late", **options)

    for wire in (early, late):
        assert (await wire.ask("agents"))["type"] == "agents"
    for reader in idle[:-3]:
        answer = await until_closed(reader)
        assert secure or not answer or b'"too_many_connections"' in answer
    assert not any(reader.at_eof() for reader in idle[-3:])


async def test_one_that_is_turned_out_is_told_why(start_gateway, dial):
    gateway = await start_gateway(limits={"unauthenticated_connections": 1})
    first = await dial(gateway, "GET / HT")
    await asyncio.sleep(0.1)
    await dial(gateway)
    head, _, body = (await until_closed(first)).partition(b"\r\n\r\n")
    assert (head[9:12], json.loads(body)["code"]) == (b"429", "too_many_connections")


async def test_only_a_token_outlasts_the_deadline(start_gateway, dial):
    gateway = await start_gateway(limits={"authenticate_s": 1})
    agent = await gateway.wire("a")
    requests = (
        "",
        "GET /v1/ws HTTP/1.1\r\nHost: x\r\n",
        "GET /healthz HTTP/1.1\r\nHost: x\r\n\r\n",
        "GET /v1/board/k HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer wrong\r\n\r\n",
    )
    readers = [await dial(gateway, request) for request in requests]
    answers = [(await until_closed(reader))[9:12] for reader in readers]
    assert answers == [b"", b"", b"200", b"401"]
    assert (await agent.ask("agents"))["type"] == "agents"


@pytest.mark.parametrize(
    "request_",
    [
        "KEY\r\n\r\n",
        "GET /KEY HTTP/9\r\n\r\n",
        "GET / HTTP/1.1\r\nHost: x\r\nAuthorization Bearer KEY\r\n\r\n",
        "GET / HTTP/1.1\r\nHost: x\r\nCookie: KEY" + "a" * 9000 + "\r\n\r\n",
        "PUT /v1/board/k HTTP/1.1\r\nHost: x\r\nConnection: close\r\nExpect: KEY\r\n\r\n",
    ],
    ids=["method", "version", "header", "long", "expect"],
)
async def test_malformed_http_gets_a_code_and_no_echo(gateway, dial, caplog, request_):
    reader = await dial(gateway, request_.replace("KEY", github_token()))
    answer = (await until_closed(reader)).decode()
    assert json.loads(answer.partition("\r\n\r\n")[2])["code"] == "bad_request"
    assert not leaks(github_token(), answer + caplog.text)


async def test_a_client_that_leaves_in_its_handshake_is_no_error(gateway, caplog, monkeypatch):
    accept, tried = Socket.accept, asyncio.Event()

    async def accept_too_late(self):
        self.request.transport.close()
        try:
            await accept(self)
        finally:
            tried.set()

    monkeypatch.setattr(Socket, "accept", accept_too_late)
    with pytest.raises(InvalidHandshake):
        await gateway.wire("a")
    await tried.wait()
    assert "could not be served" not in caplog.text


async def test_a_slow_upload_outlasts_the_deadline(start_gateway, dial):
    gateway = await start_gateway(limits={"authenticate_s": 1})
    await gateway.token("b")
    await (await gateway.http("a")).post(
        "/v1/handoffs", json={"id": "h", "to": "b", "summary": "s"}
    )

    async def body():
        yield b"before "
        await until_closed(await dial(gateway))
        yield b"after"

    response = await (await gateway.http("a")).put("/v1/handoffs/h/request", data=body())
    assert response.status == 200
