"""A provider that checks its signatures never refuses the next request."""

import hashlib
import json

import pytest
from aiohttp import web

from handoff_filters.messages import SignedTexts
from tests.support.model_streams import anthropic_block, parse_sse, sse
from tests.support.secrets import github_token, leaks, random_text
from tests.support.upstreams import streaming

TOKEN = github_token()
# Only the strict profile, which requests always get, finds this.
MAILCHIMP = f"{random_text(32, alphabet='0123456789abcdef')}-us12"
ANSWER = {"type": "text", "text": "Done."}


def signed(text):
    signature = hashlib.sha256(text.encode()).hexdigest()
    return {"type": "thinking", "thinking": text, "signature": signature}


class Provider:
    def __init__(self, thinking):
        self.block = signed(thinking)

    async def handle(self, request):
        body = await request.json()
        self.history = [block for turn in body["messages"] for block in turn["content"]]
        if any(it != signed(it["thinking"]) for it in self.history if "thinking" in it):
            return web.Response(status=400)
        if not body.get("stream"):
            return web.json_response({"type": "message", "content": [self.block, ANSWER]})
        deltas = [{"type": "thinking_delta", "thinking": it} for it in self.block["thinking"]]
        deltas.append({"type": "signature_delta", "signature": self.block["signature"]})
        events = anthropic_block(0, {"type": "thinking", "thinking": "", "signature": ""}, deltas)
        return await streaming(sse([*events, {"type": "message_stop"}], named=True))(request)


async def think(net, url, stream):
    async with net.http.post(url, json={"messages": [], "stream": stream}) as response:
        body = await response.read()
    if not stream:
        return json.loads(body)["content"][0]
    deltas = [event.get("delta", {}) for event in parse_sse(body)]
    joined = {key: "".join(it.get(key, "") for it in deltas) for key in ("thinking", "signature")}
    return {"type": "thinking", **joined}


async def go_on(net, url, *content):
    async with net.http.post(url, json={"messages": [{"content": content}]}) as response:
        assert response.status == 200


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("text", [f"use {TOKEN}", f"use {MAILCHIMP} now", "I saw [REDACTED:jwt]."])
async def test_the_provider_gets_back_what_it_signed(net, text, stream):
    provider = Provider(text)
    url = await net.relay(provider.handle)
    block = await think(net, url, stream)
    assert not leaks(TOKEN, block["thinking"])
    await go_on(net, url, block, ANSWER)
    assert provider.history == [provider.block, ANSWER]


@pytest.mark.parametrize("text", [f"use {TOKEN}", f"use {MAILCHIMP} now"])
async def test_after_a_restart_such_a_block_is_left_out(net, text):
    provider = Provider(text)
    block = await think(net, await net.relay(provider.handle), stream=True)
    await go_on(net, await net.relay(provider.handle), signed("All is well."), block, ANSWER)
    assert provider.history == [signed("All is well."), ANSWER]
    await go_on(net, await net.relay(provider.handle), block)
    assert [it["type"] for it in provider.history] == ["text"]


async def test_a_signature_carries_no_key_of_the_clients_own(net):
    provider = Provider("All is well.")
    url = await net.relay(provider.handle)
    block = await think(net, url, stream=False)
    await go_on(net, url, block | {"thinking": TOKEN}, signed(TOKEN), ANSWER)
    assert provider.history == [provider.block, ANSWER]


def test_the_least_recently_used_text_is_forgotten_at_the_bound():
    texts = SignedTexts(max_chars=2500)
    for signature in "ab":
        texts.remember(signature, signature * 1000)
    texts.recall("a")
    texts.remember("c", "c" * 1000)
    assert [signature for signature in "abc" if texts.recall(signature)] == ["a", "c"]
