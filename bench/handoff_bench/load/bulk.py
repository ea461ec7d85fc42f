"""Loads that are large rather than quick: long streams, full stores, many connections."""

import socket
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from itertools import cycle, islice

from handoff_bench.errors import BenchError
from handoff_bench.latency import Latencies
from handoff_bench.load import pairs, wire
from handoff_bench.load.agent import Agent, new_id
from handoff_bench.load.pacing import Load, PacedRun, pace
from handoff_bench.load.pairs import chunk_frame
from handoff_bench.load.wire import Endpoint
from handoff_bench.processes import resident_bytes

_QUEUE = "bench"
_IN_FLIGHT = 200
_LARGE_CHUNK = 64 * 1024
_SOAK_TICK_S = 0.02
_SOAK_SAMPLES = 120


@contextmanager
def _pair(gateway: Endpoint) -> Iterator[tuple[Agent, Agent]]:
    with closing(Agent.connect(gateway)) as caller, closing(Agent.connect(gateway)) as callee:
        yield caller, callee


def _start(caller: Agent, callee: Agent, count: int = 1) -> list[str]:
    ids = [new_id() for _ in range(count)]
    for handoff_id in ids:
        callee.send("claim")
        caller.open(handoff_id, on_risk="redact")
    for _ in ids:
        caller.until("opened")
    accepted = 0
    while accepted < count:
        message = callee.receive()
        accepted += message["type"] == "accepted"
        if message["type"] == "offer":
            callee.send("accept", id=message["id"])
    return ids


def _catch_up(caller: Agent, handoff_id: str) -> str:
    """Wait until the gateway has taken all that was sent for a handoff, and give its state."""
    caller.send("inspect", id=handoff_id)
    state: str = caller.until("handoff")["state"]
    return state


def stream_memory(gateway: Endpoint, count: int, tokens: list[str]) -> float:
    """Resident bytes for each open stream. They share two connections."""
    with _pair(gateway) as (caller, callee):

        def open_streams(count: int) -> None:
            for done in range(0, count, _IN_FLIGHT):
                for each in _start(caller, callee, min(_IN_FLIGHT, count - done)):
                    numbered = enumerate([*tokens, "\n~fin~\n"], 1)
                    caller.sock.sendall(b"".join(chunk_frame(each, *pair) for pair in numbered))
                    while "~fin~" not in callee.until("chunk", id=each)["text"]:
                        pass

        open_streams(count // 10 + 1)  # What is allocated once is not a cost of each stream.
        before = resident_bytes(gateway.pids[0])
        open_streams(count)
        return (resident_bytes(gateway.pids[0]) - before) / count


def idle_memory(gateway: Endpoint, count: int) -> float:
    """Resident bytes for each authenticated connection that does nothing."""
    with ExitStack() as stack:
        agents = [stack.enter_context(closing(Agent.connect(gateway)))]
        before, heartbeat = resident_bytes(gateway.pids[0]), time.monotonic()
        for _ in range(count):
            agents.append(stack.enter_context(closing(Agent.connect(gateway))))
            if time.monotonic() - heartbeat > 10:
                heartbeat = time.monotonic()
                for agent in agents:
                    agent.sock.sendall(wire.PONG)
        grown = resident_bytes(gateway.pids[0]) - before
        for agent in agents:  # Check that each is still connected: a dropped one uses no memory.
            agent.sock.sendall(wire.PING)
        for agent in agents:
            agent.parse(wire.read(agent.sock))
        return grown / count


def stream_flat_out(gateway: Endpoint, tokens: list[str]) -> float:
    """Seconds from the first token until the reader has them all, and the seal."""
    with ThreadPoolExecutor(1) as sender, _pair(gateway) as (caller, callee):
        (handoff_id,) = _start(caller, callee)
        frames = b"".join(chunk_frame(handoff_id, *pair) for pair in enumerate(tokens, 1))
        began = time.perf_counter()
        sender.submit(caller.sock.sendall, frames + wire.frame({"type": "end", "id": handoff_id}))
        callee.until("end")
        took = time.perf_counter() - began
        callee.complete(handoff_id)
        return took


def pace_while_sealing(gateway: Endpoint, load: Load, text: str) -> PacedRun:
    """Stream the text first. Then end it under the load, which is measured until it is sealed."""
    with _pair(gateway) as (caller, callee):
        (handoff_id,) = _start(caller, callee)
        callee.send("pause", id=handoff_id, ref=1)  # Reading it would keep the generator busy.
        callee.until("ok")
        for start in range(0, len(text), _LARGE_CHUNK):
            caller.send("chunk", id=handoff_id, text=text[start : start + _LARGE_CHUNK])
        _catch_up(caller, handoff_id)

        def seal() -> socket.socket:
            caller.send("end", id=handoff_id)
            return caller.sock

        paced = pace(pairs.handoffs, gateway, load, seal)
        caller.until("end")
        caller.send("cancel", id=handoff_id)
        caller.until("outcome")
        return paced


def fill_queue(gateway: Endpoint, count: int) -> list[str]:
    """Add tasks, and give their keys: each one's data is an entry of the blackboard."""
    keys = []
    for done in range(0, count, 10 * _IN_FLIGHT):
        # A caller's connection keeps its handoffs in memory, and these should only be stored.
        with closing(Agent.connect(gateway)) as caller:
            ids = [new_id() for _ in range(min(10 * _IN_FLIGHT, count - done))]
            for number, each in enumerate(ids):
                caller.open(each, to=_QUEUE, mode="pull", data={"n": number})
                if number >= _IN_FLIGHT:
                    caller.until("opened")
            for _ in ids[:_IN_FLIGHT]:
                caller.until("opened")
            keys += [f"output/{caller.name}/{each}" for each in ids]
    return keys


def claim_and_read(gateway: Endpoint, keys: list[str]) -> tuple[Latencies, Latencies]:
    """Time as many claims as there are keys, and a read of each key."""
    claims, reads = [], []
    with closing(Agent.connect(gateway)) as worker:
        for key in keys:
            began = time.perf_counter()
            worker.send("claim", queue=_QUEUE)
            task = worker.accept_offer()
            claims.append(time.perf_counter() - began)
            worker.complete(task["id"])

            began = time.perf_counter()
            worker.fetch(key)
            reads.append(time.perf_counter() - began)
    fill_queue(gateway, len(keys))
    return Latencies(claims), Latencies(reads)


def soak(
    gateway: Endpoint, tokens: list[str], rate: float, seconds: float
) -> list[tuple[float, int]]:
    """Write to a reader that stays connected and never reads. Gives times and resident bytes."""
    with _pair(gateway) as (caller, callee):
        (handoff_id,) = _start(caller, callee)
        numbered, sent = enumerate(cycle(tokens), 1), 0
        samples: list[tuple[float, int]] = []
        began = time.monotonic()
        while (elapsed := time.monotonic() - began) < seconds:
            batch = list(islice(numbered, int(elapsed * rate) - sent))
            caller.sock.sendall(b"".join(chunk_frame(handoff_id, *pair) for pair in batch))
            sent += len(batch)
            callee.sock.sendall(wire.PONG)
            if elapsed >= len(samples) * seconds / _SOAK_SAMPLES:
                samples.append((round(elapsed, 2), resident_bytes(gateway.pids[0])))
            time.sleep(_SOAK_TICK_S)
        if (state := _catch_up(caller, handoff_id)) != "accepted":
            raise BenchError(f"the handoff did not last the soak: it is {state}")
        return [*samples, (seconds, resident_bytes(gateway.pids[0]))]
