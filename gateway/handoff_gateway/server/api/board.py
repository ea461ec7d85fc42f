"""`/v1/board` and `/v1/watch`: the blackboard over HTTP. An entry's version is its ETag."""

import re

from aiohttp import web

from handoff_gateway.core.board.watcher import Watcher
from handoff_gateway.protocol import requests
from handoff_gateway.protocol.errors import Code, GatewayError
from handoff_gateway.server.api.queries import read_query
from handoff_gateway.server.auth.access import authenticate
from handoff_gateway.server.connections import event_stream
from handoff_gateway.server.responses import json_response, read_json
from handoff_gateway.server.state import GATEWAY

routes = web.RouteTableDef()


@routes.get("/v1/board")
async def list_keys(request: web.Request) -> web.Response:
    caller = await authenticate(request)
    query = read_query(request, requests.ListKeys)
    return json_response(await request.app[GATEWAY].board.list_keys(caller.agent, query))


@routes.get("/v1/board/{key:.*}")
async def get(request: web.Request) -> web.Response:
    board, caller = request.app[GATEWAY].board, await authenticate(request)
    if "history" in request.query:
        return json_response(
            await board.history(caller.agent, read_query(request, requests.History))
        )
    fields = request.query.getall("field", [])
    field = fields if len(fields) > 1 else next(iter(fields), None)
    entry = await board.get(caller.agent, read_query(request, requests.Get, field=field))
    return json_response(entry, ETag=f'"{entry.version}"')


@routes.put("/v1/board/{key:.*}")
async def put(request: web.Request) -> web.Response:
    caller = await authenticate(request)
    write = read_query(
        request, requests.Put, value=await read_json(request), **_precondition(request)
    )
    written = await request.app[GATEWAY].board.put(caller.agent, write)
    return json_response(written, ETag=f'"{written.version}"')


@routes.delete("/v1/board/{key:.*}")
async def delete(request: web.Request) -> web.Response:
    caller = await authenticate(request)
    removal = read_query(request, requests.Delete, **_precondition(request))
    return json_response(await request.app[GATEWAY].board.delete(caller.agent, removal))


@routes.get("/v1/watch", allow_head=False)
async def watch(request: web.Request) -> web.StreamResponse:
    caller = await authenticate(request)
    async with event_stream(request, caller) as stream:
        watcher = Watcher(request.app[GATEWAY], caller.agent, stream)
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
