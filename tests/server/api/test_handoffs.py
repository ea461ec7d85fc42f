import asyncio

import pytest

from tests.server.api.clients import Client, accepted, client
from tests.support.gateway import eventually, text_of
from tests.support.secrets import GITHUB_MARKER, github_token, leaks


async def test_a_handoff_from_open_to_outcome(pair):
    caller, callee = await accepted(*pair)
    request, reply = await callee.events(), await caller.events()
    await caller.do("chunk", text="Hello")
    await request.expect("chunk", seq=1, text="Hello")
    await caller.do("end")
    await request.expect("end", pointer="output/researcher/h1")
    await callee.do("chunk", text="Hi", reply=True)
    await reply.until("chunk", text="Hi", reply=True)
    await callee.do("complete", result={"words": 1})
    for events in (request, reply):
        assert (await events.all())[-1] == {
            "type": "outcome",
            "id": "h1",
            "state": "completed",
            "result": {"words": 1},
        }
    assert (text_of(request.frames), text_of(reply.frames)) == ("Hello", "Hi")


async def test_a_key_split_over_posts_cuts_over(pair):
    (caller, callee), key = await accepted(*pair), github_token()
    events = await callee.events()
    for text in ("Use " + key[:9], key[9:], " today"):
        await caller.do("chunk", text=text)
    await caller.do("end")
    *_, cutover, end = await events.until("end")
    assert cutover["rules"] == ["github-token"]
    assert not leaks(key, str(events.frames))
    entry = await callee.get(f"/v1/board/{end['pointer']}", field="text")
    assert entry["value"] == f"Use {GITHUB_MARKER} today"


async def test_an_http_caller_and_a_socket_callee(pair):
    async def shout(task):
        await task.reply(text.upper() async for text in task.text())

    await pair.far.serve("writer", shout)
    caller = await client(pair.near, "researcher")
    opened = await caller.call(
        "POST", "/v1/handoffs", 201, json={"to": "writer", "summary": "Shout"}
    )
    for half in ("ok \ud83d", "\ude00"):
        await caller.do("chunk", id=opened["id"], text=half)
    await caller.do("end", id=opened["id"])
    events = await caller.events(f"/v1/handoffs/{opened['id']}/events")
    assert text_of(await events.all()) == "OK 😀"


async def test_open_is_idempotent_and_an_id_is_not_shared(gateway):
    caller = await client(gateway, "researcher")
    await caller.open()
    await caller.do("chunk", text="one")
    assert (await caller.open(200))["next_seq"] == 2
    assert (await caller.open(409, summary="Other"))["code"] == "id_conflict"


async def test_posts_take_their_turns_in_order_of_arrival(gateway):
    caller, callee = await accepted(gateway, gateway)
    overtaken = asyncio.Event()

    async def slow_body():
        yield b'{"text": '
        await overtaken.wait()
        yield b'"first "}'

    first = asyncio.create_task(caller.call("POST", "/v1/handoffs/h1/chunk", data=slow_body()))
    await eventually_buffered(gateway)
    second = asyncio.create_task(caller.do("chunk", text="second"))
    assert not (await asyncio.wait([second], timeout=0.1))[0]
    overtaken.set()
    await asyncio.gather(first, second)
    await caller.do("end")
    assert text_of(await (await callee.events()).until("end")) == "first second"
    assert gateway.core.quotas.buffered == 0


async def eventually_buffered(gateway):
    async def has_begun():
        return gateway.core.quotas.buffered

    await eventually(has_begun)


@pytest.mark.parametrize("path", ["/v1/handoffs/h1", "/v1/handoffs/h1/events"])
async def test_a_stranger_cannot_tell_that_a_handoff_exists(gateway, path):
    await accepted(gateway, gateway)
    assert (await (await client(gateway, "stranger")).get(path, 404))["code"] == "unknown_id"
    assert (await (await client(gateway, None)).get(path, 401))["code"] == "unauthorized"


