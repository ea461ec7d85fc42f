"""What one agent pays while another sends far more than the gateway can scan in time."""

import asyncio
import io
import json
import random
import socket
import statistics
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack
from typing import NamedTuple

import aiohttp
from aiohttp import web

from handoff_bench.errors import BenchError
from handoff_bench.harness import Harness
from handoff_bench.load.wire import Endpoint
from handoff_bench.processes import resident_bytes
from handoff_bench.results import Column, Section, ratios
from handoff_gateway import Task, connect

_MB = 1_000_000
_BUFFERED_BYTES = 64 << 20
_LOG_SIZES = [7_500_000] * 8  # Blackboard writes and relayed requests, by turns.
_HANDOFF_CHARS, _CALL_CHARS = 300_000, 5_000
_HANDOFFS, _CALLS = 5, 40
_PAUSE_S = 0.01

_CONFIG = """
[server]
open = true
[limits]
buffered_bytes = {buffered_bytes}
[upstreams.model]
url = "http://127.0.0.1:{port}"
agents = ["*"]
"""


class _Times(NamedTuple):
    handoff_ms: float
    call_ms: float
    slowest_call_ms: float


class _Round(NamedTuple):
    quiet: _Times
    busy: _Times
    growth: int
    refused: int
    outlasted: bool  # Whether the logs were still being scanned when the timing ended.


def large_values(harness: Harness) -> Section:
    settings = harness.settings
    logs = [_logs(settings.scaled(size, 1000)) for size in _LOG_SIZES]
    texts = harness.corpus.text(settings.scaled(_HANDOFF_CHARS)), harness.corpus.text(_CALL_CHARS)

    linger_s = 10 * settings.seconds

    def run(_: int) -> _Round:
        with socket.create_server(("127.0.0.1", 0)) as upstream:
            config = _CONFIG.format(buffered_bytes=_BUFFERED_BYTES, port=upstream.getsockname()[1])
            with harness.own_gateway(config=config) as gateway:
                return asyncio.run(_round(gateway.agent, upstream, logs, *texts, linger_s))

    rounds = harness.interleave({"beside the logs": run})["beside the logs"]
    section = Section(
        method=f"One agent sends {sum(map(len, logs)) / _MB:.3g} MB of logs at once, with a new "
        f"secret on each line, as {len(logs)} blackboard writes and relayed requests, and "
        f"hangs up {linger_s:g} s after the timing. "
        f"Another makes {_HANDOFFS} handoffs of {len(texts[0]):,} characters and "
        f"{_CALLS} relayed calls of {len(texts[1]):,}. "
        f"`buffered_bytes` is {_BUFFERED_BYTES >> 20} MiB.",
        columns={
            "handoff": Column("handoff, median", "ms"),
            "call": Column("relayed call, median", "ms"),
            "slowest_call": Column("slowest call", "ms"),
            "growth": Column("peak growth of memory", "MB"),
            "refused": Column("logs refused"),
        },
    )
    quiet, busy = [each.quiet for each in rounds], [each.busy for each in rounds]
    for name, times in (("quiet", quiet), ("beside the logs", busy)):
        handoff, call, slowest = zip(*times, strict=True)
        section.add_row(name, handoff=handoff, call=call, slowest_call=slowest)
    section.add_row(
        "beside the logs",
        growth=[each.growth / _MB for each in rounds],
        refused=[each.refused for each in rounds],
    )
    for column, label in enumerate(("handoff", "relayed call")):
        slowdown = ratios((each[column] for each in busy), (each[column] for each in quiet))
        section.add_target(f"{label} beside the logs / quiet", slowdown, "at most", 10)
    growth = [each.growth / _BUFFERED_BYTES for each in rounds]
    section.add_target("growth of memory / buffered_bytes", growth, "at most", 2)
    if not all(each.outlasted for each in rounds):
        section.warnings.append("The logs were done before the timing was; raise --scale.")
    return section


def _logs(size: int) -> bytes:
    token = random.Random(size).randbytes
    line = "GET https://h/v1/items?page={0}&token={1} key: item-{0}\n".format
    text = "".join(line(number, token(12).hex()) for number in range(size // 75))
    return json.dumps(text[: size * 73 // 75]).encode()


async def _round(
    gateway: Endpoint,
    upstream: socket.socket,
    logs: Sequence[bytes],
    data: str,
    prompt: str,
    linger_s: float,
) -> _Round:
    async with AsyncExitStack() as stack:
        await _serve_upstream(stack, upstream)
        http = await stack.enter_async_context(
            aiohttp.ClientSession(gateway.url, timeout=aiohttp.ClientTimeout())
        )
        agent = await stack.enter_async_context(connect(gateway.url, name="modest"))
        stack.callback(asyncio.create_task(agent.serve(_measure)).cancel)

        async def send(method: str, path: str, sender: str, body: bytes) -> int:
            headers = {"Content-Type": "application/json"}
            url = f"{path}?agent={sender}"
            async with http.request(
                method, url, data=io.BytesIO(body), headers=headers
            ) as response:
                await response.read()
                return response.status

        async def call() -> None:
            body = json.dumps({"messages": [{"role": "user", "content": prompt}]}).encode()
            if (status := await send("POST", "/v1/upstreams/model", "modest", body)) != 200:
                raise BenchError(f"the gateway answered a small relayed call with {status}")

        async def time_both() -> _Times:
            calls = await _time(call, _CALLS)
            handoffs = await _time(lambda: agent.run_subtask("modest", "Go", data=data), _HANDOFFS)
            return _Times(statistics.median(handoffs), statistics.median(calls), max(calls))

        await time_both()  # Pays for what is set up on first use.
        quiet = await time_both()
        peak = before = resident_bytes(gateway.pids[0])

        async def watch_memory() -> None:
            nonlocal peak
            while True:
                peak = max(peak, resident_bytes(gateway.pids[0]))
                await asyncio.sleep(_PAUSE_S)

        ways = [("PUT", "/v1/board/output/greedy/logs"), ("POST", "/v1/upstreams/model")]
        sends = [send(*ways[n % 2], "greedy", body) for n, body in enumerate(logs)]
        *uploads, watching = map(asyncio.create_task, (*sends, watch_memory()))
        for task in (*uploads, watching):
            stack.callback(task.cancel)
        busy = await time_both()
        outlasted = not all(each.done() for each in uploads)
        await asyncio.wait(uploads, timeout=linger_s)
        refused = sum(each.done() and each.result() != 200 for each in uploads)
        return _Round(quiet, busy, peak - before, refused, outlasted)


async def _serve_upstream(stack: AsyncExitStack, listener: socket.socket) -> None:
    async def answer(request: web.BaseRequest) -> web.Response:
        await request.release()
        return web.json_response({"text": "Done."})

    runner = web.ServerRunner(web.Server(answer, access_log=None))
    await runner.setup()
    stack.push_async_callback(runner.cleanup)
    await web.SockSite(runner, listener).start()


async def _measure(task: Task) -> int:
    return len(task.data)


async def _time(work: Callable[[], Awaitable[object]], count: int) -> list[float]:
    times = []
    for _ in range(count):
        await asyncio.sleep(_PAUSE_S)
        started = time.perf_counter()
        await work()
        times.append((time.perf_counter() - started) * 1000)
    return times
