"""Opening, listing and acting on handoffs. A body is the socket's frame, less `type` and `id`."""

import asyncio
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from aiohttp import web

from handoff_gateway.core.handoffs.record import Handoff
from handoff_gateway.core.peer import Peer
from handoff_gateway.protocol import events, names, requests
from handoff_gateway.protocol.codec import convert, decode_json, to_request
from handoff_gateway.protocol.errors import Code, GatewayError
from handoff_gateway.server.api.handoffs.turns import TURNS
from handoff_gateway.server.api.queries import AttemptQuery, HandoffPage, HandoffsQuery, read_query
from handoff_gateway.server.auth.access import authenticate
from handoff_gateway.server.responses import json_response
from handoff_gateway.server.state import GATEWAY

routes = web.RouteTableDef()


@routes.get("/v1/handoffs")
async def list_handoffs(request: web.Request) -> web.Response:
    caller, query = await authenticate(request), read_query(request, HandoffsQuery)
    # `agent` filters for the operator alone, whose token says who is asking. So it never clashes
    # with the `agent` by which others name themselves on an open gateway.
    page = await request.app[GATEWAY].operator.recent(
        caller.agent,
        party=query.agent,
        state=query.state,
        waiting=query.waiting,
        before=query.before,
        limit=query.limit,
    )
    return json_response(HandoffPage(*page))


@routes.post("/v1/handoffs")
async def open_handoff(request: web.Request) -> web.Response:
    peer = await _peer(request)
    async with _body(request, peer) as fields:
        frame = convert({"id": secrets.token_hex(12), **fields, "type": "open"}, requests.Open)
        async with request.app[TURNS].take(peer, frame.id):
            _, next_seq, is_new = await request.app[GATEWAY].opener.open(peer, frame)
    opened = events.Opened(id=frame.id, next_seq=next_seq)
    return json_response(opened, 201 if is_new else 200, Location=f"/v1/handoffs/{frame.id}")


@routes.get("/v1/handoffs/{id}")
async def inspect(request: web.Request) -> web.Response:
    caller, operator = await authenticate(request), request.app[GATEWAY].operator
    return json_response(await operator.inspect(caller.agent, request.match_info["id"]))


@routes.post("/v1/handoffs/{id}/{action:chunk|end|accept|refuse|complete|fail|cancel|renew}")
async def act(request: web.Request) -> web.Response:
    gateway, turns = request.app[GATEWAY], request.app[TURNS]
    handoff_id, action = request.match_info["id"], request.match_info["action"]
    is_chunk = action == "chunk"
    caller = await (turns.identify_writer if is_chunk else authenticate)(request)
    peer = Peer(agent=caller.agent)
    # The turn comes before the body, so that a chunk cannot overtake one that is being rejected.
    async with turns.take(peer, handoff_id, is_chunk=is_chunk), _body(request, peer) as fields:
        attempt = read_query(request, AttemptQuery).attempt
        frame: Any = to_request({"attempt": attempt, **fields, "type": action, "id": handoff_id})
        if frame.attempt is None and action != "cancel" and getattr(frame, "reply", True):
            live = await (gateway.repository.get if is_chunk else gateway.repository.current)(
                handoff_id
            )
            if action != "fail" or peer.agent != live.handoff.sender:
                check_sole_attempt(live.handoff, peer)
        if isinstance(frame, requests.Accept):
            return json_response((await gateway.handoffs.accept(peer, frame)).answer)
        await gateway.perform(peer, frame)
    return json_response(events.Ok())


@routes.post("/v1/handoffs/{id}/{action:release|deny|retry|reroute}")
async def decide(request: web.Request) -> web.Response:
    peer = await _peer(request)
    async with _body(request, peer) as fields:
        frame = convert({**fields, **request.match_info, "type": "decide"}, requests.Decide)
    return json_response(await request.app[GATEWAY].operator.decide(peer.agent, frame))


@routes.post("/v1/handoffs/{id}/propose")
async def propose(request: web.Request) -> web.Response:
    gateway, peer = request.app[GATEWAY], await _peer(request)
    handoff_id = gateway.value_scanner.check("`id`", request.match_info["id"], names.ID)
    async with _body(request, peer) as fields:
        passes = fields.get("score", 0) is None
        frame = {**fields, "type": "propose", "id": handoff_id}
        score = None if passes else convert(frame, requests.Propose).score
    await gateway.bids.answer(peer.agent, handoff_id, score)
    return json_response(events.Ok())


def check_sole_attempt(handoff: Handoff, peer: Peer) -> None:
    """With no connection to tell an agent's workers apart, only `attempt` fences a late one."""
    if sum(1 for each in handoff.attempts if each.owner and each.owner.agent == peer.agent) > 1:
        message = "this agent was offered the handoff more than once; give your offer's `attempt`"
        raise GatewayError(Code.BAD_REQUEST, message)


async def _peer(request: web.Request) -> Peer:
    return Peer(agent=(await authenticate(request)).agent)


@asynccontextmanager
async def _body(request: web.Request, peer: Peer) -> AsyncIterator[dict[str, Any]]:
    """The body's fields. Its bytes count against the agent's buffers until the block ends."""
    gateway, raw = request.app[GATEWAY], bytearray()
    limits = gateway.config.limits
    try:
        while data := await _read_some(request, limits.grace_s):
            if len(raw) + len(data) > limits.frame_bytes:
                message = f"a body holds up to {limits.frame_bytes} bytes; send smaller chunks"
                raise GatewayError(Code.FRAME_TOO_LARGE, message)
            gateway.quotas.reserve(peer.agent, len(data))
            raw += data
        fields = decode_json(bytes(raw)) if raw else {}
        if not isinstance(fields, dict):
            raise GatewayError(Code.BAD_REQUEST, "the body must be a JSON object")
        yield fields
    finally:
        gateway.quotas.release(peer.agent, len(raw))


async def _read_some(request: web.Request, patience_s: float) -> bytes:
    try:
        async with asyncio.timeout(patience_s):
            return await request.content.readany()
    except (TimeoutError, ConnectionError, web.RequestPayloadError):
        raise GatewayError(Code.BAD_REQUEST, "the body did not arrive whole") from None
