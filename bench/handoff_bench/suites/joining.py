"""What the relay costs on JSON that no dialect describes."""

import asyncio
import operator
import time
from contextlib import ExitStack
from functools import partial
from statistics import median

import aiohttp
import orjson
from aiohttp import web

from handoff_bench import servers
from handoff_bench.harness import Harness, Route
from handoff_bench.load import pairs
from handoff_bench.load.wire import Endpoint
from handoff_bench.results import Column, Section, ratios
from handoff_bench.suites import paced
from handoff_bench.suites.paced import ADDED, CPU, cpu, describe_load
from handoff_filters import Redactor
from handoff_filters.messages import Guard, Policy, SocketFilter

_BARE = "bare aiohttp proxy"
_ANSWERS = ("It is at http://localhost:8080", "Done.", "Your token is valid", "3 files changed")


def joining(harness: Harness) -> Section:
    harness.require_own_servers()
    model, route = harness.generator_url, partial(Route, pairs.undescribed)
    with ExitStack() as stack:
        bare = stack.enter_context(servers.bare(harness.processes, "proxy", model))
        relay = stack.enter_context(servers.relay(harness.processes, model))
        routes = {
            "direct": route(Endpoint(model), "the generator is both the server and the client"),
            _BARE: route(bare, "on uvloop; copies the response's bytes, and parses none"),
            "relay": route(relay, "`handoff-gateway relay`, joining by position"),
        }
        results = harness.pace_all(routes)
    count = harness.settings.scaled(2000, 8)
    added_us = asyncio.run(_added_to_exchanges(harness, count, len(results["relay"])))
    waiting = [_percent_waiting(harness)]

    section = Section(
        method="A token an SSE event, in a shape that no dialect has, with a counter beside it. "
        f"{describe_load(harness)} A message waits if it does not leave when it arrives; that is "
        f"counted over the clean corpus. {count:,} JSON requests on a WebSocket are each answered "
        "before the next, directly and through the relay in turn.",
        columns={
            **ADDED,
            **CPU,
            "waiting": Column("clean messages that wait", "%"),
            "added_exchange": Column("added to an exchange p50", "µs"),
        },
        contenders={name: each.setup for name, each in routes.items()},
    )
    paced.add_runs(section, results)
    section.add_row("relay", waiting=waiting, added_exchange=added_us)
    costs = ratios(cpu(results["relay"]), cpu(results[_BARE]))
    section.add_target(f"unknown shape's CPU per event / {_BARE}", costs, "at most", 1.6)
    section.add_target("clean messages that wait", waiting, "at most", 0.5, "%")
    section.add_target("added to a request and its answer, p50", added_us, "below", 1000, "µs")
    return section


def _percent_waiting(harness: Harness) -> float:
    policy, waited, total = Policy(Redactor(), join_ms=60_000), 0, 0
    for reply in harness.corpus.clean[: harness.settings.scaled(len(harness.corpus.clean), 1)]:
        frames = SocketFilter(Guard(policy))
        for number, token in enumerate(reply):
            frames.feed(pairs.undescribed_message(number, token))
            waited += bool(frames.waiting)
        total += len(reply)
    return 100 * waited / total


async def _answer(request: web.Request) -> web.WebSocketResponse:
    socket = web.WebSocketResponse()
    await socket.prepare(request)
    async for message in socket:
        number = orjson.loads(message.data)["id"]
        text = _ANSWERS[number % len(_ANSWERS)]
        await socket.send_json({"type": "answer", "id": number, "text": text})
    return socket


async def _added_to_exchanges(harness: Harness, count: int, repeats: int) -> list[float]:
    app = web.Application()
    app.router.add_get("/", _answer)
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        url = f"http://127.0.0.1:{runner.addresses[0][1]}"
        with servers.relay(harness.processes, url) as relay:
            medians = [await _exchange_us(each, count) for each in (relay.url, url) * repeats]
    finally:
        await runner.cleanup()
    return list(map(operator.sub, medians[::2], medians[1::2]))


async def _exchange_us(url: str, count: int) -> float:
    times = []
    async with aiohttp.ClientSession() as session, session.ws_connect(url) as socket:
        for number in range(count):
            began = time.perf_counter()
            await socket.send_json({"type": "ask", "id": number, "text": f"And step {number}?"})
            await socket.receive()
            times.append(time.perf_counter() - began)
    return median(times) * 1e6
