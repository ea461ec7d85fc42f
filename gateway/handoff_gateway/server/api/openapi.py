"""`/openapi.json` and `/v1/schema.json`, made from the declared routes and their msgspec types.

They say nothing of this gateway, so they need no token.
"""

import re
from collections.abc import Sequence
from functools import cache
from http import HTTPStatus
from typing import Any, TypeAlias

import msgspec
from aiohttp import web

from handoff_gateway import __version__
from handoff_gateway.protocol import events, names, requests
from handoff_gateway.server.api.routes import ROUTES, SSE, Route, Routes
from handoff_gateway.server.auth.access import Caller, anyone
from handoff_gateway.server.transport.responses import json_response

routes = Routes("service")

Schema: TypeAlias = dict[str, Any]

# msgspec puts the module into a name that two types share, such as `Chunk`.
_QUALIFIED = re.compile(r"handoff_gateway[._]+protocol[._]+(request|event)s[._]+(\w+)")

# The core checks these, so the types do not carry them. A key's grammar is not portable.
_GRAMMARS = {
    **dict.fromkeys(["id", "parent"], names.ID),
    **dict.fromkeys(["name", "to", "queue"], names.NAME),
    **dict.fromkeys(["thread", "capability", "capabilities"], names.LABEL),
}
_HEADERS = {"If-Match": {"pattern": '^"[0-9]{1,15}"$'}, "If-None-Match": {"const": "*"}}
_SOCKET_ONLY = ("type", "ref")
_STRING = {"type": "string"}
_NULL = {"type": "null"}


@routes.add("GET /v1/schema.json", "JSON Schema of the frames", dict, who=anyone)
async def schema(request: web.Request, caller: Caller) -> web.Response:
    return json_response(frame_schema())


@routes.add("GET /openapi.json", "This document", dict, who=anyone)
async def openapi(request: web.Request, caller: Caller) -> web.Response:
    return json_response(openapi_document(request.app[ROUTES]))


def generate(types: Sequence[Any], location: str) -> tuple[list[Schema], dict[str, Schema]]:
    """A schema for each type, and the named ones that they refer to under `location`."""
    generated = msgspec.json.schema_components(types, ref_template=location + "/{name}")
    text = msgspec.json.encode(generated).decode()
    schemas, named = msgspec.json.decode(_QUALIFIED.sub(lambda m: m[2] + m[1].title(), text))
    for name, schema in named.items():
        schema["title"] = name
    return schemas, named


@cache
def frame_schema() -> Schema:
    (request, event), named = generate([requests.Request, events.Event], "#/$defs")
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "Frame",
        "description": "One frame of the handoff-gateway protocol.",
        "anyOf": [{"$ref": "#/$defs/Request"}, {"$ref": "#/$defs/Event"}],
        "$defs": {
            "Request": {"description": requests.__doc__, **request},
            "Event": {"description": events.__doc__, **event},
            **named,
        },
    }


