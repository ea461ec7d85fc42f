"""One chaos run: a workload, a seeded series of faults, and then a look at what is stored."""

import asyncio
import json
import math
import random
import time
from contextlib import AsyncExitStack

from handoff_gateway import connect
from tests.chaos import http_caller, relay_caller, room_member
from tests.chaos.checker import outcome_of
from tests.chaos.cluster import cluster
from tests.chaos.history import History, StreamId
from tests.chaos.proxy import frames_in
from tests.chaos.workload import CALLEE, QUEUE, WATCHER, Workload

_CALLERS = ("planner", "critic", "researcher")
_HANDOFFS_PER_CALLER = 2
_CALLEE_CONNECTIONS = 3
_WEBSOCKETS = 2 * len(_CALLERS) + _CALLEE_CONNECTIONS + 1  # With the room's and the watcher's.
_CALM_S = (0.05, 0.5)  # Between faults.
_NETWORK_FAULT_WEIGHT = 8  # They take no time, where a restart takes a second or two.
_RECOVERS = 0.7  # After the other restarts, the next fault does not wait for agents to be back.
_UNRESUMED = {"a member", "the model's client"}  # Readers whose text a fault may end early.
_UNDER_WAY = ("offered", "accepted", "escalated")


async def run(directory, store, faults, seed, *, planted=(), settle_s=90, limit_s=math.inf):
    """`settle_s` is how long after the last fault a caller may still be without its outcome."""
    history = History()
    workload = Workload(history, seed)
    async with (
        relay_caller.model(workload) as model_url,
        cluster(directory, store, seed, model_url, planted) as system,
    ):
        async with AsyncExitStack() as stack:
            callers = await _start_agents(system, workload, stack)
            await _inflict(system, faults, seed, history, time.monotonic() + limit_s)
            workload.stopping = True
            done, _ = await asyncio.wait(callers, timeout=settle_s)
            for caller in done:
                caller.result()
            await system.crash_everything()
        history.frames += [frame for each in system.front.recordings for frame in frames_in(each)]
        history.traffic = b"\n".join(system.front.recordings)
        async with system.as_operator() as http:
            await _look_in_the_store(http, history)
        history.files = system.files()
    return history


async def _start_agents(system, workload, stack):
    tokens, callers, callees = {}, [], []
    async with system.as_operator() as http:
        for name in (*_CALLERS, CALLEE, WATCHER):
            async with http.post("/v1/admin/agents", json={"name": name}) as response:
                tokens[name] = (await response.json())["token"]

    def agent(name):
        return stack.enter_async_context(connect(system.url, token=tokens[name]))

    workload.watcher = await agent(WATCHER)
    for _ in range(_CALLEE_CONNECTIONS):
        callee = await agent(CALLEE)
        callees += [callee.serve(workload.answer, queue=queue) for queue in (None, QUEUE)]
    for name in _CALLERS:
        caller = await agent(name)
        callers += [workload.keep_calling(caller) for _ in range(_HANDOFFS_PER_CALLER)]
        callers += [workload.keep_talking(caller), workload.keep_writing(caller)]
        callers.append(room_member.keep_joining(workload, caller))
    callers.append(workload.keep_sending_large_values(caller))
    for client in (http_caller, relay_caller):
        http = await stack.enter_async_context(http_caller.session(system.url, tokens[_CALLERS[0]]))
        callers.append(client.keep_calling(workload, http))
    tasks = [asyncio.create_task(work) for work in (*callers, *callees)]
    stack.push_async_callback(_cancel, tasks)
    return tasks[: len(callers)]


async def _inflict(system, count, seed, history, deadline):
    """Faults come in shuffled rounds. The first has one of each kind."""
    schedule, round_ = random.Random(seed), []
    await _until_all_kinds_work(history)
    while history.faults.total() < count and time.monotonic() < deadline:
        if not round_:
            weight = _NETWORK_FAULT_WEIGHT if history.faults else 1
            schedule.shuffle(round_ := system.process_faults + system.network_faults * weight)
        fault = round_.pop()
        await fault(random.Random(schedule.random()))
        history.faults[fault.__name__] += 1
        if fault in system.process_faults and schedule.random() < _RECOVERS:
            await _until_connected(system)
        await asyncio.sleep(schedule.uniform(*_CALM_S))


async def _until_all_kinds_work(history):
    """However slow the machine is, the first fault comes in the middle of the work."""
    async with asyncio.timeout(60):
        while True:
            if history.written and {r.reader for r in history.readings if r.finished} >= _UNRESUMED:
                return
            await asyncio.sleep(0.05)


async def _until_connected(system):
    """Without this, a slow machine would spend the run restarting, and stream next to nothing."""
    for _ in range(40):
        if system.front.websockets >= _WEBSOCKETS:
            return
        await asyncio.sleep(0.05)


async def _look_in_the_store(http, history):
    async def get(path, **query):
        async with http.get(path, params=query) as response:
            if response.status == 404:
                return None
            response.raise_for_status()
            return await response.json()

    # An `open` may take effect though its caller never hears so.
    for handoff in history.opened | {
        each["id"] for each in history.frames if each["type"] == "end"
    }:
        if not (info := await get(f"/v1/handoffs/{handoff}")):
            continue
        ended = info["state"] not in _UNDER_WAY
        if ended or handoff in history.opened:
            history.stored_outcomes[handoff] = outcome_of(info) if ended else None
        turns = {(False, 1): info["request"], (True, 1): info["reply"]}
        if info["envelope"].get("conversation"):
            turns = {(each["reply"], each["turn"]): each for each in info["turns"]}
        for place, stream in turns.items():
            if stream and (entry := await get(f"/v1/board/{stream['pointer']}")):
                history.stored_streams[StreamId(handoff, *place)] = _texts(entry["value"])
    for stream in history.exposed.keys() & history.stored_streams.keys():
        if history.stored_outcomes.get(stream.handoff):  # Else its events would not end.
            history.stored_logs[stream] = await _stored_chunks(http, stream)
    for key, version in history.written:
        if entry := await get(f"/v1/board/{key}", version=version):
            history.stored_values[key, version] = entry["value"]


async def _stored_chunks(http, stream):
    query = {"stream": "reply" if stream.reply else "request"}
    async with http.get(f"/v1/handoffs/{stream.handoff}/events", params=query) as response:
        response.raise_for_status()
        frames = [json.loads(data) async for _, data in http_caller.events_of(response)]
    return "".join(each.get("text", "") for each in frames if "channel" not in each)


def _texts(value):
    if isinstance(value, str):  # The `data` of a push or a pull.
        return {"": value}
    return {"": value["text"], **{name: each["text"] for name, each in value["channels"].items()}}


async def _cancel(tasks):
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
