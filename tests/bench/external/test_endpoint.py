"""`bench endpoint` against servers with known delays. A busy machine only lengthens a delay, so
each is held to its floor."""

import asyncio
import itertools
import json

import pytest
from aiohttp import web

from tests.support.model_streams import chat_chunk, sse
from tests.support.redis import free_port
from tests.support.secrets import random_text
from tests.support.upstreams import start_stream, streaming, websocket

KEY = random_text(20, seed=3)


def model(first_s=0.0, gap_s=0.0, seen=None):
    async def handler(request):
        if seen is not None:
            seen.append((request.path, request.headers, await request.json()))
        response = await start_stream(request)
        await response.write(sse([chat_chunk({"role": "assistant", "content": ""})]))
        for wait in (first_s, gap_s, gap_s, gap_s):
            await asyncio.sleep(wait)
            await response.write(sse([chat_chunk({"content": "word "})]))
        usage = {"choices": [], "usage": {"completion_tokens": 6}}
        await response.write(sse([chat_chunk({}, "stop"), usage, "[DONE]"]))
        return response

    return handler


async def test_known_delays_are_reported_and_exported(serve, measure, tmp_path):
    seen, export, page = [], tmp_path / "calls.jsonl", tmp_path / "report.html"
    url = await serve(model(0.3, 0.05, seen))
    done = await measure(
        *("endpoint", f"{url}/v1?key={KEY}", "--model", "m", "-H", f"X-Key: {KEY}"),
        *("--requests", 4, "--concurrency", 2, "--export", export, "--html", page),
    )
    assert done.returncode == 0, done.stderr
    row = done.row
    assert (row["requests"], row["errors"]) == (4, 0)
    assert row["connect_p50"] <= row["ttft_p50"] - 295  # The role's empty delta is no token.
    assert row["e2e_p50"] >= 445 and row["itl_p99"] >= 25
    calls = [json.loads(line) for line in export.read_text().splitlines()]
    assert [(call["tokens"], call["chars"], len(call["itl"])) for call in calls] == [(6, 20, 3)] * 4
    assert row["ttft_p99"] == pytest.approx(max(call["ttft"] for call in calls))
    assert row["tokens_per_s_p99"] == pytest.approx(6000 / min(c["e2e"] for c in calls), abs=0.01)
    path, headers, body = seen[0]
    assert (path, headers["X-Key"], body["model"]) == ("/v1/chat/completions", KEY, "m")
    assert done.section["answer"][0].startswith("At 2 at once, the first token takes")
    assert KEY not in done.stdout + done.stderr + export.read_text() + page.read_text()


async def test_a_sweep_keeps_its_schedule_and_counts_errors(serve, measure, tmp_path):
    turns, good, export = itertools.count(), model(), tmp_path / "calls.jsonl"

    async def handler(request):
        return await good(request) if next(turns) % 4 else web.Response(status=429)

    done = await measure(
        *("endpoint", await serve(handler), "--model", "m", "--requests", 4, "--rate", "20,40"),
        *("--export", export, "--fail-if", "error_rate>10%", "--fail-if", "ttft_p50>60s"),
    )
    assert {name: row["errors"] for name, row in done.rows.items()} == {
        "endpoint, 20 a second": 1,
        "endpoint, 40 a second": 1,
    }
    starts = [json.loads(line)["start"] for line in export.read_text().splitlines()]
    assert starts == pytest.approx([0, 50, 100, 150, 0, 25, 50, 75], abs=5)
    assert done.returncode == 1
    assert "error_rate>10%" in done.stderr and "ttft_p50>60s" not in done.stderr


async def test_a_websocket_in_its_own_protocol(serve, measure, tmp_path):
    async def converse(socket):
        for word in (await socket.receive_json())["say"]:
            await socket.send_json({"type": "token", "delta": {"text": word}})
        await socket.send_json({"type": "end"})
        await socket.receive()

    url, body = (await serve(websocket(converse))).replace("http", "ws"), tmp_path / "ask.json"
    body.write_text(json.dumps({"say": ["a", "b", "c"]}), encoding="utf-8-sig")
    done = await measure(
        *("endpoint", url, "--body", body, "--requests", 2, "--export", tmp_path / "calls"),
        *("--text-path", "delta.text", "--end-when", "type=end"),
    )
    assert done.row["errors"] == 0
    assert json.loads((tmp_path / "calls").read_text().splitlines()[0])["tokens"] == 3

    done = await measure("endpoint", url, "--body", body, "--timeout", 1)
    assert done.returncode == 1 and "has type, delta; name the text with --text-path" in done.stderr
    done = await measure("endpoint", url, "--timeout", 1)
    assert done.returncode == 1 and "give --body" in done.stderr


async def test_a_stream_with_no_end_is_read_up_to_a_limit(serve, measure, tmp_path):
    url = await serve(streaming(*[b"data: tick\r\n\r\n"] * 50))
    await measure("endpoint", url, "--requests", 1, "--max-tokens", 7, "--export", tmp_path / "x")
    assert json.loads((tmp_path / "x").read_text())["tokens"] == 7


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        ({"text": "<p>", "content_type": "text/html"}, "its Content-Type is text/html"),
        ({"status": 400, "text": f"no model for {KEY}"}, "HTTP 400 (no model for ...)"),
        ({"status": 401, "text": KEY[:12]}, "HTTP 401 (give its credential with -H)"),
        ({"status": 307, "headers": {"Location": "/other"}}, "redirects are not followed"),
    ],
)
async def test_something_else_gets_one_request_and_a_clear_error(serve, measure, answer, message):
    paths = []

    async def handler(request):
        paths.append(request.path)
        return web.Response(**answer)

    done = await measure("endpoint", await serve(handler), "-H", f"Authorization: Bearer {KEY}")
    assert (done.returncode, done.stdout, paths) == (1, "", ["/"])
    assert message in done.stderr and KEY[:8] not in done.stderr


async def test_a_url_that_is_down(measure):
    done = await measure("endpoint", f"ws://127.0.0.1:{free_port()}")
    assert done.returncode == 1 and "cannot connect (Connection refused)" in done.stderr
