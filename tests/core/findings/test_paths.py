"""A credential by every way in is found again, with who said it, who got it and what was done."""

import asyncio
import json

import pytest
from aiohttp import web

from tests.support.findings import ask, listed, matched, put, say
from tests.support.gateway import eventually, text_of
from tests.support.model_streams import chat, sse
from tests.support.secrets import github_token, leaks, random_text

KEY = github_token()
PASSWORD = "Zq8" + random_text(13, seed=99)
MARKER = "[REDACTED:password]"
CLEAN = 1000  # Handoffs, and as many calls.


async def model(request):
    """Streams the text in the path's query back, in small pieces."""
    await request.read()
    text = request.query.get("say", "Hello.")
    pieces = [text[at : at + 5] for at in range(0, len(text), 5)]
    return web.Response(body=sse(chat(pieces)), content_type="text/event-stream")


async def call(http, prompt="Hi", upstream="model", **params):
    body = {"messages": [{"role": "user", "content": prompt}]}
    async with http.post(f"/v1/upstreams/{upstream}/chat", json=body, params=params) as response:
        return await response.text()


async def opened(caller, callee, id, **envelope):
    await caller.ask("open", id=id, to="writer", **{"summary": "Draft", **envelope})
    await callee.until("offer", id=id)
    await callee.ask("accept", id=id)