async def test_nothing_is_read_before_accepting(gateway):
    await (await client(gateway, "researcher")).open()
    callee = await client(gateway, "writer")
    assert (await callee.get("/v1/handoffs/h1/events", 409))["code"] == "wrong_state"


async def test_an_operator_reroutes_an_escalation(pair):
    caller, callee = await accepted(*pair)
    events, operator = await caller.events(), await client(pair.far, "operator")
    await callee.do("refuse", refusal={"kind": "policy", "disposition": "escalation"})
    await events.expect("escalated")
    waiting = await operator.get("/v1/handoffs", waiting="true")
    assert [each["waiting_for"] for each in waiting["handoffs"]] == ["escalation"]
    again = await caller.events(after=events.ids[-1])
    assert (await caller.do("reroute", 403, to="editor"))["code"] == "forbidden"
    await operator.do("reroute", to="editor")
    editor = await client(pair.far, "editor")
    assert (await editor.claim())["attempt"] == 2
    await editor.do("accept")
    await editor.do("fail", message="no time")
    assert [frame["type"] for frame in await again.all()] == ["outcome"]


@pytest.mark.parametrize(("action", "last"), [("release", "end"), ("deny", "outcome")])
async def test_a_review_waits_for_the_operator(gateway, action, last):
    caller, callee = await accepted(gateway, gateway, on_risk="review")
    await caller.do("chunk", text=github_token())
    await caller.do("end")
    events = await callee.events()
    await events.until("cutover")
    await callee.get("/v1/board/output/researcher/h1", 403)
    await (await client(gateway, "operator")).do(action)
    await events.expect(last)


async def test_listing_pages_and_filters(pair):
    caller, operator = await client(pair.near, "researcher"), await client(pair.far, "operator")
    for name in "abc":
        await caller.open(id=name)
    await (await client(pair.near, "other")).open(id="d")
    await caller.do("cancel", id="b")

    async def ids(who, **query):
        page = await who.get("/v1/handoffs", **query)
        return "".join(each["id"] for each in page["handoffs"]), page["next"]

    first, cursor = await ids(operator, limit=3, state="", agent="")
    assert (first, await ids(operator, before=cursor)) == ("dcb", ("a", None))
    assert await ids(operator, state="cancelled") == ("b", None)
    assert await ids(operator, agent="other") == ("d", None)
    assert await ids(caller, agent="other") == ("cba", None)
    assert (await caller.get("/v1/handoffs", 400, limit=0))["code"] == "bad_request"


async def test_on_an_open_gateway_agent_names_the_caller_unless_it_is_the_operator(start_gateway):
    node = await start_gateway(server={"open": True})
    anybody, operator = Client(await node.http()), await client(node, "operator")
    for name in ("ann", "bob"):
        envelope = {"id": name, "to": "writer", "summary": "Draft"}
        await anybody.call("POST", f"/v1/handoffs?agent={name}", 201, json=envelope)
    for who in (anybody, operator):
        page = await who.get("/v1/handoffs", agent="ann")
        assert [each["from"] for each in page["handoffs"]] == ["ann"]
    await anybody.get("/v1/audit", 403, agent="ann")
    records = (await operator.get("/v1/audit", agent="bob"))["records"]
    assert [(each["action"], each["handoff"]) for each in records] == [("open", "bob")]


async def test_a_registered_contract_is_listed_and_enforced(pair):
    caller, callee = await client(pair.near, "researcher"), await client(pair.far, "writer")
    profile = {"capabilities": ["prose"], "contract": {"callers": ["editor"]}}
    await callee.call("PUT", "/v1/profile", json=profile)
    (agent,) = (await caller.get("/v1/agents", capability="prose"))["agents"]
    assert (agent["name"], agent["contract"]) == ("writer", {"callers": ["editor"]})
    await caller.open()
    await (await caller.events()).expect("outcome", state="refused")
