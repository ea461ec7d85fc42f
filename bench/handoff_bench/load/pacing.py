"""Open-loop load: every token has a time at which it is due, whatever became of the others.

A token's latency runs from that time until the reader has its last character. So it includes any
time that the scanner held it, and a stall is charged to every token that it delayed.
"""

import select
import selectors
import socket
import time
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from os.path import commonprefix
from typing import NamedTuple, TypeAlias

from handoff_bench.errors import BenchError
from handoff_bench.latency import Latencies
from handoff_bench.load.pairs import Opener, SocketPair
from handoff_bench.load.wire import READ_BYTES, Endpoint
from handoff_bench.processes import cpu_seconds

# Not measured. It spans the gateway's commit interval, so that commits are under way afterwards.
WARM_UP_S = 0.25
MOST_TOKENS = 1_000_000  # In a round whose length a suite chooses: frames are built beforehand.

_LAST_TOKEN = "\n\n~fin~\n"  # Releases what is held, and can be seen without parsing.
_LAST_BYTES = b"~fin~"
_QUIET_S = 3.0
_KEEPALIVE_S = 5.0
_SENDS_PER_TURN = 16  # A generator that is behind must still take the time of arrivals.
_BUSY_SHARE = 0.9
_NOTABLY_LATE_US = 1000

Arrivals: TypeAlias = list[tuple[float, bytes]]


class Load(NamedTuple):
    """The tokens to send, and how fast."""

    tokens: list[list[str]]  # Of each stream, all of one length.
    rate: float  # Tokens a second, in each stream.
    warm_up: int  # How many of each stream's tokens are not measured.


class PacedRun(NamedTuple):
    """What one round of a load measured."""

    latency: Latencies
    lateness: Latencies  # How long after they were due the generator sent its tokens.
    first_token: Latencies
    cpu_per_token_us: float | None
    generator_share: float  # Of one core.
    unmatched: int  # Tokens that did not arrive as they were sent, and so have no latency.
    window_s: float

    @property
    def generator_limited(self) -> bool:
        late = self.lateness.at(99)
        explains_the_tail = late > max(_NOTABLY_LATE_US, self.latency.at(99) / 2)
        return explains_the_tail or self.generator_share > _BUSY_SHARE


def pace(
    opener: Opener,
    endpoint: Endpoint,
    load: Load,
    errand: Callable[[], socket.socket] | None = None,
) -> PacedRun:
    """Run the load over new socket pairs.

    An `errand` is started after the warm-up, and the run ends early once its socket has something
    to read.
    """
    # The selector comes first, since select() takes only low descriptors.
    with selectors.DefaultSelector() as selector, opener(endpoint, len(load.tokens)) as pairs:
        run = _Run(selector, pairs, load)
        run.send_turns(load.warm_up)
        if errand:
            run.stop_when_readable(errand())
        began, spent, own = time.perf_counter(), cpu_seconds(endpoint.pids), time.process_time()
        run.send_turns(len(load.tokens[0]) - load.warm_up)
        window = time.perf_counter() - began
        share = (time.process_time() - own) / window
        run.finish()
        spent = cpu_seconds(endpoint.pids) - spent
        lateness = run.lateness[load.warm_up * len(pairs) :]
        latencies, unmatched = run.latencies()
        if not latencies:
            raise BenchError("no token arrived as it was sent; does the gateway redact this text?")
        return PacedRun(
            latency=Latencies(latencies),
            lateness=Latencies(lateness),
            first_token=Latencies(filter(None, (pair.first_token_s for pair in pairs))),
            cpu_per_token_us=spent * 1e6 / len(lateness) if endpoint.pids else None,
            generator_share=share,
            unmatched=unmatched,
            window_s=window,
        )


