"""One WebSocket connection to the gateway, always being read."""

import asyncio
import itertools
import json
import logging
import secrets
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from ssl import SSLContext
from typing import Any, TypeAlias, TypeVar
from urllib.parse import urlencode, urlsplit

import msgspec
from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import ConnectionClosed, InvalidStatus, WebSocketException
from websockets.typing import Subprotocol

from handoff_gateway.client.errors import Unreachable
from handoff_gateway.protocol import events, requests
from handoff_gateway.protocol.codec import encode
from handoff_gateway.protocol.errors import Close, Code, GatewayError

T = TypeVar("T")
OnAnswer: TypeAlias = Callable[[Any], None]

_SCHEMES = {"ws": "ws", "wss": "wss", "http": "ws", "https": "wss"}
_PATH = "/v1/ws"
_MAX_INCOMING_BYTES = 1 << 30  # A sealed entry arrives as one frame.
_OPEN_S = 10.0
_CLOSE_S = 2.0
_ANSWER_S = 600.0  # Sealing the largest stream on a busy gateway is well within this.

_decode = msgspec.json.Decoder(events.Event).decode

# At DEBUG, websockets logs the token and every frame, which is text that nobody has scanned yet.
_wire_logger = logging.getLogger("handoff_gateway.client.wire")
_wire_logger.setLevel(logging.INFO)


def socket_url(url: str, name: str | None, path: str, query: dict[str, str]) -> str:
    """The address of one of the gateway's WebSocket routes."""
    parts = urlsplit(url)
    if parts.scheme not in _SCHEMES or not parts.hostname or parts.username:
        raise ValueError("the gateway's URL must look like ws://host:port or http://host:port")
    added = urlencode({**query, **({"agent": name} if name else {})})
    return parts._replace(
        scheme=_SCHEMES[parts.scheme],
        path=parts.path.rstrip("/").removesuffix(_PATH) + path,
        query=f"{parts.query}&{added}" if parts.query else added,
        fragment="",
    ).geturl()


def socket_urls(url: str, name: str | None) -> Iterator[str]:
    """One for each connection, numbered so that a dead one cannot take back its handoffs."""
    address = socket_url(url, name, _PATH, {"offers": "claimed"})
    client = secrets.randbits(59)
    return (f"{address}&generation={client}.{count}" for count in itertools.count(1))


async def open_socket(
    url: str,
    token: str | None,
    ssl: SSLContext | None,
    decode: Callable[[bytes | str], T],
    subprotocol: str | None = None,
) -> tuple[ClientConnection, T]:
    """Connect, and read the gateway's first frame."""
    where = urlsplit(url).netloc
    options: dict[str, Any] = {"ssl": ssl} if ssl else {}
    try:
        async with asyncio.timeout(_OPEN_S):
            socket = await connect(
                url,
                additional_headers={"Authorization": f"Bearer {token}"} if token else None,
                subprotocols=[Subprotocol(subprotocol)] if subprotocol else None,
                compression=None,
                max_size=_MAX_INCOMING_BYTES,
                close_timeout=_CLOSE_S,
                logger=_wire_logger,
                proxy=None if _is_local(url) else True,
                **options,
            )
            try:
                first = decode(await socket.recv())
            except BaseException:
                socket.transport.abort()
                raise
    except InvalidStatus as refused:
        raise _handshake_error(refused, where) from None
    except (OSError, EOFError, WebSocketException, msgspec.DecodeError) as error:
        reason = getattr(error, "strerror", None) or type(error).__name__
        raise Unreachable(f"cannot reach a gateway at {where}: {reason}") from None
    return socket, first


