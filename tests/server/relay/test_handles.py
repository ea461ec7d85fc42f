import json

import pytest
from aiohttp import web

from handoff_filters.engine import HANDLE
from handoff_filters.engine.channel import Channel
from handoff_gateway.config.source import RelaySource
from handoff_gateway.server.auth.installation import VARIABLE
from handoff_gateway.server.process.run import running
from tests.support import model_streams as streams
from tests.support.secrets import GITHUB_MARKER, github_token, leaks, random_text
from tests.support.tool_turns import CHAT, DIALECTS, RESPONSES, read
from tests.support.upstreams import VAULT_ENTRY, websocket

KEY = github_token()
PASSWORD = random_text(14, seed=4)


class Model:
    """Writes back what it has read, or else the text that it was given to write."""

    def __init__(self, dialect=CHAT, tool="write"):
        self.dialect, self.tool, self.text, self.bodies = dialect, tool, None, []

    async def answer(self, request):
        self.bodies.append(await request.text())
        self.seen = self.dialect.last_result(json.loads(self.bodies[-1]))
        arguments = json.dumps({"content": self.text or self.seen})
        if "whole" in request.query:
            return web.json_response(self.dialect.whole(self.tool, arguments))
        events = self.dialect.stream(["Writing."], list(arguments), tool=self.tool)
        return web.Response(body=streams.sse(events), content_type="text/event-stream")

    async def call(self, net, url, file=KEY, key="ann", **options):
        request = self.dialect.request(read(file), **options)
        headers = {"Authorization": f"Bearer {key}"}
        async with net.http.post(url, json=request, headers=headers) as response:
            assert response.status == 200
            if "whole" in url:
                return self.dialect.from_whole(await response.json())
            return self.dialect.from_stream(streams.parse_sse(await response.read()))


async def test_a_restored_value_is_hidden_in_a_body_that_is_not_json(net):
    async def answer(request):
        if request.content_type == "text/plain":
            return web.Response(text=(await request.text())[::-1])
        return await model.answer(request)

    model = Model()
    url = await net.relay(answer)
    await model.call(net, url, f"password={PASSWORD}")
    async with net.http.post(url, data=PASSWORD, headers={"Authorization": "Bearer ann"}) as reply:
        assert (await reply.text())[::-1] == "[REDACTED:declared]"


@pytest.mark.parametrize("dialect", DIALECTS, ids=lambda it: type(it).__name__)
async def test_a_key_goes_out_as_a_handle_and_comes_back(net, dialect, caplog):
    caplog.set_level("DEBUG")
    model = Model(dialect)
    url = await net.relay(model.answer)
    assert await model.call(net, url) == await model.call(net, f"{url}?whole") == {"content": KEY}
    assert model.bodies == [json.dumps(dialect.request(read(model.seen)))] * 2
    assert not leaks(KEY, model.seen + caplog.text)


@pytest.mark.parametrize("settings", [{}, {"restore": "none"}], ids=["handles", "markers"])
async def test_a_resent_text_is_scanned_once_for_each_client(net, monkeypatch, settings):
    model, scanned, feed = Model(), [], Channel.feed
    monkeypatch.setattr(Channel, "feed", lambda *args: scanned.append(args[1]) or feed(*args))
    model.text, file = "done", "a clean file " * 20
    url = await net.relay(model.answer, **settings)
    for key, scans in [("ann", 1), ("ann", 1), ("bob", 2)]:
        await model.call(net, url, file, key)
        assert scanned.count(file) == scans


@pytest.mark.parametrize("settings", [{"restore": "none"}, {"scan": "requests"}])
async def test_where_nothing_can_be_restored_a_key_becomes_a_marker(net, settings):
    model = Model()
    url = await net.relay(model.answer, **settings)
    assert await model.call(net, url) == {"content": GITHUB_MARKER}


async def test_restore_tools_names_more_tools(net):
    model = Model(tool="save_file")
    url = await net.relay(model.answer, restore_tools=["save_*"])
    assert await model.call(net, url, tools=["save_file"]) == {"content": KEY}


