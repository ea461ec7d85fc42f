"""Edited requests and raw bytes against a gateway on loopback: `python -m fuzz.fuzz_http`.

No answer may be a 5xx, or hold a traceback or the key, and nothing may be logged as an error.
"""

import asyncio
import itertools
import json
import re
from contextlib import suppress
from functools import partial
from urllib.parse import quote, urlsplit

from fuzz import harness
from fuzz.mutation import PLACEHOLDER, SECRET, Choices, with_key

# An event stream, or a request that was cut short, has no end to wait for.
_PATIENCE_S = 0.05

_PARAMETERS = [
    *("agent", "attempt", "after", "before", "channel", "end", "field", "history", "key", "limit"),
    *("prefix", "queue", "state", "stream", "ttl_s", "version", "wait_s", "last_event_id", "type"),
    "generation",
]
_HEADERS = [
    *("Accept", "Authorization", "Content-Encoding", "Content-Length", "Content-Type", "Expect"),
    *("Host", "If-Match", "If-None-Match", "Last-Event-ID", "Origin", "Transfer-Encoding"),
    *("A2A-Version", "Sec-WebSocket-Key", "Sec-WebSocket-Protocol", "Sec-WebSocket-Version"),
]
_HEADER_VALUES = [
    "gzip",
    "deflate",
    "br",
    "chunked",
    "text/plain; charset=utf-16",
    "http://[",
    '"1"',
]
_UPGRADE = {
    "Connection": "Upgrade",
    "Upgrade": "websocket",
    "Sec-WebSocket-Version": "13",
    "Sec-WebSocket-Key": "A" * 22 + "==",
}
_numbers = itertools.count()


def visits(name):
    """Valid series of requests, as (agent, method, path, body)."""
    handoff, note = f"/v1/handoffs/{name}", f"/v1/board/output/a/{name}"
    envelope = {"id": name, "to": "b", "summary": "Do it", "timeout_s": 5}
    message = {"messageId": name, "role": "ROLE_USER", "parts": [{"text": "Hi"}, {"data": {}}]}

    def rpc(method, **params):
        return (
            "a",
            "POST",
            "/a2a/b",
            {"jsonrpc": "2.0", "id": 1, "method": method, "params": params},
        )

    return [
        [
            ("a", "POST", "/v1/handoffs", envelope),
            ("b", "POST", f"{handoff}/accept", {}),
            ("a", "POST", f"{handoff}/chunk", {"seq": 1, "text": f"Use {PLACEHOLDER} "}),
            ("a", "PUT", f"{handoff}/request", "the rest"),
            ("b", "PUT", f"{handoff}/reply", "Done"),
            ("b", "POST", f"{handoff}/complete", {"result": [1]}),
            ("a", "GET", f"{handoff}/events", None),
            ("a", "GET", handoff, None),
        ],
        [
            ("a", "POST", "/v1/handoffs", envelope | {"mode": "push", "data": {"n": 1}}),
            ("b", "POST", "/v1/inbox/claim", None),
            ("b", "POST", f"{handoff}/refuse", {"refusal": {"kind": "scope"}}),
            ("operator", "POST", f"{handoff}/reroute", {"to": "c"}),
            ("a", "POST", f"{handoff}/cancel", None),
            ("operator", "GET", "/v1/handoffs", None),
        ],
        [
            ("a", "PUT", note, {"a": [1], "token": PLACEHOLDER}),
            ("a", "GET", note, None),
            ("a", "GET", "/v1/board", None),
            ("a", "DELETE", note, None),
            ("operator", "GET", "/v1/audit", None),
        ],
        [
            (name, "PUT", "/v1/profile", {"description": "Writes", "capabilities": ["draft"]}),
            ("operator", "POST", "/v1/admin/agents", {"name": name}),
            ("operator", "GET", "/v1/admin/agents", None),
            ("operator", "DELETE", f"/v1/admin/agents/{name}", None),
        ],
        [
            ("a", "GET", "/a2a/b/.well-known/agent-card.json", None),
            rpc("SendMessage", message=message, configuration={"returnImmediately": True}),
            rpc("GetTask", id=name),
            rpc("ListTasks", pageSize=2, pageToken=""),
        ],
        [("a", "GET", path, None) for path in ("/v1/ws", "/v1/watch", "/v1/agents", "/readyz")],
        [
            ("operator", "POST", "/console/api/playground", {"chunks": ["Use ", "it"]}),
            ("operator", "GET", "/console/api/overview", None),
            ("a", "GET", "/console/static/none.js", None),
        ],
    ]


def _request(choices, operator_token, agent, method, path, body):
    query, headers = {}, {"Host": "localhost", "Connection": "close", "A2A-Version": "1.0"}
    if agent == "operator":
        headers["Authorization"] = f"Bearer {operator_token}"
    else:
        query["agent"] = agent
    if path == "/v1/ws":
        headers |= _UPGRADE
    while body is not None and choices.one_in(3):
        body = choices.edit_json(body)
    content = b"" if body is None else with_key(json.dumps(body).encode())
    headers |= {"Content-Type": "application/json", "Content-Length": len(content)}
    while choices.one_in(4):
        query[choices.pick(_PARAMETERS)] = choices.odd_value()
    while choices.one_in(5):
        values = choices.pick(_HEADER_VALUES), choices.odd_value(), PLACEHOLDER
        headers[choices.pick(_HEADERS)] = choices.pick(values)
    if choices.one_in(12):
        path = f"{path.rpartition('/')[0]}/{_quoted(choices.odd_value())}"
    if choices.one_in(16):
        method = choices.pick(["GET", "HEAD", "POST", "PUT", "DELETE", "OPTIONS", "TRACE"])
    pairs = "&".join(f"{name}={_quoted(value)}" for name, value in query.items())
    lines = [f"{method} {path}?{pairs} HTTP/1.1", *(f"{k}: {v}" for k, v in headers.items() if v)]
    head = "\r\n".join([*lines, "", ""]).encode(errors="surrogatepass")
    while choices.one_in(8):
        head = choices.edit_bytes(head)
    if choices.one_in(12):
        content = choices.edit_bytes(content.replace(SECRET, b""))
    return choices.raw(200) if choices.one_in(40) else with_key(head + content)


def _quoted(value):
    return quote(str(value), safe="@", errors="surrogatepass")


async def _exchange(port, request):
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    answer = b""
    writer.write(request)
    with suppress(TimeoutError, ConnectionError):
        while data := await asyncio.wait_for(reader.read(1 << 16), _PATIENCE_S):
            answer += data
    writer.transport.abort()
    return answer


async def _fuzz_one(started, data):
    choices = Choices(data)
    for step in choices.edit_list(choices.pick(visits(f"n{next(_numbers)}"))):
        request = _request(choices, started.operator_token, *step)
        answer = await _exchange(urlsplit(started.url).port, request)
        seen = request[:2000], answer[:2000]
        assert not re.match(rb"HTTP/1\.\d 5", answer), seen
        assert b"Traceback" not in answer, seen
        assert SECRET not in answer, seen


target = partial(harness.gateway_target, _fuzz_one)

if __name__ == "__main__":
    harness.main(target)
