"""One request on its way through the relay."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import cache, partial
from typing import NamedTuple

from aiohttp import WSCloseCode, web
from multidict import CIMultiDict

from handoff_filters import Scanner
from handoff_filters.engine import ScanMemory
from handoff_filters.messages import Cut, Guard, StreamAborted, Trip
from handoff_gateway.core.scheduler import Scheduler
from handoff_gateway.protocol.errors import GatewayError

log = logging.getLogger("handoff_gateway.relay")

_MAX_REASON_BYTES = 123


class Cutovers(NamedTuple):
    """Where a reply that was cut over is kept."""

    new_pointer: Callable[[], str]
    store: Callable[[Scanner, Cut], Awaitable[None]]


class Closing(NamedTuple):
    """How a WebSocket is closed."""

    code: int
    reason: bytes = b""

    @property
    def is_error(self) -> bool:
        """Codes from 3000 on are the application's own."""
        return WSCloseCode.PROTOCOL_ERROR <= self.code <= WSCloseCode.BAD_GATEWAY

    @property
    def fitted_reason(self) -> bytes:
        """As many whole characters as a close frame holds."""
        return self.reason[:_MAX_REASON_BYTES].decode(errors="ignore").encode()


@dataclass(eq=False)
class Call:
    request: web.Request
    # Below the relay's own prefix, and still percent-encoded.
    path: str
    query: str = field(repr=False)
    headers: CIMultiDict[str] = field(repr=False)
    prefix: str = ""
    # Once a large body has gone upstream, only its size and its JSON-RPC id are kept.
    body: bytes = field(default=b"", repr=False)
    body_size: int = 0
    # The vault's values for this upstream, one of which is in `headers` or `query`.
    guarded: tuple[str, ...] = field(default=(), repr=False)
    cutovers: Cutovers | None = None
    trip: Trip | None = None
    # Where the texts of earlier requests are remembered, and under which client.
    history: tuple[ScanMemory, str] | None = None
    # The subprotocol to agree on with the client if the upstream chooses none.
    own_protocol: str | None = None
    # Makes an upload address usable without the caller's token.
    add_ticket: Callable[[str], str] | None = None
    # Headers that the gateway adds to the response.
    extra_headers: dict[str, str] = field(default_factory=dict)
    dismissed: asyncio.Future[Closing] = field(default_factory=asyncio.Future)
    # Set when the gateway is stopping, and the call has had its time to finish.
    is_out_of_time: bool = False
    scheduler: Scheduler = field(init=False)
    # By direction: what puts a guard's findings on record.
    watchers: dict[str, Callable[[Guard], None]] = field(default_factory=dict)

    @classmethod
    def of(cls, request: web.Request, prefix: str = "", cutovers: Cutovers | None = None) -> "Call":
        url = request.rel_url
        # By segments, since the client may have percent-encoded the prefix.
        below = url.raw_path.split("/")[prefix.count("/") + 1 :]
        path = "".join(f"/{segment}" for segment in below)
        if path == "/" and not prefix:
            path = ""  # At the root, a client cannot ask for less.
        headers = CIMultiDict(request.headers)
        return cls(request, path, url.raw_query_string, headers, prefix, cutovers=cutovers)

    @property
    def public_base(self) -> str:
        return f"{self.request.scheme}://{self.request.host}{self.prefix}"

    @property
    def is_websocket(self) -> bool:
        return self.request.headers.get("Upgrade", "").strip().lower() == "websocket"

    def dismiss(self, closing: Closing) -> None:
        """Close the call if it is a WebSocket, which would otherwise never end."""
        if not self.dismissed.done():
            self.dismissed.set_result(closing)

    async def store_cuts(self, guard: Guard) -> None:
        await store_cuts(self.cutovers, guard)


async def store_cuts(cutovers: Cutovers | None, guard: Guard) -> None:
    """Store what was cut over, so that a client who sees the end can follow the pointer."""
    while cutovers and guard.cuts:
        try:
            await cutovers.store(guard.scanner, guard.cuts.pop(0))
        except GatewayError as error:
            message = f"the rest of the reply could not be stored: {error.message}"
            raise StreamAborted(error.code, message, 503) from None


def advice(logger: logging.Logger, messages: str) -> Callable[[], None]:
    """A function that warns of JSON in no known dialect, the first time that it is called."""
    warning = (
        "%s are JSON in no known dialect, so each message is scanned by itself. "
        "To catch a secret that is split across messages, set text_path."
    )
    return cache(partial(logger.warning, warning, messages))
