"""A model's client and the model, with the gateway's relay between them.

A relayed call does not resume. It may break anywhere, but must not look whole unless it is.
"""

import asyncio
import json
from contextlib import asynccontextmanager, suppress

from aiohttp import web

from tests.chaos.history import StreamId
from tests.chaos.http_caller import BROKEN, events_of
from tests.chaos.texts import ALL_COPIES, paced


@asynccontextmanager
async def model(workload):
    """Serves OpenAI's chat completions, and gives its URL."""

    async def complete(request):
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})

        async def send(delta, finish_reason=None):
            choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
            event = {"id": "c", "object": "chat.completion.chunk", "choices": [choice]}
            await response.write(f"data: {json.dumps(event)}\n\n".encode())

        with suppress(ConnectionError):
            body = await request.json()
            reading = workload.history.reading(StreamId(body["model"], False), "the model")
            reading.add(body["messages"][0]["content"])
            reading.finished = True
            await response.prepare(request)
            async for chunk in paced(workload.script_for(StreamId(body["model"], True))):
                await send({"content": chunk.text})
            await send({}, "stop")
            await response.write(b"data: [DONE]\n\n")
        return response

    app = web.Application()
    app.router.add_post("/chat/completions", complete)
    await (runner := web.AppRunner(app, shutdown_timeout=1)).setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()


async def keep_calling(workload, http):
    for name in workload.ids("relay"):
        prompt = workload.script_for(StreamId(name, False), copies=ALL_COPIES).raw
        body = {"model": name, "stream": True, "messages": [{"role": "user", "content": prompt}]}
        with suppress(*BROKEN):
            async with http.post("/v1/upstreams/model/chat/completions", json=body) as response:
                if response.ok:
                    reading = workload.history.reading(StreamId(name, True), "the model's client")
                    await _read(response, reading)
        await asyncio.sleep(0.2)


async def _read(response, reading):
    async for _, data in events_of(response):
        if data != "[DONE]":
            if "error" in (event := json.loads(data)):
                return
            reading.add(event["choices"][0]["delta"].get("content") or "")
    reading.finished = True  # The body ended in good order, with no error.
