"""What the client and the upstream need unchanged passes, and nothing else does with it."""

import base64
import json
import logging
import random
import struct
from urllib.parse import urlencode

import pytest
from aiohttp import web

from handoff_gateway.config import ConfigError
from tests.support.secrets import GITHUB_MARKER, github_token, leaks, random_text
from tests.support.upstreams import KEY, recording, start_stream, streaming, websocket

TOKEN, V = github_token(), random_text(32, seed=1)
OTHER = github_token(2)
FORM = {"Content-Type": "application/x-www-form-urlencoded"}
MCP_TOOL = {"type": "mcp", "authorization": TOKEN, "headers": {"Authorization": f"Bearer {V}"}}


def answering(body, content_type="application/json"):
    async def handler(request):
        text = body if isinstance(body, str) else json.dumps(body)
        return web.Response(text=text, content_type=content_type)

    return handler


async def arrives(net, path="/", settings=None, **options):
    seen = []
    url = await net.relay(recording(seen), **settings or {})
    async with net.http.post(url + path, **options) as response:
        assert response.status == 200
    return seen[0][1].decode()


async def returns(net, body, path="/", settings=None, content_type="application/json", **options):
    url = await net.relay(answering(body, content_type), **settings or {})
    async with net.http.post(url + path, **options) as response:
        return await response.text()


def jwt():
    parts = ('{"alg":"HS256","typ":"JWT"}', '{"page":3,"sub":"1234567890"}', random_text(32))
    return ".".join(base64.urlsafe_b64encode(it.encode()).decode().rstrip("=") for it in parts)


@pytest.mark.parametrize(
    "body",
    [
        {"resumption": {"type": "enabled", "token": V}},
        {"fallback_credit_token": V},
        {"fallback_credit_token": {"token": V}},
        {"mcp_servers": [{"type": "url", "authorization_token": TOKEN}]},
        {"requests": [{"params": {"mcp_servers": [{"authorization_token": TOKEN}]}}]},
        {"tools": [{"type": "function"}, MCP_TOOL]},
        {"type": "session.update", "session": {"tools": [MCP_TOOL]}},
        {"grant_type": "refresh_token", "refresh_token": V, "client_secret": TOKEN},
        {"PaginationToken": V, "params": {"cursor": jwt()}},
    ],
)
async def test_a_request_keeps_what_its_upstream_needs_and_loses_the_rest(net, body):
    sent = await arrives(net, json=body | {"input": f"use {OTHER}"})
    assert json.loads(sent) == body | {"input": f"use {GITHUB_MARKER}"}


@pytest.mark.parametrize(
    "body",
    [
        {"stop_details": {"resumption": {"token": V}, "fallback_credit_token": V}},
        {"candidates": [{"groundingMetadata": {"googleMapsWidgetContextToken": f"widget/{V}"}}]},
        {"object": "chatkit.session", "client_secret": f"ek_{V}"},
        {"object": "realtime.session", "client_secret": {"value": f"ek_{V}", "expires_at": 1}},
        {"client_id_issued_at": 1, "redirect_uris": [], "client_secret": V},
    ],
)
async def test_a_reply_keeps_what_its_client_needs_and_loses_the_rest(net, body):
    sent = await returns(net, body | {"note": OTHER})
    assert json.loads(sent) == body | {"note": GITHUB_MARKER}


@pytest.mark.parametrize(
    "body",
    [
        {"messages": [{"content": [{"input": {"mcp_servers": [{"authorization_token": V}]}}]}]},
        {"tools": [{"type": "function", "authorization": TOKEN}]},
        {"params": {"arguments": {"grant_type": "password", "client_secret": V}}},
        {"type": "subscribe", "payload": {"token": V}},
        {"client_secret": V, "password": TOKEN},
        {"resumption": {"token": TOKEN}},
        {"images": [TOKEN], "embedding": f"{'A' * 200} {TOKEN}", "file_data": TOKEN},
    ],
)
async def test_the_same_fields_are_scanned_anywhere_else(net, body):
    sent = await arrives(net, json=body)
    assert not leaks(V, sent) and not leaks(TOKEN, sent)


