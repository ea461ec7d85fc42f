"""The page and its files. They hold no data, so they need no token."""

import hashlib
from collections.abc import Iterator
from functools import cache
from importlib.resources import files
from importlib.resources.abc import Traversable
from typing import NamedTuple

from aiohttp import web

from handoff_gateway.server.api.routes import Routes
from handoff_gateway.server.auth.access import (
    Caller,
    anyone,
)

routes = Routes("operator")

# Python's own table comes from the system, where `.js` is sometimes plain text.
_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}

# Trusted Types with no policy make `innerHTML` and its kin throw, so text cannot become markup.
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'"
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "Cache-Control": "no-cache",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


class _Asset(NamedTuple):
    body: bytes
    content_type: str
    etag: str


@routes.add("GET /console", who=anyone)
async def page(request: web.Request, caller: Caller) -> web.Response:
    return _serve(request, "index.html")


@routes.add("GET /console/", "The operator's console", str, who=anyone, gives="text/html")
async def console(request: web.Request, caller: Caller) -> web.Response:
    # Every address is relative, so that the console also works below a proxy's prefix.
    raise web.HTTPPermanentRedirect("../console")


@routes.add("GET /console/static/{name:.+}", who=anyone)
async def static(request: web.Request, caller: Caller) -> web.Response:
    return _serve(request, request.match_info["name"])


def _serve(request: web.Request, name: str) -> web.Response:
    if (asset := _assets().get(name)) is None:
        raise web.HTTPNotFound
    headers = {**_HEADERS, "ETag": asset.etag}
    if request.headers.get("If-None-Match") == asset.etag:
        return web.Response(status=304, headers=headers)
    return web.Response(
        body=asset.body, content_type=asset.content_type, charset="utf-8", headers=headers
    )


@cache
def _assets() -> dict[str, _Asset]:
    return dict(_read(files("handoff_gateway.server.console") / "static", ""))


def _read(folder: Traversable, prefix: str) -> Iterator[tuple[str, _Asset]]:
    for entry in folder.iterdir():
        if entry.is_dir():
            yield from _read(entry, f"{prefix}{entry.name}/")
        elif content_type := _TYPES.get(entry.name.rpartition(".")[2]):
            body = entry.read_bytes()
            etag = f'"{hashlib.sha256(body).hexdigest()[:16]}"'
            yield prefix + entry.name, _Asset(body, content_type, etag)
