"""One chaos run: a workload, a seeded series of faults, and then a look at what is stored."""

import asyncio
import random
from contextlib import AsyncExitStack

from handoff_gateway import connect
from tests.chaos.checker import outcome_of
from tests.chaos.cluster import cluster
from tests.chaos.history import History, StreamId
from tests.chaos.proxy import frames_in
from tests.chaos.workload import CALLEE, QUEUE, Workload

_CALLERS = ("planner", "critic", "researcher")
_HANDOFFS_PER_CALLER = 4
_CALLEE_CONNECTIONS = 3
_CALM_S = (0.05, 1.2)  # Between faults.
_RECOVERS = 0.7  # The other faults come without waiting for every agent to be back.
_UNDER_WAY = ("offered", "accepted", "escalated")


async def run(directory, store, faults, seed, *, planted=(), settle_s=90):
    """`settle_s` is how long after the last fault a caller may still be without its outcome."""
    history = History()
    async with cluster(directory, store, seed, planted) as system:
        async with AsyncExitStack() as stack:
            workload = Workload(history, seed)
            callers = await _start_agents(system, workload, stack)
            await _inflict(system, faults, seed, history)
            workload.stopping = True
            done, _ = await asyncio.wait(callers, timeout=settle_s)
            for caller in done:
                caller.result()
            await system.crash_everything()
        history.frames = [frame for each in system.front.recordings for frame in frames_in(each)]
        async with system.as_operator() as http:
            await _look_in_the_store(http, history)
        history.files = system.files()
    return history


async def _start_agents(system, workload, stack):
    tokens, callers, callees = {}, [], []
    async with system.as_operator() as http:
        for name in (*_CALLERS, CALLEE):
            async with http.post("/v1/admin/agents", json={"name": name}) as response:
                tokens[name] = (await response.json())["token"]

    def agent(name):
        return stack.enter_async_context(connect(system.url, token=tokens[name]))

    for _ in range(_CALLEE_CONNECTIONS):
        callee = await agent(CALLEE)
        callees += [callee.serve(workload.answer, queue=queue) for queue in (None, QUEUE)]
    for name in _CALLERS:
        caller = await agent(name)
        callers += [workload.keep_calling(caller) for _ in range(_HANDOFFS_PER_CALLER)]
        callers.append(workload.keep_writing(caller))
    tasks = [asyncio.create_task(work) for work in (*callers, *callees)]
    stack.push_async_callback(_cancel, tasks)
    return tasks[: len(callers)]


async def _inflict(system, count, seed, history):
    """Each kind of fault has its turn in every round, in a shuffled order."""
    schedule, round_ = random.Random(seed), []
    await asyncio.sleep(max(_CALM_S))
    for _ in range(count):
        round_ = round_ or schedule.sample(system.faults, len(system.faults))
        fault = round_.pop()
        await fault(random.Random(schedule.random()))
        history.faults[fault.__name__] += 1
        if schedule.random() < _RECOVERS:
            await _until_connected(system)
        await asyncio.sleep(schedule.uniform(*_CALM_S))


async def _until_connected(system):
    """Without this, a slow machine would spend the run restarting, and stream next to nothing."""
    for _ in range(100):
        if len(system.front.pipes) >= len(_CALLERS) + _CALLEE_CONNECTIONS:
            return
        await asyncio.sleep(0.05)


async def _look_in_the_store(http, history):
    async def get(path, **query):
        async with http.get(path, params=query) as response:
            if response.status == 404:
                return None
            response.raise_for_status()
            return await response.json()

    for handoff in history.opened:
        if not (info := await get(f"/v1/handoffs/{handoff}")):
            continue
        ended = info["state"] not in _UNDER_WAY
        history.stored_outcomes[handoff] = outcome_of(info) if ended else None
        for reply, stream in ((False, info["request"]), (True, info["reply"])):
            if stream and (entry := await get(f"/v1/board/{stream['pointer']}")):
                history.stored_streams[StreamId(handoff, reply)] = _texts(entry["value"])
    for key, version in history.written:
        if entry := await get(f"/v1/board/{key}", version=version):
            history.stored_values[key, version] = entry["value"]


def _texts(value):
    if isinstance(value, str):  # The `data` of a push or a pull.
        return {"": value}
    return {"": value["text"], **{name: each["text"] for name, each in value["channels"].items()}}


async def _cancel(tasks):
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
