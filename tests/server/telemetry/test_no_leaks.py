"""Keys go in by every door of a real process, and come out of nothing that an operator can read."""

import asyncio
import json
from contextlib import suppress
from urllib.parse import quote

import aiohttp
from aiohttp import web
from websockets.asyncio.client import connect as connect_socket

from handoff_gateway.server.process.run import listening
from tests.support.gateway import Wire
from tests.support.process import GatewayProcess
from tests.support.secrets import github_token, leaks, random_text

KEY = github_token(seed=81)
# In no vendor's format: one that its sender declares, and one in the vault.
DECLARED, VAULTED = random_text(24, seed=82), random_text(32, seed=83)
TEXT = f"log in with {KEY} today"
HALVES = [TEXT[:24], TEXT[24:]]
PARAMETERS = (
    "agent",
    "handoff",
    "key",
    "state",
    "before",
    "after",
    "prefix",
    "field",
    "capability",
)
HEADERS = ("Authorization", "Cookie", "Origin", "Host", "User-Agent", "Accept", "If-Match")

CONFIG = """
[telemetry]
traces = true
otlp_endpoint = "{collector}"
[rooms.lobby]
members = ["*"]
[upstreams.model]
url = "{upstream}"
on_risk = "cutover"
[vault.model]
upstream = "model"
agents = ["caller"]
env = "MODEL_KEY"
"""


