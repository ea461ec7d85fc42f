"""The application behind `handoff-gateway relay`: one upstream, at the root, with no accounts."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

from aiohttp import WSCloseCode, web
from aiohttp.typedefs import Handler

from handoff_filters import Redactor
from handoff_gateway.config import Config
from handoff_gateway.config.relays import Upstream
from handoff_gateway.core.failures import as_gateway_error
from handoff_gateway.core.gateway import Gateway
from handoff_gateway.protocol import requests
from handoff_gateway.protocol.errors import Code, GatewayError
from handoff_gateway.server.auth.access import is_loopback
from handoff_gateway.server.filtering import entries
from handoff_gateway.server.filtering.call import Call, Closing
from handoff_gateway.server.relay import failures
from handoff_gateway.server.relay.client import UpstreamClient
from handoff_gateway.server.relay.http import forward_http
from handoff_gateway.server.relay.websocket import forward_websocket
from handoff_gateway.server.transport.listener import listening
from handoff_gateway.server.transport.responses import json_response
from handoff_gateway.store import open_store

BOARD_PATH = "/_handoff/board"
_OWNER = "relay"


@asynccontextmanager
async def relaying(
    upstream: Upstream, redactor: Redactor, host: str, port: int, data_dir: Path
) -> AsyncIterator[str]:
    """Serve until the block ends, and give the URL. Only a cutover needs the data directory."""
    relay, gateway = UpstreamClient(_OWNER, upstream, redactor), None
    async with AsyncExitStack() as stack:
        if upstream.on_risk == "cutover":
            gateway = Gateway(Config(), await open_store(None, data_dir), redactor)
            stack.push_async_callback(gateway.close)
            await gateway.start()
        app = relay_app(relay, gateway)
        if is_loopback(host):
            app.middlewares.append(_loopback_only)
        yield await stack.enter_async_context(listening(app, host, port))


def relay_app(relay: UpstreamClient, gateway: Gateway | None = None) -> web.Application:
    cutovers = entries.on_board(gateway, _OWNER) if gateway else None
    calls: set[Call] = set()

    async def connected(_: web.Application) -> AsyncIterator[None]:
        async with relay:
            yield

    async def forward(request: web.Request) -> web.StreamResponse:
        calls.add(call := Call.of(request, cutovers=cutovers))
        try:
            return await (forward_websocket if call.is_websocket else forward_http)(relay, call)
        finally:
            calls.remove(call)

    async def dismiss(_: web.Application) -> None:
        for call in calls:
            call.dismiss(Closing(WSCloseCode.SERVICE_RESTART, b"the relay is shutting down"))

    async def read_entry(request: web.Request) -> web.Response:
        assert gateway
        wanted = requests.Get(key=request.match_info["key"], field=request.query.get("field"))
        try:
            return json_response(await gateway.board.get(_OWNER, wanted))
        except Exception as error:
            return failures.refusal(as_gateway_error(error))

    app = web.Application()
    app.cleanup_ctx.append(connected)
    app.on_shutdown.append(dismiss)
    if gateway:
        app.router.add_get(f"{BOARD_PATH}/{{key:output/{_OWNER}/relay-.*}}", read_entry)
    app.router.add_route("*", r"/{path:[\s\S]*}", forward)
    return app


@web.middleware
async def _loopback_only(request: web.Request, handler: Handler) -> web.StreamResponse:
    """The relay replaces `Host`, so it takes over the upstream's defence against DNS rebinding."""
    host = request.headers.get("Host", "localhost").lower()
    name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
    if not is_loopback(name):
        message = "a relay on loopback answers only to a loopback `Host`; see --host"
        return failures.refusal(GatewayError(Code.FORBIDDEN, message))
    return await handler(request)
