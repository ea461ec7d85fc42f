"""A callee uses a key that it never sees."""

import asyncio
import base64
import logging
import re
from types import SimpleNamespace

import aiohttp
import pytest
from aiohttp import web

from handoff_gateway import GatewayError, connect, sync
from handoff_gateway.config import ConfigError
from handoff_gateway.core import indexes
from handoff_gateway.core.lender import MAX_LOANS
from tests.support.findings import listed, say
from tests.support.gateway import eventually, text_of
from tests.support.secrets import GITHUB_MARKER, github_token, leaks, random_text

KEY = github_token()
NPM_KEY = "npm_" + random_text(36, 7)
HANDLE = re.compile(r"(?:ghp_|npm_)?hgk\d{20}")


@pytest.fixture
async def api(net, monkeypatch):
    """A loopback API that echoes its credential, and the config that lets keys be lent for it."""
    monkeypatch.setenv("HANDOFF_SECRET", random_text(32, 99))
    calls = []

    async def handler(request):
        calls.append(request)
        if "Upgrade" in request.headers:
            socket = web.WebSocketResponse()
            await socket.prepare(request)
            await socket.receive()
            return socket
        key = request.headers.get("Authorization", "")
        echo = {"key": key, "tail": key[-36:], "hex": key[-36:].encode().hex()}
        return web.json_response({**echo, "body": await request.text()})

    url = await net.upstream(handler)
    upstreams = {
        "github": {"url": url, "borrow": ["github-token"]},
        "mirror": {"url": url, "borrow": ["github-token"]},
        "npm": {"url": url, "borrow": ["npm-token"]},
        "plain": {"url": url},
    }
    return SimpleNamespace(calls=calls, config={"upstreams": upstreams})


@pytest.fixture
async def pair(start_pair, api):
    return await start_pair(**api.config)


@pytest.fixture
async def gateway(start_gateway, api):
    node = await start_gateway(queues={"jobs": {"max_deliveries": 2}}, **api.config)
    await node.token("deployer")
    return node


async def use(node, agent, handle, upstream="github"):
    """Call the upstream with a handle, and give the status or the error's code."""
    headers = {"Authorization": f"Bearer {handle}", "Handoff-Token": await node.token(agent)}
    async with (await node.http()).get(f"/v1/upstreams/{upstream}/user", headers=headers) as got:
        return got.status if got.ok else (await got.json())["code"]


async def read_handle(callee):
    while not (found := HANDLE.search(text_of(callee.frames))):
        await callee.next()
    return found[0]


async def lent(pair, **envelope):
    caller, callee = await pair.accepted(**{"lend": ["github"], "on_risk": "redact", **envelope})
    await caller.send("chunk", id="h1", text=f"use {KEY} now")
    return caller, callee, await read_handle(callee)


async def test_a_deployer_uses_the_key_that_its_planner_streamed(pair, api, net, caplog):
    caplog.set_level(logging.DEBUG, "handoff_gateway")
    planner, deployer = await pair.near.agent("planner"), await pair.far.agent("deployer")

    async def tokens():
        for token in re.findall(".{1,3}", f"Push with {KEY} today. Again: {KEY}"):
            yield token

    handoff = await planner.hand_off("deployer", "Ship it", stream=tokens(), lend=["github"])
    task = await anext(deployer.inbox())
    text = "".join([part async for part in task.text()])
    handle = HANDLE.search(text)[0]
    assert text == f"Push with {handle} today. Again: {handle}"

    base_url, headers = task.upstream("github")
    headers["Authorization"] = f"token {handle}"
    async with net.http.post(f"{base_url}/deploy", headers=headers, data=handle) as response:
        answer = await response.json()
    (call,) = api.calls
    assert call.headers["Authorization"] == f"token {KEY}"
    assert "Handoff-Token" not in call.headers
    assert answer["body"] == handle
    assert answer["tail"] == answer["hex"] == "[REDACTED:vault]"

    items = await pair.near.core.store.get(f"handoff/{task.id}")
    stored = pair.near.stored_bytes() + items[0].data
    (loan,) = (await pair.near.core.repository.current(task.id)).handoff.loans.values()
    assert not leaks(KEY[4:], f"{answer}{caplog.text}{stored}{loan}{task.upstream('github')}")
    assert base64.b64encode(loan) in stored

    await task.complete()
    await handoff.result()
    assert await use(pair.far, "deployer", handle) == "forbidden"
    assert b"loans" not in (await pair.near.core.store.get(f"handoff/{task.id}"))[0].data
    assert await pair.near.core.store.count(indexes.loan(handle[4:])) == [0]
    assert [(it["action"], it["count"]) for it in await listed(pair.near, agent="planner")] == [
        ("handle", 2)
    ]

    async def audited():
        records = (await pair.far.core.audit.query(agent="deployer")).records
        uses = [(it.action, it.handoff, it.detail) for it in records if "loan" in it.action]
        return len(uses) == 2 and uses

    assert await eventually(audited) == [
        ("loan_denied", None, "forbidden: GET /v1/upstreams/github/user"),
        ("loan_use", task.id, "github-token: POST /v1/upstreams/github/deploy"),
    ]


