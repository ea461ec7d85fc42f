"""The official MCP SDK, as client and as server, on each of its transports."""

import asyncio
import sys

import pytest

from tests.server.relay.conftest import net  # noqa: F401
from tests.support import needs
from tests.support.process import COMMAND
from tests.support.programs import CLIENTS
from tests.support.secrets import GITHUB_MARKER, github_token, leaks

mcp = needs.module("mcp")

TOKEN = github_token()
SERVER = [sys.executable, str(CLIENTS / "mcp_server.py")]


async def use_every_tool(client):
    async def on_progress(progress, total, message):
        pieces[progress] = message
        if len(pieces) == len(TOKEN) // 5:
            has_all.set()

    pieces, has_all = {}, asyncio.Event()
    assert len((await client.list_tools()).tools) == 3
    recited = await client.call_tool("recite", progress_callback=on_progress)
    assert recited.content[0].text == f"it is {GITHUB_MARKER}"
    await asyncio.wait_for(has_all.wait(), 10)
    assert "".join(pieces[at] for at in sorted(pieces)) == GITHUB_MARKER
    # The client checks this against the tool's output schema.
    assert (await client.call_tool("account")).structured_content == {"user": "app", "password": 0}
    # Over HTTP the server checks that the header and the body agree.
    checked = await client.call_tool("has_key", {"note": f"clé {TOKEN}"})
    assert checked.structured_content == {"result": False}


async def test_stdio(sandbox, tmp_path):
    wrapped = mcp.StdioServerParameters(
        command=COMMAND[0],
        args=[*COMMAND[1:], "wrap", "--", *SERVER, "stdio"],
        env=sandbox.environment | {"KEY": TOKEN},
        cwd=sandbox.work,
    )
    with (tmp_path / "log").open("w+") as log:
        async with mcp.Client(mcp.stdio_client(wrapped, errlog=log)) as client:
            await use_every_tool(client)
        log.seek(0)
        assert f"recited {GITHUB_MARKER}" in (text := log.read()) and not leaks(TOKEN, text)


@pytest.mark.parametrize("transport", ["http", "sse"])
async def test_http(sandbox, net, transport):  # noqa: F811
    async with sandbox.start(*SERVER, transport, env={"KEY": TOKEN}) as server:
        port = (await server.expect(r"port (\d+)"))[1]
        url = await net.relay_to(f"http://127.0.0.1:{port}")
        if transport == "sse":
            ways = [(needs.module("mcp.client.sse").sse_client(f"{url}/sse"), "legacy")]
        else:
            ways = [(f"{url}/mcp", "auto"), (f"{url}/mcp", "legacy")]
        for way, mode in ways:
            async with mcp.Client(way, mode=mode, read_timeout_seconds=30) as client:
                await use_every_tool(client)
