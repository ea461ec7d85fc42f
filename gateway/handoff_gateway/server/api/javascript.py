"""The JavaScript client's files. They say nothing of this gateway, so they need no token."""

from functools import cache
from importlib.resources import files

from aiohttp import web

from handoff_gateway.server.api.routes import TEXT, Routes
from handoff_gateway.server.auth.access import Caller, anyone

routes = Routes("service")

_SCRIPT = "text/javascript"
_HEADERS = {
    "Access-Control-Allow-Origin": "*",  # A page can import a module only with CORS.
    "Cache-Control": "no-cache",
    "X-Content-Type-Options": "nosniff",
}


@routes.add("GET /v1/client.js", "The client for browsers and Node", str, who=anyone, gives=_SCRIPT)
async def client_module(request: web.Request, caller: Caller) -> web.Response:
    return web.Response(text=_read("client.js"), content_type=_SCRIPT, headers=_HEADERS)


@routes.add("GET /v1/client.d.ts", "That client's TypeScript types", str, who=anyone, gives=TEXT)
async def client_types(request: web.Request, caller: Caller) -> web.Response:
    return web.Response(text=_read("client.d.ts"), content_type=TEXT, headers=_HEADERS)


@cache
def _read(name: str) -> str:
    return (files("handoff_gateway") / "js" / name).read_text(encoding="utf-8")
