"""A handoff owns the entries that it writes, and hands over nothing else."""

import random
from collections import defaultdict
from itertools import count

import pytest

from tests.support.gateway import eventually
from tests.support.secrets import github_token


async def value(wire, key, **fields):
    answer = await wire.ask("get", key=key, **fields)
    return answer.get("code") or answer["value"]


@pytest.mark.parametrize("text", ["Done.", f"Done with {github_token()} at last."])
async def test_a_chosen_id_neither_replaces_nor_opens_the_callees_entry(pair, text):
    key = "output/writer/h1/reply"
    caller, callee = await pair.accepted()
    await callee.ask("put", key=key, value="private")
    await callee.ask("chunk", id="h1", text=text, reply=True)
    assert await value(caller, key) in ("not_found", "forbidden")
    await callee.ask("end", id="h1", reply=True)
    if not any(frame["type"] == "end" for frame in caller.frames):
        await caller.until("end", reply=True)
    (pointer,) = {frame["pointer"] for frame in caller.frames if "pointer" in frame}
    assert pointer.startswith(f"{key}/~")
    assert (await value(caller, pointer))["text"].startswith("Done")
    assert await value(caller, key) == await value(caller, key, version=1) == "forbidden"
    assert await value(callee, key) == "private"


@pytest.mark.parametrize("mode", ["push", "pointer"])
async def test_data_goes_beside_the_callers_entry_of_the_same_name(gateway, mode):
    ann, bob = await gateway.agent("ann"), await gateway.agent("bob")
    await ann.board.put("output/ann/plan", "private")
    await ann.hand_off("bob", "Go", id="plan", mode=mode, data="public")
    task = await anext(bob.inbox())
    *_, end = [event async for event in task.events()]
    assert task.data == (await bob.board.get(end.pointer)).value == "public"
    assert (await ann.board.get("output/ann/plan")).value == "private"


async def test_later_versions_are_the_authors_alone_and_outlast_the_handoff(start_gateway):
    node, key = await start_gateway(), "output/ann/h1"
    ann, bob = await node.wire("ann"), await node.wire("bob")
    await ann.ask("open", id="h1", to="bob", summary="Go", mode="pointer", data="public")
    await bob.ask("accept", id="h1")
    await bob.ask("watch", prefix="output/")
    await ann.ask("put", key=key, value="private")
    await bob.ask("put", key="output/bob/last", value=1)
    await bob.ask("list")
    assert await value(bob, key) == "public"
    assert await value(bob, key, version=2) == "not_found"
    assert [it["key"] for it in bob.frames if it["type"] == "changed"] == ["output/bob/last"]
    await bob.ask("complete", id="h1")
    await node.core.repository.purge("h1")
    assert [it["version"] for it in (await ann.ask("history", key=key))["versions"]] == [2]


async def test_a_version_that_a_handoff_names_is_never_used_again(start_gateway):
    node, key = await start_gateway(), "output/ann/h1"
    ann, bob = await node.wire("ann"), await node.wire("bob")
    await ann.ask("open", id="h1", to="bob", summary="Go", mode="pointer", data="public")
    await bob.ask("accept", id="h1")
    await ann.ask("delete", key=key)
    node.core.board._clock = lambda: 4e9
    await node.core.board.expire()
    assert (await ann.ask("put", key=key, value="private"))["version"] == 2
    assert await value(bob, key) == "not_found"


async def test_a_failure_record_goes_beside_an_entry_of_its_name(start_gateway):
    node = await start_gateway(routes={"r": {"to": "bob", "fallback": [{"do": "record"}]}})
    ann, bob, key = await node.wire("ann"), await node.wire("bob"), "output/ann/h1/failure"
    await ann.ask("put", key=key, value="mine")
    await ann.ask("open", id="h1", to="r", summary="Go", mode="push")
    await bob.ask("accept", id="h1")
    await bob.ask("fail", id="h1", message="no")
    assert len((await ann.ask("list", prefix=key))["entries"]) == 2
    await node.core.repository.purge("h1")
    assert [it["key"] for it in (await ann.ask("list"))["entries"]] == [key]
    assert await value(ann, key) == "mine"


AGENTS, IDS = ("ann", "bob", "cy"), ("a", "b", "c")
ENDINGS = ("", "/reply", "/2", "/reply/2")
ALL = object()


