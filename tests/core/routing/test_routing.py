"""Refusals, contracts, routes and fallbacks."""

import asyncio
import json

import pytest
from aiohttp import web

from handoff_gateway import Contract, Failed, GatewayError, Refusal, Refused, TimedOut
from handoff_gateway.server.process.run import listening
from tests.support.gateway import eventually
from tests.support.secrets import GITHUB_MARKER, github_token

QUICK_RETRY = {"do": "retry", "times": 2, "backoff_s": 0.01}


def answers(value):
    async def handler(task):
        return value

    return handler


def refuses(disposition, evidence="no"):
    async def handler(task):
        raise Refused(Refusal("scope", evidence, "ask another", disposition))

    return handler


async def history(handoff):
    return [(each.target, each.ending) for each in (await handoff.info()).attempts]


async def send(node, to, **options):
    return await (await node.agent("caller")).hand_off(to, "Do it", mode="push", **options)


async def test_a_fatal_refusal_skips_the_fallbacks_and_is_scanned(start_gateway):
    gateway = await start_gateway(routes={"a": {"fallback": [QUICK_RETRY]}})
    await gateway.serve("a", refuses("fatal", github_token()))
    handoff = await send(gateway, "a")
    with pytest.raises(Refused) as raised:
        await handoff.result()
    assert raised.value.refusal == Refusal("scope", GITHUB_MARKER, "ask another", "fatal")
    assert await history(handoff) == [("a", "refused")]


async def test_a_retryable_refusal_is_retried_a_bounded_number_of_times(start_pair):
    pair = await start_pair(routes={"a": {"fallback": [QUICK_RETRY]}})
    await pair.far.serve("a", refuses("retryable"))
    handoff = await send(pair.near, "a")
    with pytest.raises(Refused):
        await handoff.result()
    assert await history(handoff) == [("a", "refused")] * 3


@pytest.mark.parametrize("action", ["reroute", "deny"])
async def test_an_escalation_waits_for_the_operator(pair, action):
    await pair.far.serve("a", refuses("escalation"))
    await pair.far.serve("b", answers("from b"))
    caller = await pair.near.wire("caller")
    await caller.send("open", id="h1", to="a", summary="Do it", mode="push")
    await caller.until("escalated", reason="escalation")
    operator = await pair.near.agent("operator")
    await operator.decide("h1", action, to="b" if action == "reroute" else None)
    expected = {"result": "from b"} if action == "reroute" else {"state": "refused"}
    await caller.expect("outcome", **expected)


async def test_a_callee_that_refuses_after_accepting_loses_its_grants(start_gateway):
    gateway = await start_gateway(routes={"a": {"fallback": [{"do": "reroute", "to": "b"}]}})
    first = await gateway.agent("a")
    await gateway.serve("b", answers("from b"))
    handoff = await send(gateway, "a", data="private")
    task = await anext(first.inbox())
    await task.accept()
    await task.refuse("evidence", "a source is missing", disposition="retryable")
    assert await handoff.result() == "from b"
    with pytest.raises(GatewayError, match="forbidden"):
        await first.board.get(f"output/caller/{handoff.id}")


async def test_a_whole_fallback_chain_shows_in_the_history(start_pair):
    async def crash(task):
        raise RuntimeError("out of ink")

    async def hang(task):
        await task.accept()
        await asyncio.Event().wait()

    reroutes = [{"do": "reroute", "to": name} for name in ("crashes", "hangs", "works")]
    route = {
        "to": "offline",
        "accept_timeout_s": 0.7,
        "complete_timeout_s": 0.7,
        "fallback": [{"do": "record"}, *reroutes],
    }
    pair = await start_pair(routes={"job": route})
    await pair.far.serve("crashes", crash)
    await pair.far.serve("hangs", hang)
    await pair.far.serve("works", answers("done"))
    handoff = await send(pair.near, "job")
    assert await handoff.result() == "done"
    assert await history(handoff) == [
        ("offline", "accept_timeout"),
        ("crashes", "failed"),
        ("hangs", "complete_timeout"),
        ("works", "completed"),
    ]
    board = (await pair.near.agent("caller")).board
    report = (await board.get(f"output/caller/{handoff.id}/failure")).value
    assert [each["ending"] for each in report["attempts"]] == ["accept_timeout"]


