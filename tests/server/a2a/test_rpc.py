"""A2A on the wire, with no client library."""

import asyncio
import json

import pytest

from tests.server.a2a.helpers import (
    CLEAN,
    KEY,
    REDACTED,
    RISKY,
    Client,
    deltas_of,
    message,
    replying,
    text_of,
)
from tests.support.gateway import eventually
from tests.support.secrets import GITHUB_MARKER, leaks, random_text

CARD = "/a2a/writer/.well-known/agent-card.json"


@pytest.fixture
async def client(gateway):
    await gateway.token("writer")
    return Client(await gateway.http("planner"))


async def accept(wire):
    task_id = (await wire.until("offer"))[-1]["id"]
    await wire.ask("accept", id=task_id)
    return task_id


async def next_text(results):
    async for result in results:
        if update := result.get("artifactUpdate"):
            return update["artifact"]["parts"][0]["text"]
    raise AssertionError("the stream ended")


async def test_card_comes_from_the_profile(gateway, client):
    writer = await gateway.agent("writer")
    await writer.register(description=f"Writes, with {KEY}", capabilities=["prose"])
    card = await (await client.http.get(CARD)).json()
    assert card["description"] == f"Writes, with {GITHUB_MARKER}"
    assert [skill["id"] for skill in card["skills"]] == ["prose"]
    assert card["supportedInterfaces"][0]["url"] == f"{gateway.url}/a2a/writer"
    assert card["securityRequirements"] == [{"schemes": {"bearer": {"list": []}}}]
    proxied = {"Host": "gateway.example", "X-Forwarded-Proto": "https"}
    card = await (await client.http.get(CARD, headers=proxied)).json()
    assert card["supportedInterfaces"][0]["url"] == "https://gateway.example/a2a/writer"


async def test_token_and_a_known_name_are_needed(gateway, client):
    anonymous = await gateway.http()
    assert (await anonymous.get(CARD)).status == 401
    assert (await Client(anonymous).post("GetTask", {"id": "x"})).status == 401
    assert (await client.http.get(CARD.replace("writer", "nobody"))).status == 404


async def test_open_gateway_keeps_the_callers_name_in_the_card(start_gateway):
    node = await start_gateway(server={"open": True})
    card = await (await (await node.http()).get(f"{CARD}?agent=me")).json()
    assert card["supportedInterfaces"][0]["url"] == f"{node.url}/a2a/writer?agent=me"


async def test_stream_is_task_working_chunks_ending_status(gateway, client):
    results = client.stream("SendStreamingMessage", message("hello"))
    assert (await anext(results))["task"]["status"]["state"] == "TASK_STATE_SUBMITTED"
    writer = await gateway.wire("writer")
    task_id = await accept(writer)
    assert (await anext(results))["statusUpdate"]["status"]["state"] == "TASK_STATE_WORKING"
    for token in ("one ", "two"):  # Each arrives before the next is written.
        await writer.send("chunk", id=task_id, reply=True, text=token)
        assert await next_text(results) == token
    await writer.send("complete", id=task_id, result={"words": 2})
    *ending, last = [result async for result in results]
    assert [
        (update["artifact"]["parts"], update["append"], update["lastChunk"])
        for update in (each["artifactUpdate"] for each in ending)
    ] == [([{"text": ""}], True, True), ([{"text": "one two"}], False, True)]
    assert last["statusUpdate"]["status"]["state"] == "TASK_STATE_COMPLETED"
    assert last["statusUpdate"]["metadata"] == {"result": {"words": 2}}


async def test_cutover_is_a_pause_and_then_the_rest(gateway, client):
    results = client.stream("SendStreamingMessage", message("hello"))
    await anext(results)
    writer = await gateway.wire("writer")
    task_id = await accept(writer)
    await writer.ask("chunk", id=task_id, reply=True, text=RISKY)
    assert await next_text(results) == "Log in with ghp_"
    assert text_of((await client.call("GetTask", {"id": task_id}))["result"]) == "Log in with ghp_"
    await writer.send("complete", id=task_id)
    assert await next_text(results) == REDACTED.removeprefix("Log in with ghp_")
    assert not leaks(KEY[4:], json.dumps([result async for result in results]))
    assert text_of((await client.call("GetTask", {"id": task_id}))["result"]) == REDACTED


@pytest.mark.parametrize("action", ["release", "deny"])
async def test_reply_under_review_is_withheld_until_released(gateway, client, action):
    await gateway.serve("writer", replying(RISKY))
    params = message("hello", metadata={"handoff": {"on_risk": "review"}})
    stream, results = client.stream("SendStreamingMessage", params), []
    while "waiting_for" not in json.dumps(results):
        results.append(await anext(stream))
    query = {"id": results[0]["task"]["id"]}
    assert text_of((await client.call("GetTask", query))["result"]) == "Log in with ghp_"
    await (await gateway.wire("operator")).ask("decide", action=action, **query)
    results += [result async for result in stream]
    expected = REDACTED if action == "release" else "Log in with ghp_"
    assert deltas_of(results) == expected
    assert text_of((await client.call("GetTask", query))["result"]) == expected


