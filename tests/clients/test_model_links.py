"""The providers' clients follow an absolute URL in a reply, and stay behind the gateway."""

import base64
import io
import json
import random

from aiohttp import web

from tests.server.relay.conftest import net, site  # noqa: F401
from tests.support import needs
from tests.support.secrets import GITHUB_MARKER, github_token, random_text

TOKEN = github_token()


async def test_anthropics_batch_results(site):  # noqa: F811
    async def provider(request):
        has_key.append(site.key in str(request.headers))
        if not request.path.endswith("/results"):
            return web.json_response({"id": "b", "results_url": f"{request.url}/results"})
        message = {"type": "message", "content": [{"type": "text", "text": f"use {TOKEN}"}]}
        line = {"custom_id": "a", "result": {"type": "succeeded", "message": message}}
        return web.Response(text=json.dumps(line) + "\n", content_type="application/x-jsonl")

    has_key = []
    await site.start(provider)
    anthropic = needs.module("anthropic")
    async with anthropic.AsyncAnthropic(base_url=site.url, api_key=site.token) as client:
        (line,) = [line async for line in await client.messages.batches.results("b")]
    assert line.result.message.content[0].text == f"use {GITHUB_MARKER}"
    assert has_key == [True, True]


async def test_geminis_upload(site):  # noqa: F811
    async def provider(request):
        if "upload_id" not in request.query:
            address = f"{request.url}?upload_id={upload_id}&upload_protocol=resumable"
            return web.json_response({}, headers={"X-Goog-Upload-URL": address})
        uploads.append((request.query["upload_id"], await request.text()))
        assert site.token not in str(request.headers)
        headers = {"X-Goog-Upload-Status": "final"}
        return web.json_response({"file": {"name": "files/a"}}, headers=headers)

    uploads, upload_id = [], random_text(80)
    await site.start(provider)
    genai = needs.module("google.genai")
    async with genai.Client(api_key=site.token, http_options={"base_url": site.url}).aio as client:
        notes = io.BytesIO(f"use {TOKEN}".encode())
        file = await client.files.upload(file=notes, config={"mime_type": "text/plain"})
    assert file.name == "files/a"
    assert uploads == [(upload_id, f"use {GITHUB_MARKER}")]


async def test_openais_embeddings(net):  # noqa: F811
    async def provider(request):
        assert (await request.json())["encoding_format"] == "base64"
        return web.json_response({"object": "list", "data": [{"embedding": vector}]})

    key = "AKIA" + random_text(16, alphabet="ABCDEFGHIJKLMNOPQRSTUVWXYZ234567")
    vector = f"{base64.b64encode(random.Random(0).randbytes(603)).decode()}abc/{key}/abc"
    url, vectors = await net.relay(provider), []
    for base_url in (url, net.upstream_url):
        async with needs.module("openai").AsyncOpenAI(base_url=base_url, api_key="k") as client:
            vectors.append(
                (await client.embeddings.create(model="m", input="Hi")).data[0].embedding
            )
    assert str(vectors[0]) == str(vectors[1]) and len(vectors[0]) == 156
