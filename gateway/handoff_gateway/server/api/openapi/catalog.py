"""Every HTTP route, with the types that it takes and gives. A test holds this to the router."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from handoff_gateway.core.audit import AuditPage
from handoff_gateway.protocol import events, requests
from handoff_gateway.protocol.envelope import Profile
from handoff_gateway.server.api import queries
from handoff_gateway.server.auth.accounts import AccountPage, Issued

JSON, TEXT, SSE = "application/json", "text/plain", "text/event-stream"


@dataclass(frozen=True)
class Route:
    name: str
    method_and_path: str
    summary: str
    answers: Mapping[int, Any]  # By status; None for no body, or one that is not described.
    query: type | None = None
    body: Any = None
    # Fields of `query` or `body` that the route does not take from there, or changes.
    without: Sequence[str] = ()
    optional: Sequence[str] = ()
    required: Sequence[str] = ()
    nullable: Sequence[str] = ()
    headers: Sequence[str] = ()
    takes: str = JSON
    gives: str = JSON
    public: bool = False
    extra_query: Mapping[str, Any] = field(default_factory=dict)


_OK = {200: events.Ok}
_ONE = "/v1/handoffs/{id}"
_CONDITIONS = ("If-Match", "If-None-Match")


def _action(name: str, summary: str, body: type, answer: type = events.Ok, **more: Any) -> Route:
    return Route(name, f"POST {_ONE}/{name}", summary, {200: answer}, body=body, **more)


def _decision(name: str, summary: str) -> Route:
    fields = {"without": ["action", "attempt", "to"]}
    if name == "reroute":
        fields = {"without": ["action", "attempt"], "required": ["to"]}
    summary += " (operator)"
    return _action(name, summary, requests.Decide, events.Decided, **fields)


def _upload(stream: str) -> Route:
    summary = f"Write the {stream} from a body of UTF-8 text, as it arrives"
    return Route(
        f"upload_{stream}",
        f"PUT {_ONE}/{stream}",
        summary,
        _OK,
        queries.UploadQuery,
        str,
        takes=TEXT,
    )


ROUTES = {
    "handoffs": [
        Route(
            "open",
            "POST /v1/handoffs",
            "Open a handoff; or repeat that, to resume writing its request",
            {201: events.Opened, 200: events.Opened},
            body=requests.Open,
            optional=["id"],
        ),
        Route(
            "list_handoffs",
            "GET /v1/handoffs",
            "List your handoffs, or as the operator anybody's, newest first",
            {200: queries.HandoffPage},
            queries.HandoffsQuery,
        ),
        Route(
            "inspect", f"GET {_ONE}", "A handoff's state and attempts", {200: events.HandoffInfo}
        ),
        Route(
            "follow",
            f"GET {_ONE}/events",
            "Follow a handoff to its outcome; 204 when resuming from that",
            {200: events.Event, 204: None},
            queries.EventsQuery,
            headers=["Last-Event-ID"],
            gives=SSE,
        ),
        _upload("request"),
        _upload("reply"),
        _action("chunk", "Write more of the request or the reply", requests.Chunk),
        _action("end", "End a channel, or end and seal a stream", requests.End),
        _action(
            "accept",
            "Accept an offer; or repeat that, to resume writing the reply",
            requests.Accept,
            events.Accepted,
        ),
        _action("refuse", "Refuse an offer or a task", requests.Refuse),
        _action("complete", "Complete a task", requests.Complete),
        _action("fail", "Give up, as either side", requests.Fail),
        _action("cancel", "Cancel a handoff and its sub-tasks", requests.Cancel),
        _action("renew", "Renew a lease", requests.Renew),
        _action(
            "propose",
            "Bid, or with a null score pass",
            requests.Propose,
            without=["attempt"],
            nullable=["score"],
        ),
        _decision("release", "Release what waits for review"),
        _decision("deny", "Deny a review, an escalation or a dead letter"),
        _decision("retry", "Retry an escalation or a dead letter"),
        _decision("reroute", "Send an escalation or a dead letter to `to`"),
    ],
    "agents": [
        Route(
            "inbox",
            "GET /v1/inbox",
            "Receive offers and requests for bids",
            {200: events.Hello | events.Offer | events.BidRequest | events.Error},
            gives=SSE,
        ),
        Route(
            "claim",
            "POST /v1/inbox/claim",
            "Wait for one offer from the inbox or a queue; 204 when none came",
            {200: events.Offer, 204: None},
            queries.ClaimQuery,
        ),
        Route(
            "list_agents",
            "GET /v1/agents",
            "List agents",
            {200: events.Agents},
            requests.ListAgents,
        ),
        Route(
            "register", "PUT /v1/profile", "Replace your profile and contract", _OK, body=Profile
        ),
    ],
    "board": [
        Route("list_keys", "GET /v1/board", "List keys", {200: events.Page}, requests.ListKeys),
        Route(
            "get_entry",
            "GET /v1/board/{key}",
            "Read an entry, or with `history` list its versions",
            {200: events.Entry | events.Versions},
            requests.Get,
            without=["field"],
            extra_query={
                "field": {"type": "array", "items": {"type": "string"}, "maxItems": 64},
                "history": {"type": "string"},
            },
        ),
        Route(
            "put_entry",
            "PUT /v1/board/{key}",
            "Write a new version",
            {200: events.Written},
            requests.Put,
            Any,
            without=["value", "if_version"],
            headers=_CONDITIONS,
        ),
        Route(
            "delete_entry",
            "DELETE /v1/board/{key}",
            "Delete an entry",
            {200: events.Deleted},
            headers=_CONDITIONS,
        ),
        Route(
            "watch",
            "GET /v1/watch",
            "Learn which keys change",
            {200: events.Changed | events.Error},
            gives=SSE,
            extra_query={"prefix": {"type": "array", "items": {"type": "string"}, "maxItems": 256}},
        ),
    ],
    "operator": [
        Route(
            "audit",
            "GET /v1/audit",
            "Audit records, newest first",
            {200: AuditPage},
            queries.AuditQuery,
        ),
        Route(
            "list_accounts",
            "GET /v1/admin/agents",
            "List the agents that have tokens",
            {200: AccountPage},
            extra_query={"after": {"type": "string"}},
        ),
        Route(
            "add_account",
            "POST /v1/admin/agents",
            "Issue a token to the agent `name`",
            {201: Issued},
            body=dict,
        ),
        Route(
            "rotate_token", "POST /v1/admin/agents/{name}/rotate", "Replace a token", {200: Issued}
        ),
        Route("revoke_token", "DELETE /v1/admin/agents/{name}", "Revoke a token", {204: None}),
        Route("metrics", "GET /metrics", "Prometheus metrics", {200: str}, gives=TEXT),
        Route(
            "console",
            "GET /console/",
            "The operator's console",
            {200: str},
            gives="text/html",
            public=True,
        ),
    ],
    "other protocols": [
        Route("socket", "GET /v1/ws", "A WebSocket of the frames in /v1/schema.json", {101: None}),
        Route(
            "room",
            "GET /v1/rooms/{name}",
            "A WebSocket whose frames go, scanned, to the room's other members",
            {101: None},
        ),
        *(
            Route(
                f"upstream_{method.lower()}",
                f"{method} /v1/upstreams/{{name}}/{{path}}",
                "Relay to a configured upstream; other methods pass through too",
                {200: None},
            )
            for method in ("GET", "POST")
        ),
        Route("a2a", "POST /a2a/{name}", "A2A's JSON-RPC binding", {200: None}, body=dict),
        Route(
            "a2a_card",
            "GET /a2a/{name}/.well-known/agent-card.json",
            "An agent's A2A card",
            {200: dict},
        ),
    ],
    "service": [
        Route("health", "GET /healthz", "Whether the process is alive", {200: dict}, public=True),
        Route("readiness", "GET /readyz", "Whether it can take work", {200: dict}, public=True),
        Route(
            "schema", "GET /v1/schema.json", "JSON Schema of the frames", {200: dict}, public=True
        ),
        Route("openapi", "GET /openapi.json", "This document", {200: dict}, public=True),
    ],
}
