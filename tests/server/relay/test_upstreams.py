"""`/v1/upstreams/` on a real gateway: the vault, and cutovers on the blackboard."""

import asyncio
import base64
import json
import logging
import re
from urllib.parse import quote

import aiohttp
import pytest
from aiohttp import web

from handoff_gateway.config import ConfigError
from tests.support import model_streams as streams
from tests.support.model_streams import parse_sse, sse
from tests.support.secrets import GITHUB_MARKER, github_token, leaks, random_text
from tests.support.upstreams import KEY, VAULT_ENTRY, recording, streaming, websocket

TOKEN = github_token()


@pytest.mark.parametrize(
    ("header", "prefix"),
    [("Authorization", "Bearer "), ("x-api-key", ""), ("x-goog-api-key", ""), ("api-key", "")],
)
async def test_the_key_takes_the_place_of_the_token(site, header, prefix):
    seen = []
    await site.start(recording(seen))
    response, _ = await site.get(f"{site.url}/chat?a=1", headers={header: prefix + site.token})
    ((request, _),) = seen
    assert (response.status, request.path_qs) == (200, "/v1/chat?a=1")
    assert request.headers[header] == prefix + KEY
    assert site.token not in str(request.headers)


async def test_the_token_may_come_in_the_query(site):
    seen = []
    await site.start(recording(seen))
    await site.get(f"{site.url}/m?key={site.token}&alt=sse", headers={})
    assert dict(seen[0][0].query) == {"alt": "sse", "key": KEY}


async def test_a_browser_offers_its_token_as_a_subprotocol(site, net):
    async def handler(request):
        async def converse(socket):
            await socket.send_json(dict(request.headers))

        assert request.headers["Authorization"] == f"Bearer {KEY}"
        return await websocket(converse, protocols=["realtime"])(request)

    await site.start(handler)
    offers = ["realtime", f"openai-insecure-api-key.{site.token}"]
    async with net.http.ws_connect(site.url, protocols=offers) as socket:
        echoed = await socket.receive_json()
    assert socket.protocol == echoed["Sec-WebSocket-Protocol"] == "realtime"
    assert not leaks(KEY, json.dumps(echoed))


async def test_a_key_in_a_file_goes_in_its_own_header_and_can_be_rotated(site, tmp_path):
    seen, file = [], tmp_path / "key"
    file.write_text(f"\ufeff{KEY}\r\n", "utf-8")
    entry = {"upstream": "model", "agents": ["*"], "file": str(file)}
    await site.start(recording(seen), entry | {"header": "X-Auth", "prefix": "Key "})
    await site.get()
    file.write_text(KEY[::-1])
    await site.get()
    file.unlink()
    response, body = await site.get()
    assert [request.headers["X-Auth"] for request, _ in seen] == [f"Key {KEY}", f"Key {KEY[::-1]}"]
    assert "Authorization" not in seen[0][0].headers
    assert (response.status, json.loads(body)["code"]) == (503, "credential_unavailable")


async def test_only_the_named_agents_get_through(site):
    seen = []
    await site.start(recording(seen))
    other = {"x-api-key": await site.gateway.tokens.add("other")}
    answers = [
        await site.get(headers={}),
        await site.get(headers={"x-api-key": "wrong"}),
        await site.get(headers=other),
        await site.get(f"{site.url}x/chat"),
        await site.get(f"{site.url}/a/..%2f..%2fadmin"),
    ]
    assert [response.status for response, _ in answers] == [401, 401, 403, 404, 400]
    assert not seen


async def test_an_upstream_with_no_credential_never_sees_the_token(site):
    seen = []
    await site.start(recording(seen), vault=None, agents=["writer"])
    await site.get()
    assert "Authorization" not in seen[0][0].headers


@pytest.mark.parametrize(
    "echo",
    [
        KEY,
        quote(KEY, safe=""),
        KEY.replace("/", "\\/"),
        KEY.encode().hex(),
        base64.b64encode(f"user:{KEY}".encode()).decode(),
    ],
    ids=["plain", "percent", "json", "hex", "base64"],
)
async def test_an_echo_of_the_key_is_redacted(site, caplog, echo):
    async def handler(request):
        if request.query:
            return await streaming(sse(streams.chat(f"you sent {echo} to me")))(request)
        headers = {"X-Echo": echo, "Set-Cookie": "session=1"}
        return web.json_response({"error": f"bad: {echo}"}, status=401, headers=headers)

    caplog.set_level(logging.DEBUG)
    await site.start(handler)
    response, body = await site.get()
    events = parse_sse((await site.get(f"{site.url}?stream"))[1])[:-2]
    text = "".join(event["choices"][0]["delta"]["content"] for event in events)
    assert re.fullmatch(r"you sent \S*\[REDACTED:vault\]\S* to me", text)
    assert not leaks(echo[8:], f"{text}{body}{response.headers}{caplog.text}")
    assert "Set-Cookie" not in response.headers


