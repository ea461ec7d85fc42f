import asyncio
import inspect
import re

import aiohttp
import pytest
from aiohttp import web

from handoff_gateway import (
    Cancelled,
    ChannelEnd,
    Cutover,
    End,
    Failed,
    Refusal,
    Refused,
    Text,
    TimedOut,
    Unreachable,
)
from handoff_gateway.server.process.run import listening
from tests.client.scenarios.helpers import KEY, endless, fails, joined
from tests.support.secrets import GITHUB_MARKER, random_text


async def test_a_stream_each_way_and_a_result(team):
    async def shout(task):
        await task.reply([text.upper() async for text in task.text()])
        return {"from": task.sender, "my_params": task.params, "timeout": task.timeout_s}

    await team.serve("coder", shout)
    planner = await team.agent("planner")
    options = {"params": {"snake_case": 1}, "timeout_s": 90}
    handoff = await planner.hand_off("coder", "Go", stream=["café ", "\ud83d", "\ude00"], **options)
    assert await joined(handoff.reply()) == "CAFÉ 😀"
    result = {"from": "planner", "my_params": {"snake_case": 1}, "timeout": 90}
    assert await handoff.result() == result
    info = await handoff.info()
    assert (info.state, info.result, info.request.cut_by) == ("completed", result, [])


async def test_a_cutover_is_followed_to_the_rest_of_every_channel(team):
    stream = [Text("Plan ", "thought"), "Use ", KEY[:9], KEY[9:], Text("more", "thought"), " now"]
    handoff, task = await team.begin(stream=stream)
    events, pointer = [event async for event in task.events()], f"output/planner/{handoff.id}"
    assert events[events.index(Cutover(pointer, ("github-token",))) + 1 :] == [
        Text("more", "thought", live=False),
        ChannelEnd("thought"),
        Text("[REDACTED:github-token] now", live=False),
        End(pointer),
    ]


@pytest.mark.parametrize("mode", ["push", "pointer"])
async def test_data_arrives_redacted(team, mode):
    _, task = await team.begin(mode=mode, data={"my_key": KEY})
    assert task.data == {"my_key": GITHUB_MARKER}
    assert await joined(task.text()) == f'{{"my_key":"{GITHUB_MARKER}"}}'


async def test_declared_secrets_are_hidden_both_ways(team):
    handoff, task = await team.begin(stream="a plum-pudding", secrets=["plum-pudding"])
    await task.accept(secrets=["figgy-duff"])
    await task.reply([await joined(task.text()), " or figgy-duff"])
    assert re.fullmatch(r"a \[REDACTED\S+ or \[REDACTED\S+", await joined(handoff.reply()))


async def test_each_way_to_end_badly(team):
    async def handler(task):
        if task.summary == "refuse":
            raise Refused(Refusal("scope", "not mine", "ask Bob"))
        if task.summary == "fail":
            raise ValueError(f"bad key {KEY}")
        await asyncio.Event().wait()

    await team.serve("coder", handler)
    planner = await team.agent("planner")
    with pytest.raises(Refused) as refused:
        await (await planner.hand_off("coder", "refuse")).result()
    assert refused.value.refusal == Refusal("scope", "not mine", "ask Bob")
    with pytest.raises(Failed, match=re.escape(f"ValueError: bad key {GITHUB_MARKER}")):
        await joined((await planner.hand_off("coder", "fail")).reply())
    with pytest.raises(TimedOut):
        await (await planner.hand_off("coder", "wait", timeout_s=0.1)).result()
    with pytest.raises(Failed, match="TypeError"):
        await (await planner.hand_off("coder", "wait", stream=["one", 2])).result()
    handoff = await planner.hand_off("coder", "wait", stream=endless("On and on "))
    await handoff.cancel()
    with pytest.raises(Cancelled):
        await handoff.result()


async def test_a_sub_task_ends_with_its_parent(team):
    handoff, task = await team.begin()
    await team.gateway.token("tester")
    child = await task.hand_off("tester", "Test it")
    assert (await handoff.info()).children == [child.id]
    await handoff.cancel()
    with pytest.raises(Cancelled):
        await child.result()


