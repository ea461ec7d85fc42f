import re

import jsonschema_rs
import pytest

from handoff_gateway.server.api.routes import ROUTES
from handoff_gateway.server.app import make_app
from tests.server.api.clients import accepted, client
from tests.support import needs
from tests.support.secrets import github_token


@pytest.fixture
async def document(gateway):
    return await (await client(gateway, None)).get("/openapi.json")


def test_the_document_is_valid_openapi(document):
    needs.module("openapi_spec_validator").validate(document)


async def test_every_v1_route_is_in_the_document(gateway):
    app = make_app(gateway.core, "unused")
    declared = {route.serve for route in app[ROUTES]}
    assert {route.handler for route in app.router.routes()} == declared
    left_out = [route.path for route in app[ROUTES] if not route.summary]
    assert [path for path in left_out if path.startswith("/v1/")] == ["/v1/upstreams/{name}"]


async def test_only_public_routes_answer_without_a_token(gateway, document):
    http = await gateway.http(None)
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            response = await http.request(method, re.sub(r"{\w+}", "x", path))
            is_open = operation.get("security") == [] or path == "/metrics"  # On loopback.
            assert response.status == (200 if is_open else 401), (method, path)


async def test_real_answers_match_the_document(gateway, document):
    caller, _ = await accepted(gateway, gateway)
    operator = await client(gateway, "operator")
    await caller.do("end")
    await caller.do("cancel")
    values = {"id": "h1", "key": "output/researcher/h1"}
    paths = ["handoffs", "handoffs/{id}", "agents", "audit", "board", "board/{key}"]
    for path in (f"/v1/{each}" for each in paths):
        described = document["paths"][path]["get"]["responses"]["200"]["content"]
        schema = {**described["application/json"]["schema"], "components": document["components"]}
        jsonschema_rs.validate(schema, await operator.get(path.format(**values)))
        assert not jsonschema_rs.is_valid(schema, {})


async def test_real_frames_match_the_schema(gateway):
    schema = await (await client(gateway, None)).get("/v1/schema.json")
    assert jsonschema_rs.meta.is_valid(schema)
    assert {"ChunkRequest", "ChunkEvent", "Offer"} <= set(schema["$defs"])
    request, event = (
        jsonschema_rs.validator_for({"$defs": schema["$defs"], "$ref": f"#/$defs/{name}"})
        for name in ("Request", "Event")
    )
    wire, key = await gateway.wire("solo"), "output/solo/notes"
    conversation = [
        ("register", {"capabilities": ["prose"], "contract": {"max_chars": 1000}}),
        ("agents", {}),
        ("open", {"id": "h1", "to": "solo", "summary": "Draft", "params": {"n": 1}}),
        ("accept", {"id": "h1"}),
        ("chunk", {"id": "h1", "text": f"use {github_token()} now"}),
        ("end", {"id": "h1"}),
        ("complete", {"id": "h1", "result": [1]}),
        ("inspect", {"id": "h1"}),
        ("watch", {"prefix": key}),
        ("put", {"key": key, "value": {"token": github_token()}}),
        *((kind, {"key": key}) for kind in ("get", "history", "delete", "get")),
        ("list", {}),
    ]
    for kind, fields in conversation:
        request.validate({"type": kind, **fields})
        await wire.ask(kind, **fields)
    for frame in wire.frames:
        event.validate(frame)
    seen = {frame["type"] for frame in wire.frames}
    assert seen >= {"hello", "chunk", "cutover", "end", "outcome", "changed", "error", "handoff"}
    assert not request.is_valid({"type": "chunk", "id": "h1"})
    assert not event.is_valid({"type": "chunk", "id": "h1", "text": "no seq"})