async def test_long_reply_reaches_a_client_that_starts_reading_late(gateway, client):
    chunks = [f"{number} {'word ' * 200}" for number in range(1500)]
    done = asyncio.Event()

    async def handler(task):
        await task.reply(chunks)
        await task.complete()
        done.set()

    stream = client.stream("SendStreamingMessage", message("hello"))
    await anext(stream)
    await gateway.serve("writer", handler)
    await done.wait()
    assert deltas_of([result async for result in stream]) == "".join(chunks)


async def test_subscriber_on_another_node_gets_the_text_so_far(start_gateway, redis_url):
    east, west = [await start_gateway(server={"store": redis_url}) for _ in range(2)]
    writer, client = await east.wire("writer"), Client(await west.http("planner"))
    first = Client(await east.http("planner")).stream("SendStreamingMessage", message("hello"))
    await anext(first)
    await first.aclose()  # Leaving does not cancel.
    query = {"id": await accept(writer)}
    await writer.ask("chunk", reply=True, text="one ", **query)

    async def has_text():
        return text_of((await client.call("GetTask", query))["result"])

    await eventually(has_text)
    results = client.stream("SubscribeToTask", query)
    assert text_of((await anext(results))["task"]) == "one "
    await writer.send("chunk", reply=True, text="two", **query)
    update = (await anext(results))["artifactUpdate"]
    assert (update["artifact"]["parts"], update["append"]) == ([{"text": "two"}], True)
    await writer.send("complete", **query)
    assert "TASK_STATE_COMPLETED" in json.dumps([result async for result in results])


@pytest.mark.parametrize(
    ("result", "part"),
    [("done", {"text": "done"}), ({"n": 1}, {"data": {"n": 1}, "mediaType": "application/json"})],
)
async def test_result_is_the_artifact_when_there_is_no_reply(gateway, client, result, part):
    await gateway.serve("writer", replying("", result))
    assert (await client.send("hello"))["artifacts"][0]["parts"] == [part]
    results = [each async for each in client.stream("SendStreamingMessage", message("hello"))]
    assert results[-2]["artifactUpdate"]["artifact"]["parts"] == [part]


async def test_refusal_is_rejected_with_typed_data(gateway, client):
    async def refuse(task):
        await task.refuse("scope", f"saw {KEY}", "ask a poet")

    await gateway.serve("writer", refuse)
    status = (await client.send("hello"))["status"]
    text, data = status["message"]["parts"]
    assert status["state"] == "TASK_STATE_REJECTED"
    assert "ask a poet" in text["text"]
    assert data["data"] == {
        "kind": "scope",
        "evidence": f"saw {GITHUB_MARKER}",
        "recovery": "ask a poet",
        "disposition": "fatal",
    }


@pytest.mark.parametrize(
    ("chosen", "code"), [({"timeout_s": 0.05}, "timed_out"), ({"on_risk": "block"}, "blocked")]
)
async def test_failure_carries_its_code(client, chosen, code):
    params = message(RISKY, metadata={"handoff": chosen})
    first, *_, last = [result async for result in client.stream("SendStreamingMessage", params)]
    assert first["task"]["status"]["state"] == "TASK_STATE_SUBMITTED"
    status = last["statusUpdate"]["status"]
    assert status["state"] == "TASK_STATE_FAILED"
    assert status["message"]["parts"][1]["data"]["code"] == code


@pytest.mark.parametrize(
    ("parts", "expected", "facts"),
    [
        ([""], "", {}),
        (["one", "two"], "one\ntwo", {}),
        (["use " + KEY[:2], KEY[2:9], KEY[9:] + " now", "ok"], f"use {GITHUB_MARKER} now\nok", {}),
        (["text", {"data": {"key": KEY}}], "text", [{"key": GITHUB_MARKER}]),
        ([{"data": {"n": 1}}], '{"n":1}', {}),
    ],
)
async def test_parts_become_the_request(gateway, client, parts, expected, facts):
    seen = []
    await gateway.serve("writer", replying("ok", seen=seen))
    await client.send(*parts)
    assert [(request, task.facts) for task, request in seen] == [(expected, facts)]
    assert not leaks(KEY[4:], gateway.stored_bytes().decode("latin-1"))


async def test_context_is_a_thread(gateway, client):
    seen = []
    await gateway.serve("writer", replying(CLEAN, seen=seen))
    context = (await client.send("one"))["contextId"]
    assert (await client.send("two", contextId=context))["contextId"] == context
    await client.send("three")
    histories = [[(turn.request, turn.reply) for turn in task.history] for task, _ in seen]
    assert histories == [[], [("one", CLEAN)], []]


async def test_repeated_message_is_one_task(client):
    first, again, other = [await client.send(t, messageId="m", wait=False) for t in "aab"]
    assert first["id"] == again["id"] != other["id"]


