"""What suites work with: the settings, the text, the generator and the servers that they share."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from functools import cached_property, partial
from typing import NamedTuple, TypeVar

from handoff_bench import servers
from handoff_bench.corpus import Corpus
from handoff_bench.errors import Skipped
from handoff_bench.load import pairs, wire
from handoff_bench.load.pacing import WARM_UP_S, Load, PacedRun, pace
from handoff_bench.load.wire import Endpoint
from handoff_bench.load.worker import Generator
from handoff_bench.processes import ProcessGroup, python_module
from handoff_bench.settings import Settings

T = TypeVar("T")

_WARMING_TOKENS = 3000
_WARMING_RATE = 30_000


class Route(NamedTuple):
    """One way of getting tokens from a writer to a reader."""

    opener: pairs.Opener
    endpoint: Endpoint
    setup: str


class Harness:
    """One run's shared state. It starts each process on first use."""

    def __init__(
        self,
        settings: Settings,
        corpus: Corpus,
        token: str | None,
        show_progress: Callable[[str], None],
    ) -> None:
        self.settings = settings
        self.corpus = corpus
        self.show_progress = show_progress  # Tells the user what is being measured.
        self.highest_rate: float | None = None  # The gateway's, once a suite has found it.
        self._token = token
        self._stack = ExitStack()
        self._streams_used = 0
        self._warmed: set[Route] = set()
        self.processes = ProcessGroup()

    def close(self) -> None:
        with closing(self.processes):
            self._stack.close()

    def reset(self) -> None:
        """Stop the shared processes, whose state a failure left unknown. They start on demand."""
        self._stack.close()
        for name, member in vars(Harness).items():
            if isinstance(member, cached_property):
                vars(self).pop(name, None)

    @cached_property
    def generator(self) -> Generator:
        command = python_module("handoff_bench.load.worker")
        child = self.processes.child("the load generator", command, piped=True)
        return Generator(self._stack.enter_context(child))

    @cached_property
    def generator_url(self) -> str:
        return self.generator.call(wire.own_url)

    @cached_property
    def gateway(self) -> Route:
        if self.settings.url:
            return Route(pairs.handoffs, Endpoint(self.settings.url, self._token), "as it runs")
        started = self._stack.enter_context(self.own_gateway())
        setup = "`handoff-gateway serve` with all rules, tokens, metrics and SQLite"
        return Route(pairs.handoffs, started.agent, setup)

    @cached_property
    def gateways(self) -> dict[str, Route]:
        """By the name of the row: the gateway, and another on Redis where that can be had."""
        gateways = {"gateway": self.gateway}
        if "redis" in self.stores:
            started = self._stack.enter_context(self.own_gateway(store="redis"))
            setup = "the same on a local Redis that syncs every write; its CPU time is included"
            gateways["gateway on Redis"] = Route(pairs.handoffs, started.agent, setup)
        return gateways

    @cached_property
    def baseline(self) -> Route:
        starting = servers.gateway(self.processes, checkout=self.settings.baseline)
        started = self._stack.enter_context(starting)
        return Route(pairs.handoffs, started.agent, "the gateway of `--baseline`, set up alike")

    @property
    def stores(self) -> list[str]:
        has_redis = servers.redis_program() and not self.settings.url
        return ["sqlite", "redis"] if has_redis else ["sqlite"]

    @cached_property
    def bare_aiohttp(self) -> Route:
        return self._bare("aiohttp")

    @cached_property
    def bare_websockets(self) -> Route:
        return self._bare("websockets")

    def _bare(self, library: str) -> Route:
        endpoint = self._stack.enter_context(servers.bare(self.processes, library))
        setup = "on uvloop, uncompressed; decodes only a frame's `id`, and forwards the same bytes"
        return Route(pairs.routed, endpoint, setup)

    def require_own_servers(self) -> None:
        if self.settings.url:
            raise Skipped("it starts servers of its own, so it does not apply to --url")

    @contextmanager
    def own_gateway(self, *, store: str = "sqlite", config: str = "") -> Iterator[servers.Gateway]:
        self.require_own_servers()
        self.show_progress("starting a gateway")
        with servers.gateway(self.processes, store=store, config=config) as started:
            yield started

    def load(self, *, total_rate: float | None = None, seconds: float | None = None) -> Load:
        """The configured streams, each time with other parts of the corpus."""
        streams = self.settings.streams
        rate = (total_rate or self.settings.total_rate) / streams
        warm_up = math.ceil(rate * WARM_UP_S)
        length = warm_up + math.ceil(rate * (seconds or self.settings.seconds))
        first, self._streams_used = self._streams_used, self._streams_used + streams
        return Load([self.corpus.stream(first + n, length) for n in range(streams)], rate, warm_up)

    def warm(self, route: Route) -> None:
        """Send some text through once, so that no round pays for what is set up on first use."""
        if route not in self._warmed:
            self._warmed.add(route)
            load = Load([self.corpus.stream(0, _WARMING_TOKENS)], _WARMING_RATE, 0)
            self.generator.call(pace, route.opener, route.endpoint, load)

    def pace(self, route: Route, load: Load) -> PacedRun:
        self.warm(route)
        return self.generator.call(pace, route.opener, route.endpoint, load)

    def pace_all(
        self,
        routes: Mapping[str, Route],
        total_rate: float | None = None,
        *,
        seconds: float | None = None,
        rounds: int | None = None,
    ) -> dict[str, list[PacedRun]]:
        """In each round, every route carries the same tokens."""
        loads = [
            self.load(total_rate=total_rate, seconds=seconds)
            for _ in range(rounds or self.settings.repeats)
        ]

        def run(route: Route, number: int) -> PacedRun:
            return self.pace(route, loads[number])

        contenders = {name: partial(run, route) for name, route in routes.items()}
        return self.interleave(contenders, len(loads))

    def interleave(
        self, contenders: Mapping[str, Callable[[int], T]], rounds: int | None = None
    ) -> dict[str, list[T]]:
        """Call each contender with the number of each round. A different one starts each round."""
        rounds = rounds or self.settings.repeats
        names = list(contenders)
        results: dict[str, list[T]] = {name: [] for name in names}
        for number in range(rounds):
            first = number % len(names)
            for name in names[first:] + names[:first]:
                self.show_progress(f"{name}, round {number + 1} of {rounds}")
                results[name].append(contenders[name](number))
        return results