async def test_a_login_is_exempt_only_on_its_way_to_the_upstream(net):
    async def echo(socket):
        received.append(await socket.receive_json())
        await socket.send_json(received[0])

    received, login = [], {"type": "connection_init", "payload": {"authToken": TOKEN}}
    async with net.http.ws_connect(await net.relay(websocket(echo))) as socket:
        await socket.send_json(login)
        assert (await socket.receive_json())["payload"] == {"authToken": GITHUB_MARKER}
    assert received == [login]


async def test_a_login_form_passes_at_a_login_path_only(net):
    form = urlencode({"_xsrf": "2|ab", "password": f"{V}&=", "note": OTHER})
    sent = await arrives(net, "/login?next=%2Flab", data=form, headers=FORM)
    assert sent == form.replace(OTHER, GITHUB_MARKER)
    assert not leaks(V, await arrives(net, "/notes", data=form, headers=FORM))


async def test_an_oauth_exchange_passes_both_ways(net):
    form = urlencode({"grant_type": "client_credentials", "client_id": "a", "client_secret": V})
    issued = {"access_token": TOKEN, "refresh_token": V, "id_token": jwt(), "token_type": "Bearer"}
    assert await arrives(net, "/exchange", data=form, headers=FORM) == form
    assert json.loads(await returns(net, issued, "/exchange", data=form, headers=FORM)) == issued
    assert not leaks(TOKEN, await returns(net, issued, "/exchange", json={"query": "tokens"}))


async def test_a_token_given_for_the_vaults_credential_is_hidden(site):
    await site.start(answering({"access_token": V, "token_type": "Bearer"}))
    form = {"grant_type": "client_credentials"}
    async with site.net.http.post(f"{site.url}/token", data=form, headers=site.auth) as response:
        assert (await response.json())["access_token"].startswith("[REDACTED:")


async def test_a_forms_token_against_forgery_makes_the_round_trip(net):
    field = f'<input type="hidden" name="csrf_token" value="{V}">'
    page = await returns(net, f"<form>{field}</form>{OTHER}", content_type="text/html")
    assert page == f"<form>{field}</form>{GITHUB_MARKER}"
    assert await arrives(net, "/notes", data={"csrf_token": V}) == f"csrf_token={V}"


@pytest.mark.parametrize(
    ("body", "content_type", "settings"),
    [
        ({"object": "chatkit.session", "client_secret": KEY}, "application/json", {}),
        ({"stop_details": {"resumption": {"token": KEY}}}, "application/json", {}),
        ({"images": ["A" * 128 + KEY]}, "application/json", {}),
        ({"keep": {"deep": [KEY]}}, "application/json", {"pass_paths": ["keep"]}),
        ({"echo": KEY}, "application/json", {"pass_urls": ["*"]}),
        (f"var a = '{KEY}'", "text/javascript", {}),
        (f"event: endpoint\ndata: /v1/message?s={KEY}\n\n", "text/event-stream", {}),
        (f'<input name="csrf" value="{KEY}">', "text/html", {}),
    ],
)
async def test_no_exemption_shows_a_vault_value(site, body, content_type, settings):
    await site.start(answering(body, content_type), **settings)
    response, text = await site.get()
    assert response.status == 200 and b"[REDACTED:" in text and not leaks(KEY, text.decode())


@pytest.mark.parametrize("is_streamed", [False, True])
@pytest.mark.parametrize("content_type", ["text/javascript", "application/javascript", "text/css"])
async def test_a_script_loses_only_vendors_keys(net, content_type, is_streamed):
    script = f'a={{password:"{V}"}};h.set("Authorization","Bearer {V}");k="{TOKEN}"'
    chunks = streaming(script.encode(), content_type=content_type)
    url = await net.relay(chunks if is_streamed else answering(script, content_type))
    async with net.http.get(url) as response:
        assert await response.text() == script.replace(TOKEN, GITHUB_MARKER)


def unlucky_base64(start=b""):
    """Binary data whose base64 happens to spell a key's format."""
    vector = random.Random(0).randbytes(600)
    key = "AKIA" + random_text(16, alphabet="ABCDEFGHIJKLMNOPQRSTUVWXYZ234567")
    return f"{base64.b64encode((start + vector)[:600]).decode()}abc/{key}/abc"


