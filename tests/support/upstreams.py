"""Handlers for servers that stand behind a relay."""

from aiohttp import web

from tests.support.secrets import random_text

# In no vendor's format, so that only the vault can know it.
KEY = f"{random_text(12, seed=7)}/+{random_text(18, seed=8)}"
VAULT_ENTRY = {"upstream": "model", "agents": ["writer"], "env": "MODEL_KEY"}


async def start_stream(request, content_type="text/event-stream", **headers):
    response = web.StreamResponse(headers={"Content-Type": content_type, **headers})
    await response.prepare(request)
    return response


def streaming(*chunks, content_type="text/event-stream", **headers):
    async def handler(request):
        response = await start_stream(request, content_type, **headers)
        for chunk in chunks:
            await response.write(chunk)
        return response

    return handler


def recording(seen):
    """Appends each request and its body to `seen`."""

    async def handler(request):
        seen.append((request, await request.read()))
        return web.json_response({"ok": True})

    return handler


def websocket(converse, **options):
    async def handler(request):
        socket = web.WebSocketResponse(**options)
        await socket.prepare(request)
        await converse(socket)
        return socket

    return handler
