"""Accepting connections for an aiohttp application.

aiohttp's own sites hear of a connection only after its TLS handshake, too late to count it, and
answer malformed HTTP by quoting it.
"""

import asyncio
import errno
import logging
import os
import socket
import ssl
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from http import HTTPStatus

from aiohttp import ClientConnectionResetError, web

from handoff_gateway.config import ConfigError
from handoff_gateway.core.failures import is_out_of_descriptors, out_of_descriptors
from handoff_gateway.protocol import events
from handoff_gateway.protocol.codec import encode
from handoff_gateway.protocol.errors import Code, GatewayError
from handoff_gateway.server.transport.responses import error_response
from handoff_gateway.server.transport.unauthenticated import (
    UNAUTHENTICATED,
    UnauthenticatedConnections,
)

_BACKLOG = 2048
_ACCEPTS_PER_TURN = 64
_SHUTDOWN_S = 5.0
_ACCEPT_RETRY_S = 0.5
_EVICTION_DELAY_S = 0.05  # Long enough for a refusal to reach the kernel.

logger = logging.getLogger("handoff_gateway")


@asynccontextmanager
async def listening(
    app: web.Application,
    host: str,
    port: int,
    *,
    tls: ssl.SSLContext | None = None,
    share: bool = False,
) -> AsyncIterator[str]:
    """Serve an application, and give its URL. With `share`, other processes use the port too."""
    _keep_requests_out_of_logs()
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=_SHUTDOWN_S)
    await runner.setup()
    assert runner.server is not None
    try:
        with bound(host, port, share=share) as sockets:
            acceptor = _Acceptor(runner.server, tls, app.get(UNAUTHENTICATED))
            try:
                for each in sockets:
                    acceptor.listen(each)
                yield url_of(host, sockets[0].getsockname()[1], secure=tls is not None)
            finally:
                await acceptor.close()
    finally:
        await runner.cleanup()


def url_of(host: str, port: int, *, secure: bool) -> str:
    shown = f"[{host}]" if ":" in host else host
    return f"{'https' if secure else 'http'}://{shown}:{port}"


@contextmanager
def bound(host: str, port: int, *, share: bool = False) -> Iterator[list[socket.socket]]:
    """A socket for each address of `host`, all on one port, and not yet listening."""
    with ExitStack() as stack:
        try:
            sockets = _bind(stack, host, port, share)
        except (OSError, UnicodeError) as error:
            reason = getattr(error, "strerror", None) or "not a host name"
            raise ConfigError(f"cannot listen on {host} port {port}: {reason}") from None
        yield sockets


def _bind(stack: ExitStack, host: str, port: int, share: bool) -> list[socket.socket]:
    sockets, absent = [], None
    found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    for family, kind, protocol, _, address in dict.fromkeys(found):
        try:
            each = stack.enter_context(socket.socket(family, kind, protocol))
            if os.name == "posix":  # On Windows this would let another program take the port.
                each.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, True)
            if share:
                each.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, True)
            if family == socket.AF_INET6:
                each.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, True)
            each.bind((address[0], port, *address[2:]))
        except OSError as error:
            if error.errno not in (errno.EAFNOSUPPORT, errno.EADDRNOTAVAIL):
                raise
            absent = error  # `localhost` names ::1 even where IPv6 is off.
        else:
            port = each.getsockname()[1]
            sockets.append(each)
    if absent and not sockets:
        raise absent
    return sockets


class _Acceptor:
    def __init__(
        self,
        server: web.Server,
        tls: ssl.SSLContext | None,
        pending: UnauthenticatedConnections | None,
    ) -> None:
        self._server = server
        self._tls = tls
        self._pending = pending
        self._loop = asyncio.get_running_loop()
        self._accepting: dict[asyncio.Task[None], socket.socket] = {}
        self._connecting: set[asyncio.Task[None]] = set()
        self._spare = socket.socket()

    def listen(self, listener: socket.socket) -> None:
        listener.setblocking(False)
        try:
            listener.listen(_BACKLOG)
        except OSError as error:  # Another program bound the port at the same moment.
            raise ConfigError(f"cannot listen: {error.strerror}") from None
        self._accepting[asyncio.create_task(self._accept(listener))] = listener

    async def close(self) -> None:
        # Else asyncio may accept one more connection for a cancelled task, and log an error.
        for listener in self._accepting.values():
            with suppress(NotImplementedError):  # Windows has no readers.
                self._loop.remove_reader(listener)
        for tasks in (set(self._accepting), self._connecting):
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
        self._spare.close()

    async def _accept(self, listener: socket.socket) -> None:
        while True:
            try:
                self._take((await self._loop.sock_accept(listener))[0])
                for _ in range(_ACCEPTS_PER_TURN):
                    self._take(listener.accept()[0])
            except (BlockingIOError, ConnectionError):
                pass
            except OSError as error:  # Out of descriptors or memory; the backlog waits.
                logger.warning("cannot accept a connection: %s", error.strerror)
                with suppress(TimeoutError):
                    async with asyncio.timeout(_ACCEPT_RETRY_S):
                        if is_out_of_descriptors(error) and not self._tls:
                            await self._refuse_waiting(listener)
                        await asyncio.sleep(_ACCEPT_RETRY_S)
            await asyncio.sleep(0)

    async def _refuse_waiting(self, listener: socket.socket) -> None:
        """Use the spare descriptor to tell those in the backlog, one by one, to try again."""
        self._spare.close()
        try:
            with suppress(OSError):
                while True:
                    with listener.accept()[0] as peer:
                        peer.setblocking(False)
                        await self._loop.sock_recv(peer, 1 << 16)  # Unread, it would cause a reset.
                        peer.send(_NO_DESCRIPTORS)
        finally:
            with suppress(OSError):
                self._spare = socket.socket()

    def _take(self, peer: socket.socket) -> None:
        task = asyncio.create_task(self._connect(peer))
        self._connecting.add(task)
        task.add_done_callback(self._connecting.discard)

    async def _connect(self, peer: socket.socket) -> None:
        connection = _Connection(self._server, peer, self._pending)
        try:
            await self._loop.connect_accepted_socket(lambda: connection, peer, ssl=self._tls)
        except OSError:  # A failed handshake, after which the loop has closed the socket.
            connection.stop_waiting()