async def test_a_lease_renews_itself_and_a_worker_that_stops_hands_its_task_back(team):
    await team.start(queues={"jobs": {}})
    started = asyncio.Event()

    async def stall(task):
        started.set()
        await asyncio.Event().wait()

    async def slow(task):
        await asyncio.sleep(1.5)
        return task.attempt

    first = await team.serve("ann", stall, queue="jobs", concurrency=1)
    handoff = await (await team.agent("planner")).hand_off("jobs", "Go", mode="pull", data=1)
    await started.wait()
    first.cancel()
    await team.serve("bob", slow, queue="jobs", lease_s=1, concurrency=20)
    assert await handoff.result() == 2


async def test_a_reader_that_falls_behind_catches_up_after_the_outcome(team):
    await team.start(limits={"frame_bytes": 100_000})
    text = "All work and no play. " * 70_000
    handoff, task = await team.begin(data="Write")
    await task.reply(text)
    await task.complete()
    await handoff.result()
    assert await joined(handoff.reply()) == text


async def test_the_board_and_the_directory(team):
    agent = await team.agent("ann")
    written = await agent.board.put("output/ann/a", {"my_key": KEY}, if_version=0)
    assert [(each.rule, each.count) for each in written.redacted] == [("github-token", 1)]
    with fails("version_conflict"):
        await agent.board.put("output/ann/a", 1, if_version=0)
    await agent.board.put("output/ann/b", 2)
    assert (await agent.board.get("output/ann/a")).value == {"my_key": GITHUB_MARKER}
    keys = [entry.key async for entry in agent.board.list("output/ann/", page_size=1)]
    assert keys == ["output/ann/a", "output/ann/b"]
    await agent.board.delete("output/ann/b")
    with fails("not_found"):
        await agent.board.get("output/ann/b")
    await agent.register(capabilities=["sql"])
    assert [(each.name, each.online) for each in await agent.agents("sql")] == [("ann", True)]


async def test_a_lent_key_works_at_its_upstream(team, monkeypatch):
    async def whoami(request):
        return web.json_response(request.headers["Authorization"] == f"Bearer {KEY}")

    monkeypatch.setenv("HANDOFF_SECRET", random_text(32, 99))
    app = web.Application()
    app.router.add_get("/user", whoami)
    async with listening(app, "127.0.0.1", 0) as url, aiohttp.ClientSession() as http:
        await team.start(upstreams={"github": {"url": url, "borrow": ["github-token"]}})
        _, task = await team.begin(stream=KEY, lend=["github"])
        handle, upstream = await joined(task.text()), task.upstream("github")
        upstream = await upstream if inspect.isawaitable(upstream) else upstream
        headers = {**upstream.headers, "Authorization": f"Bearer {handle}"}
        assert handle != KEY
        assert await (await http.get(f"{upstream.base_url}/user", headers=headers)).json() is True
        with pytest.raises(ValueError, match="lent no key"):
            await task.upstream("npm")


async def test_bad_input_gets_a_clear_error(team, connect):
    await team.start(limits={"frame_bytes": 10_000})
    handoff, _ = await team.begin(id="h1")
    planner = await team.agent("planner")
    with fails("unauthorized"):
        await connect(team.url, token="wrong").__aenter__()
    with pytest.raises((TypeError, ValueError), match="must look like"):
        await connect("127.0.0.1:8765").__aenter__()
    with pytest.raises(TypeError, match="secret"):
        await planner.hand_off("coder", "Go", secret=["plum-pudding"])
    with fails("frame_too_large"):
        await planner.hand_off("coder", "Go", data="é" * 6000)
    with fails("id_conflict"):
        await planner.hand_off("coder", "Another", id="h1")
    await handoff.end()
    with fails("wrong_state"):
        await handoff.send("more")
    await team.gateway.stop()
    with pytest.raises(Unreachable, match="cannot reach a gateway at 127"):
        await connect(team.gateway.url, token="any").__aenter__()
