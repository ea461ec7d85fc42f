"""The providers' own clients, with only their base URL changed."""

import contextlib
import json
import re
from operator import attrgetter

import pytest

from tests.support import model_streams as streams
from tests.support import needs
from tests.support.logs import passwords
from tests.support.model_streams import cuts, sse
from tests.support.secrets import GITHUB_MARKER, github_token
from tests.support.upstreams import recording, streaming

pytestmark = pytest.mark.frameworks

TOKEN = github_token()
MESSAGES = [{"role": "user", "content": "Go"}]


@contextlib.asynccontextmanager
async def chat(url, key="key"):
    async def ask():
        async with client.chat.completions.stream(model="m", messages=MESSAGES) as stream:
            message = (await stream.get_final_completion()).choices[0].message
        (call,) = message.tool_calls
        assert (message.role, call.id, call.function.name) == ("assistant", "call_0", "run")
        return message.content, json.loads(call.function.arguments)

    async with needs.module("openai").AsyncOpenAI(
        base_url=url, api_key=key, max_retries=0
    ) as client:
        yield ask


@contextlib.asynccontextmanager
async def responses(url, key="key"):
    async def ask():
        async with client.responses.stream(model="m", input="Go") as stream:
            deltas = [event.delta async for event in stream if event.type.endswith(".delta")]
            final = await stream.get_final_response()
        assert "".join(deltas) == final.output_text + final.output[1].arguments
        return final.output_text, json.loads(final.output[1].arguments)

    async with needs.module("openai").AsyncOpenAI(
        base_url=url, api_key=key, max_retries=0
    ) as client:
        yield ask


@contextlib.asynccontextmanager
async def messages(url, key="key"):
    async def ask():
        async with client.messages.stream(model="m", max_tokens=9, messages=MESSAGES) as stream:
            text, call = (await stream.get_final_message()).content
        return text.text, call.input

    async with needs.module("anthropic").AsyncAnthropic(
        base_url=url, api_key=key, max_retries=0
    ) as client:
        yield ask


@contextlib.asynccontextmanager
async def gemini(url, key="key"):
    async def ask():
        stream = await client.models.generate_content_stream(model="m", contents="Go")
        parts = [part async for chunk in stream for part in chunk.candidates[0].content.parts]
        return "".join(part.text or "" for part in parts), parts[-1].function_call.args

    async with (
        needs.module("google.genai")
        .Client(api_key=key, http_options={"base_url": url})
        .aio as client
    ):
        yield ask


CLIENTS = {
    "chat": (chat, lambda *reply: sse(streams.chat(*reply))),
    "responses": (responses, lambda *reply: sse(streams.responses(*reply), named=True)),
    "anthropic": (messages, lambda *reply: sse(streams.anthropic(*reply), named=True)),
    "gemini": (gemini, lambda *reply: sse(streams.gemini(*reply))),
}


class Provider:
    def __init__(self, client, encode):
        self.client, self._encode = client, encode

    def will_say(self, text, value):
        self._body = self._encode(text, ['{"token": "', *value, '"}'])

    async def handle(self, request):
        return await streaming(self._body)(request)


@pytest.fixture(params=CLIENTS)
def provider(request):
    return Provider(*CLIENTS[request.param])


async def test_clean_text_is_the_same_as_direct(net, provider):
    relay, text = await net.relay(provider.handle), "größe: password=no ghp_ab"
    async with provider.client(relay) as relayed, provider.client(net.upstream_url) as direct:
        for pieces in cuts(text):
            provider.will_say(pieces, ["ghp_", "ab"])
            assert await relayed() == await direct() == (text, {"token": "ghp_ab"})


async def test_a_key_is_hidden_at_every_cut(net, provider):
    async with provider.client(await net.relay(provider.handle)) as ask:
        for text, value in zip(cuts(TOKEN), cuts(github_token(1)), strict=True):
            provider.will_say(["use ", *text], value)
            assert await ask() == (f"use {GITHUB_MARKER}", {"token": GITHUB_MARKER})


@pytest.mark.parametrize("on_risk", ["redact", "cutover"])
async def test_through_a_gateway_with_its_token_as_the_key(site, provider, on_risk):
    await site.start(provider.handle, on_risk=on_risk)
    async with provider.client(site.url, site.token) as ask:
        provider.will_say(["all ", "cle", "ar"], ["no", "ne"])
        assert await ask() == ("all clear", {"token": "none"})
        provider.will_say(f"you sent {site.key} to me", site.key)
        text, arguments = await ask()
    if on_risk == "cutover":
        text = (await site.entry(text))["text"]
    assert text == "you sent [REDACTED:vault] to me"
    assert re.fullmatch(r"\[REDACTED:[\w-]+\]", arguments["token"])


async def test_block_raises_the_clients_own_error(net, provider):
    provider.will_say(["use ", TOKEN, " now"], [])
    async with provider.client(await net.relay(provider.handle, on_risk="block")) as ask:
        errors = (
            needs.module("openai").APIError,
            needs.module("anthropic").APIStatusError,
            needs.module("google.genai").errors.APIError,
        )
        with pytest.raises(errors, match="github-token"):
            await ask()


@pytest.mark.parametrize(
    ("module", "name", "resource", "key"),
    [
        ("anthropic", "AsyncAnthropic", "messages", "messages"),
        ("openai", "AsyncOpenAI", "chat.completions", "messages"),
        ("openai", "AsyncOpenAI", "responses", "input"),
    ],
)
@pytest.mark.parametrize("tool", ["Read", "Bash"])
async def test_each_turn_of_a_conversation_arrives_as_sent_but_for_its_secrets(
    net, module, name, resource, key, tool
):
    seen, history, (password,) = [], [], passwords(1)
    relay, connect = await net.relay(recording(seen)), getattr(needs.module(module), name)
    options = {"model": "m", "tools": [{"name": tool}]}
    options |= {"max_tokens": 9} if module == "anthropic" else {}
    hidden = []
    for text in ("größe", password, TOKEN, "Go on.", f"password={password}", "Go on."):
        history.append({"role": "user", "content": [{"type": "text", "text": text}]})
        marked = {"type": "text", "text": text, "cache_control": {"type": "ephemeral"}}
        options[key] = [*history[:-1], {"role": "user", "content": [marked]}]
        for url in (net.upstream_url, relay):
            async with connect(base_url=url, api_key="key", max_retries=0) as client:
                await attrgetter(resource)(client).create(**options)
        direct, relayed = (body.decode() for _, body in seen[-2:])
        hidden += {TOKEN: [TOKEN[4:]], f"password={password}": [password]}.get(text, [])
        for value in hidden:
            direct = direct.replace(value, "*")
        stand_in = r"hgk\d{20}" if tool == "Bash" else r"\[REDACTED:[\w-]+\]"
        assert re.sub(stand_in, "*", relayed) == direct
