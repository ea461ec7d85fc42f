"""`/v1/agents`, `/v1/profile` and `/v1/audit`: who there is, and what they did."""

import msgspec
from aiohttp import web

from handoff_gateway.protocol import events, requests
from handoff_gateway.protocol.codec import convert
from handoff_gateway.protocol.envelope import Profile
from handoff_gateway.server.api.queries import AuditQuery, read_query
from handoff_gateway.server.auth.access import authenticate, authenticate_operator
from handoff_gateway.server.responses import json_response, read_json
from handoff_gateway.server.state import GATEWAY

routes = web.RouteTableDef()


@routes.get("/v1/agents")
async def list_agents(request: web.Request) -> web.Response:
    await authenticate(request)
    query = read_query(request, requests.ListAgents)
    agents = await request.app[GATEWAY].directory.agents(query.capability)
    return json_response(events.Agents(agents=agents))


@routes.put("/v1/profile")
async def register(request: web.Request) -> web.Response:
    caller = await authenticate(request)
    profile = convert(await read_json(request), Profile)
    await request.app[GATEWAY].directory.register(caller.agent, profile)
    return json_response(events.Ok())


@routes.get("/v1/audit")
async def audit(request: web.Request) -> web.Response:
    await authenticate_operator(request)
    filters = msgspec.structs.asdict(read_query(request, AuditQuery))
    return json_response(await request.app[GATEWAY].audit.query(**filters))
