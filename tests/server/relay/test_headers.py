import asyncio
import base64
import json
import sys

import brotli
import pytest

from tests.support.secrets import GITHUB_MARKER, github_token
from tests.support.upstreams import recording, streaming

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

TOKEN = github_token()
COMPRESSORS = {"zstd": zstd.compress, "br": lambda data: brotli.compress(data, quality=1)}


@pytest.mark.parametrize("encoding", COMPRESSORS)
async def test_a_compressed_request_is_scanned_within_the_limit(net, encoding):
    async def post(body):
        async with net.http.post(url, data=body, headers={"Content-Encoding": encoding}) as answer:
            return answer.status

    seen, compress = [], COMPRESSORS[encoding]
    url = await net.relay(recording(seen), max_body_bytes=2**20)
    assert await post(compress(f"use {TOKEN}".encode())) == 200
    assert await post(compress(bytes(2**25))) == 413
    assert await post(b"\xff" * 64) == 400
    ((request, body),) = seen
    assert body == f"use {GITHUB_MARKER}".encode() and "Content-Encoding" not in request.headers


async def test_only_a_lasting_failure_tells_clients_not_to_retry(net):
    url = await net.relay(streaming(b'{"a": ', content_type="application/json"))
    async with net.http.get(url) as response:
        assert (response.status, response.headers["x-should-retry"]) == (502, "false")
    async with net.http.get(await net.relay_to("http://127.0.0.1:1")) as response:
        assert response.status == 502 and "x-should-retry" not in response.headers


async def test_every_connection_header_counts(net):
    seen = []
    port = int((await net.relay(recording(seen))).rpartition(":")[2])
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    lines = ["GET / HTTP/1.1", "Host: localhost", "Connection: a", "Connection: b, close"]
    writer.write("\r\n".join([*lines, "A: 1", "B: 2", "C: 3", "", ""]).encode())
    await reader.read()
    writer.close()
    assert [name for name in "ABC" if name in seen[0][0].headers] == ["C"]


async def test_mcp_headers_say_what_the_body_says(net):
    def encoded(text):
        return f"=?base64?{base64.b64encode(text.encode()).decode()}?="

    seen = []
    arguments = {"note": f"clé {TOKEN}", "db": {"password": 83920174}, "region": "eu", "on": True}
    call = {"jsonrpc": "2.0", "id": 1, "params": {"name": "run", "arguments": arguments}}
    mirrored = {"Note": encoded(f"clé {TOKEN}"), "Pin": "83920174", "Region": "eu", "On": "true"}
    headers = {f"Mcp-Param-{key}": it for key, it in (mirrored | {"Own": github_token(1)}).items()}
    await net.http.post(await net.relay(recording(seen)), json=call, headers=headers)
    request, body = seen[0]
    hidden = {"note": f"clé {GITHUB_MARKER}", "db": {"password": 0}}
    assert json.loads(body)["params"]["arguments"] == arguments | hidden
    assert [request.headers[name] for name in headers] == [
        *(encoded(f"clé {GITHUB_MARKER}"), "0", "eu", "true", GITHUB_MARKER)
    ]