class Doors:
    """Each `through_` method uses one entry point, rightly and wrongly."""

    def __init__(self, url, tokens, http):
        self.url, self.tokens, self.http = url, tokens, http

    def headers(self, agent):
        return {"Authorization": f"Bearer {self.tokens[agent]}"}

    async def call(self, method, path, agent="caller", headers=None, **options):
        headers = {**self.headers(agent), **(headers or {})}
        async with self.http.request(method, path, headers=headers, **options) as response:
            return response.status, await response.text()

    async def ok(self, *arguments, **options):
        status, body = await self.call(*arguments, **options)
        assert status < 300, body
        return body

    def socket(self, agent, path="/v1/ws", **options):
        url = self.url.replace("http", "ws", 1) + path
        return connect_socket(url, additional_headers=self.headers(agent), proxy=None, **options)

    async def through_good_frames(self):
        async with self.socket("caller") as one, self.socket("callee") as other:
            caller, callee = Wire(one), Wire(other)

            async def do(wire, type, **fields):
                answer = await wire.ask(type, **fields)
                assert answer["type"] != "error", answer

            await do(callee, "register", description=TEXT)
            prose = {"summary": TEXT, "done": [TEXT], "todo": TEXT, "facts": {KEY: TEXT}}
            for risk in ("redact", "cutover", "review"):
                fields = {"params": {"password": KEY}, "secrets": [DECLARED], "on_risk": risk}
                await do(caller, "open", id=risk, to="callee", **prose, **fields)
                await do(callee, "accept", id=risk)
                for wire, reply in ((caller, False), (callee, True)):
                    for channel in (None, "reasoning"):
                        for text in (*HALVES, f" {DECLARED} "):
                            await do(
                                wire, "chunk", id=risk, text=text, channel=channel, reply=reply
                            )
                    await do(wire, "end", id=risk, reply=reply)
                await do(callee, "complete", id=risk, result={KEY: TEXT})
            await do(caller, "open", id="block", to="callee", summary="", on_risk="block")
            await caller.ask("chunk", id="block", text=TEXT)
            await do(caller, "open", id="abandoned", to="callee", summary="")
            await do(caller, "chunk", id="abandoned", text=KEY[:30])
            await do(caller, "fail", id="abandoned", message=TEXT)
            for mode in ("push", "pointer", "pull"):
                await do(caller, "open", id=mode, to="callee", mode=mode, data={KEY: TEXT}, **prose)
            for id, disposition in (("push", "fatal"), ("pointer", "escalation")):
                refusal = {"kind": "policy", "evidence": TEXT, "recovery": {KEY: TEXT}}
                await do(callee, "refuse", id=id, refusal={**refusal, "disposition": disposition})
            await do(caller, "put", key="output/caller/note", value={KEY: TEXT})

    async def through_bad_frames(self):
        opening = {"id": "bad", "to": "callee", "summary": ""}
        named = ("id", "to", "parent", "thread", "mode", "on_risk", "traceparent", "timeout_s", KEY)
        frames = [
            *({"type": "open", **opening, name: KEY} for name in named),
            {"type": "open", **opening, "id": "keys", "keys": [KEY]},
            {"type": "open", **opening, "id": "queue", "to": KEY, "mode": "pull", "data": 1},
            {"type": "chunk", "id": "bad", "text": TEXT, "channel": KEY},
            {"type": "chunk", "id": "bad", "text": TEXT, "seq": 99},
            {"type": "chunk", "id": KEY, "text": [TEXT]},
            {"type": "refuse", "id": "bad", "refusal": {"kind": KEY}},
            {"type": "register", "capabilities": [KEY]},
            {"type": "register", "contract": {"params_schema": {"type": KEY}}},
            {"type": KEY},
            *({"type": type, "id": KEY} for type in ("accept", "resume", "inspect", "cancel")),
            *(
                {"type": type, "key": KEY, "value": 1}
                for type in ("get", "put", "delete", "history")
            ),
            *({"type": type, "prefix": KEY} for type in ("list", "watch")),
            {"type": "claim", "queue": KEY},
            {"type": "agents", "capability": KEY},
        ]
        async with self.socket("caller") as socket:
            for raw in (
                *map(json.dumps, frames),
                TEXT,
                f'{{"type":"chunk","text":"{KEY}',
                TEXT.encode(),
            ):
                await socket.send(raw)
            assert (await Wire(socket).ask("agents"))["type"] == "agents"
            await socket.send(b"\xff" + KEY.encode(), text=True)
            await socket.close(4000, KEY)
        async with self.socket("caller", f"/v1/ws?{KEY}={KEY}", subprotocols=[KEY]):
            pass

    async def through_http(self):
        opening = {"id": "http", "to": "callee", "summary": TEXT}
        await self.ok("POST", "/v1/handoffs", json=opening)
        for text in HALVES:
            await self.ok("POST", "/v1/handoffs/http/chunk", json={"text": text})
        await self.ok("PUT", "/v1/handoffs/http/request", data=TEXT)
        await self.ok("POST", "/v1/handoffs/http/accept", "callee")
        await self.ok("PUT", "/v1/handoffs/http/reply", "callee", data=TEXT)
        await self.ok("POST", "/v1/handoffs/http/complete", "callee", json={"result": TEXT})
        await self.ok("GET", "/v1/handoffs/http/events")
        await self.call("GET", "/v1/handoffs/http/events", headers={"Last-Event-ID": KEY})
        await self.ok("PUT", "/v1/profile", json={"description": TEXT})
        await self.ok("PUT", "/v1/board/output/caller/password", json=KEY)
        await self.call("POST", "/v1/handoffs/pointer/reroute", "operator", json={"to": KEY})
        await self.call("POST", "/v1/admin/agents", "operator", json={"name": KEY})
        for path in ("/v1/handoffs", "/v1/handoffs/http/chunk", "/a2a/callee"):
            await self.call("POST", path, data=f'{{"{KEY}')

    async def through_paths_and_headers(self):
        folders = "v1/handoffs v1/board v1/board/output/caller v1/rooms v1/upstreams a2a"
        for agent in ("caller", "operator"):
            for folder in ("", "console/static", "console/api/family", *folders.split()):
                for method in ("GET", "PUT", "POST", "DELETE"):
                    await self.call(method, "/" + f"{folder}/{KEY}".lstrip("/"), agent, json=TEXT)
            for path in (
                *(
                    "/v1/handoffs",
                    "/v1/audit",
                    "/v1/agents",
                    "/v1/board",
                    "/v1/board/output/caller/note",
                ),
                *("/metrics", "/console/api/overview", "/console/api/folders"),
            ):
                for name in PARAMETERS:
                    await self.call("GET", path, agent, params={name: KEY})
        await self.call("GET", "/v1/watch", params={"prefix": KEY})
        await self.call("POST", "/v1/inbox/claim", params={"queue": KEY, "wait_s": 0})
        for name in HEADERS:
            for path in ("/v1/board/output/caller/note", "/metrics"):
                await self.call("GET", path, headers={name: f"Bearer {KEY}"})
        for raw in (
            f"{KEY} / HTTP/1.1\r\n\r\n",
            f"GET / HTTP/1.1\r\nHost: a\r\nbad header {KEY}\r\n\r\n",
            f"GET / HTTP/1.1\r\nHost: a\r\nLong: {KEY * 500}\r\n\r\n",
            f"POST /v1/handoffs HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n{KEY}\r\n",
        ):
            reader, writer = await asyncio.open_connection("127.0.0.1", self.url.rpartition(":")[2])
            writer.write(raw.encode())
            with suppress(ConnectionError):
                await reader.readline()
            writer.close()

    async def through_a_room(self):
        room = "/v1/rooms/lobby"
        async with self.socket("callee", room) as listener, self.socket("caller", room) as speaker:
            for message in (*HALVES, json.dumps({KEY: TEXT})):
                await speaker.send(message)
            heard = ""
            while "[REDACTED:" not in heard:
                heard += await listener.recv()
            await speaker.close(4000, KEY)

    async def through_an_upstream(self):
        base = "/v1/upstreams/model"
        assert "[REDACTED:" in await self.ok("POST", f"{base}/echo", json={"prompt": TEXT})
        await self.ok("GET", f"{base}/stream")
        for path in (f"echo/{KEY}?{KEY}={KEY}", "error", "broken"):
            with suppress(aiohttp.ClientPayloadError):
                await self.call("GET", f"{base}/{path}", headers={"X-Note": KEY})
        async with self.socket("caller", f"{base}/socket") as socket:
            await socket.send(TEXT)
            await socket.wait_closed()

    async def through_a2a(self):
        parts = [{"text": TEXT}, {"data": {KEY: TEXT}}]
        message = {"messageId": "m1", "role": "ROLE_USER", "parts": parts, "metadata": {KEY: TEXT}}

        async def rpc(method, id=1, **params):
            body = {"jsonrpc": "2.0", "id": id, "method": method, "params": params}
            answer = await self.ok("POST", "/a2a/callee", headers={"A2A-Version": "1.0"}, json=body)
            return json.loads(answer)

        at_once = {"returnImmediately": True}
        assert "result" in await rpc("SendMessage", message=message, configuration=at_once)
        for name in ("messageId", "contextId", "taskId", "role"):
            await rpc("SendMessage", message={**message, name: KEY}, configuration=at_once)
        await rpc(KEY, id=KEY)
        await rpc("ListTasks", contextId=KEY, pageToken=KEY)

    async def through_the_playground(self):
        path = "/console/api/playground"
        return [
            await self.ok("POST", path, "operator", json={"text": TEXT, "chunk_size": 1000}),
            (await self.call("POST", path, "operator", json={"text": TEXT, "on_risk": KEY}))[1],
        ]

    async def read_everything(self):
        """All that the console can ask for, by path."""
        seen = {}

        async def read(path):
            seen[path] = await self.ok("GET", path, "operator")
            return seen[path]

        for handoff in json.loads(await read("/v1/handoffs?limit=1000"))["handoffs"]:
            path = f"/v1/handoffs/{handoff['id']}"
            await read(path)
            if not handoff["ended_at"]:  # So that its events end, and its span is sent.
                await self.ok("POST", f"{path}/cancel", "operator")
            await read(f"/console/api/family/{handoff['id']}")
            frames = [
                line[5:]
                for line in (await read(f"{path}/events")).splitlines()
                if line.startswith("data:")
            ]
            seen[f"{path}, joined"] = "".join(json.loads(frame).get("text", "") for frame in frames)
        for entry in json.loads(await read("/v1/board?limit=1000"))["entries"]:
            await read(f"/v1/board/{quote(entry['key'])}")
        assert json.loads(await read("/v1/audit?limit=1000"))["next"] is None
        for path in ("/v1/agents", "/console/api/overview", "/console/api/folders", "/metrics"):
            await read(path)
        return seen


