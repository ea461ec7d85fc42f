"""`/v1/board` and `/v1/watch`: the blackboard over HTTP. An entry's version is its ETag."""

import re
from typing import Any

from aiohttp import web

from handoff_gateway.protocol import events, requests
from handoff_gateway.protocol.errors import Code, GatewayError
from handoff_gateway.server.api.queries import read_query
from handoff_gateway.server.api.routes import GATEWAY, SSE, Routes
from handoff_gateway.server.auth.access import (
    Caller,
)
from handoff_gateway.server.auth.connections import event_stream
from handoff_gateway.server.transport.bodies import read_json
from handoff_gateway.server.transport.responses import json_response

routes = Routes("board")

_CONDITIONS = ("If-Match", "If-None-Match")
_STRINGS = {"type": "array", "items": {"type": "string"}}


@routes.add("GET /v1/board", "List keys", events.Page, query=requests.ListKeys)
async def list_keys(request: web.Request, caller: Caller) -> web.Response:
    query = read_query(request, requests.ListKeys)
    return json_response(await request.app[GATEWAY].board.list_keys(caller.agent, query))


@routes.add(
    "GET /v1/board/{key:.*}",
    "Read an entry, or with `history` list its versions",
    events.Entry | events.Versions,
    query=requests.Get,
    without=["field"],
    extra_query={"field": {**_STRINGS, "maxItems": 64}, "history": {"type": "string"}},
)
async def get_entry(request: web.Request, caller: Caller) -> web.Response:
    board = request.app[GATEWAY].board
    if "history" in request.query:
        return json_response(
            await board.history(caller.agent, read_query(request, requests.History))
        )
    fields = request.query.getall("field", [])
    field = fields if len(fields) > 1 else next(iter(fields), None)
    entry = await board.get(caller.agent, read_query(request, requests.Get, field=field))
    return json_response(entry, ETag=f'"{entry.version}"')


@routes.add(
    "PUT /v1/board/{key:.*}",
    "Write a new version",
    events.Written,
    query=requests.Put,
    body=Any,
    without=["value", "if_version"],
    headers=_CONDITIONS,
)
async def put_entry(request: web.Request, caller: Caller) -> web.Response:
    write = read_query(
        request, requests.Put, value=await read_json(request), **_precondition(request)
    )
    written = await request.app[GATEWAY].board.put(caller.agent, write)
    return json_response(written, ETag=f'"{written.version}"')


@routes.add("DELETE /v1/board/{key:.*}", "Delete an entry", events.Deleted, headers=_CONDITIONS)
async def delete_entry(request: web.Request, caller: Caller) -> web.Response:
    removal = read_query(request, requests.Delete, **_precondition(request))
    return json_response(await request.app[GATEWAY].board.delete(caller.agent, removal))


@routes.add(
    "GET /v1/watch",
    "Learn which keys change",
    events.Changed | events.Error,
    gives=SSE,
    extra_query={"prefix": {**_STRINGS, "maxItems": 256}},
)
async def watch(request: web.Request, caller: Caller) -> web.StreamResponse:
    async with event_stream(request, caller) as stream:
        watcher = request.app[GATEWAY].watch_board(caller.agent, stream)
        try:
            for prefix in request.query.getall("prefix", [""]):
                watcher.add(prefix)
            await stream.run()
        finally:
            watcher.close()
    return stream.response


def _precondition(request: web.Request) -> dict[str, int]:
    match, none_match = request.headers.get("If-Match"), request.headers.get("If-None-Match")
    if match is None and none_match in (None, "*"):
        return {"if_version": 0} if none_match else {}
    if none_match is None and (found := re.fullmatch(r'"?([0-9]{1,15})"?', match or "")):
        return {"if_version": int(found[1])}
    raise GatewayError(Code.BAD_REQUEST, 'send either `If-Match: "VERSION"` or `If-None-Match: *`')
