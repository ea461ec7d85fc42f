"""`/v1/schema.json` and `/openapi.json`. They say nothing of this gateway, so need no token."""

from aiohttp import web

from handoff_gateway.server.api.openapi.openapi import openapi_document
from handoff_gateway.server.api.openapi.schemas import frame_schema
from handoff_gateway.server.responses import json_response

routes = web.RouteTableDef()


@routes.get("/v1/schema.json")
async def schema(request: web.Request) -> web.Response:
    return json_response(frame_schema())


@routes.get("/openapi.json")
async def openapi(request: web.Request) -> web.Response:
    return json_response(openapi_document())