async def leaky_upstream(request):
    secrets = f"{TEXT} {request.headers['Authorization']}"
    match request.match_info["path"]:
        case "socket":
            socket = web.WebSocketResponse()
            await socket.prepare(request)
            await socket.receive()
            await socket.send_str(secrets)
            await socket.close(code=4000, message=KEY.encode())
            return socket
        case "stream":
            deltas = [
                {"choices": [{"index": 0, "delta": {"content": text}}]}
                for text in (*HALVES, secrets)
            ]
            events = [json.dumps({"object": "chat.completion.chunk", **each}) for each in deltas]
            body = "".join(f"data: {event}\n\n" for event in (*events, "[DONE]"))
            return web.Response(text=body, content_type="text/event-stream")
        case "broken":
            request.transport.write(f"HTTP/1.1 {secrets}\r\n\r\n".encode())
            request.transport.close()
            return web.Response()
        case "error":
            return web.Response(status=500, reason=KEY, text=secrets, headers={"X-Note": KEY})
    return web.json_response({"echo": secrets})


async def test_no_key_reaches_logs_metrics_spans_audit_or_console(collector, tmp_path):
    upstream = web.Application()
    upstream.router.add_route("*", "/{path:.*}", leaky_upstream)
    async with listening(upstream, "127.0.0.1", 0) as upstream_url:
        config = tmp_path / "gateway.toml"
        config.write_text(CONFIG.format(collector=collector.url, upstream=upstream_url))
        flags = ["--config", config, "--log-level", "debug"]
        with GatewayProcess(tmp_path / "data", *flags, env={"MODEL_KEY": VAULTED}) as gateway:
            tokens = {"operator": gateway.operator_token}
            async with aiohttp.ClientSession(gateway.url) as http:
                doors = Doors(gateway.url, tokens, http)
                for name in ("caller", "callee"):
                    added = await doors.ok(
                        "POST", "/v1/admin/agents", "operator", json={"name": name}
                    )
                    tokens[name] = json.loads(added)["token"]
                await doors.through_good_frames()
                await doors.through_bad_frames()
                await doors.through_http()
                await doors.through_paths_and_headers()
                await doors.through_a_room()
                await doors.through_an_upstream()
                await doors.through_a2a()
                played = await doors.through_the_playground()
                seen = await doors.read_everything()
            assert await asyncio.to_thread(gateway.stop) == 0
            seen |= {"log": gateway.log, "spans": collector.raw.decode("latin-1")}
            seen["playground"] = "".join(played)

    # Each place has seen the traffic, so that finding nothing there means something.
    for place in ("log", "spans", "playground", "/v1/audit?limit=1000", "/console/api/overview"):
        assert "github-token" in seen[place], place
    assert 'handoff_findings_total{rule="github-token"} 0.0' not in seen["/metrics"]
    secrets = [KEY.removeprefix("ghp_"), DECLARED, VAULTED, *(t[4:] for t in tokens.values())]
    assert [place for place, text in seen.items() if any(leaks(s, text) for s in secrets)] == []
