"""The long-lived connections of one node: counted, probed, and closed on revocation or drain."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Protocol

from aiohttp import web

from handoff_gateway.core.background import Background
from handoff_gateway.core.bus import Bus
from handoff_gateway.core.tokens import Tokens
from handoff_gateway.protocol.errors import Close, Code, GatewayError
from handoff_gateway.protocol.limits import Limits
from handoff_gateway.server.auth.access import Caller
from handoff_gateway.server.transport.sse import EventStream
from handoff_gateway.store.contract import RESYNC

_PROBES_PER_TURN = 256


class Connection(Protocol):
    """A socket, event stream or long request, which the node can probe and close."""

    def probe(self) -> None:
        """Called once per heartbeat: ping an idle peer, and drop one that did not answer."""

    def close(self, code: Close, reason: str) -> None: ...


class Connections:
    """This node's open connections, each with its caller."""

    def __init__(self, limits: Limits, tokens: Tokens, bus: Bus, background: Background) -> None:
        self._limits = limits
        self._tokens = tokens
        self._draining = False
        self._open: dict[Connection, Caller] = {}
        self._per_agent: Counter[str] = Counter()
        self._all_closed = asyncio.Event()
        bus.on("revoked", lambda digest, _: self._revoke({digest}))
        bus.on(RESYNC, lambda *_: background.retry(self._recheck_tokens))
        background.spawn(self._keep_probing())

    def __len__(self) -> int:
        return len(self._open)

    @contextmanager
    def hold(self, caller: Caller, connection: Connection) -> Iterator[None]:
        """Enter before the response begins, since this may refuse."""
        limit = self._limits.connections_per_agent
        if self._draining:
            raise GatewayError(Code.DRAINING, "this gateway is shutting down; connect again")
        if self._per_agent[caller.agent] >= limit:
            raise GatewayError(Code.TOO_MANY_CONNECTIONS, f"this agent has {limit} connections")
        self._open[connection] = caller
        self._per_agent[caller.agent] += 1
        try:
            yield
        finally:
            del self._open[connection]
            self._per_agent[caller.agent] -= 1
            if not self._per_agent[caller.agent]:
                del self._per_agent[caller.agent]
            if self._draining and not self._open:
                self._all_closed.set()

    async def drain(self, timeout_s: float) -> None:
        self._draining = True
        if not self._open:
            return
        for connection in list(self._open):
            connection.close(Close.RESTARTING, "the gateway is shutting down; reconnect and resume")
        with suppress(TimeoutError):
            await asyncio.wait_for(self._all_closed.wait(), timeout_s)

    def _revoke(self, digests: set[str]) -> None:
        for connection, caller in list(self._open.items()):
            if caller.digest in digests:
                connection.close(Close.REVOKED, "the token was revoked")

    async def _recheck_tokens(self) -> None:
        digests = {caller.digest for caller in self._open.values() if caller.digest}
        self._revoke({each for each in digests if not await self._tokens.agent_of(each)})

    async def _keep_probing(self) -> None:
        # One timer for all, where aiohttp's own heartbeat would reset one on every read.
        while True:
            await asyncio.sleep(self._limits.heartbeat_s)
            for count, connection in enumerate(list(self._open), 1):
                connection.probe()
                if count % _PROBES_PER_TURN == 0:
                    await asyncio.sleep(0)


CONNECTIONS = web.AppKey("connections", Connections)


@asynccontextmanager
async def event_stream(request: web.Request, caller: Caller) -> AsyncIterator[EventStream]:
    """A stream that counts as one of the caller's connections.

    Inside the block: subscribe, `await stream.run()`, unsubscribe. Then return `stream.response`.
    An error raised before `run` is an ordinary HTTP error.
    """
    stream = EventStream(request)
    with request.config_dict[CONNECTIONS].hold(caller, stream):
        try:
            yield stream
        finally:
            stream.discard()
