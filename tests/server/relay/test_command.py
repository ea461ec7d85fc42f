import asyncio
import json
import re
import sys
from itertools import pairwise

import pytest
from click.testing import CliRunner

from handoff_gateway.cli import main
from tests.support.model_streams import chat, sse
from tests.support.secrets import GITHUB_MARKER, github_token, leaks
from tests.support.upstreams import start_stream, streaming

TOKEN = github_token()


async def test_the_command_relays_cuts_over_and_serves_the_entry(net, tmp_path):
    lines = [{"piece": piece} for piece in f"use {TOKEN} now"] + [{"done": True}]
    body = "".join(f"{json.dumps(line)}\n" for line in lines).encode()
    upstream = await net.upstream(streaming(body, content_type="application/x-ndjson"))
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "handoff_gateway", "relay", upstream, "--port", "0"),
        *("--on-risk", "cutover", "--data", tmp_path, "--text-path", "piece", "--end-when", "done"),
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.PIPE,
    )
    try:
        relay = (await process.stdout.readline()).decode().split()[1]
        async with net.http.get(relay) as response:
            text = "".join([json.loads(line).get("piece", "") async for line in response.content])
        pointer = re.fullmatch(r"use \S+ \[continued at (\S+)\]", text)[1]
        async with net.http.get(f"{relay}/_handoff/board/{pointer}") as response:
            assert (await response.json())["value"]["text"] == f"use {GITHUB_MARKER} now"
        assert re.fullmatch(r"output/relay/relay-[0-9a-f]{32}", pointer)
        for guess in (pointer[:-1], "output/relay/relay-", "output/relay/relay-*"):
            async with net.http.get(f"{relay}/_handoff/board/{guess}") as response:
                assert response.status in (400, 404)
        async with net.http.get(relay, headers={"Host": "rebound.example"}) as response:
            assert response.status == 403
    finally:
        process.terminate()
        _, log = await process.communicate()
    assert process.returncode == 0
    assert re.search(rb"responses: in all, scanned \d+ characters and hid 1 github-token\n", log)
    stored = b"".join(path.read_bytes() for path in tmp_path.iterdir())
    assert not leaks(TOKEN[4:], (log + stored).decode("latin-1"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["localhost:80"], "must be http://"),
        ([f"http://me:{TOKEN}@localhost"], "use the vault"),
        (["http://localhost", "--key-path", "id"], "text_path"),
        (["http://localhost", "--text-path", "a..b"], "not a path"),
        ([], "give the URL"),
    ],
    ids=["scheme", "password", "key alone", "path", "nothing"],
)
def test_bad_arguments_are_named(arguments, message, tmp_path):
    result = CliRunner().invoke(main, ["relay", *arguments, "--data", tmp_path])
    assert result.exit_code != 0
    assert message in result.output
    assert not leaks(TOKEN, result.output)


async def test_paced_events_of_every_size_cross_one_reused_tls_connection(
    net, certificate, tmp_path
):
    cert, context = certificate
    body = sse(chat(["a ", "word " * 2000, *["b "] * 80, "c "]))
    cuts = [0, body.index(b"\n\n") + 2, 400, 5000, 9096, len(body) - 5000, len(body) - 9, None]
    peers = set()

    async def handler(request):
        peers.add(request.transport.get_extra_info("peername"))
        response = await start_stream(request)
        for start, end in pairwise(cuts):
            await response.write(body[start:end])
            await asyncio.sleep(0.005)
        return response

    upstream = await net.upstream(handler, ssl_context=context)
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "handoff_gateway", "relay", upstream, "--port", "0"),
        *("--ca-file", cert, "--data", tmp_path),
        stdout=asyncio.subprocess.PIPE,
    )
    try:
        relay = (await process.stdout.readline()).decode().split()[1]
        for _ in range(3):
            async with net.http.get(relay) as response:
                assert await response.read() == body
    finally:
        process.terminate()
        await process.communicate()
    assert len(peers) == 1
