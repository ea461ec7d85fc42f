"""`relay` as a gateway: what it serves below /_handoff, and what it keeps on disk."""

import json
import re
import subprocess
from contextlib import contextmanager

import pytest
from aiohttp import web

from handoff_gateway.config import ConfigError
from handoff_gateway.config.source import RelaySource
from handoff_gateway.server.process.run import running
from tests.support.browser import browser_page
from tests.support.gateway import eventually
from tests.support.process import COMMAND, GatewayProcess, environment, run_command
from tests.support.secrets import GITHUB_MARKER, github_token

TOKEN = github_token()
NOWHERE = "http://127.0.0.1:9"  # Never called.


async def leaking(request):
    return web.Response(text=f"{request.path} {TOKEN}")


async def get(net, url, token=None):
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    async with net.http.get(url, headers=headers) as response:
        return response.status, await response.text()


@contextmanager
def relay_process(*arguments, cwd, env=None):
    with (cwd / "log").open("ab") as log:
        process = subprocess.Popen(
            [*COMMAND, "relay", *arguments],
            cwd=cwd,
            env=environment(HANDOFF_PORT="0", **env or {}),
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
        )
    with process:
        try:
            yield process.stdout.readline().split()[1]
        finally:
            process.terminate()
    assert process.returncode == 0


async def test_its_own_routes_are_below_the_prefix_and_all_else_is_relayed(net):
    url = await net.relay(leaking)
    operator = net.started.operator_token
    for path in ("/healthz", "/metrics", "/console", "/v1/audit", "/_handoff/other"):
        assert await get(net, url + path) == (200, f"{path} {GITHUB_MARKER}")
    assert await get(net, f"{url}/_handoff/healthz") == (200, '{"status":"ok"}')
    metrics = (await get(net, f"{url}/_handoff/metrics"))[1]
    assert 'direction="responses",rule="github-token",upstream="relay"} 5.0' in metrics
    page = (await get(net, f"{url}/_handoff/console"))[1]
    for asset in re.findall(r'(?:href|src)="(.*?)"', page):
        assert (await get(net, f"{url}/_handoff/{asset}"))[0] == 200
    assert (await get(net, f"{url}/_handoff/v1/audit"))[0] == 401
    assert (await get(net, f"{url}/_handoff/v1/audit", operator))[0] == 200


async def test_the_operators_token_is_never_sent_upstream(net):
    url = await net.relay(leaking)
    status, text = await get(net, f"{url}/v1/audit", net.started.operator_token)
    assert status == 403
    assert "add /_handoff" in text


async def test_it_starts_where_nothing_can_be_written(net, tmp_path, caplog):
    (tmp_path / "file").touch()
    source = RelaySource(
        server={"port": 0, "data": str(tmp_path / "file" / "data")},
        upstream={"url": await net.upstream(leaking)},
    )
    async with running(source.load()) as relay:
        assert await get(net, relay.url) == (200, f"/ {GITHUB_MARKER}")
        token = await relay.gateway.tokens.add("kept-in-memory")
        assert (await get(net, f"{relay.url}/_handoff/v1/agents", token))[0] == 200
    assert "kept in memory" in caplog.text


def test_commands_find_a_relay_and_two_share_a_directory_with_a_gateway(tmp_path):
    with relay_process(NOWHERE, cwd=tmp_path) as first:
        assert run_command("audit", cwd=tmp_path).returncode == 0
        with relay_process(NOWHERE, cwd=tmp_path) as second:
            asked = run_command("audit", cwd=tmp_path)
            assert f"{first}/_handoff" in asked.stderr
            assert f"{second}/_handoff" in asked.stderr
            assert run_command("audit", "--url", f"{second}/_handoff", cwd=tmp_path).returncode == 0
            with GatewayProcess(tmp_path / "handoff-data"):
                assert run_command("audit", cwd=tmp_path).returncode == 0
    assert not list(tmp_path.glob("handoff-data/*.json"))


def test_variables_stand_for_flags_and_a_misspelt_one_is_named(tmp_path):
    env = {
        "HANDOFF_UPSTREAM": NOWHERE,
        "HANDOFF_LOG_FORMAT": "json",
        "HANDOFF_ON_RISK": "observe",
        "HANDOFF_ON_RISC": "block",
        "HANDOFF_TOKEN": "for the other commands",
        "HANDOFF_GATEWAY_SERVICE_HOST": "127.0.0.1",
    }
    with relay_process(cwd=tmp_path, env=env):
        pass
    lines = [json.loads(line) for line in (tmp_path / "log").read_text().splitlines()]
    unknown, observing = [line["message"] for line in lines if line["level"] == "warning"]
    assert re.search("HANDOFF_ON_RISC.*did you mean HANDOFF_ON_RISK", unknown)
    assert "REDACTION IS OFF" in observing


def test_flags_override_the_file(tmp_path):
    (file := tmp_path / "relay.toml").write_text(
        '[scanner]\nrules = ["a.toml"]\n[upstreams.relay]\nscan = "requests"\non_risk = "block"\n'
    )
    source = RelaySource(file, upstream={"url": NOWHERE, "on_risk": "redact"}, rules=("b.toml",))
    config = source.load()
    upstream = config.upstreams["relay"]
    assert (upstream.url, upstream.scan, upstream.on_risk) == (NOWHERE, "requests", "redact")
    assert config.scanner.rules == [str(tmp_path / "a.toml"), "b.toml"]
    assert config.server.port == 8766


@pytest.mark.parametrize(
    ("text", "key"),
    [
        ('[rooms.team]\nmembers = ["*"]', "rooms"),
        (f'[upstreams.other]\nurl = "{NOWHERE}"', "upstreams.other"),
        ("[server]\nopen = true", "server.open"),
    ],
)
def test_what_a_relay_cannot_apply_is_refused(tmp_path, text, key):
    (file := tmp_path / "relay.toml").write_text(text)
    with pytest.raises(ConfigError, match=f"`{key}` is for `serve`"):
        RelaySource(file, upstream={"url": NOWHERE}).load()


async def test_findings_are_for_the_operator(net):
    url = await net.relay(leaking)
    await get(net, url)
    assert (await get(net, f"{url}/_handoff/findings"))[0] == 401

    async def listed():
        text = (await get(net, f"{url}/_handoff/findings", net.started.operator_token))[1]
        return [each["rule"] for each in json.loads(text)["findings"]]

    assert await eventually(listed) == ["github-token"]


async def test_the_consoles_requests_stay_below_the_prefix(net):
    url = await net.relay(leaking)
    async with browser_page() as page:
        answers = []
        page.on("response", lambda response: answers.append((response.url, response.status)))
        await page.goto(f"{url}/_handoff/console#token={net.started.operator_token}")
        await page.get_by_role("heading", name="Overview").wait_for()
        await page.get_by_role("link", name="Audit").click()
        await page.get_by_role("heading", name="Audit").wait_for()
    assert any("/v1/" in address for address, _ in answers)
    assert [it for it in answers if not it[0].startswith(f"{url}/_handoff/") or it[1] >= 400] == []
