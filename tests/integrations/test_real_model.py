"""examples/real_model.py, against a server that answers as a model would."""

import asyncio
import json
import sys
from pathlib import Path
from subprocess import PIPE

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from tests.support.secrets import GITHUB_MARKER

EXAMPLE = Path(__file__).parents[2] / "examples" / "real_model.py"


async def parrot(request):
    body = await request.json()
    if body["model"] != "parrot":
        raise web.HTTPNotFound
    sentence = body["messages"][-1]["content"].split('"')[1]
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)
    deltas = [{"content": sentence[at : at + 3]} for at in range(0, len(sentence), 3)]
    for delta in [{"role": "assistant", "content": None}, *deltas]:
        await response.write(f"data: {json.dumps({'choices': [{'delta': delta}]})}\n\n".encode())
    await response.write(b': ping\n\ndata: {"choices": []}\n\ndata: [DONE]\n\n')
    return response


@pytest.fixture
async def run_example(start_gateway, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    gateway = await start_gateway(server={"open": True})
    app = web.Application()
    app.router.add_post("/v1/chat/completions", parrot)

    async def run(model):
        flags = f"--gateway={gateway.url}", f"--base-url={server.make_url('/v1')}"
        process = await asyncio.create_subprocess_exec(
            sys.executable, EXAMPLE, *flags, f"--model={model}", stdout=PIPE, stderr=PIPE
        )
        out, errors = await process.communicate()
        return process.returncode, out.decode().splitlines(), errors.decode().splitlines()

    async with TestServer(app) as server:
        yield run


async def test_the_model_repeats_the_key_and_the_reader_does_not_get_it(run_example):
    status, lines, errors = await run_example("parrot")
    assert (status, errors) == (0, [])
    assert lines[0].startswith("Log in with ghp_<cutover: github-token>")
    assert lines[0].endswith(f"{GITHUB_MARKER[4:]} and then deploy.")
    assert [line.rpartition(" ")[2] for line in lines[-2:]] == ["yes", "no"]


async def test_the_servers_error_is_reported(run_example):
    status, _, errors = await run_example("unknown")
    assert status == 1
    assert errors[-1].startswith("error: ")
    assert "404" in errors[-1]