async def test_every_way_in_is_on_record_after_a_restart(start_pair, serve, webhook):
    url = await serve(model)
    pair = await start_pair(
        upstreams={
            "model": {"agents": ["*"], "url": url},
            "strict": {"agents": ["*"], "url": url, "on_risk": "block"},
            "watched": {"agents": ["*"], "url": url, "on_risk": "observe"},
            "cut": {"agents": ["*"], "url": url, "on_risk": "cutover"},
        },
        rooms={"team": {"members": ["*"]}},
        alerts=[{"url": webhook.url}],
        limits={"requests_per_second_per_agent": 100_000, "open_handoffs_per_agent": 10_000},
    )
    expected = {}

    def plant(*record, value=None):
        value = value or github_token(len(expected) + 1)
        expected.setdefault(value, set()).add((*record, False)[:6])
        return value

    async def clean_traffic(lane):
        wire, http = await pair.far.wire("idler"), await pair.far.http("idler")
        for number in range(CLEAN // 20):
            await wire.ask("open", id=f"c{lane}-{number}", to="idler", summary="Hi", mode="push")
            await call(http)

    await pair.far.token("idler")
    noise = asyncio.gather(*map(clean_traffic, range(20)))
    callee, caller = await pair.far.wire("writer"), await pair.near.wire("researcher")
    there, back = ("handoff", "researcher", "writer"), ("handoff", "writer", "researcher")

    summary = f"Use {plant(*there, 'envelope', 'redacted')}"
    await opened(caller, callee, "h1", summary=summary, on_risk="redact")
    await say(caller, *f"Use {plant(*there, 'request', 'redacted')} now.")
    await say(callee, f"Mine is {plant(*back, 'reply', 'redacted')}", reply=True)
    await callee.ask("complete", id="h1", result={"key": plant(*back, "result", "redacted")})
    for risk, action in {"cutover": "cutover", "review": "review", "block": "blocked"}.items():
        await opened(caller, callee, risk, on_risk=risk)
        await say(caller, *f"{plant(*there, 'request', action)} now.", id=risk)
    await opened(caller, callee, "h2", mode="push", data=[plant(*there, "data", "cutover")])
    await callee.ask("fail", id="h2", message=plant(*back, "failure", "redacted"))
    await opened(caller, callee, "h3")
    evidence = plant(*back, "refusal", "redacted")
    refusal = {"kind": "scope", "evidence": evidence, "recovery": "none"}
    assert (await callee.ask("refuse", id="h3", refusal=refusal))["type"] != "error"
    await opened(caller, callee, "h4", on_risk="redact")
    plant(*there, "request", "redacted", value=PASSWORD)
    plant(*there, "request", "redacted", True, value=PASSWORD)
    await say(caller, f"Try {PASSWORD}. ", f"I mean password={PASSWORD} there.", id="h4")

    await put(
        pair.near, plant("board", "researcher", "output/researcher/notes", "value", "redacted")
    )
    about = plant("board", "writer", "directory", "profile", "redacted")
    await callee.ask("register", description=about)

    http = await pair.near.http("researcher")
    message = {"messageId": "m1", "role": "ROLE_USER"}
    message["parts"] = [{"text": plant(*there, "data", "cutover")}]
    params = {"message": message, "configuration": {"returnImmediately": True}}
    rpc = {"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": params}
    async with http.post("/a2a/writer", json=rpc, headers={"A2A-Version": "1.0"}) as response:
        assert "result" in await response.json()

    await call(http, plant("relay", "researcher", "model", "request", "redacted"))
    await call(http, say=plant("relay", "model", "researcher", "reply", "redacted"))
    await call(
        http, say=plant("relay", "strict", "researcher", "reply", "blocked"), upstream="strict"
    )
    await call(
        http, plant("relay", "researcher", "watched", "request", "observed", True), "watched"
    )
    late = plant("relay", "cut", "researcher", "reply", "cutover", value=PASSWORD[::-1])
    plant("relay", "cut", "researcher", "reply", "redacted", True, value=late)
    first = plant("relay", "cut", "researcher", "reply", "cutover")
    await call(http, say=f"Try {late} or {first}, with password={late} there.", upstream="cut")

    listener = await pair.far.wire("writer", "/v1/rooms/team")
    speaker = await pair.near.wire("researcher", "/v1/rooms/team")
    await speaker.send("note", text=plant("room", "researcher", "team", "message", "redacted"))
    await listener.next()

    await noise
    await pair.near.close_clients()
    await pair.restart()

    fields = ("via", "from", "to", "place", "action", "exposed")
    for value, records in expected.items():
        (credential,) = await matched(pair.far, value)
        found = await listed(pair.far, fingerprint=credential["fingerprint"])
        assert {tuple(map(record.get, fields)) for record in found} == records
    everything = await listed(pair.near)
    assert len(everything) == sum(map(len, expected.values()))
    alerted = set()
    while len(alerted) < len(expected):
        alerted.add((await webhook.next())["fingerprint"])
    shown = json.dumps(everything) + repr(webhook.requests)
    stored = pair.near.stored_bytes().decode("latin-1")
    assert not any(leaks(value[4:], shown) for value in expected)
    assert not any(leaks(value[4:], stored) for value in expected if value.startswith("ghp_"))


async def test_an_exposure_names_its_marker_and_flags_its_handoff(pair):
    caller, callee = await pair.accepted(on_risk="redact")
    await say(caller, f"Use {KEY} or {PASSWORD}. ", f"I mean password={PASSWORD} there.")
    assert PASSWORD in text_of(await callee.until("end"))

    (record,) = await listed(pair.near, handoff="h1", exposed="true")
    assert record["marks"] == [{"channel": "", "index": 1, "turn": 1, "among": 3}]
    text = (await caller.ask("get", key="output/researcher/h1"))["value"]["text"]
    assert text == f"Use ghp_[REDACTED:github-token] or {MARKER}. I mean password={MARKER} there."
    await caller.ask("open", id="h2", to="writer", summary="Clean")
    async with (await pair.far.http("operator")).get("/v1/handoffs") as response:
        rows = (await response.json())["handoffs"]
    assert {row["id"]: row.get("exposed", False) for row in rows} == {"h1": True, "h2": False}
    (summary,) = (await ask(pair.far, "GET", "/credentials?exposed=true"))["credentials"]
    assert (summary["from"], summary["exposed_to"]) == (["researcher"], ["writer"])
    assert summary["count"] == 2


async def test_an_exposure_in_a_conversation_names_its_turn(pair):
    callee, caller = await pair.far.wire("writer"), await pair.near.wire("researcher")
    envelope = {"summary": "Talk", "on_risk": "redact", "conversation": True}
    await caller.ask("open", id="h1", to="writer", **envelope)
    await callee.until("offer")
    await callee.ask("accept", id="h1", conversation=True)
    await caller.send("chunk", id="h1", text="Hello.")
    await caller.ask("end", id="h1", more=True)
    await say(caller, f"Try {PASSWORD}. ", f"I mean password={PASSWORD} there.")
    (record,) = await listed(pair.near, exposed="true")
    assert record["marks"] == [{"channel": "", "index": 0, "turn": 2, "among": 2}]


async def test_a_value_that_was_revised_before_anybody_accepted_is_not_exposed(gateway):
    await gateway.token("writer")
    caller = await gateway.wire("researcher")
    await caller.ask("open", id="h1", to="writer", summary="Draft", on_risk="redact")
    await say(caller, f"Try {PASSWORD}. ", f"I mean password={PASSWORD} there.")
    assert [(it["exposed"], it["count"]) for it in await listed(gateway)] == [(False, 2)]


async def test_a_stream_that_is_never_sealed_still_reports_its_exposure(pair):
    caller, _ = await pair.accepted(on_risk="redact")
    await caller.send("chunk", id="h1", text=f"Try {PASSWORD}. I mean password={PASSWORD} there.")
    await caller.ask("cancel", id="h1")
    await eventually(lambda: listed(pair.far, exposed="true"))


async def test_a_stream_that_stops_inside_a_value_leaves_a_record(pair, monkeypatch):
    monkeypatch.setattr("handoff_gateway.core.findings.recorder._OPEN_S", 0)
    caller, _ = await pair.accepted(on_risk="redact")
    await caller.send("chunk", id="h1", text=KEY)
    await eventually(lambda: matched(pair.far, KEY))
    await say(caller, " now")
    assert [record["count"] for record in await listed(pair.near)] == [1]


async def test_a_resent_history_is_one_record(start_gateway, serve):
    gateway = await start_gateway(upstreams={"model": {"agents": ["*"], "url": await serve(model)}})
    http = await gateway.http("researcher")
    for turn in range(5):
        await call(http, f"Use {KEY}." + " Go on." * turn)
        (record,) = await listed(gateway)
    assert (record["count"], record["call"]) == (5, "POST /chat")
    assert record["first_time"] < record["time"]


@pytest.mark.parametrize("query", ["fingerprint=zz", "before=1", "agent=%00", "exposed=maybe"])
async def test_a_bad_filter_is_named(gateway, query):
    error = await ask(gateway, "GET", f"?{query}", 400)
    assert query.partition("=")[0] in error["message"]


async def test_only_the_operator_may_look(gateway):
    http = await gateway.http("researcher")
    for line in ("GET ", "GET /credentials", "POST /match", "GET /allowed", "GET /signing-key"):
        method, path = line.split(" ")
        async with http.request(method, f"/v1/findings{path}") as response:
            assert response.status == 403
