"""The long-lived connections of one node: counted, probed, and closed on revocation or drain."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Protocol

from aiohttp import web

from handoff_gateway.core.gateway import Gateway
from handoff_gateway.protocol.errors import Close, Code, GatewayError
from handoff_gateway.server.auth.access import Caller
from handoff_gateway.server.transport.sse import EventStream
from handoff_gateway.store.contract import RESYNC

_DRAIN_S = 10.0
_PROBES_PER_TURN = 256


class Connection(Protocol):
    def probe(self) -> None:
        """Called once per heartbeat: ping an idle peer, and drop one that did not answer."""

    def close(self, code: Close, reason: str) -> None: ...


class Connections:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._open: dict[Connection, Caller] = {}
        self._per_agent: Counter[str] = Counter()
        self._all_closed = asyncio.Event()
        gateway.bus.on("revoked", lambda digest, _: self._revoke({digest}))
        gateway.bus.on(
            RESYNC, lambda *_: gateway.maintenance.retry_in_background(self._recheck_tokens)
        )
        gateway.background.spawn(self._keep_probing())

    def __len__(self) -> int:
        return len(self._open)

    @contextmanager
    def hold(self, caller: Caller, connection: Connection) -> Iterator[None]:
        """Enter before the response begins, since this may refuse."""
        limit = self._gateway.config.limits.connections_per_agent
        if self._gateway.draining:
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
            if self._gateway.draining and not self._open:
                self._all_closed.set()

    async def drain(self) -> None:
        self._gateway.draining = True
        if not self._open:
            return
        for connection in list(self._open):
            connection.close(Close.RESTARTING, "the gateway is shutting down; reconnect and resume")
        with suppress(TimeoutError):
            await asyncio.wait_for(self._all_closed.wait(), _DRAIN_S)

    def _revoke(self, digests: set[str]) -> None:
        for connection, caller in list(self._open.items()):
            if caller.digest in digests:
                connection.close(Close.REVOKED, "the token was revoked")

    async def _recheck_tokens(self) -> None:
        digests = {caller.digest for caller in self._open.values() if caller.digest}
        self._revoke({each for each in digests if not await self._gateway.tokens.agent_of(each)})

    async def _keep_probing(self) -> None:
        # One timer for all, where aiohttp's own heartbeat would reset one on every read.
        while True:
            await asyncio.sleep(self._gateway.config.limits.heartbeat_s)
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
            stream.end()
