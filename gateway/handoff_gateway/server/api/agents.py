"""`/v1/agents` and `/v1/profile`: which agents there are, and what each can do."""

from aiohttp import web

from handoff_gateway.protocol import events, requests
from handoff_gateway.protocol.codec import convert
from handoff_gateway.protocol.envelope import Profile
from handoff_gateway.server.api.queries import read_query
from handoff_gateway.server.api.routes import GATEWAY, Routes
from handoff_gateway.server.auth.access import (
    Caller,
)
from handoff_gateway.server.transport.bodies import read_json
from handoff_gateway.server.transport.responses import json_response

routes = Routes("agents")


@routes.add("GET /v1/agents", "List agents", events.Agents, query=requests.ListAgents)
async def list_agents(request: web.Request, caller: Caller) -> web.Response:
    query = read_query(request, requests.ListAgents)
    agents = await request.app[GATEWAY].directory.agents(query.capability)
    return json_response(events.Agents(agents=agents))


@routes.add("PUT /v1/profile", "Replace your profile and contract", events.Ok, body=Profile)
async def register(request: web.Request, caller: Caller) -> web.Response:
    profile = convert(await read_json(request), Profile)
    await request.app[GATEWAY].directory.register(caller.agent, profile)
    return json_response(events.Ok())
