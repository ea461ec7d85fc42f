"""Loads whose cost is counted from the first frame to the last outcome."""

import select
import time
from collections.abc import Sequence
from contextlib import closing
from typing import Any, NamedTuple

from handoff_bench.errors import BenchError
from handoff_bench.load import wire
from handoff_bench.load.agent import Agent, new_id
from handoff_bench.load.pacing import Load, pace
from handoff_bench.load.pairs import Opener
from handoff_bench.load.wire import Endpoint
from handoff_bench.processes import cpu_seconds

AT_ONCE = 32


class Exchanged(NamedTuple):
    cpu_per_handoff_us: float
    per_second: float


def exchange(gateway: Endpoint, mode: str, texts: Sequence[str]) -> Exchanged:
    """Hand over each text and have it sent back, beginning a handoff whenever one ends."""
    waiting = list(texts)
    unfinished: dict[str, str] = {}

    def ask() -> None:
        handoff_id = new_id()
        text = unfinished[handoff_id] = waiting.pop()
        callee.send("claim")
        if mode == "push":
            caller.open(handoff_id, mode=mode, data=text)
        else:
            caller.open(handoff_id)
            caller.send("chunk", id=handoff_id, text=text)
            caller.send("end", id=handoff_id)

    def answer(kind: str, message: dict[str, Any]) -> None:
        if kind == "offer":
            callee.send("accept", id=message["id"])
        elif kind == "accepted" and mode == "push":
            callee.send("complete", id=message["id"], result=message["data"])
        elif kind == "end" and not message.get("reply"):
            callee.send("chunk", id=message["id"], reply=True, text=unfinished[message["id"]])
            callee.send("complete", id=message["id"])

    def hear(kind: str, message: dict[str, Any]) -> None:
        if kind == "outcome":
            if message["state"] != "completed":
                raise BenchError(f"a handoff ended as {message['state']}")
            del unfinished[message["id"]]

    with closing(Agent.connect(gateway)) as caller, closing(Agent.connect(gateway)) as callee:
        began, spent = time.perf_counter(), cpu_seconds(gateway.pids)
        while waiting or unfinished:
            while waiting and len(unfinished) < AT_ONCE:
                ask()
            if not (ready := select.select([caller.sock, callee.sock], [], [], wire.TIMEOUT_S)[0]):
                raise BenchError("the server under test stopped answering")
            for agent, handle in ((caller, hear), (callee, answer)):
                if agent.sock in ready:
                    for message in agent.parse(wire.read(agent.sock)):
                        handle(message["type"], message)
        took, spent = time.perf_counter() - began, cpu_seconds(gateway.pids) - spent
    return Exchanged(spent * 1e6 / len(texts), len(texts) / took)


def whole_cpu_per_token_us(opener: Opener, server: Endpoint, load: Load) -> float:
    """With connecting, and for a gateway opening, accepting, sealing and completing."""
    spent = cpu_seconds(server.pids)
    pace(opener, server, load)
    return (cpu_seconds(server.pids) - spent) * 1e6 / sum(map(len, load.tokens))
