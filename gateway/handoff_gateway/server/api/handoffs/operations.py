"""Opening, listing and acting on handoffs. A body is the socket's frame, less `type` and `id`."""

import secrets
import time
from typing import Any

from aiohttp import web

from handoff_gateway.core.gateway import Gateway
from handoff_gateway.core.handoffs.record import Handoff
from handoff_gateway.core.peer import Peer
from handoff_gateway.protocol import events, names, requests
from handoff_gateway.protocol.codec import convert, decode_json, to_request
from handoff_gateway.protocol.errors import Code, GatewayError
from handoff_gateway.server.api.handoffs.turns import TURNS
from handoff_gateway.server.api.queries import AttemptQuery, HandoffPage, HandoffsQuery, read_query
from handoff_gateway.server.api.routes import GATEWAY, Route, Routes
from handoff_gateway.server.auth.access import (
    Caller,
)
from handoff_gateway.server.transport.bodies import read_body
from handoff_gateway.server.transport.responses import json_response

routes = Routes("handoffs")


async def identify_writer(request: web.Request) -> Caller:
    return await request.app[TURNS].identify_writer(request)


def _action(name: str, summary: str, body: type, answer: type = events.Ok, **more: Any) -> Route:
    line = f"POST /v1/handoffs/{{id}}/{name}"
    return routes.add(line, summary, answer, name=name, body=body, **more)


def _decision(name: str, summary: str, *required: str) -> Route:
    fields = {"without": {"action", "attempt", "to"} - {*required}, "required": required}
    return _action(name, f"{summary} (operator)", requests.Decide, events.Decided, **fields)


@routes.add(
    "GET /v1/handoffs",
    "List your handoffs, or as the operator anybody's, newest first",
    HandoffPage,
    query=HandoffsQuery,
)
async def list_handoffs(request: web.Request, caller: Caller) -> web.Response:
    query = read_query(request, HandoffsQuery)
    # `agent` filters for the operator alone, whose token says who is asking. So it never clashes
    # with the `agent` by which others name themselves on an open gateway.
    page = await request.app[GATEWAY].operator.recent(
        caller.agent,
        party=query.agent,
        parent=query.parent,
        state=query.state,
        waiting=query.waiting,
        before=query.before,
        limit=query.limit,
    )
    return json_response(HandoffPage(*page))


@routes.add(
    "POST /v1/handoffs",
    "Open a handoff; or repeat that, to resume writing its request",
    {201: events.Opened, 200: events.Opened},
    name="open",
    body=requests.Open,
    optional=["id"],
)
async def open_handoff(request: web.Request, caller: Caller) -> web.Response:
    peer = Peer(agent=caller.agent)
    fields = await _fields(request)
    frame = convert({"id": secrets.token_hex(12), **fields, "type": "open"}, requests.Open)
    async with request.app[TURNS].take(peer, frame.id):
        _, opened, is_new = await request.app[GATEWAY].opener.open(peer, frame)
    return json_response(opened, 201 if is_new else 200, Location=f"/v1/handoffs/{frame.id}")


@routes.add("GET /v1/handoffs/{id}", "A handoff's state and attempts", events.HandoffInfo)
async def inspect(request: web.Request, caller: Caller) -> web.Response:
    operator = request.app[GATEWAY].operator
    return json_response(await operator.inspect(caller.agent, request.match_info["id"]))


@_action("chunk", "Write more of the request or the reply", requests.Chunk, who=identify_writer)
@_action("end", "End a channel, or end and seal a turn or a stream", requests.End)
@_action("interrupt", "Ask the other side to end its turn", requests.Interrupt)
@_action("listen", "Say that you are waiting for the other side's turn", requests.Listen)
@_action(
    "accept",
    "Accept an offer; or repeat that, to resume writing the reply",
    requests.Accept,
    events.Accepted,
)
@_action("refuse", "Refuse an offer or a task", requests.Refuse)
@_action("complete", "Complete a task", requests.Complete)
@_action("fail", "Give up, as either side", requests.Fail)
@_action("cancel", "Cancel a handoff and its sub-tasks", requests.Cancel)
@_action("renew", "Renew a lease", requests.Renew)
async def act(request: web.Request, caller: Caller) -> web.Response:
    gateway, turns = request.app[GATEWAY], request.app[TURNS]
    handoff_id, action = request.match_info["id"], request.rel_url.name
    is_chunk = action == "chunk"
    peer = Peer(agent=caller.agent)
    # Wait in line before reading the body, so that no chunk overtakes one that is being rejected.
    async with turns.take(peer, handoff_id, is_chunk=is_chunk):
        fields = await _fields(request)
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
        await (write_chunk(gateway, peer, frame) if is_chunk else gateway.perform(peer, frame))
    return json_response(events.Ok())


async def write_chunk(gateway: Gateway, peer: Peer, chunk: requests.Chunk) -> None:
    started = time.perf_counter()
    await gateway.perform(peer, chunk)
    gateway.observer.relayed(time.perf_counter() - started)


@_decision("release", "Release what waits for review")
@_decision("deny", "Deny a review, an escalation or a dead letter")
@_decision("retry", "Retry an escalation or a dead letter")
@_decision("reroute", "Send an escalation or a dead letter to `to`", "to")
async def decide(request: web.Request, caller: Caller) -> web.Response:
    peer = Peer(agent=caller.agent)
    fields = await _fields(request)
    fields |= {**request.match_info, "type": "decide", "action": request.rel_url.name}
    frame = convert(fields, requests.Decide)
    return json_response(await request.app[GATEWAY].operator.decide(peer.agent, frame))


@_action(
    "propose",
    "Bid, or with a null score pass",
    requests.Propose,
    without=["attempt"],
    nullable=["score"],
)
async def propose(request: web.Request, caller: Caller) -> web.Response:
    gateway, peer = request.app[GATEWAY], Peer(agent=caller.agent)
    handoff_id = gateway.value_scanner.check("`id`", request.match_info["id"], names.ID)
    fields = await _fields(request)
    passes = fields.get("score", 0) is None
    frame = {**fields, "type": "propose", "id": handoff_id}
    score = None if passes else convert(frame, requests.Propose).score
    await gateway.bids.answer(peer.agent, handoff_id, score)
    return json_response(events.Ok())


def check_sole_attempt(handoff: Handoff, peer: Peer) -> None:
    """Over HTTP only `attempt` tells an agent's workers apart, so a second offer requires it."""
    if sum(1 for each in handoff.attempts if each.owner and each.owner.agent == peer.agent) > 1:
        message = "this agent was offered the handoff more than once; give your offer's `attempt`"
        raise GatewayError(Code.BAD_REQUEST, message)


async def _fields(request: web.Request) -> dict[str, Any]:
    body = await read_body(request)
    fields = decode_json(bytes(body)) if body else {}
    if not isinstance(fields, dict):
        raise GatewayError(Code.BAD_REQUEST, "the body must be a JSON object")
    return fields
