"""The console's files and its own routes."""

import pytest

from handoff_gateway.core.observer import Place
from handoff_gateway.server.telemetry.recorder import MAX_ROOMS
from tests.support.gateway import eventually
from tests.support.secrets import github_token, leaks, random_text

TOKEN = github_token()


async def get(gateway, path, **query):
    response = await (await gateway.http("operator")).get(f"/console/api/{path}", params=query)
    assert response.status == 200
    return await response.json()


async def play(gateway, text, **options):
    http = await gateway.http("operator")
    response = await http.post("/console/api/playground", json={"text": text, **options})
    return await response.json()


def received(playback):
    return "".join(text for text, _ in playback["steps"])


async def test_files_come_under_a_strict_policy_and_are_cached(gateway):
    http = await gateway.http()
    for path, kind in (
        ("/console", "text/html"),
        ("/console/static/views/board.js", "text/javascript"),
    ):
        response = await http.get(path)
        policy = response.headers["Content-Security-Policy"]
        assert response.content_type == kind
        assert "default-src 'none'" in policy
        assert "unsafe" not in policy
        again = await http.get(path, headers={"If-None-Match": response.headers["ETag"]})
        assert again.status == 304
    assert (await http.get("/console/static/..%2Fassets.py")).status == 404


async def test_only_the_operator_gets_data(gateway):
    for name, status in ((None, 401), ("writer", 403)):
        http = await gateway.http(name)
        for path in ("overview", "folders", "family/h1"):
            assert (await http.get(f"/console/api/{path}")).status == status
        assert (await http.post("/console/api/playground", json={"text": ""})).status == status


async def test_the_overview_sends_each_sample_once(gateway):
    handoff = await (await gateway.agent("researcher")).hand_off("writer", "Draft")

    async def busy_samples():
        await handoff.send("word ")
        samples = (await get(gateway, "overview"))["metrics"]["samples"]
        return [sample for sample in samples if sample["tokens"] and sample["latency_p50"]]

    last = (await eventually(busy_samples))[-1]["time"]
    later = await get(gateway, "overview", after=last)
    assert [sample for sample in later["metrics"]["samples"] if sample["time"] <= last] == []
    assert later["states"]["offered"] == 1


@pytest.mark.parametrize("method, path", [("POST", "chunk"), ("PUT", "request")])
async def test_chunks_over_http_have_a_latency(gateway, method, path):
    http = await gateway.http("researcher")
    await http.post("/v1/handoffs", json={"id": "h1", "to": "writer", "summary": "Draft"})
    assert (await http.request(method, f"/v1/handoffs/h1/{path}", json={"text": "a"})).ok
    assert sum(gateway.core.observer.totals().histogram("relay_latency").counts) == 1


async def test_characters_are_counted_and_not_bytes(gateway):
    http, totals = await gateway.http("operator"), []
    for text in ("abcde", "こんにちは"):
        await http.put("/v1/board/greeting", json=[text])
        totals.append((await get(gateway, "overview"))["metrics"]["scanned"])
    assert totals == [9, 18]


async def test_a_repeated_open_is_counted_once(gateway):
    http, seen = await gateway.http("researcher"), []
    frame = {"id": "h1", "to": "writer", "summary": TOKEN, "mode": "push", "data": [TOKEN]}
    for status in (201, 200):
        assert (await http.post("/v1/handoffs", json=frame)).status == status
        metrics = (await get(gateway, "overview"))["metrics"]
        seen.append((metrics["scanned"], metrics["findings"]))
    assert seen[0] == seen[1]
    assert seen[0][1] == {"github-token": 2}


async def test_made_up_rooms_share_a_row_past_the_bound(gateway):
    for number in range(MAX_ROOMS + 2):
        gateway.core.observer.called(Place("room", f"room{number}"))
    calls = {
        row["name"]: row["calls"] for row in (await get(gateway, "overview"))["metrics"]["traffic"]
    }
    assert (len(calls), calls["(other)"]) == (MAX_ROOMS + 1, 2)


async def test_folders_are_listed_one_level_at_a_time(gateway):
    http = await gateway.http("operator")
    for key in ("a", "a/1", "a/2", "a/b/1", "a-b/1", "z/1"):
        await http.put(f"/v1/board/{key}", json=1)
    assert await get(gateway, "folders") == {"folders": ["a-b/", "a/", "z/"], "next": None}
    assert (await get(gateway, "folders", prefix="a/"))["folders"] == ["a/b/"]


async def test_a_large_family_is_cut_short_but_keeps_the_handoff(gateway, monkeypatch):
    monkeypatch.setattr("handoff_gateway.server.console.family._MAX_MEMBERS", 3)
    caller, lead = await gateway.wire("planner"), await gateway.wire("lead")
    await caller.ask("open", id="root", to="lead", summary="Whole")
    await lead.ask("accept", id="root")
    for number in range(6):
        await lead.ask("open", id=f"part{number}", to="writer", summary="Part", parent="root")
    root = await get(gateway, "family/part5")
    assert [child["id"] for child in root["children"]] == ["part0", "part1", "part2", "part5"]
    assert (root["id"], root["omitted"]) == ("root", 2)


@pytest.mark.parametrize("chunk_size", [1, 7, 1000])
async def test_the_playground_cuts_where_a_handoff_would(gateway, chunk_size):
    playback = await play(gateway, f"use {TOKEN} now", chunk_size=chunk_size)
    assert (received(playback), playback["rest"]) == ("use ghp_", "[REDACTED:github-token] now")
    assert playback["cut"]["rules"] == ["github-token"]
    assert (await get(gateway, "overview"))["metrics"]["findings"] == {}


async def test_the_playground_hides_a_value_that_was_recognised_late(gateway):
    value = random_text(24, seed=3)
    playback = await play(gateway, f"Try {value} as in DB_PASSWORD={value} ", on_risk="redact")
    assert playback["exposed"] == [{"channel": "", "index": 0, "turn": 1, "among": 2}]
    assert not leaks(value, received(playback))


async def test_the_playground_takes_odd_text_and_names_what_it_cannot(gateway):
    assert received(await play(gateway, "")) == ""
    assert received(await play(gateway, "a\ud83e\0b")) == "a\ufffd\0b"
    assert "chunk_size" in (await play(gateway, "a", chunk_size=0))["message"]
    assert "20000" in (await play(gateway, "a" * 20_001))["message"]
