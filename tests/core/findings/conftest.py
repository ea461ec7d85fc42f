import asyncio
import json

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from tests.support.secrets import random_text


@pytest.fixture(autouse=True)
def one_installation(monkeypatch):
    monkeypatch.setenv("HANDOFF_SECRET", f"hgs_{random_text(43, seed=77)}")


@pytest.fixture
async def serve():
    """Start a server on loopback with one handler, and give its URL."""
    servers = []

    async def start(handler):
        app = web.Application()
        app.router.add_route("*", "/{path:.*}", handler)
        servers.append(server := TestServer(app))
        await server.start_server(shutdown_timeout=0.1)
        return str(server.make_url("")).rstrip("/")

    yield start
    for server in servers:
        await server.close()


class Webhook:
    """Keeps what it is sent, and answers with each of `statuses` before it starts to accept."""

    def __init__(self):
        self.requests, self.statuses, self._new = [], [], asyncio.Queue()

    async def handle(self, request):
        self.requests.append((request.headers, body := await request.read()))
        self._new.put_nowait(json.loads(body))
        return web.Response(status=self.statuses.pop(0) if self.statuses else 204)

    async def next(self):
        return await asyncio.wait_for(self._new.get(), 20)


@pytest.fixture
async def webhook(serve):
    hook = Webhook()
    hook.url = f"{await serve(hook.handle)}/hooks/private-path"
    return hook