class Model:
    """Agents act at random. Every value is unique, and the model knows who may have it."""

    def __init__(self, node, wires, seed):
        self.node, self.wires, self.rng = node, wires, random.Random(seed)
        self.numbers = count()
        self.keys = {f"output/{a}/{id}{end}" for a in AGENTS for id in IDS for end in ENDINGS}
        self.latest = {}  # What each key's author last put there.
        self.handoffs = {}  # By id: the (agent, key, value or ALL) that each grants.
        self.reads = defaultdict(int)

    def fresh(self):
        return f"value {next(self.numbers)}"

    def granted(self, agent, key):
        if key.startswith(f"output/{agent}/"):
            return {ALL}
        grants = (grant for grants in self.handoffs.values() for grant in grants)
        return {what for who, where, what in grants if (who, where) == (agent, key)}

    async def put(self):
        key, text = self.rng.choice(sorted(self.keys)), self.fresh()
        await self.wires[key.split("/")[1]].ask("put", key=key, value=text)
        self.latest[key] = text

    async def delete(self):
        key = self.rng.choice(sorted(self.keys))
        await self.wires[key.split("/")[1]].ask("delete", key=key)
        self.latest.pop(key, None)

    async def purge(self):
        if self.handoffs:
            await self.node.core.repository.purge(id := self.rng.choice(sorted(self.handoffs)))
            del self.handoffs[id]

            async def is_gone():
                return not self.node.core.repository.cached(id)

            await eventually(is_gone)

    async def hand_off(self):
        rng, id = self.rng, self.rng.choice(IDS)
        caller, callee, watcher = rng.sample(AGENTS, 3)
        handed = sorted(key for it in self.handoffs.values() for who, key, _ in it if who == caller)
        keys = rng.sample(sorted(self.keys), rng.randrange(2)) + handed[: rng.randrange(3)]
        data, talks, watchers = rng.choice([None, self.fresh()]), rng.random() < 0.5, [watcher]
        envelope = {"mode": rng.choice(["stream", "pointer"]), "keys": keys, "conversation": talks}
        envelope["watchers"] = watchers = watchers[: rng.randrange(2)]
        if envelope["mode"] == "pointer":
            envelope["data"] = data
        if id in self.handoffs:
            return
        answer = await self.wires[caller].ask("open", id=id, to=callee, summary="Go", **envelope)
        if answer["type"] == "error":
            assert answer["code"] == "grant_denied"
            return
        grants = [(callee, key, what) for key in keys for what in self.granted(caller, key)]
        await self.wires[callee].ask("accept", id=id, conversation=True)
        said = {}
        for agent, reply in ((caller, False), (callee, True)):
            for turn in (1, 2)[: 1 + talks]:
                if (reply, turn, envelope["mode"]) == (False, 1, "pointer"):
                    said[reply, turn] = data or self.latest.get(f"output/{caller}/{id}")
                    continue
                said[reply, turn], wire = self.fresh(), self.wires[agent]
                await wire.send("chunk", id=id, text=said[reply, turn], reply=reply)
                await wire.ask("end", id=id, reply=reply, more=talks and turn == 1)
        await self.wires[callee].ask("complete", id=id)
        info = await self.wires[caller].ask("inspect", id=id)
        turns = info.get("turns") or [info["request"], {**info["reply"], "reply": True}]
        for turn in turns:
            reply, key = turn.get("reply", False), turn["pointer"]
            readers, text = (
                [caller if reply else callee, *watchers],
                said[reply, turn.get("turn", 1)],
            )
            grants += [(reader, key, text) for reader in readers]
            assert await self.read(readers[0], key) in (text, *self.latest.values())
            self.keys.add(key)
        self.handoffs[id] = grants

    async def read(self, agent, key, **fields):
        got = await value(self.wires[agent], key, **fields)
        return got["text"] if isinstance(got, dict) else got

    async def check(self):
        for key, text in self.latest.items():
            assert await self.read(key.split("/")[1], key) == text
        operator = await self.node.wire("operator")
        stored = [it["key"] for it in (await operator.ask("list", limit=1000))["entries"]]
        for agent, wire in self.wires.items():
            listed = {it["key"]: it for it in (await wire.ask("list", limit=1000))["entries"]}
            for key in stored:
                if ALL in (allowed := self.granted(agent, key)):
                    continue
                history = (await wire.ask("history", key=key)).get("versions", [])
                shown = [it["version"] for it in (*history, listed.get(key)) if it]
                for version in {None, *shown, *((1, 2, 3) if allowed else ())}:
                    got = await self.read(agent, key, version=version)
                    is_refused = got in ("forbidden", "not_found")
                    assert got in allowed or (is_refused and version not in shown), (agent, key)
                    self.reads[is_refused] += 1


@pytest.mark.parametrize("seed", range(2))
async def test_colliding_ids_keys_and_grants_allow_no_forbidden_read(start_gateway, seed):
    node = await start_gateway(limits={"requests_per_second_per_agent": 100_000})
    model = Model(node, {name: await node.wire(name) for name in AGENTS}, seed)
    steps = [model.put] * 6 + [model.hand_off] * 4 + [model.delete, model.purge, model.purge]
    for _ in range(4):
        for _ in range(20):
            await model.rng.choice(steps)()
        await model.check()
    assert model.reads[False] > 5
    assert any("~" in key for key in model.keys)
