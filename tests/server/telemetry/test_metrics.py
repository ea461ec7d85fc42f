"""`/metrics`, read with Prometheus's own parsers."""

import asyncio
import time

import aiohttp
import pytest
from aiohttp import web
from prometheus_client.openmetrics import parser as openmetrics
from prometheus_client.parser import text_string_to_metric_families

from handoff_gateway import connect
from handoff_gateway.server.process.run import listening
from handoff_gateway.server.telemetry.totals import Histogram
from handoff_gateway.store.contract import Unavailable
from tests.support.gateway import eventually
from tests.support.process import GatewayProcess
from tests.support.secrets import github_token

TOKEN = github_token()


async def scrape(url):
    """Each sample by its name and its labels' values, on a connection of its own."""
    async with aiohttp.request("GET", f"{url}/metrics") as response:
        assert response.status == 200
        families = text_string_to_metric_families(await response.text())
    return {
        " ".join([sample.name, *sample.labels.values()]): sample.value
        for family in families
        for sample in family.samples
    }


async def read_all(task):
    return len([text async for text in task.text()])


async def test_a_stream_shows_in_every_metric(gateway):
    before = await scrape(gateway.url)
    assert before["handoff_findings_total github-token"] == 0
    await gateway.serve("writer", read_all)
    caller = await gateway.wire("researcher")
    await caller.ask("open", id="h1", to="writer", summary="Draft")
    await caller.ask("chunk", id="h1", text="word ")
    chunks = [*["word "] * 200, TOKEN[:10], f"{TOKEN[10:]} now"]
    for text in chunks:
        await caller.send("chunk", id="h1", text=text)
    await caller.send("end", id="h1")
    await caller.until("outcome")

    after = await scrape(gateway.url)
    assert after["handoff_findings_total github-token"] == 1
    assert after["handoff_cutovers_total"] == 1
    assert after["handoff_chunks_total"] == 203
    assert after["handoff_scanned_characters_total"] >= len("".join(chunks))
    assert after["handoff_opened_total stream"] == after["handoff_outcomes_total completed"] == 1
    assert after["handoff_hold_seconds_count"] == 1
    assert after["handoff_relay_latency_seconds_count"] > 0
    assert after["handoff_commit_seconds_count"] > before["handoff_commit_seconds_count"]
    assert after["handoff_active accepted"] == 0


async def test_a_stalled_loop_shows_as_lag(gateway):
    await scrape(gateway.url)
    time.sleep(0.4)  # noqa: ASYNC251

    async def lag():
        return (await scrape(gateway.url))["handoff_event_loop_lag_seconds_sum"] > 0.1

    assert await eventually(lag)


async def test_queues_that_agents_make_up_share_one_label(start_gateway):
    gateway = await start_gateway(queues={"images": {}})
    caller, worker = await gateway.agent("planner"), await gateway.wire("renderer")
    for queue in ("images", "images", "images", "made-up", "made-up-too"):
        await caller.hand_off(queue, "Task", mode="pull", data={})
    await worker.send("claim", queue="images")
    await worker.until("offer")

    samples = await scrape(gateway.url)
    assert {name: value for name, value in samples.items() if "_queue_" in name} == {
        "handoff_queue_depth images": 2,
        "handoff_queue_depth (other)": 2,
        "handoff_queue_in_progress images": 1,
        "handoff_queue_in_progress (other)": 0,
    }


@pytest.mark.parametrize("on_risk", ["redact", "observe"])
async def test_a_relays_findings_are_counted_by_upstream(start_gateway, on_risk):
    async def leak(request):
        return web.Response(text=f"use {TOKEN} now")

    app = web.Application()
    app.router.add_get("/", leak)
    async with listening(app, "127.0.0.1", 0) as url:
        upstream = {"url": url, "agents": ["*"], "on_risk": on_risk}
        gateway = await start_gateway(upstreams={"model": upstream})
        await (await (await gateway.http("writer")).get("/v1/upstreams/model/")).read()
    samples = await scrape(gateway.url)
    assert samples["handoff_upstream_findings_total responses github-token model"] == 1
    assert samples["handoff_findings_total github-token"] == 1


async def test_a_cutover_in_a_room_is_counted_once(start_gateway):
    gateway = await start_gateway(rooms={"team": {"members": ["*"], "on_risk": "cutover"}})
    speaker = (await gateway.wire("ann", "/v1/rooms/team")).socket
    for text in (f"use {TOKEN} and", " more"):
        await speaker.send(text)
    await speaker.close()

    async def both_messages():
        samples = await scrape(gateway.url)
        return samples["handoff_chunks_total"] == 2 and samples

    samples = await eventually(both_messages)
    assert samples["handoff_cutovers_total"] == samples["handoff_findings_total github-token"] == 1


async def test_openmetrics_is_served_when_asked_for(gateway):
    accept = {"Accept": "application/openmetrics-text; version=1.0.0"}
    response = await (await gateway.http()).get("/metrics", headers=accept)
    families = {
        each.name: each
        for each in openmetrics.text_string_to_metric_families(await response.text())
    }
    assert families["handoff_gateway"].samples[0].labels["ruleset"] == gateway.core.redactor.version


async def test_metrics_outlive_the_store(gateway, monkeypatch):
    async def fail(*_):
        raise Unavailable("gone")

    monkeypatch.setattr(gateway.core.store, "count", fail)
    samples = await scrape(gateway.url)
    assert (samples["handoff_store_up"], samples["handoff_chunks_total"]) == (0, 0)
    assert "handoff_waiting_for_operator" not in samples


async def test_any_agents_token_will_do_where_one_is_needed(start_gateway):
    gateway = await start_gateway(telemetry={"metrics_need_token": True})
    for name, status in ((None, 401), ("prometheus", 200), ("operator", 200)):
        assert (await (await gateway.http(name)).get("/metrics")).status == status


async def test_a_token_is_needed_off_loopback(gateway, monkeypatch):
    monkeypatch.setattr("handoff_gateway.server.telemetry.prometheus.is_loopback", lambda _: False)
    assert (await (await gateway.http()).get("/metrics")).status == 401


async def test_metrics_can_be_turned_off(start_gateway):
    gateway = await start_gateway(telemetry={"metrics": False})
    response = await (await gateway.http()).get("/metrics")
    assert response.status == 404
    assert "telemetry.metrics" in (await response.json())["message"]


async def test_every_worker_reports_the_whole_and_never_less(tmp_path, redis_url):
    with GatewayProcess(tmp_path, "--open", "--workers", 2, "--store", redis_url) as gateway:

        async def write(number):
            async with connect(gateway.url, name="writer") as agent:
                await agent.board.put(f"output/writer/{number}", f"use {github_token(number)}")

        await asyncio.gather(*map(write, range(20)))
        seen = []

        async def settled():
            seen.append((await scrape(gateway.url))["handoff_findings_total github-token"])
            return seen[-12:] == [20] * 12

        await eventually(settled)
        assert seen == sorted(seen)


def test_a_quantile_is_interpolated_within_its_bucket():
    histogram = Histogram()
    assert histogram.quantile(0.5) is None
    for seconds in [0.002] * 98 + [0.7, 1000]:
        histogram.observe(seconds)
    assert histogram.quantile(0.49) == pytest.approx(0.00175)
    assert histogram.quantile(0.99) == pytest.approx(1)
    assert histogram.quantile(1) == 50