class _Run:
    """Streams take turns, evenly spaced: token n of the run is due n intervals after its start."""

    def __init__(
        self, selector: selectors.DefaultSelector, pairs: list[SocketPair], load: Load
    ) -> None:
        self._selector = selector
        self._pairs = pairs
        self._load = load
        self._interval = 1 / (load.rate * len(pairs))
        self._frames = [
            (pair.writer.sendall, pair.encode(seq, token))
            for seq, tokens in enumerate(zip(*load.tokens, strict=True), 1)
            for pair, token in zip(pairs, tokens, strict=True)
        ]
        self._turns = 0  # How many tokens each stream has sent.
        self._stopped = False
        self.lateness: list[float] = []
        self._arrivals: list[Arrivals] = [[] for _ in pairs]
        for pair, arrivals in zip(pairs, self._arrivals, strict=True):
            selector.register(pair.reader, selectors.EVENT_READ, (pair.reader.recv, arrivals))
        self._start = time.perf_counter()
        self._next_keepalive = self._start + _KEEPALIVE_S

    def stop_when_readable(self, sock: socket.socket) -> None:
        def stop(_: int) -> bytes:
            self._stopped = True
            self._selector.unregister(sock)
            return b"-"

        self._selector.register(sock, selectors.EVENT_READ, (stop, []))

    def send_turns(self, count: int) -> None:
        for _ in range(count):
            self._turns += 1
            self._send_until(self._turns * len(self._pairs))
            if self._stopped:
                return

    def _send_until(self, stop: int) -> None:
        clock, frames, lateness = time.perf_counter, self._frames, self.lateness
        start, interval, sent = self._start, self._interval, len(self.lateness)
        while sent < stop:
            wait = 0.0
            for _ in range(min(_SENDS_PER_TURN, stop - sent)):
                if (late := clock() - start - sent * interval) < 0:
                    wait = -late
                    break
                send, data = frames[sent]
                send(data)
                lateness.append(late)
                sent += 1
            self._receive(wait)

    def finish(self) -> None:
        last = [
            (each.writer.sendall, each.encode(self._turns + 1, _LAST_TOKEN)) for each in self._pairs
        ]
        sent = len(self.lateness)
        self._frames[sent : sent + len(last)] = last  # Freeing the unsent frames would take time.
        self._send_until(sent + len(last))
        for arrivals in self._arrivals:
            while _LAST_BYTES not in b"".join(data for _, data in arrivals[-3:]):
                if not self._receive(_QUIET_S):
                    return

    def _receive(self, wait: float) -> bool:
        # epoll rounds a timeout up to a millisecond, but select() can wait on it more finely.
        if wait and not select.select([self._selector], [], [], min(wait, _KEEPALIVE_S))[0]:
            ready = []
        else:
            ready = self._selector.select(0)
        for key, _ in ready:
            receive, arrivals = key.data
            if not (data := receive(READ_BYTES)):
                raise BenchError("the server under test closed a connection")
            arrivals.append((time.perf_counter(), data))
        if time.perf_counter() > self._next_keepalive:
            self._next_keepalive += _KEEPALIVE_S
            for pair in self._pairs:
                if pair.keepalive:
                    pair.reader.sendall(pair.keepalive)
        return bool(ready)

    def latencies(self) -> tuple[list[float], int]:
        """Of the measured tokens, and how many of those have none."""
        latencies, unmatched = [], 0
        for number, (pair, tokens) in enumerate(zip(self._pairs, self._load.tokens, strict=True)):
            texts = [(when, pair.decode(data)) for when, data in self._arrivals[number]]
            for turn, arrived in enumerate(arrival_times(tokens[: self._turns], texts)):
                due = self._start + (turn * len(self._pairs) + number) * self._interval
                if turn < self._load.warm_up:
                    continue
                if arrived is None:
                    unmatched += 1
                else:
                    latencies.append(arrived - due)
        return latencies, unmatched


def arrival_times(
    tokens: Sequence[str], texts: Sequence[tuple[float, str]]
) -> Iterator[float | None]:
    """When each token's last character came. None from where the text differs or stops."""
    sent, received = "".join(tokens), "".join(text for _, text in texts)
    intact = len(sent if received.startswith(sent) else commonprefix([sent, received]))  # noqa: RUF071
    lengths = list(accumulate(len(text) for _, text in texts))
    for end in accumulate(map(len, tokens)):
        yield texts[bisect_left(lengths, end)][0] if end <= intact else None
