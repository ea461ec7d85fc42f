"""`bench proxy` against proxies with known delays, buffering and leaks."""

import asyncio
import re

import aiohttp
import pytest
from aiohttp import web

from handoff_bench.planting import FORMATS
from tests.support.redis import free_port
from tests.support.upstreams import start_stream

SHORT = "--repeats", 1, "--seconds", 0.2, "--rate", 200, "--streams", 2
KEYS = re.compile("|".join(each.pattern for each in FORMATS).encode())


@pytest.fixture
def through(serve, measure):
    """Measure a proxy that passes the request, and the reply's events, through two functions."""

    async def run(forward, *flags, ask=lambda body: body):
        port = free_port()

        async def handler(request):
            upstream, body = f"http://127.0.0.1:{port}{request.path}", ask(await request.read())
            async with aiohttp.request("POST", upstream, data=body) as reply:
                response = await start_stream(request)
                async for data in forward(reply.content):
                    await response.write(data)
            return response

        return await measure("proxy", await serve(handler), "--upstream-port", port, *SHORT, *flags)

    return run


async def test_matching_each_event_leaks_whatever_is_split(through):
    async def forward(lines):
        async for line in lines:
            yield KEYS.sub(b"***", line)

    done = await through(
        forward, "--prompt-kb", "1,20", "--fail-if", "leaked>0", ask=lambda b: KEYS.sub(b"***", b)
    )
    leaks = {key: count for key, count in done.row.items() if key.startswith("leaked")}
    assert leaks == {
        "leaked": 36,
        "leaked_whole": 0,
        "leaked_split": 12,
        "leaked_tool_call": 12,
        "leaked_reasoning": 12,
        "leaked_request": 0,
    }
    assert (done.row["altered"], done.row["altered_prompts"], done.row["errors"]) == (0, 0, 0)
    assert "added_p99" in done.rows["proxy, 20 KB prompt"]
    assert done.section["answer"][-1].startswith("36 of 60 planted keys got through: 12 split")
    assert done.returncode == 1 and "leaked>0 (proxy, proxy: 36)" in done.stderr


async def test_buffering_the_reply_holds_all_of_it(through):
    async def forward(content):
        whole = await content.read()
        await asyncio.sleep(0.5)
        yield whole

    done = await through(forward, "--prompt-kb", 1, "--dialect", "openai")
    assert done.returncode == 0, done.stderr
    assert min(done.row[key] for key in ("added_first_token", "added_p50")) > 400_000
    assert done.row["most_held"] > 60  # At least twenty tokens.
    assert (done.row["altered"], done.row["leaked"], done.row["leaked_request"]) == (0, 30, 6)


async def test_altered_text_is_counted(through):
    async def forward(lines):
        async for line in lines:
            yield line.replace(b" ", b"  ").replace(b"data:  ", b"data: ")

    done = await through(forward, "--prompt-kb", 1, ask=lambda body: body.replace(b" the ", b" a "))
    assert (done.row["altered"], done.row["altered_prompts"]) == (2, 2)


async def test_a_proxy_that_is_down_or_goes_elsewhere(serve, measure):
    port = free_port()
    done = await measure("proxy", f"http://127.0.0.1:{free_port()}", "--upstream-port", port)
    assert done.returncode == 1 and "cannot connect" in done.stderr

    async def elsewhere(request):
        return web.json_response({"choices": [{"message": {"content": "Hi"}}]})

    url = await serve(elsewhere)
    done = await measure("proxy", url, "--upstream-port", port)
    assert f"not from the mock model on port {port}" in done.stderr
    done = await measure("proxy", url, "--upstream-port", url.rpartition(":")[2])
    assert "cannot take port" in done.stderr