class _Connection(web.RequestHandler):
    __slots__ = ("_answered", "_peer", "_pending")

    def __init__(
        self, server: web.Server, peer: socket.socket, pending: UnauthenticatedConnections | None
    ) -> None:
        super().__init__(server, loop=asyncio.get_running_loop(), **server._kwargs)
        self._peer = peer
        self._pending = pending
        self._answered = False
        if pending is not None:
            pending.add(self)

    def stop_waiting(self) -> None:
        if self._pending is not None:
            self._pending.discard(self)

    def connection_lost(self, exc: BaseException | None) -> None:
        self.stop_waiting()
        super().connection_lost(exc)

    def evict(self, *, crowded: bool) -> None:
        if crowded and self.transport and not self._answered and not self.transport.is_closing():
            self.transport.write(_CROWDED)
            self.force_close()
        self._loop.call_later(_EVICTION_DELAY_S, self._shut_down)

    def _shut_down(self) -> None:
        # On the socket itself, since in mid-handshake there is no transport to abort.
        with suppress(OSError):
            self._peer.shutdown(socket.SHUT_RDWR)

    def handle_error(
        self,
        request: web.BaseRequest,
        status: int = 500,
        exc: BaseException | None = None,
        message: str | None = None,
    ) -> web.StreamResponse:
        # Both are the client's doing: an `Expect` header that is not UTF-8, or a disconnection.
        if isinstance(exc, UnicodeEncodeError | ConnectionError) and not request.writer.output_size:
            status = Code.BAD_REQUEST.status
        if status == Code.BAD_REQUEST.status:
            # Not logged: anybody can cause this, at any rate.
            error = GatewayError(Code.BAD_REQUEST, "this is not valid HTTP, or a line is too long")
        else:
            super().handle_error(request, status, exc)  # Logs, and raises if a response has begun.
            error = GatewayError(Code.INTERNAL, "the request could not be served")
        response = error_response(error, status)
        response.force_close()
        return response

    async def finish_response(
        self, request: web.BaseRequest, resp: web.StreamResponse, start_time: float | None
    ) -> tuple[web.StreamResponse, bool]:
        self._answered = True
        if isinstance(resp, web.HTTPExpectationFailed):  # Raised before any middleware runs.
            error = GatewayError(Code.BAD_REQUEST, "`Expect` can only be `100-continue`")
            resp = error_response(error, resp.status)
        return await super().finish_response(request, resp, start_time)


def _refusal(error: GatewayError) -> bytes:
    status, body = HTTPStatus(Code(error.code).status), encode(events.Error.of(error))
    return (
        b"HTTP/1.1 %d %b\r\nContent-Type: application/json\r\nRetry-After: 1\r\n"
        b"Connection: close\r\nContent-Length: %d\r\n\r\n%b"
        % (status, status.phrase.encode(), len(body), body)
    )


_CROWDED = _refusal(
    GatewayError(Code.TOO_MANY_CONNECTIONS, "too many connections have shown no token")
)
_NO_DESCRIPTORS = _refusal(out_of_descriptors())


def _keep_requests_out_of_logs() -> None:
    """aiohttp logs the bytes of a request that it cannot parse, and offered subprotocols."""
    for name in ("aiohttp.server", "aiohttp.web", "aiohttp.websocket"):
        logging.getLogger(name).addFilter(_without_details)


def _without_details(record: logging.LogRecord) -> bool:
    error = record.exc_info[1] if record.exc_info else None
    record.msg = f"a request could not be served: {type(error).__name__}"
    record.args, record.exc_info = (), None
    # Writing to a client that has left is no fault, and anybody can cause it.
    return error is not None and not isinstance(error, ClientConnectionResetError)
