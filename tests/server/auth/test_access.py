import json
import stat

import pytest
from websockets.asyncio.client import connect as connect_socket

from handoff_gateway import GatewayError, connect
from handoff_gateway.config import ConfigError
from tests.support.secrets import github_token, leaks


@pytest.mark.parametrize("token", [None, github_token()])
async def test_a_missing_or_wrong_token_is_refused(gateway, token):
    with pytest.raises(GatewayError) as raised:
        async with connect(gateway.url, token=token, name="writer"):
            pass
    assert raised.value.code == "unauthorized"
    assert not leaks(github_token(), str(raised.value))


async def test_a_browser_presents_its_token_as_a_subprotocol(gateway):
    offered = ["handoff.v1", f"bearer.{await gateway.token('writer')}"]
    url = gateway.url.replace("http", "ws") + "/v1/ws"
    async with connect_socket(url, subprotocols=offered, proxy=None) as socket:
        hello = json.loads(await socket.recv())
        assert (socket.subprotocol, hello["agent"]) == ("handoff.v1", "writer")
        assert hello["limits"]["frame_bytes"] == gateway.core.config.limits.frame_bytes


async def test_only_hashes_of_tokens_are_stored(gateway):
    token = await gateway.token("writer")
    assert token.encode() not in gateway.stored_bytes()
    assert stat.S_IMODE((gateway.data_dir / "operator.token").stat().st_mode) == 0o600


async def test_an_entry_is_readable_only_by_those_it_was_handed_to(pair):
    caller, _ = await pair.accepted()
    await caller.ask("end", id="h1")
    statuses = {}
    for name in ("researcher", "writer", "operator", "stranger", None):
        http = await pair.near.http(name)
        statuses[name] = (await http.get("/v1/board/output/researcher/h1")).status
    assert statuses == {
        "researcher": 200,
        "writer": 200,
        "operator": 200,
        "stranger": 403,
        None: 401,
    }


@pytest.mark.parametrize(
    "move", ["accept", "resume", "inspect", "complete", "fail", "cancel", "end", "renew"]
)
async def test_a_stranger_cannot_touch_a_handoff(gateway, move):
    await gateway.token("writer")
    caller, stranger = await gateway.wire("researcher"), await gateway.wire("stranger")
    await caller.ask("open", id="h1", to="writer", summary="Draft")
    assert (await stranger.ask(move, id="h1"))["code"] == "unknown_id"
    assert (await caller.ask("inspect", id="h1"))["state"] == "offered"


async def test_revoking_a_token_closes_its_connections_on_every_node(pair):
    wire, agent = await pair.far.wire("writer"), await pair.far.agent("writer")
    await pair.near.core.tokens.revoke("writer")
    await wire.socket.wait_closed()
    assert wire.socket.close_code == 4501
    with pytest.raises(GatewayError, match="unauthorized"):
        await anext(agent.inbox())


async def test_an_open_gateway_takes_names_on_any_route(start_gateway):
    gateway = await start_gateway(server={"open": True})
    async with connect(gateway.url, name="writer") as agent:
        await agent.board.put("output/writer/a", 1)
    http = await gateway.http()
    statuses = [
        (await http.get(f"/v1/board/output/writer/a{query}")).status
        for query in ("?agent=writer", "?agent=other", "?agent=operator", "")
    ]
    assert statuses == [200, 403, 401, 401]


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Origin": "https://elsewhere.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Origin": "http://localhost:1"}, 403),
        ({"Host": "rebound.example"}, 403),
        ({"Sec-Fetch-Site": "cross-site"}, 403),
        ({"Origin": "https://app.example"}, 200),
        ({"Host": "localhost:8765", "Origin": "http://localhost:8765"}, 200),
    ],
)
async def test_an_open_gateway_keeps_foreign_pages_out(start_gateway, headers, status):
    gateway = await start_gateway(server={"open": True, "allow_origins": ["https://app.example"]})
    response = await (await gateway.http()).get("/v1/board?agent=writer", headers=headers)
    assert response.status == status


async def test_an_open_gateway_binds_to_loopback_only(start_gateway):
    with pytest.raises(ConfigError, match="loopback"):
        await start_gateway(server={"open": True, "host": "0.0.0.0"})
