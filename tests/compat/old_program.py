"""A program written against the released SDK: `old_program.py URL KEY` prints what it saw."""

import asyncio
import json
import sys
import threading

import handoff_gateway
from handoff_gateway import Contract, Cutover, GatewayError, Refused, connect, sync

URL, KEY = sys.argv[1:]


async def stream(caller, callee):
    handoff = await caller.hand_off(callee.name, "Shout", params={"lang": "fr"})
    task = await anext(callee.inbox())
    pieces = task.text()
    await handoff.send("un café, ")
    first = await anext(pieces)  # Before the writer has ended.
    await handoff.send("merci")
    await handoff.end()
    text = first + "".join([piece async for piece in pieces])
    await task.reply(text.upper())
    await task.complete({"words": 3})
    return {
        "offer": [task.sender, task.summary, task.params],
        "text": text,
        "reply": "".join([piece async for piece in handoff.reply()]),
        "result": await handoff.result(),
        "state": (await handoff.info()).state,
    }


async def cutover(caller, callee):
    chunks = ["Log in with ", KEY[:9], KEY[9:], " today."]
    await caller.hand_off(callee.name, "Log in", stream=chunks, id="cut")
    task = await anext(callee.inbox())
    (cut,) = [event async for event in task.events() if isinstance(event, Cutover)]
    entry = await callee.board.get(cut.pointer)
    await task.complete(None)
    return {"pointer": cut.pointer, "rules": cut.rules, "text": entry.value["text"]}


async def refusal(caller, callee):
    handoff = await caller.hand_off(callee.name, "A sonnet", data={"lines": 14})
    task = await anext(callee.inbox())
    await task.accept()
    await task.refuse("scope", task.data, "ask the poet")
    try:
        await handoff.result()
    except Refused as refused:
        return [refused.refusal.kind, refused.refusal.evidence, refused.refusal.recovery]


async def queue(caller, callee):
    handoff = await caller.hand_off("jobs", "Double", mode="pull", data={"n": 21})
    task = await anext(callee.inbox(queue="jobs"))
    await task.accept()
    await task.complete((await callee.board.get(task.pointer, field="n")).value * 2)
    return await handoff.result()


async def directory(caller, callee):
    await callee.register(capabilities=["writing"], contract=Contract(callers=[caller.name]))
    return [
        [each.name, each.online, each.contract.callers] for each in await caller.agents("writing")
    ]


async def board(caller, _):
    board, key = caller.board, f"output/{caller.name}/plan"
    async with board.watch(key) as changes:
        await board.put(key, {"step": 1})
        seen = {"changed": (await anext(changes)).version}
    await board.put(key, {"step": 2, "key": KEY}, if_version=1)
    try:
        await board.put(key, {}, if_version=1)
    except GatewayError as error:
        seen["stale"] = error.code
    seen["values"] = [(await board.get(key, version=n)).value for n in (1, 2)]
    seen["history"] = [version.version for version in await board.history(key)]
    await board.delete(key)
    return seen | {"left": [entry.key async for entry in board.list(key)]}


def blocking():
    def shout(task):
        task.reply(text.upper() for text in task.text())
        return "done"

    with sync.connect(URL, name="shouter") as callee, sync.connect(URL, name="script") as caller:
        threading.Thread(target=callee.serve, args=[shout], daemon=True).start()
        handoff = caller.hand_off("shouter", "Shout", stream=iter(["hello ", "world"]))
        caller.board.put("output/script/n", 7)
        return [
            "".join(handoff.reply()),
            handoff.result(),
            caller.board.get("output/script/n").value,
        ]


async def run(scenario):
    name = scenario.__name__
    async with connect(URL, name="caller") as caller, connect(URL, name=name) as callee:
        return await scenario(caller, callee)


scenarios = (stream, cutover, refusal, queue, directory, board)
seen = {scenario.__name__: asyncio.run(run(scenario)) for scenario in scenarios}
print(json.dumps(seen | {"blocking": blocking(), "sdk": handoff_gateway.__file__}))