async def test_another_client_s_handle_is_refused(net):
    model = Model()
    url = await net.relay(model.answer)
    await model.call(net, url)
    model.text = model.seen
    assert list(await model.call(net, url, "nothing", key="bob")) == ["error"]
    assert await model.call(net, url, "nothing", key="ann") == {"content": KEY}
    await model.call(net, url, key="bob")
    assert model.seen != model.text


async def test_relays_with_one_secret_send_the_same_bytes(net, monkeypatch):
    monkeypatch.setenv(VARIABLE, random_text(32))
    model = Model()
    for _ in range(2):
        await model.call(net, await net.relay(model.answer))
    assert model.bodies[0] == model.bodies[1]


async def test_in_a_gateway_values_are_an_agent_s_and_the_vault_s_never_pass(site):
    model = Model()
    await site.start(model.answer, vault=VAULT_ENTRY | {"agents": ["*"]})
    assert await model.call(site.net, site.url, key=site.token) == {"content": KEY}
    model.text, other = model.seen, await site.gateway.tokens.add("other")
    assert list(await model.call(site.net, site.url, "nothing", key=other)) == ["error"]
    model.text = f"password={site.key}"
    assert list(await model.call(site.net, site.url, key=site.token)) == ["error"]


@pytest.mark.parametrize("on_risk", ["redact", "cutover", "block"])
async def test_a_made_up_password_passes_whatever_the_risk_action(net, on_risk):
    model = Model(RESPONSES)
    model.text = f"POSTGRES_PASSWORD={PASSWORD}"
    url = await net.relay(model.answer, on_risk=on_risk)
    assert await model.call(net, url, "nothing") == {"content": model.text}


async def test_the_record_says_what_got_a_handle_and_what_passed(net):
    model = Model(RESPONSES)
    model.text = f"POSTGRES_PASSWORD={PASSWORD}"
    url = await net.relay(model.answer)
    await model.call(net, url)
    operator = {"Authorization": f"Bearer {net.started.operator_token}"}
    async with net.http.get(f"{url}/_handoff/findings", headers=operator) as response:
        records = (await response.json())["findings"]
    assert sorted((it["rule"], it["action"], it["count"]) for it in records) == [
        ("github-token", "handle", 1),
        ("password", "passed", 1),
    ]


async def test_a_relay_that_cannot_write_its_data_starts_and_warns(net, tmp_path, caplog):
    model = Model()
    (tmp_path / "file").touch()
    server = {"port": 0, "data": str(tmp_path / "file" / "data")}
    source = RelaySource(server=server, upstream={"url": await net.upstream(model.answer)})
    async with running(source.load()) as started:
        assert await model.call(net, started.url) == {"content": KEY}
    assert "handles will change with a restart" in caplog.text


async def test_a_held_call_is_bounded(net):
    model = Model()
    model.text = "x" * 2000
    url = await net.relay(model.answer, max_body_bytes=1000)
    async with net.http.post(url, json=CHAT.request(read("nothing"))) as response:
        assert streams.parse_sse(await response.read())[-1]["code"] == "stream_too_large"


async def test_a_responses_socket_restores_what_an_earlier_turn_sent(net):
    received = []

    async def converse(socket):
        async for message in socket:
            received.append(message.data)
            arguments = json.dumps({"content": f"ghp_{HANDLE.search(received[0])[0]}"})
            for event in streams.responses([], list(arguments), tool="write"):
                await socket.send_json(event)

    later = {"previous_response_id": "resp_1", "input": [{"role": "user", "content": KEY[4:]}]}
    async with net.http.ws_connect(await net.relay(websocket(converse))) as socket:
        for request in (RESPONSES.request(read(KEY)), later):
            await socket.send_json({"type": "response.create", **request})
            events = [await socket.receive_json(timeout=5)]
            while events[-1]["type"] != "response.completed":
                events.append(await socket.receive_json(timeout=5))
            assert RESPONSES.from_stream(events) == {"content": KEY}
    assert HANDLE.findall(received[0]) == HANDLE.findall(received[1])
    assert not leaks(KEY, "".join(received))