class Connection:
    """Sends requests, matches answers to them by `ref`, and passes on other events."""

    def __init__(self, socket: ClientConnection, hello: events.Hello, has_turns: bool) -> None:
        self.hello = hello
        self.has_turns = has_turns  # False for a gateway of release 0.1.0.
        self.is_open = True
        self.posted: deque[requests.Request] = deque()  # Goes out ahead of any later frame.
        self._socket = socket
        self._refs = itertools.count(1)
        self._calls: dict[int, tuple[asyncio.Future[events.Event | None], OnAnswer | None]] = {}

    @classmethod
    async def open(cls, url: str, token: str | None, ssl: SSLContext | None) -> "Connection":
        socket, (hello, has_turns) = await open_socket(url, token, ssl, _decode_hello)
        socket.ping_interval = socket.ping_timeout = hello.limits.heartbeat_s
        return cls(socket, hello, has_turns)

    async def read(self, on_event: Callable[[events.Event], None]) -> None:
        """Hand over frames until the connection closes; raise if it closed for good."""
        try:
            while True:
                try:
                    event = _decode(await self._socket.recv(decode=False))
                except msgspec.ValidationError:
                    continue  # A frame from a later version of the protocol.
                if (ref := getattr(event, "ref", None)) is None:
                    on_event(event)
                elif call := self._calls.get(ref):
                    answer, on_answer = call
                    if not answer.done():
                        answer.set_result(event)
                    if on_answer and not isinstance(event, events.Error):
                        on_answer(event)
        except ConnectionClosed as closed:
            if closed.rcvd and closed.rcvd.code >= Close.REVOKED:
                raise GatewayError(Code.UNAUTHORIZED, closed.rcvd.reason) from None
        finally:
            self.is_open = False
            for answer, _ in self._calls.values():
                if not answer.done():
                    answer.set_result(None)

    async def send_posted(self) -> None:
        while self.posted:
            # With a `ref` that nothing waits for, an error in answer is dropped.
            request = msgspec.structs.replace(self.posted.popleft(), ref=next(self._refs))
            with suppress(GatewayError):
                await self._write(request)

    async def send(self, request: requests.Request) -> None:
        if self.posted:
            await self.send_posted()
        await self._write(request)

    async def _write(self, request: requests.Request) -> None:
        try:
            payload = encode(request)
        except UnicodeEncodeError:  # Half of a surrogate pair, which only an escape can carry.
            payload = json.dumps(msgspec.to_builtins(request)).encode()
        if len(payload) > (limit := self.hello.limits.frame_bytes):
            message = f"a frame holds up to {limit} bytes; send large text as a stream"
            raise GatewayError(Code.FRAME_TOO_LARGE, message)
        try:
            await self._socket.send(payload, text=True)
        except ConnectionClosed:
            self.is_open = False
            raise _dropped() from None

    async def call(self, request: requests.Request, on_answer: OnAnswer | None = None) -> Any:
        """Send a request and wait for its answer. `on_answer` runs before the frame after it."""
        if not self.is_open:
            raise _dropped()
        ref, future = next(self._refs), asyncio.get_running_loop().create_future()
        self._calls[ref] = future, on_answer
        try:
            await self.send(msgspec.structs.replace(request, ref=ref))
            async with asyncio.timeout(_ANSWER_S):
                answer = await future
        except TimeoutError:
            self._socket.transport.abort()
            raise _dropped() from None
        finally:
            del self._calls[ref]
        if answer is None:
            raise _dropped()
        if isinstance(answer, events.Error):
            raise GatewayError(answer.code, answer.message, answer.retryable)
        return answer

    async def close(self) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self.send_posted(), _CLOSE_S)
        await self._socket.close()


def _decode_hello(frame: bytes | str) -> tuple[events.Hello, bool]:
    """The frame, and whether it has a limit on turns, for which `Limits` would give a default."""
    hello = msgspec.json.decode(frame, type=events.Hello)
    return hello, "turns" in msgspec.json.decode(frame)["limits"]


def _is_local(url: str) -> bool:
    return urlsplit(url).hostname in ("localhost", "127.0.0.1", "::1")


def _dropped() -> Unreachable:
    return Unreachable("the connection dropped before the gateway answered")


def _handshake_error(refused: InvalidStatus, where: str) -> GatewayError:
    try:
        error = msgspec.json.decode(refused.response.body or b"", type=events.Error)
    except msgspec.DecodeError:
        return Unreachable(f"{where} answered with HTTP {refused.response.status_code}")
    return GatewayError(error.code, error.message, error.retryable)