@pytest.mark.parametrize(
    "body",
    [
        {"data": [{"object": "embedding", "embedding": unlucky_base64(struct.pack("f", 0.1))}]},
        {"embeddings": {"base64": [unlucky_base64()]}},
        {"messages": [{"images": [unlucky_base64()]}]},
        {"input": [{"type": "input_file", "file_data": unlucky_base64()}]},
        {"outputs": {"image/png": unlucky_base64(b"\x89PNG\r\n\x1a\n\0")}},
    ],
)
async def test_vectors_and_media_pass_whatever_their_base64_spells(net, body):
    assert "[REDACTED:" in await arrives(net, json={"text": unlucky_base64()})
    assert json.loads(await arrives(net, json=body)) == body
    assert json.loads(await returns(net, body)) == body


async def test_a_text_file_in_base64_is_still_scanned(net):
    text = f"{'# settings' * 20}\nGITHUB={TOKEN}\n"
    sent = await arrives(net, json={"file_data": base64.b64encode(text.encode()).decode()})
    decoded = base64.b64decode(json.loads(sent)["file_data"]).decode()
    assert decoded == text.replace(TOKEN, GITHUB_MARKER)


async def test_pass_paths_name_fields_in_both_directions(net):
    settings = {"pass_paths": ["keys[].value", "auth"]}
    body = {"keys": [{"value": TOKEN}], "auth": {"password": V}, "note": OTHER}
    expected = body | {"note": GITHUB_MARKER}
    assert json.loads(await arrives(net, settings=settings, json=body)) == expected
    assert json.loads(await returns(net, body, settings=settings)) == expected


async def test_pass_urls_name_calls_in_both_directions(net):
    settings, body = {"pass_urls": ["/keys/*"]}, {"key": TOKEN}
    assert TOKEN in await arrives(net, "/keys/a/b?c", settings, json=body)
    assert TOKEN in await returns(net, body, "/keys/a", settings)
    assert net.upstream_client.observers["responses"].unscanned == {
        "pass_urls": len(json.dumps(body))
    }
    assert TOKEN not in await returns(net, body, "/other?next=/keys/a", settings)


@pytest.mark.parametrize("settings", [{"pass_paths": ["a..b"]}, {"pass_urls": ["files/*"]}])
async def test_a_malformed_path_is_refused_at_the_start(net, settings):
    with pytest.raises(ConfigError, match="a path"):
        await net.relay_to("http://127.0.0.1:1", **settings)


async def test_a_word_in_brackets_passes_in_a_known_stream(net):
    event = b'data: {"object":"chat.completion.chunk","choices":[{"delta":{"content":"Hi. "}}]}\n\n'
    stream = event + b"data: [heartbeat]\n\n" + event + b"data: [DONE]\n\n"
    async with net.http.get(await net.relay(streaming(stream))) as response:
        assert await response.read() == stream


async def test_what_passes_unscanned_is_logged_once_and_counted(net, caplog):
    async def handler(request):
        response = await start_stream(request, "image/png")
        await response.write(b"\x89PNG" * 10)
        return response

    caplog.set_level(logging.INFO, "handoff_gateway")
    url = await net.relay(handler, scan="responses")
    for _ in range(3):
        async with net.http.post(url, data=b"12345") as response:
            await response.read()
    async with net.http.get(f"{url}/_handoff/metrics") as response:
        metrics = await response.text()
    assert 'handoff_unscanned_bytes_total{kind="binary"} 120' in metrics
    assert 'handoff_unscanned_bytes_total{kind="scan"} 15' in metrics
    await net.stack.aclose()
    lines = [line for line in caplog.messages if "unscanned" in line]
    assert len(lines) == 4
    assert "relay: responses: in all, passed 120 bytes unscanned: 120 binary" in lines


async def test_a_login_passes_only_its_credentials(net):
    login = {"user": {"password": V}, "passage": OTHER, "code": f"import os\nkey = '{OTHER}'"}
    sent = await arrives(net, "/api/session", json=login)
    assert sent == json.dumps(login).replace(OTHER, GITHUB_MARKER)


async def test_a_call_in_pass_urls_is_counted_under_a_vault_too(site, caplog):
    caplog.set_level(logging.INFO, "handoff_gateway")
    await site.start(answering({"key": TOKEN}), pass_urls=["*"])
    assert TOKEN in (await site.get())[1].decode()
    assert "model: responses: passed unscanned: a call that `pass_urls` names" in caplog.text