async def test_a_handle_works_once_read_and_for_nobody_and_nothing_else(pair, api):
    caller, callee, handle = await lent(pair, lend=["github", "npm"], facts={"npm": NPM_KEY})
    assert await use(pair.far, "writer", handle) == 200
    npm_handle = next(it for it in callee.frames if it["type"] == "offer")["facts"]["npm"]
    assert await use(pair.near, "writer", npm_handle, "npm") == 200
    assert [it.headers["Authorization"] for it in api.calls] == [
        f"Bearer {KEY}",
        f"Bearer {NPM_KEY}",
    ]
    for agent, presented, upstream in [
        ("third", handle, "github"),
        ("researcher", handle, "github"),
        ("operator", handle, "github"),
        ("writer", handle, "mirror"),
        ("writer", handle, "plain"),
        ("writer", npm_handle, "github"),
        ("writer", "ghp_hgk" + "1" * 20, "github"),
        ("writer", f"{handle}x", "github"),
    ]:
        assert await use(pair.far, agent, presented, upstream) == "forbidden"
    assert len(api.calls) == 2
    assert not leaks(KEY[4:], str(caller.frames + callee.frames))


async def test_a_handle_is_the_same_after_a_restart_and_a_replay(pair):
    _, _, handle = await lent(pair)
    await pair.restart()
    assert await use(pair.far, "writer", handle) == 200
    caller = await pair.far.wire("researcher")
    envelope = {"to": "writer", "summary": "Draft", "lend": ["github"], "on_risk": "redact"}
    assert (await caller.ask("open", id="h1", **envelope))["next_seq"] == 1
    await say(caller, *f"use {KEY} now, and {KEY[4:]}")
    entry = await caller.ask("get", key="output/researcher/h1")
    assert entry["value"]["text"] == f"use {handle} now, and {handle[4:]}"
    assert await use(pair.near, "writer", handle[4:]) == 200


async def test_only_borrowable_findings_of_the_request_become_handles(gateway):
    planner, deployer = await gateway.agent("planner"), await gateway.agent("deployer")
    data = {"github": KEY, "npm": NPM_KEY}
    handoff = await planner.hand_off("deployer", f"Use {KEY}", data=data, lend=["github"])
    task = await anext(deployer.inbox())
    assert await use(gateway, "deployer", task.summary[4:]) == "forbidden"
    await task.accept()
    assert task.data == {"github": task.summary[4:], "npm": "npm_[REDACTED:npm-token]"}
    assert await use(gateway, "deployer", task.data["github"]) == 200
    await task.complete(KEY)
    assert await handoff.result() == GITHUB_MARKER


async def test_a_key_in_a_later_turn_is_lent(pair):
    caller, callee = await pair.near.agent("planner"), await pair.far.agent("deployer")
    talk = await caller.hand_off("deployer", "Ship", conversation=True, lend=["github"])
    task = await anext(callee.inbox())
    for text in ("Hello.", f"Take {KEY}", "Done?", f"It was {KEY}."):
        await talk.say(text)
    heard = [await task.hear() for _ in range(4)]
    handle = heard[1].removeprefix("Take ")
    assert heard == ["Hello.", f"Take {handle}", "Done?", f"It was {handle}."]
    assert await use(pair.far, "deployer", handle) == 200


async def test_an_earlier_attempts_callee_loses_the_loan_and_so_does_its_subtask(gateway):
    planner, first, second, helper = [
        await gateway.agent(name) for name in ("planner", "first", "second", "helper")
    ]
    await planner.hand_off("jobs", "Ship", mode="pull", data=KEY, lend=["github"])
    task = await anext(first.inbox(queue="jobs"))
    await task.accept()
    await task.hand_off("helper", "Help", data=task.data, lend=["github"])
    await (await anext(helper.inbox())).accept()
    assert [await use(gateway, it, task.data) for it in ("first", "helper")] == [200, 200]
    await task.refuse("scope", disposition="retryable")
    await (await anext(second.inbox(queue="jobs"))).accept()
    answers = [await use(gateway, it, task.data) for it in ("first", "helper", "second")]
    assert answers == ["forbidden", "forbidden", 200]


