"""`/v1/admin/agents` and `/v1/audit`: the operator manages tokens, and reads who did what."""

import msgspec
from aiohttp import web

from handoff_gateway.core.audit import AuditPage
from handoff_gateway.protocol.codec import convert
from handoff_gateway.server.api.queries import AuditQuery, read_query
from handoff_gateway.server.api.routes import GATEWAY, Routes
from handoff_gateway.server.auth.access import (
    Caller,
    authenticate_operator,
)
from handoff_gateway.server.auth.accounts import AccountPage, Accounts, Issued
from handoff_gateway.server.transport.bodies import read_json
from handoff_gateway.server.transport.responses import json_response

routes = Routes("operator")


class _NewAgent(msgspec.Struct, frozen=True):
    name: str


def _accounts(request: web.Request) -> Accounts:
    gateway = request.app[GATEWAY]
    return Accounts(gateway.tokens, gateway.redactor)


@routes.add(
    "GET /v1/admin/agents",
    "List the agents that have tokens",
    AccountPage,
    who=authenticate_operator,
    extra_query={"after": {"type": "string"}},
)
async def list_accounts(request: web.Request, caller: Caller) -> web.Response:
    return json_response(await _accounts(request).page(request.query.get("after")))


@routes.add(
    "POST /v1/admin/agents",
    "Issue a token to the agent `name`",
    {201: Issued},
    who=authenticate_operator,
    body=dict,
)
async def add_account(request: web.Request, caller: Caller) -> web.Response:
    agent = convert(await read_json(request), _NewAgent)
    return json_response(await _accounts(request).add(agent.name), 201)


@routes.add(
    "POST /v1/admin/agents/{name}/rotate", "Replace a token", Issued, who=authenticate_operator
)
async def rotate_token(request: web.Request, caller: Caller) -> web.Response:
    return json_response(await _accounts(request).rotate(request.match_info["name"]))


@routes.add(
    "DELETE /v1/admin/agents/{name}", "Revoke a token", {204: None}, who=authenticate_operator
)
async def revoke_token(request: web.Request, caller: Caller) -> web.Response:
    await _accounts(request).revoke(request.match_info["name"])
    return web.Response(status=204)


@routes.add(
    "GET /v1/audit",
    "Audit records, newest first",
    AuditPage,
    who=authenticate_operator,
    query=AuditQuery,
)
async def audit(request: web.Request, caller: Caller) -> web.Response:
    filters = msgspec.structs.asdict(read_query(request, AuditQuery))
    return json_response(await request.app[GATEWAY].audit.query(**filters))
