"""Socket.IO, graphql-ws and the Vercel AI SDK, with their own servers behind the relay."""

import json

import pytest

from tests.server.relay.conftest import net  # noqa: F401
from tests.support.programs import CLIENTS, node_package
from tests.support.secrets import GITHUB_MARKER, github_token

SCRIPT = CLIENTS / "streams.mjs"
ENV = {"TEXT": f"Use {github_token()} now", "LOGIN": github_token(1)}
SAFE = f"Use {GITHUB_MARKER} now"


@pytest.fixture
async def run(net, sandbox):  # noqa: F811
    for package in ("socket.io", "socket.io-client", "graphql-ws", "ai"):
        node_package(package)
    async with sandbox.start("node", SCRIPT, "serve", env=ENV) as server:
        port = (await server.expect(r"port (\d+)"))[1]

        async def run(client, **settings):
            # A busy machine must not make the wait run out within the key.
            url = await net.relay_to(f"http://127.0.0.1:{port}", join_ms=1500, **settings)
            return json.loads(
                (await sandbox.run("node", SCRIPT, client, url, env=ENV)).splitlines()[-1]
            )

        yield run


@pytest.mark.parametrize("transports", ["websocket", "polling", "polling,websocket"])
async def test_socket_io_logs_in_and_a_split_key_is_hidden_both_ways(run, transports):
    text = f"{SAFE} ghp_ab"
    assert await run(transports) == {
        "text": text,
        "heard": " ".join(reversed(text)),
        "transport": transports.split(",")[-1],
    }


async def test_graphql_ws_logs_in_and_two_subscriptions_are_told_apart(run):
    assert await run("graphql") == [SAFE, SAFE]


async def test_the_vercel_ai_sdk_reads_the_redacted_text_or_the_error(run):
    assert await run("vercel") == {"text": SAFE}
    assert (await run("vercel", on_risk="block"))["error"].startswith("blocked: ")