async def test_the_last_attempts_ending_is_the_outcome(start_gateway):
    routes = {
        "slow": {"accept_timeout_s": 0.02, "fallback": []},
        "nobody": {"by": "capability", "capability": "juggling", "fallback": []},
    }
    gateway = await start_gateway(routes=routes)
    with pytest.raises(TimedOut, match="accept_timeout"):
        await (await send(gateway, "slow")).result()
    with pytest.raises(Failed, match="no_candidate"):
        await (await send(gateway, "nobody")).result()


SCHEMA = {"type": "object", "required": ["words"], "properties": {"words": {"type": "integer"}}}


@pytest.mark.parametrize(
    ("contract", "envelope", "kind"),
    [
        (Contract(callers=["boss-*"]), {}, "policy"),
        (Contract(params_schema=SCHEMA), {"params": {"words": "many"}}, "schema"),
        (Contract(required_keys=["output/*/brief"]), {}, "precondition"),
        (Contract(max_chars=10), {"data": "x " * 20}, "budget"),
    ],
)
async def test_a_contract_refuses_before_the_agent_is_woken(pair, contract, envelope, kind):
    await (await pair.far.agent("a")).register(contract=contract)
    handoff = await send(pair.near, "a", **envelope)
    with pytest.raises(Refused) as raised:
        await handoff.result()
    assert raised.value.refusal.kind == kind
    assert [each.agent for each in (await handoff.info()).attempts] == [None]


async def test_a_contract_holds_for_results_streams_and_queues(gateway):
    callee = await gateway.serve("a", answers({"words": "many"}))
    await callee.register(contract=Contract(result_schema=SCHEMA))
    with pytest.raises(Refused, match=r"schema.*result\.words"):
        await (await send(gateway, "a")).result()

    worker = await gateway.serve("b", answers(1), queue="jobs")
    await worker.register(contract=Contract(max_chars=10))
    caller = await gateway.agent("caller")
    for to, options in (
        ("b", {"stream": ["word "] * 3}),
        ("jobs", {"mode": "pull", "data": "x" * 20}),
    ):
        with pytest.raises(Refused, match="budget"):
            await (await caller.hand_off(to, "Do it", **options)).result()


async def test_a_contracts_concurrency_holds_across_nodes(start_pair):
    pair = await start_pair(routes={"a": {"fallback": []}})
    await (await pair.far.agent("a")).register(contract=Contract(concurrency=2))
    await pair.near.token("caller")
    handoffs = await asyncio.gather(*(send(node, "a") for node in pair * 3))
    states = [(await handoff.info()).state for handoff in handoffs]
    assert sorted(states) == ["offered"] * 2 + ["refused"] * 4


async def test_a_schema_never_fetches(gateway, tmp_path):
    fetched = []

    async def schema(request):
        fetched.append(request.path)
        return web.json_response({})

    app = web.Application()
    app.router.add_get("/schema", schema)
    (tmp_path / "schema.json").write_text("{}")
    agent = await gateway.agent("a")
    async with listening(app, "127.0.0.1", 0) as url:
        for bad in (
            {"$ref": f"{url}/schema"},
            {"$schema": f"{url}/schema"},
            {"$ref": (tmp_path / "schema.json").as_uri()},
            {"type": 5},
        ):
            with pytest.raises(GatewayError, match="bad_schema"):
                await agent.register(contract=Contract(params_schema=bad))
    assert fetched == []


async def test_a_capability_route_takes_the_least_loaded_agent_that_is_online(start_pair):
    pair = await start_pair(routes={"draft": {"by": "capability", "capability": "writing"}})
    for name in ("a", "b"):
        await (await pair.far.agent(name)).register(capabilities=["writing"], description=name)
    offline = await pair.far.wire("c")
    await offline.ask("register", capabilities=["writing"])
    await offline.socket.close()
    caller = await pair.near.agent("caller")

    async def presence_is_known():
        return [each.online for each in await caller.agents("writing")] == [True, True, False]

    await eventually(presence_is_known)
    for _ in range(4):
        await caller.hand_off("draft", "Do it", mode="push")
    assert {each.name: each.load for each in await caller.agents()} == {
        "a": 2,
        "b": 2,
        "c": 0,
        "caller": 0,
    }