async def test_route_that_chooses_gets_an_excerpt_as_summary(start_gateway):
    rule = {"when": {"from": "planner"}, "to": "writer"}
    node, seen = await start_gateway(routes={"desk": {"by": "conditional", "rules": [rule]}}), []
    await node.serve("writer", replying("ok", seen=seen))
    client = Client(await node.http("planner"), "desk")
    assert (await client.http.get(CARD.replace("writer", "desk"))).status == 200
    assert text_of(await client.send(RISKY)) == "ok"
    assert seen[0][0].summary == "Log in with ghp_"


async def test_task_is_hidden_from_other_callers_and_other_agents(gateway, client):
    query = {"id": (await client.send("hello", wait=False))["id"]}
    for other in (Client(await gateway.http("eve")), Client(client.http, "planner")):
        for method in ("GetTask", "CancelTask", "SubscribeToTask"):
            assert (await other.call(method, query))["error"]["code"] == -32001
        assert (await other.call("ListTasks", {}))["result"]["tasks"] == []


async def test_cancel_reaches_the_callee_and_ends_the_task(gateway, client):
    writer = await gateway.wire("writer")
    waiting = asyncio.create_task(client.send("hello"))
    query = {"id": await accept(writer)}
    cancelled = (await client.call("CancelTask", query))["result"]
    assert cancelled["status"]["state"] == "TASK_STATE_CANCELED"
    assert await waiting == cancelled
    await writer.until("outcome", state="cancelled")
    assert (await client.call("CancelTask", query))["error"]["code"] == -32002
    assert (await client.call("SubscribeToTask", query))["error"]["code"] == -32004
    assert (await client.call("SendMessage", message("x", taskId=query["id"])))["error"][
        "code"
    ] == -32004


async def test_list_filters_and_pages(gateway, client):
    await gateway.serve("writer", replying("ok"))
    ids = [(await client.send("hello", contextId=context))["id"] for context in "aaab"]
    query = {"contextId": "a", "pageSize": 2, "status": "TASK_STATE_COMPLETED"}
    first = (await client.call("ListTasks", query))["result"]
    query |= {"pageToken": first["nextPageToken"], "includeArtifacts": True}
    second = (await client.call("ListTasks", query))["result"]
    assert [task["id"] for task in first["tasks"] + second["tasks"]] == ids[2::-1]
    assert (first["totalSize"], second["nextPageToken"]) == (3, "")
    assert text_of(second["tasks"][0]) == "ok"
    future = {"statusTimestampAfter": "2999-01-01T00:00:00Z"}
    assert (await client.call("ListTasks", future))["result"]["tasks"] == []


async def test_shutdown_ends_open_calls_with_a_retryable_error(gateway, client):
    writer = await gateway.wire("writer")
    waiting = asyncio.create_task(client.call("SendMessage", message("hello")))
    task_id = await accept(writer)
    results = client.stream("SubscribeToTask", {"id": task_id})
    await anext(results)
    await gateway.stop()
    details = {"code": "draining", "retryable": "true"}
    assert (await anext(results))["error"]["data"][0]["metadata"] == details
    assert (await waiting)["error"]["data"][0]["metadata"] == details | {"taskId": task_id}


def request(method="SendMessage", params=None, **fields):
    return json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params, **fields})


PUSH = {"configuration": {"taskPushNotificationConfig": {"token": KEY}}}
BAD_REQUESTS = {
    "not JSON": (f"{{{KEY}", -32700),
    "a batch": (f"[{request()}]", -32600),
    "no id": (request(id=None), -32600),
    "a key as id": (request(id=KEY), -32600),
    "wrong version": (request(jsonrpc=KEY), -32600),
    "unknown method": (request(KEY), -32601),
    "A2A 0.3": (request("message/send"), -32009),
    "push": (request("CreateTaskPushNotificationConfig"), -32003),
    "push in a message": (request(params=message("x") | PUSH), -32003),
    "extended card": (request("GetExtendedAgentCard"), -32004),
    "no params": (request(), -32602),
    "no parts": (request(params=message()), -32602),
    "an empty part": (request(params=message({})), -32602),
    "a file": (request(params=message({"raw": random_text(8)})), -32005),
    "a key as role": (request(params=message("x", role=KEY)), -32602),
    "a key as context": (request(params=message("x", contextId=KEY)), -32602),
    "a key as task": (request(params=message("x", taskId=KEY)), -32001),
    "a key as field": (request(params=message("x", metadata={"handoff": {KEY: 1}})), -32602),
    "deep data": (request(params=message({"data": json.loads("[" * 99 + "]" * 99)})), -32602),
}


async def test_bad_requests_get_their_code_and_are_not_echoed(client):
    for name, (body, code) in BAD_REQUESTS.items():
        answer = await (await client.http.post(client.path, data=body)).text()
        assert json.loads(answer)["error"]["code"] == code, name
        assert not leaks(KEY[4:], answer), name
    old = await client.http.post(client.path, data=request(), headers={"A2A-Version": "0.3"})
    assert (await old.json())["error"]["code"] == -32009
