"""A stand-in for a model's API, which streams sample text in OpenAI's format."""

import json
import random
from contextlib import AbstractAsyncContextManager, suppress

from aiohttp import web

from handoff_gateway.cli.commands.demo import samples
from handoff_gateway.server.process.run import listening

_TOKEN_S = 0.02
_BUSY_SHARE = 0.05


def serving() -> AbstractAsyncContextManager[str]:
    """Gives its address on loopback."""
    app = web.Application()
    app.router.add_post("/chat/completions", _complete)
    return listening(app, "127.0.0.1", 0)


async def _complete(request: web.Request) -> web.StreamResponse:
    if random.random() < _BUSY_SHARE:
        return web.json_response({"error": {"message": "The model is busy."}}, status=429)
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    with suppress(ConnectionError):
        await response.prepare(request)
        async for token in samples.typed(random.choice(samples.CLEAN)[1], _TOKEN_S):
            choice = {"index": 0, "delta": {"content": token}}
            event = {"object": "chat.completion.chunk", "choices": [choice]}
            await response.write(f"data: {json.dumps(event)}\n\n".encode())
        await response.write(b"data: [DONE]\n\n")
    return response
