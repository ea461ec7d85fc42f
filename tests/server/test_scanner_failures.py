"""A scanner that fails ends what it was scanning, and says why."""

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Upstream

from handoff_filters.engine.channel import Channel
from handoff_filters.rules import matching
from tests.server.rooms.helpers import join, until_closed
from tests.support.gateway import Pair
from tests.support.upstreams import streaming

TEXT = "the door code 123456 opens it. " * 4
RULES = """
[rules.door]
anchors = ["door code "]
value = '[0-9]{6}'
check = "anything"
"""


@pytest.fixture(params=["rule_timeout", "internal"])
def code(request, monkeypatch):
    feed = Channel.feed

    def broken(self, chunk, final=False):
        if "door" in chunk:
            raise ValueError(chunk)
        return feed(self, chunk, final)

    if request.param == "internal":
        monkeypatch.setattr(Channel, "feed", broken)
    else:
        monkeypatch.setattr(matching, "TIMEOUT", 0)
    return request.param


@pytest.fixture
def start(start_gateway, tmp_path):
    (rules := tmp_path / "rules.toml").write_text(RULES)
    return lambda **config: start_gateway(scanner={"rules": [str(rules)]}, **config)


async def whole(request):
    return web.json_response({"text": TEXT})


@pytest.mark.parametrize(
    "handler", [whole, streaming(f"data: {TEXT}\n\n".encode())], ids=["whole", "streamed"]
)
async def test_in_the_relay(start, code, handler):
    app = web.Application()
    app.router.add_get("/", handler)
    async with Upstream(app) as upstream:
        node = await start(upstreams={"m": {"url": str(upstream.make_url("/")), "agents": ["*"]}})
        async with (await node.http("ann")).get("/v1/upstreams/m") as response:
            answer = await response.text()
    assert f'"code":"{code}"' in answer
    assert "123456" not in answer


async def test_in_a_room(start, code):
    ann = await join(await start(rooms={"team": {"members": ["*"]}}), "ann")
    await ann.send(TEXT)
    assert await until_closed(ann) == ([], 1011)
    assert ann.close_reason.startswith(f"{code}: ")


async def test_in_a_handoff(start, code, expected_errors):
    expected_errors.append("the scanner failed")
    node = await start()
    caller, _ = await Pair(node, node).accepted()
    assert (await caller.ask("put", key="output/researcher/a", value=TEXT))["code"] == code
    await caller.send("chunk", id="h1", seq=1, text=TEXT)
    assert (await caller.until("outcome"))[-1]["error"]["code"] == code
