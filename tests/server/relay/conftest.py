import contextlib
import json
import re
import ssl
import subprocess
import tempfile

import aiohttp
import pytest
from aiohttp import web

from handoff_gateway.config import parse_config
from handoff_gateway.config.source import RelaySource
from handoff_gateway.server.process.run import running
from handoff_gateway.server.relay.upstreams import UPSTREAMS
from tests.support import needs
from tests.support.upstreams import KEY, VAULT_ENTRY


class Network:
    """Starts upstreams and relays on loopback, and stops them after the test."""

    def __init__(self, stack, http):
        self.stack = stack
        self.http = http

    async def serve(self, app, ssl_context=None):
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
        await runner.setup()
        self.stack.push_async_callback(runner.cleanup)
        await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=ssl_context).start()
        return f"{'https' if ssl_context else 'http'}://127.0.0.1:{runner.addresses[0][1]}"

    async def upstream(self, handler, **options):
        app = web.Application(client_max_size=2**24)
        app.router.add_route("*", "/{path:.*}", handler)
        return await self.serve(app, **options)

    async def relay_to(self, url, **settings):
        data = self.stack.enter_context(tempfile.TemporaryDirectory())
        source = RelaySource(server={"port": 0, "data": data}, upstream={"url": url, **settings})
        self.started = await self.stack.enter_async_context(running(source.load()))
        self.upstream_client = self.started.app[UPSTREAMS].clients["relay"]
        return self.started.url

    async def relay(self, handler, **settings):
        self.upstream_url = await self.upstream(handler)
        return await self.relay_to(self.upstream_url, **settings)


@pytest.fixture
async def net():
    async with contextlib.AsyncExitStack() as stack:
        yield Network(stack, await stack.enter_async_context(aiohttp.ClientSession()))


@pytest.fixture(scope="session")
def certificate(tmp_path_factory):
    """The file of a certificate for 127.0.0.1, and a server's context that uses it."""
    folder = tmp_path_factory.mktemp("tls")
    cert, key = folder / "cert.pem", folder / "key.pem"
    command = [needs.program("openssl"), "req", "-x509", "-nodes", "-newkey", "rsa:2048"]
    command += ["-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run([*command, "-out", cert, "-keyout", key], check=True, capture_output=True)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(cert, key)
    return cert, context


class Site:
    """A real gateway with one upstream, `model`, and one agent, `writer`."""

    key = KEY

    def __init__(self, net, data):
        self.net, self.data = net, data

    async def start(self, handler, vault=VAULT_ENTRY, **settings):
        config = {
            "server": {"port": 0, "data": str(self.data)},
            "upstreams": {"model": {"url": f"{await self.net.upstream(handler)}/v1", **settings}},
            "vault": {"main": vault} if vault else {},
        }
        started = await self.net.stack.enter_async_context(running(parse_config(config)))
        self.gateway, self.root = started.gateway, started.url
        self.url = f"{started.url}/v1/upstreams/model"
        self.token = await self.gateway.tokens.add("writer")
        self.auth = {"Authorization": f"Bearer {self.token}"}

    async def get(self, url=None, **options):
        options.setdefault("headers", self.auth)
        async with self.net.http.get(url or self.url, **options) as response:
            return response, await response.read()

    async def entry(self, text):
        (pointer,) = set(re.findall(r"\[continued at (\S+?)\]", text))
        return json.loads((await self.get(f"{self.root}/v1/board/{pointer}"))[1])["value"]


@pytest.fixture
def site(net, tmp_path, monkeypatch):
    monkeypatch.setenv("MODEL_KEY", KEY)
    return Site(net, tmp_path / "data")