async def test_a_subtask_is_lent_what_its_parent_was_and_no_more(pair):
    planner = await pair.near.agent("planner")
    for name in "abcd":
        await pair.near.token(name)
    await planner.hand_off("a", "Ship", data=KEY, lend=["github", "mirror"])
    tasks = [await anext((await pair.far.agent("a")).inbox())]
    await tasks[0].accept()
    handle = tasks[0].data
    with pytest.raises(GatewayError, match="was not lent npm"):
        await tasks[0].hand_off("b", "More", data=handle, lend=["npm"])
    for name, lend in (("b", ["github"]), ("c", ["github"]), ("d", [])):
        await tasks[-1].hand_off(name, "Help", data=handle, lend=lend)
        tasks.append(await anext((await pair.near.agent(name)).inbox()))
        await tasks[-1].accept()
    assert [await use(pair.far, it, handle) for it in "abcd"] == [200, 200, 200, "forbidden"]
    assert await use(pair.far, "c", handle, "mirror") == "forbidden"
    await tasks[1].complete()
    assert [await use(pair.far, it, handle) for it in "abc"] == [200, "forbidden", "forbidden"]


async def test_a_websocket_ends_with_its_loan(pair, api):
    _, callee, handle = await lent(pair)
    http = await pair.near.http()
    headers = {"Handoff-Token": await pair.near.token("writer")}
    async with http.ws_connect(f"/v1/upstreams/github?key={handle}", headers=headers) as socket:
        assert api.calls[0].query["key"] == KEY
        await callee.ask("complete", id="h1")
        message = await socket.receive(20)
    assert (message.type, message.data) == (aiohttp.WSMsgType.CLOSE, 1008)


async def test_an_open_gateway_and_the_blocking_client(start_gateway, api, net):
    node = await start_gateway(server={"open": True}, **api.config)

    def accept():
        with sync.connect(node.url, name="deployer") as deployer:
            task = next(deployer.inbox())
            task.accept()
            with pytest.raises(ValueError, match="lent no key"):
                task.upstream("npm")
            return task.data, task.upstream("github")

    async with connect(node.url, name="planner") as planner:
        await planner.hand_off("deployer", "Ship", data=KEY, lend=["github"])
        handle, (base_url, headers) = await asyncio.to_thread(accept)
    for url, identity in ((base_url, headers), (f"{base_url}?agent=deployer", {})):
        async with net.http.get(url, headers={"X-Api-Key": handle, **identity}) as response:
            assert response.status == 200
    assert [(it.headers["X-Api-Key"], it.query_string) for it in api.calls] == [(KEY, "")] * 2
    assert "Handoff-Agent" not in api.calls[0].headers


async def test_a_handle_without_a_token_is_told_what_to_send(gateway):
    http = await gateway.http()
    async with http.get("/v1/upstreams/github", headers={"Api-Key": "hgk" + "1" * 20}) as got:
        assert (got.status, "Handoff-Token" in await got.text()) == (401, True)


async def test_values_past_the_limit_get_markers(gateway):
    planner = await gateway.agent("planner")
    keys = [f"{'filler ' * 20}{github_token(seed)}" for seed in range(MAX_LOANS + 1)]
    await planner.hand_off("deployer", "Ship", data=keys, lend=["github"], id="h1")
    *handles, last = (await planner.board.get("output/planner/h1")).value
    assert all(map(HANDLE.search, handles))
    assert last.endswith(GITHUB_MARKER)


async def test_a_node_with_another_secret_says_so(start_gateway, api, redis_url, monkeypatch):
    near = await start_gateway(server={"store": redis_url}, **api.config)
    monkeypatch.setenv("HANDOFF_SECRET", random_text(32, 98))
    far = await start_gateway(server={"store": redis_url}, **api.config)
    await near.token("deployer")
    await (await near.agent("planner")).hand_off("deployer", "Ship", data=KEY, lend=["github"])
    task = await anext((await far.agent("deployer")).inbox())
    await task.accept()
    assert await use(far, "deployer", task.data) == "credential_unavailable"


@pytest.mark.parametrize("name", ["plain", "missing"])
async def test_lend_needs_an_upstream_that_borrows(gateway, name):
    with pytest.raises(GatewayError, match=f"no upstream {name} with a `borrow` list"):
        await (await gateway.agent("planner")).hand_off("deployer", "Ship", lend=[name])


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"borrow": ["github"]}, "names of rules"), ({"scan": "requests"}, "echo")],
)
async def test_borrowing_that_cannot_work_stops_start_up(start_gateway, api, settings, message):
    with pytest.raises(ConfigError, match=message):
        await start_gateway(upstreams={"github": api.config["upstreams"]["github"] | settings})


async def test_a_handle_that_is_garbled_or_out_of_place_is_named_as_the_cause(pair):
    _, _, handle = await lent(pair)
    http, token = await pair.far.http(), {"Handoff-Token": await pair.far.token("writer")}
    basic = base64.b64encode(f"x:{handle}".encode()).decode()
    for wrong in (f"Bearer {handle[:-1]}", f"Basic {basic}"):
        async with http.get(
            "/v1/upstreams/github", headers={**token, "Authorization": wrong}
        ) as it:
            assert it.status == 403
            assert "no whole handle" in (await it.json())["message"]