@cache
def openapi_document(declared: tuple[Route, ...]) -> Schema:
    routes = [route for route in declared if route.summary]
    types = [events.Error, *(t for r in routes for t in (r.query, r.body, *r.answers.values()))]
    describer = _Describer(list(dict.fromkeys(filter(None, types))))
    paths: dict[str, Schema] = {}
    for route in routes:
        item = paths.setdefault(re.sub(r":[^}]*}", "}", route.path), {})
        if route.method == "*":  # OpenAPI has no word for any method.
            item |= {m: describer.operation(route, f"{route.name}_{m}") for m in ("get", "post")}
        else:
            item[route.method.lower()] = describer.operation(route, route.name)
    error = {"description": "An error; `code` is stable", "content": describer.json(events.Error)}
    return {
        "openapi": "3.1.0",
        "info": {
            "title": "handoff-gateway",
            "version": __version__,
            "description": "On an open gateway, add `?agent=NAME` in place of an agent's token.",
        },
        "security": [{"token": []}],
        "paths": paths,
        "components": {
            "schemas": describer.used_by([paths, error]),
            "responses": {"Error": error},
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


class _Describer:
    def __init__(self, types: list[Any]) -> None:
        schemas, self._named = generate(types, "#/components/schemas")
        self._schemas = dict(zip(types, schemas, strict=True))

    def json(self, shape: Any) -> Schema:
        return {"application/json": {"schema": self._schemas[shape]}}

    def operation(self, route: Route, name: str) -> Schema:
        operation: Schema = {
            "operationId": name,
            "tags": [route.tag],
            "summary": route.summary,
            "parameters": self._parameters(route),
            "responses": {
                **{str(status): self._response(route, status) for status in route.answers},
                "default": {"$ref": "#/components/responses/Error"},
            },
        }
        if route.body:
            body = self._fields(route, route.body)
            may_be_empty = "properties" in body and not body["required"] and "id" in _in_path(route)
            content = {route.takes: {"schema": body}}
            operation["requestBody"] = {"required": not may_be_empty, "content": content}
        if route.who is anyone:
            operation["security"] = []
        return operation

    def used_by(self, roots: object) -> dict[str, Schema]:
        """The named schemas that are referred to. Queries and bodies were copied in place."""
        used: dict[str, Schema] = {}
        while found := set(re.findall(r"#/components/schemas/(\w+)", repr(roots))) - set(used):
            roots = {name: self._named[name] for name in found}
            used |= roots
        return dict(sorted(used.items()))

    def _parameters(self, route: Route) -> list[Schema]:
        query = self._fields(route, route.query)["properties"] if route.query else {}
        return [
            *(
                {"name": name, "in": "path", "required": True, "schema": _path_schema(name)}
                for name in _in_path(route)
            ),
            *(
                {"name": name, "in": "query", "schema": _not_null(schema)}
                for name, schema in {**query, **route.extra_query}.items()
            ),
            *(
                {"name": name, "in": "header", "schema": {**_STRING, **_HEADERS.get(name, {})}}
                for name in route.headers
            ),
        ]

    def _response(self, route: Route, status: int) -> Schema:
        response: Schema = {"description": HTTPStatus(status).phrase}
        if shape := route.answers[status]:
            schema = self._schemas[shape]
            if route.gives == SSE:
                response["description"] = "Events; the `data` of each is JSON of `x-event-data`"
                response["content"] = {SSE: {"schema": {"type": "string"}, "x-event-data": schema}}
            else:
                response["content"] = {route.gives: {"schema": schema}}
        return response

    def _fields(self, route: Route, shape: Any) -> Schema:
        """A type's schema, less the fields that the route gets from elsewhere."""
        schema = self._schemas[shape]
        if "$ref" not in schema:
            return schema
        struct = self._named[schema["$ref"].rpartition("/")[2]]
        dropped = {*_SOCKET_ONLY, *_in_path(route), *route.without}
        return {
            "type": "object",
            "properties": {
                name: {"anyOf": [field, _NULL]} if name in route.nullable else _refined(name, field)
                for name, field in struct["properties"].items()
                if name not in dropped
            },
            "required": [
                n
                for n in (*struct["required"], *route.required)
                if n not in (*dropped, *route.optional)
            ],
        }


def _in_path(route: Route) -> list[str]:
    return re.findall(r"{(\w+)", route.path)


def _path_schema(name: str) -> Schema:
    if name == "key":
        return {**_STRING, "description": names.GRAMMAR[names.KEY]}
    return _refined(name, _STRING)


def _refined(name: str, schema: Schema) -> Schema:
    if name not in _GRAMMARS:
        return schema
    if "items" in schema:
        return {**schema, "items": _refined(name, schema["items"])}
    return {**schema, "pattern": f"^{_GRAMMARS[name].pattern}$"}


def _not_null(schema: Schema) -> Schema:
    """A query string has no null: the parameter is left out instead."""
    options: list[Schema] = [each for each in schema.get("anyOf", ()) if each != _NULL]
    if len(options) != 1:
        return schema
    return options[0] | {key: schema[key] for key in schema if key not in ("anyOf", "default")}
