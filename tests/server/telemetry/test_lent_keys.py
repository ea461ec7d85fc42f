"""A key that is lent from the command line or over HTTP shows nowhere but at its upstream."""

import asyncio
import logging

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from tests.support.process import run_command
from tests.support.secrets import github_token, leaks

KEY = github_token()


@pytest.mark.parametrize("way", ["send", "http"])
async def test_a_lent_key_is_in_no_span_log_metric_or_export(
    collector, start_gateway, caplog, tmp_path, way
):
    caplog.set_level(logging.DEBUG, "handoff_gateway")

    async def user(request):
        return web.Response(status=200 if request.query["key"] == KEY else 401)

    app = web.Application()
    app.router.add_get("/user", user)
    async with TestServer(app) as api:
        upstreams = {"github": {"url": str(api.make_url("")), "borrow": ["github-token"]}}
        gateway = await start_gateway(telemetry=collector.config, upstreams=upstreams)
        deployer = await gateway.agent("deployer")
        if way == "send":
            env = {"HANDOFF_URL": gateway.url, "HANDOFF_TOKEN": await gateway.token("planner")}
            arguments = "send", "deployer", "--id", "h1", "--lend", "github", "--no-wait"
            await asyncio.to_thread(run_command, *arguments, "--data", f'"{KEY}"', env=env)
        else:
            body = {"id": "h1", "to": "deployer", "summary": "Ship", "mode": "push", "data": KEY}
            planner = await gateway.http("planner")
            await planner.post("/v1/handoffs", json={**body, "lend": ["github"]})
        task = await anext(deployer.inbox())
        await task.accept()
        http, headers = await gateway.http(), task.upstream("github").headers
        used = await http.get(f"/v1/upstreams/github/user?key={task.data}", headers=headers)
        assert used.status == 200

    export = tmp_path / "export.jsonl"
    await asyncio.to_thread(run_command, "export", str(export), "--data", str(gateway.data_dir))
    await task.complete()
    spans = await collector.of("h1")
    metrics = await (await (await gateway.http("operator")).get("/metrics")).text()
    assert task.data[4:] in export.read_text()
    assert not leaks(KEY[4:], f"{spans}{caplog.text}{metrics}{export.read_text()}")
