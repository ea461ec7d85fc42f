"""Spans, as a collector gets them from the real OTLP exporter.

`collector` comes first among the fixtures, so that it outlives the gateways.
"""

import sys

import pytest

from handoff_gateway import Refusal, Refused
from handoff_gateway.config import ConfigError
from tests.support.secrets import github_token

TRACE, CALLER_SPAN = "4b" * 16, "a1" * 8
TRACEPARENT = f"00-{TRACE}-{CALLER_SPAN}-01"
ERROR = 2


def attributes(holder):
    return {
        each.key: getattr(each.value, each.value.WhichOneof("value")) for each in holder.attributes
    }


async def read_all(task):
    return len([text async for text in task.text()])


async def test_a_handoff_and_its_attempt_join_the_callers_trace(collector, start_gateway):
    gateway = await start_gateway(telemetry=collector.config)
    await gateway.serve("writer", read_all)
    caller = await gateway.agent("researcher")
    stream = ["Log in ", f"with {github_token()} now"]
    await caller.run_subtask("writer", "Draft", id="h1", stream=stream, traceparent=TRACEPARENT)

    handoff, attempt = await collector.of("h1")
    assert (handoff.name, attempt.name) == ("handoff writer", "attempt writer")
    assert (handoff.trace_id.hex(), handoff.parent_span_id.hex()) == (TRACE, CALLER_SPAN)
    assert (attempt.trace_id, attempt.parent_span_id) == (handoff.trace_id, handoff.span_id)
    assert [event.name for event in handoff.events] == ["first_token", "finding", "cutover"]
    assert attributes(handoff.events[1])["handoff.rule"] == "github-token"
    assert attributes(handoff)["handoff.state"] == "completed"
    assert handoff.status.code != ERROR
    times = [event.time_unix_nano for event in handoff.events]
    assert handoff.start_time_unix_nano < times[0] <= times[-1] <= handoff.end_time_unix_nano


@pytest.mark.parametrize("traceparent", [None, TRACEPARENT])
async def test_sub_tasks_nest_under_the_attempt_that_made_them(
    collector, start_gateway, traceparent
):
    gateway = await start_gateway(telemetry=collector.config)

    def delegate(to, handoff_id):
        async def handler(task):
            await task.accept()
            await task.run_subtask(to, "Part", id=handoff_id, data={})

        return handler

    await gateway.serve("lead", delegate("writer", "child"))
    await gateway.serve("writer", delegate("checker", "grandchild"))
    await gateway.serve("checker", read_all)
    caller = await gateway.agent("planner")
    await caller.run_subtask("lead", "Whole", id="root", data={}, traceparent=traceparent)

    root, child, grandchild = [await collector.of(id) for id in ("root", "child", "grandchild")]
    assert child[0].parent_span_id == root[1].span_id
    assert grandchild[0].parent_span_id == child[1].span_id
    assert len({span.trace_id for span in collector.spans}) == 1
    assert root[0].parent_span_id.hex() == (CALLER_SPAN if traceparent else "")


async def test_a_sub_task_with_a_span_of_its_own_is_linked_instead(collector, start_gateway):
    gateway = await start_gateway(telemetry=collector.config)

    async def delegate(task):
        await task.accept()
        await task.run_subtask("writer", "Part", id="child", data={}, traceparent=TRACEPARENT)

    await gateway.serve("lead", delegate)
    await gateway.serve("writer", read_all)
    await (await gateway.agent("planner")).run_subtask("lead", "Whole", id="root", data={})

    (_, attempt), (child, _) = await collector.of("root"), await collector.of("child")
    assert child.parent_span_id.hex() == CALLER_SPAN
    assert [link.span_id for link in child.links] == [attempt.span_id]


async def test_each_attempt_has_a_span_with_its_refusal(collector, start_gateway):
    routes = {"writer": {"fallback": [{"do": "retry", "backoff_s": 0}]}}
    gateway = await start_gateway(telemetry=collector.config, routes=routes)

    async def refuse_once(task):
        if task.attempt == 1:
            raise Refused(Refusal("budget", "some prose", "", "retryable"))

    await gateway.serve("writer", refuse_once)
    await (await gateway.agent("planner")).run_subtask("writer", "more prose", id="h1", data={})

    handoff, first, second = await collector.of("h1")
    assert (first.status.code, attributes(first)["handoff.refusal.kind"]) == (ERROR, "budget")
    assert ERROR not in (handoff.status.code, second.status.code)
    assert b"prose" not in collector.raw


async def test_events_reach_the_node_that_ends_the_handoff(collector, start_gateway, redis_url):
    config = {"telemetry": collector.config, "server": {"store": redis_url}}
    here, there = await start_gateway(**config), await start_gateway(**config)
    await there.serve("writer", read_all)
    caller = await here.agent("researcher")
    await caller.run_subtask("writer", "Draft", id="h1", stream=["Use ", f"{github_token()} now"])

    handoff, _ = await collector.of("h1")
    assert [event.name for event in handoff.events] == ["first_token", "finding", "cutover"]


async def test_a_span_covers_a_restart_and_is_sent_at_shutdown(collector, start_gateway):
    gateway = await start_gateway(telemetry=collector.config)
    await gateway.token("writer")
    caller = await gateway.wire("planner")
    await caller.ask("open", id="h1", to="writer", summary="Draft", mode="push", data={})
    opened_at = (await caller.ask("inspect", id="h1"))["created_at"]
    await gateway.restart()
    await (await gateway.wire("planner")).ask("cancel", id="h1")
    await gateway.stop()

    (handoff,) = [span for span in collector.spans if span.name == "handoff writer"]
    assert handoff.start_time_unix_nano == pytest.approx(opened_at * 1e9, abs=1e4)


async def test_a_trace_that_the_caller_did_not_sample_is_left_out(collector, start_gateway):
    gateway = await start_gateway(telemetry=collector.config)
    await gateway.serve("writer", read_all)
    caller = await gateway.agent("planner")
    await caller.run_subtask("writer", "", id="quiet", data={}, traceparent=TRACEPARENT[:-1] + "0")
    await caller.run_subtask("writer", "", id="loud", data={})
    await gateway.stop()
    assert {attributes(span)["handoff.id"] for span in collector.spans} == {"loud"}


async def test_traces_without_the_extra_stop_start_up(start_gateway, monkeypatch):
    monkeypatch.setitem(sys.modules, "handoff_gateway.server.telemetry.spans", None)
    with pytest.raises(ConfigError, match=r"handoff-gateway\[otel\]"):
        await start_gateway(telemetry={"traces": True})


async def test_an_endpoint_alone_is_refused(start_gateway):
    with pytest.raises(ConfigError, match="traces = true"):
        await start_gateway(telemetry={"otlp_endpoint": "http://127.0.0.1:4318"})