@pytest.mark.parametrize(
    ("envelope", "target"),
    [
        ({"params": {"lang": "fr", "size": 2}}, "big-french"),
        ({"params": {"lang": "fr-CA", "size": 1}}, "french"),
        ({"todo": ["draft", "review"]}, "reviewer"),
        ({"params": {"lang": "de"}}, "generalist"),
    ],
)
async def test_a_conditional_route_takes_its_first_rule_that_holds(start_gateway, envelope, target):
    rules = [
        {"when": {"params": {"lang": "fr", "size": [2, 3]}}, "to": "big-french"},
        {"when": {"params.lang": "fr*", "from": "caller"}, "to": "french"},
        {"when": {"todo": "review"}, "to": "reviewer"},
    ]
    route = {"by": "conditional", "rules": rules, "default": "generalist"}
    gateway = await start_gateway(routes={"job": route})
    assert await history(await send(gateway, "job", **envelope)) == [(target, None)]


@pytest.mark.parametrize(
    ("answer", "target"), [(" `b`.\n", "b"), ("stranger", "spare"), (500, "spare"), (None, "spare")]
)
async def test_a_model_chooses_among_the_candidates_or_not_at_all(start_gateway, answer, target):
    asked, over = [], asyncio.Event()

    async def complete(request):
        asked.append(await request.text())
        if answer is None:
            await over.wait()
        status = answer if isinstance(answer, int) else 200
        return web.json_response({"choices": [{"message": {"content": answer}}]}, status=status)

    app = web.Application()
    app.router.add_post("/v1/chat/completions", complete)
    async with listening(app, "127.0.0.1", 0) as url:
        model = {"url": f"{url}/v1", "name": "router", "timeout_s": 0.5 if answer is None else 20}
        route = {"by": "model", "model": model, "candidates": ["a", "b"], "default": "spare"}
        gateway = await start_gateway(routes={"job": route})
        handoff = await send(gateway, "job", facts=[github_token()], data="not for the model")
        over.set()
    assert await history(handoff) == [(target, None)]
    task = json.loads(json.loads(asked[0])["messages"][1]["content"])["task"]
    assert task["facts"] == [GITHUB_MARKER]
    assert "not for the model" not in asked[0]


async def test_the_best_bid_within_the_deadline_wins(start_pair):
    bids = {"low": 0.2, "high": 0.9, "declines": None}
    route = {"by": "bids", "candidates": [*bids, "silent"], "bid_deadline_s": 1}
    pair, seen = await start_pair(routes={"job": route}), []
    for name, score in bids.items():
        agent = await pair.far.serve(name, answers(name))
        await agent.register(bid=lambda call, score=score: seen.append(call.summary) or score)
    assert await (await send(pair.near, "job")).result() == "high"
    assert seen == ["Do it"] * 3


async def test_a_schema_that_would_never_finish_is_stopped(gateway, monkeypatch):
    monkeypatch.setattr("handoff_gateway.core.routing.contracts._PATIENCE_S", 1.0)
    agent = await gateway.agent("a")
    doubling = {"properties": {"x": {"allOf": [{"$ref": "#"}, {"$ref": "#"}]}}}
    await agent.register(contract=Contract(params_schema=doubling))
    deep = json.loads('{"x":' * 50 + "1" + "}" * 50)
    with pytest.raises(Refused, match="takes over 1 seconds"):
        await (await send(gateway, "a", params=deep)).result()
    assert await history(await send(gateway, "a", params={"x": {}})) == [("a", None)]


async def test_an_agents_floor_holds_on_any_route_to_it(start_gateway):
    routes = {"guarded": {"risk_floor": "block"}, "side-door": {"to": "guarded", "fallback": []}}
    gateway = await start_gateway(routes=routes)
    await gateway.serve("guarded", answers("done"))
    with pytest.raises(Refused, match="set `on_risk` to block"):
        await (await send(gateway, "side-door")).result()
    assert await (await send(gateway, "side-door", on_risk="block")).result() == "done"
