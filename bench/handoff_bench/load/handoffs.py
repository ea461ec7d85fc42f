"""Whole handoffs, one at a time, each timed from when it was due."""

import time
from collections.abc import Iterator
from contextlib import closing
from typing import NamedTuple

from handoff_bench.errors import BenchError
from handoff_bench.latency import Latencies
from handoff_bench.load.agent import Agent, new_id
from handoff_bench.load.pairs import chunk_frame
from handoff_bench.load.wire import Endpoint
from handoff_bench.planting import Planted
from handoff_bench.processes import cpu_seconds

HANDOFFS_PER_S = 20


class Delivered(NamedTuple):
    first_text: Latencies
    cpu_per_handoff_us: float | None


class CutOver(NamedTuple):
    notice: Latencies
    stall: Latencies
    leaked: int


def _schedule(count: int) -> Iterator[float]:
    """Wait for each handoff's time, and give it. One that starts late is charged the wait."""
    start = time.perf_counter()
    for number in range(count):
        due = start + number / HANDOFFS_PER_S
        time.sleep(max(0.0, due - time.perf_counter()))
        yield due


def _chunks(handoff_id: str, tokens: list[str]) -> bytes:
    return b"".join(chunk_frame(handoff_id, seq, token) for seq, token in enumerate(tokens, 1))


def deliver(gateway: Endpoint, mode: str, texts: list[str]) -> Delivered:
    """Time each text from `open` until the callee has some of it."""
    with closing(Agent.connect(gateway)) as caller, closing(Agent.connect(gateway)) as callee:
        queue = new_id() if mode == "pull" else None
        waits, spent = [], cpu_seconds(gateway.pids)
        callee.send("claim", queue=queue)
        for due, text in zip(_schedule(len(texts)), texts, strict=True):
            handoff_id = new_id()
            if mode == "stream":
                caller.open(handoff_id)
                caller.send("chunk", id=handoff_id, text=text)
            else:
                caller.open(handoff_id, mode=mode, data=text, to=queue or caller.name)
            callee.accept_offer()
            accepted = callee.until("accepted")
            if mode == "stream":
                callee.until("chunk")
            elif "data" not in accepted:
                callee.fetch(accepted["pointer"])
            waits.append(time.perf_counter() - due)
            if mode == "stream":
                caller.send("end", id=handoff_id)
                callee.until("end")
            callee.complete(handoff_id)
            caller.until("outcome")
            callee.send("claim", queue=queue)
        spent = cpu_seconds(gateway.pids) - spent
        _stop_claiming(callee, queue)
    return Delivered(Latencies(waits), spent * 1e6 / len(texts) if gateway.pids else None)


def _stop_claiming(callee: Agent, queue: str | None) -> None:
    # Closing would do it too, but perhaps not before the next measurement's first offer.
    callee.send("unclaim", queue=queue, ref=1)
    callee.until("ok")


def cut_over(gateway: Endpoint, replies: list[Planted]) -> CutOver:
    """Stream replies that hold a key, and follow each pointer."""
    notices, stalls, leaked = [], [], 0
    with closing(Agent.connect(gateway)) as caller, closing(Agent.connect(gateway)) as callee:
        for reply in replies:
            handoff_id = new_id()
            callee.send("claim")
            caller.open(handoff_id, on_risk="cutover")
            callee.accept_offer()
            callee.until("accepted")
            chunks, seen = _chunks(handoff_id, reply.tokens), ""

            began = time.perf_counter()
            caller.sock.sendall(chunks)
            caller.send("end", id=handoff_id)
            while (message := callee.receive())["type"] != "cutover":
                if message["type"] in ("end", "outcome"):
                    raise BenchError("a stream with a key in it was not cut over")
                seen += message.get("text", "")
            cut = time.perf_counter()
            seen += callee.fetch(callee.until("end")["pointer"], field="rest")
            notices.append(cut - began)
            stalls.append(time.perf_counter() - cut)

            leaked += reply.leaked(seen)
            callee.complete(handoff_id)
            caller.until("outcome")
    return CutOver(Latencies(notices), Latencies(stalls), leaked)
