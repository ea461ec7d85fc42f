"""`/a2a/{name}` and its card."""

from typing import Any

from aiohttp import web
from yarl import URL

from handoff_gateway.core.gateway import Gateway
from handoff_gateway.core.peer import Peer
from handoff_gateway.protocol import names
from handoff_gateway.protocol.codec import convert, mend
from handoff_gateway.protocol.envelope import Profile
from handoff_gateway.protocol.errors import Code, GatewayError
from handoff_gateway.server.a2a import rpc, shapes
from handoff_gateway.server.a2a.answers import ResultStream, Waiting
from handoff_gateway.server.a2a.following import Following
from handoff_gateway.server.a2a.methods import Tasks, unsupported
from handoff_gateway.server.a2a.rpc import Call, CallId, Reason, RpcError
from handoff_gateway.server.api.routes import GATEWAY, Routes
from handoff_gateway.server.auth.access import (
    Caller,
)
from handoff_gateway.server.auth.connections import CONNECTIONS
from handoff_gateway.server.transport.bodies import read_json
from handoff_gateway.server.transport.responses import json_response

routes = Routes("other protocols")


@routes.add("GET /a2a/{name}/.well-known/agent-card.json", "An agent's A2A card", dict)
async def a2a_card(request: web.Request, caller: Caller) -> web.Response:
    gateway, name = request.app[GATEWAY], await _callee(request)
    is_open = gateway.config.server.open
    # This shapes only the caller's own answer, so the header needs no trusted proxy.
    is_secure = request.secure or request.headers.get("X-Forwarded-Proto") == "https"
    try:
        url = URL.build(scheme="https" if is_secure else "http", authority=request.host)
    except ValueError:
        raise GatewayError(Code.BAD_REQUEST, "the `Host` header is malformed") from None
    url = url / "a2a" / name
    if is_open and "agent" in request.query:
        url = url.with_query(agent=caller.agent)
    profile = await _profile(gateway, name)
    return json_response(shapes.card(name, profile, str(url), needs_token=not is_open))


@routes.add("POST /a2a/{name}", "A2A's JSON-RPC binding", body=dict)
@routes.add("POST /a2a/{name}/")
async def a2a(request: web.Request, caller: Caller) -> web.StreamResponse:
    gateway, name = request.app[GATEWAY], await _callee(request)
    call_id: CallId = None
    try:
        body = await read_json(request)
        call_id = _id_of(gateway, body)
        _check_version(request)
        return await _answer(request, caller, name, call_id, _call_of(body))
    except ConnectionError:
        raise
    except Exception as error:
        return json_response(rpc.failure(call_id, rpc.as_rpc_error(error)))


async def _callee(request: web.Request) -> str:
    gateway = request.app[GATEWAY]
    name = gateway.value_scanner.check("the agent's name", request.match_info["name"])
    await gateway.routing.check_destination(name, pulled=False)
    return name


async def _profile(gateway: Gateway, name: str) -> Profile:
    route = gateway.config.routes.get(name)
    if route and route.by != "static":
        return Profile(capabilities=[route.capability] if route.capability else [])
    (profile,) = await gateway.directory.describe([(route and route.to) or name])
    return profile


def _id_of(gateway: Gateway, body: Any) -> CallId:
    """The id is the one thing that is echoed as it came, so it must be clean."""
    call_id = body.get("id") if isinstance(body, dict) else None
    if isinstance(call_id, int | float) and not isinstance(call_id, bool):
        return call_id
    if isinstance(call_id, str) and gateway.value_scanner.is_clean(mend(call_id), names.LABEL):
        return mend(call_id)
    why = "send one JSON-RPC request, whose `id` is a number or a short text with no credential"
    raise RpcError(Reason.INVALID_REQUEST, why)


def _call_of(body: Any) -> Call:
    try:
        return convert(body, Call)
    except GatewayError as error:
        raise RpcError(Reason.INVALID_REQUEST, error.message) from None


def _check_version(request: web.Request) -> None:
    # Without the header the method's name tells the version, which spares curl a flag.
    version = request.headers.get("A2A-Version") or request.query.get("A2A-Version")
    if version and version.partition(".")[0] != shapes.VERSION.partition(".")[0]:
        raise RpcError(Reason.VERSION_NOT_SUPPORTED, f"the gateway speaks A2A {shapes.VERSION}")


async def _answer(
    request: web.Request, caller: Caller, name: str, call_id: CallId, call: Call
) -> web.StreamResponse:
    gateway, peer = request.app[GATEWAY], Peer(agent=caller.agent)
    tasks = Tasks(gateway, peer, name)
    at_once = {"GetTask": tasks.get, "CancelTask": tasks.cancel, "ListTasks": tasks.list}
    if call.method in at_once:
        return json_response(rpc.success(call_id, await at_once[call.method](call.params)))
    if call.method == "SendMessage":
        with request.app[CONNECTIONS].hold(caller, waiting := Waiting(request)):
            live, waits = await tasks.send(call.params)
            if waits:
                await waiting.until_ended(live)
        return json_response(rpc.success(call_id, {"task": await tasks.describe(live)}))
    if call.method not in ("SendStreamingMessage", "SubscribeToTask"):
        raise unsupported(call.method)
    with request.app[CONNECTIONS].hold(caller, stream := ResultStream(request, call_id)):
        is_late = call.method == "SubscribeToTask"
        live = await tasks.subscribe(call.params) if is_late else (await tasks.send(call.params))[0]
        await stream.relay(Following(gateway, peer, live).responses(catch_up=is_late))
    return stream.response