@pytest.mark.parametrize(
    ("entry", "settings", "message"),
    [
        (VAULT_ENTRY | {"env": "NOT_SET"}, {}, "empty or not set"),
        (VAULT_ENTRY | {"env": None, "file": "missing"}, {}, "cannot read its file"),
        (VAULT_ENTRY | {"file": "too"}, {}, "exactly one"),
        (VAULT_ENTRY | {"upstream": "other"}, {}, "names no table"),
        (VAULT_ENTRY, {"scan": "requests"}, "must be redacted"),
        (VAULT_ENTRY, {"on_risk": "observe"}, "must be redacted"),
        (VAULT_ENTRY, {"text_path": "a..b"}, "not a path"),
        (VAULT_ENTRY, {"ca_file": "missing"}, "PEM"),
    ],
)
async def test_a_config_that_cannot_be_applied_stops_start_up(site, entry, settings, message):
    with pytest.raises(ConfigError, match=message):
        await site.start(recording([]), entry, **settings)


async def test_revoking_a_token_closes_its_socket(site, net):
    async def listen(socket):
        await socket.receive()

    await site.start(websocket(listen))
    async with net.http.ws_connect(site.url, headers=site.auth) as socket:
        await site.gateway.tokens.revoke("writer")
        assert (await socket.receive()).data == 4501


async def test_revoking_a_token_ends_its_stream(site, net):
    async def handler(request):
        await streaming(b": hello\n\n")(request)
        await asyncio.Future()

    await site.start(handler)
    async with net.http.get(site.url, headers=site.auth) as response:
        await site.gateway.tokens.revoke("writer")
        with pytest.raises(aiohttp.ClientPayloadError):
            await response.read()


async def test_a_cutover_ends_normally_and_its_entry_has_the_whole_text(site):
    secret = random_text(24, seed=3)
    text = f"Try {secret} or {TOKEN} then password={secret} ok"
    await site.start(streaming(sse(streams.anthropic(text), named=True)), on_risk="cutover")
    events = parse_sse((await site.get())[1])
    live = "".join(event.get("delta", {}).get("text", "") for event in events)
    assert re.fullmatch(rf"Try \w+ or {re.escape(GITHUB_MARKER)} \[continued at \S+\]", live)
    assert events[-1] == {"type": "message_stop"}
    entry = await site.entry(live)
    assert entry["rest"].startswith("[REDACTED:github-token] then password=[REDACTED:")
    assert entry["text"].endswith(entry["rest"])
    assert entry["revised"]
    assert not leaks(secret, json.dumps(entry))


async def test_a_socket_goes_on_after_a_reply_that_was_cut_over(site, net):
    async def converse(socket):
        for text in (f"use {TOKEN} now", "all clear"):
            for event in streams.responses(text):
                await socket.send_json(event)
        await socket.receive()

    await site.start(websocket(converse), on_risk="cutover")
    replies = []
    async with net.http.ws_connect(site.url, headers=site.auth) as socket:
        while len(replies) < 2:
            if (event := await socket.receive_json())["type"] == "response.completed":
                replies.append(event["response"]["output"][0]["content"][0]["text"])
    assert (await site.entry(replies[0]))["text"] == f"use {GITHUB_MARKER} now"
    assert replies[1] == "all clear"


async def test_bare_text_that_was_cut_over_is_closed_once_it_goes_quiet(site, net):
    async def converse(socket):
        for piece in ("use ", TOKEN, " now"):
            await socket.send_str(piece)
        await socket.receive()

    await site.start(websocket(converse), on_risk="cutover")
    async with net.http.ws_connect(site.url, headers=site.auth) as socket:
        live = "".join([message.data async for message in socket])
    assert socket.close_code == 1000
    assert (await site.entry(live))["rest"] == "[REDACTED:github-token] now"


async def test_a_trailing_slash_reaches_the_upstream(site):
    seen = []
    await site.start(recording(seen))
    await site.get()
    await site.get(f"{site.url}/")
    assert [request.path for request, _ in seen] == ["/v1", "/v1/"]


async def test_a_header_named_after_the_key_is_dropped_in_any_case(site, monkeypatch):
    key = random_text(24, seed=9)
    monkeypatch.setenv("MODEL_KEY", key)
    await site.start(streaming(**{f"x-{key.lower()}": "1"}))
    response, _ = await site.get()
    assert key.lower() not in str(response.headers).lower()
