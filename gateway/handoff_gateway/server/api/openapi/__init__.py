"""`/v1/schema.json` and `/openapi.json`. They say nothing of this gateway, so need no token."""

from aiohttp import web

from handoff_gateway.server.api.openapi.openapi import openapi_document
from handoff_gateway.server.api.openapi.schemas import frame_schema
from handoff_gateway.server.api.routes import ROUTES, Routes
from handoff_gateway.server.auth.access import Caller, anyone
from handoff_gateway.server.responses import json_response

routes = Routes("service")


@routes.add("GET /v1/schema.json", "JSON Schema of the frames", dict, who=anyone)
async def schema(request: web.Request, caller: Caller) -> web.Response:
    return json_response(frame_schema())


@routes.add("GET /openapi.json", "This document", dict, who=anyone)
async def openapi(request: web.Request, caller: Caller) -> web.Response:
    return json_response(openapi_document(request.app[ROUTES]))
