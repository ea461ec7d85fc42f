"""`/v1/admin/agents`: the operator issues, lists, rotates and revokes agents' tokens."""

import msgspec
from aiohttp import web

from handoff_gateway.protocol.codec import convert
from handoff_gateway.server.auth.access import authenticate_operator
from handoff_gateway.server.auth.accounts import Accounts
from handoff_gateway.server.responses import json_response, read_json
from handoff_gateway.server.state import GATEWAY

routes = web.RouteTableDef()


class _NewAgent(msgspec.Struct, frozen=True):
    name: str


async def _accounts(request: web.Request) -> Accounts:
    await authenticate_operator(request)
    gateway = request.app[GATEWAY]
    return Accounts(gateway.tokens, gateway.redactor)


@routes.get("/v1/admin/agents")
async def list_agents(request: web.Request) -> web.Response:
    accounts = await _accounts(request)
    return json_response(await accounts.page(request.query.get("after")))


@routes.post("/v1/admin/agents")
async def add(request: web.Request) -> web.Response:
    accounts = await _accounts(request)
    agent = convert(await read_json(request), _NewAgent)
    return json_response(await accounts.add(agent.name), 201)


@routes.post("/v1/admin/agents/{name}/rotate")
async def rotate(request: web.Request) -> web.Response:
    accounts = await _accounts(request)
    return json_response(await accounts.rotate(request.match_info["name"]))


@routes.delete("/v1/admin/agents/{name}")
async def revoke(request: web.Request) -> web.Response:
    accounts = await _accounts(request)
    await accounts.revoke(request.match_info["name"])
    return web.Response(status=204)
