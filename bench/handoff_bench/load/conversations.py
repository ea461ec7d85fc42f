"""One token at a time through a conversation, and through a bare relay for comparison."""

import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from typing import NamedTuple

from handoff_bench.latency import Latencies
from handoff_bench.load.wire import Endpoint, WebSocket, frame
from handoff_bench.processes import cpu_seconds

_AGENT = "bench"  # The caller, the callee and every watcher.
_PAUSE_S = 0.002  # Before each turn, so that the bare relay wakes from sleep as the gateway does.


class Line(NamedTuple):
    """A writer, and the sockets that get its tokens: the reader's first."""

    id: str
    writer: WebSocket
    readers: list[WebSocket]

    def send(self, token: str) -> float:
        """The seconds until the reader had the token. Returns once every watcher has it too."""
        data = frame({"type": "chunk", "id": self.id, "text": token})
        started = time.perf_counter()
        self.writer.sock.sendall(data)
        self.readers[0].until("chunk")
        elapsed = time.perf_counter() - started
        for watcher in self.readers[1:]:
            watcher.until("chunk")
        return elapsed


@contextmanager
def _line(server: Endpoint, is_bare: bool, watchers: int = 0) -> Iterator[Line]:
    with ExitStack() as stack:

        def dial(path: str = "/v1/ws?offers=claimed") -> WebSocket:
            return stack.enter_context(closing(WebSocket.dial(server, path))).established()

        name = uuid.uuid4().hex
        if is_bare:
            yield Line(name, dial("/"), [dial(f"/{name}")])
            return
        line = Line(name, dial(), [dial() for _ in range(1 + watchers)])
        line.writer.send(
            "open", id=name, to=_AGENT, summary="Talk", conversation=True, watchers=[_AGENT]
        )
        line.writer.until("opened")
        line.readers[0].send("accept", id=name, conversation=True)
        line.readers[0].until("accepted")
        for watcher in line.readers[1:]:
            watcher.send("follow", id=name)
            watcher.until("following")
        yield line
        line.writer.send("cancel", id=name)
        line.writer.until("outcome")


def first_tokens(server: Endpoint, is_bare: bool, turns: Sequence[Sequence[str]]) -> Latencies:
    """The time of the first token of each turn but the first."""
    times = []
    with _line(server, is_bare) as line:
        for first, *rest in turns:
            time.sleep(_PAUSE_S)
            times.append(line.send(first))
            for token in rest:
                line.send(token)
            if not is_bare:
                line.writer.send("end", id=line.id, more=True)
                line.writer.until("end")
    return Latencies(times[1:])


def cpu_per_token_us(
    server: Endpoint, is_bare: bool, watchers: int, tokens: Sequence[str]
) -> float:
    with _line(server, is_bare, watchers) as line:
        line.send(tokens[0])
        before = cpu_seconds(server.pids)
        for token in tokens:
            line.send(token)
        return (cpu_seconds(server.pids) - before) / len(tokens) * 1e6
