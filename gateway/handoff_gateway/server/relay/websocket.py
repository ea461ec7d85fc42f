"""One relayed WebSocket: its two handshakes, and how it ends."""

import asyncio
import contextlib
from http import HTTPStatus
from typing import Any

import aiohttp
from aiohttp import web
from multidict import CIMultiDict

from handoff_filters.messages import UNKNOWN, Problem, SocketFilter, StreamAborted
from handoff_gateway.protocol.errors import Close, Code
from handoff_gateway.server.api.routes import GATEWAY
from handoff_gateway.server.filtering.call import Call, Closing
from handoff_gateway.server.filtering.pump import Pump, Source, closing_for
from handoff_gateway.server.relay import failures, headers
from handoff_gateway.server.relay.client import UpstreamClient
from handoff_gateway.server.relay.http import forward_response
from handoff_gateway.server.relay.poll_sessions import UpgradingClient, UpgradingServer
from handoff_gateway.server.relay.watchdog import Watchdog
from handoff_gateway.server.transport.responses import has_left
from handoff_gateway.server.transport.socket import subprotocols

_PROTOCOL = "Sec-WebSocket-Protocol"
_CLOSE_TIMEOUT_S = 10.0
_DRAIN_POLL_S = 0.1

Socket = web.WebSocketResponse[Any] | aiohttp.ClientWebSocketResponse[Any]
_Outcome = asyncio.Future[Any]


class _Declined(Exception):
    """The upstream answered the handshake with an ordinary response."""

    def __init__(self, response: aiohttp.ClientResponse) -> None:
        self.response = response


async def forward_websocket(relay: UpstreamClient, call: Call) -> web.StreamResponse:
    relay, request, config = relay.for_call(call), call.request, relay.config
    if not _is_handshake(request):
        return failures.response(Problem(Code.BAD_REQUEST, "malformed WebSocket handshake", 400))
    responses: list[aiohttp.ClientResponse] = []

    # `ws_connect` would follow a redirect, and would throw away the body of a refusal.
    async def only_upgrade(
        handshake: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        responses.append(await send(handshake))
        if responses[-1].status != HTTPStatus.SWITCHING_PROTOCOLS:
            raise _Declined(responses[-1])
        return responses[-1]

    options: dict[str, Any] = {
        "autoclose": False,
        "autoping": False,
        "decode_text": False,
        # The pump enforces the exact limit. This one applies to the bytes on the wire, and
        # deflate can make a message somewhat larger.
        "max_msg_size": config.max_event_bytes * 9 // 8 + 64,
    }
    deflate = "permessage-deflate" in request.headers.get("Sec-WebSocket-Extensions", "")
    async with relay.new_session(only_upgrade) as session:
        try:
            async with Watchdog(call, config.read_timeout_s):
                upstream = await session.ws_connect(
                    relay.target.url(call.path, call.query),
                    headers=headers.for_upstream(call, relay.target, scanned=False),
                    protocols=subprotocols(call.headers),
                    compress=15 if deflate else 0,
                    **options,
                )
        except _Declined as declined:
            return await forward_response(relay, call, declined.response)
        except Exception as error:
            return failures.response(relay.failed(request, error).problem)

        response, chosen = responses[-1], upstream.protocol or call.own_protocol
        if chosen not in subprotocols(request.headers):
            chosen = None
        client: web.WebSocketResponse[Any] = web.WebSocketResponse(
            protocols=[chosen] if chosen else (), compress=bool(upstream.compress), **options
        )
        try:
            connection = _Connection(relay, call, client, upstream)
            guard = connection.receiving.guard
            client.headers.extend(
                headers.for_client(call, response.headers, response.url, relay.target, guard)
            )
            await client.prepare(_offering(request, chosen))
            await connection.run()
        finally:
            response.close()
    return client


def _is_handshake(request: web.Request) -> bool:
    try:
        return web.WebSocketResponse().can_prepare(_offering(request, None)).ok
    except ValueError:  # aiohttp raises this for a header that is not ASCII.
        return False


def _offering(request: web.Request, protocol: str | None) -> web.Request:
    """aiohttp logs the offers that it cannot match, and a browser's key is one of them."""
    kept = CIMultiDict(request.headers)
    kept.popall(_PROTOCOL, None)
    if protocol:
        kept[_PROTOCOL] = protocol
    return request.clone(headers=kept)


def _pumps(relay: UpstreamClient, call: Call, client: Socket, upstream: Socket) -> list[Pump]:
    """The pumps of requests and of responses."""
    query, directions = call.request.query, ("requests", "responses")
    is_socket_io = query.get("EIO") in ("3", "4")
    sources: tuple[Source, Source] = client, upstream
    if is_socket_io and (session := relay.polls.get(query.get("sid", ""))):
        filters = [session.sending, session.receiving]
        sources = UpgradingClient(client, session), UpgradingServer(upstream, session)
    else:
        guards = (relay.guard(direction, call) for direction in directions)
        filters = [SocketFilter(guard, is_socket_io=is_socket_io) for guard in guards]
    return [
        Pump(
            frames.guard,
            call.cutovers,
            source,
            sink,
            scheduler=call.scheduler,
            scans=relay.scans(direction),
            enforces=relay.enforces(direction),
            frames=frames,
            timer=call.request.app[GATEWAY].observer,
        )
        for direction, frames, source, sink in zip(
            directions, filters, sources, (upstream, client), strict=True
        )
    ]


class _Connection:
    def __init__(self, relay: UpstreamClient, call: Call, client: Socket, upstream: Socket) -> None:
        self._relay, self._request, self._call = relay, call.request, call
        self._client, self._upstream = client, upstream
        self.sending, self.receiving = _pumps(relay, call, client, upstream)
        self.sending.opposite, self.receiving.opposite = self.receiving, self.sending

    async def run(self) -> None:
        pumps: dict[_Outcome, Pump] = {
            asyncio.create_task(pump.run()): pump for pump in (self.receiving, self.sending)
        }
        tasks = [*pumps, asyncio.create_task(self._dismissal())]
        try:
            first = await self._first_to_end(tasks)
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_CLOSE_TIMEOUT_S):
                await self._end(first, pumps.get(first, self.receiving))

    async def _dismissal(self) -> Closing:
        """A gateway that is stopping lets a reply finish, if the dialect says where replies end."""
        closing, replies = await self._call.dismissed, self.receiving
        if closing.code == Close.RESTARTING and replies.events.dialect is not UNKNOWN:
            while replies.guard.scanner.channels:
                if self._call.is_out_of_time:
                    raise failures.out_of_time()
                await asyncio.sleep(_DRAIN_POLL_S)
        return closing

    async def _first_to_end(self, outcomes: list[_Outcome]) -> _Outcome:
        done, pending = await asyncio.wait(outcomes, return_when=asyncio.FIRST_COMPLETED)
        if all(isinstance(outcome.exception(), ConnectionError) for outcome in done):
            # A write failed, so the other pump is about to read why.
            await asyncio.wait(
                pending, timeout=_CLOSE_TIMEOUT_S, return_when=asyncio.FIRST_COMPLETED
            )
        ended = [outcome for outcome in outcomes if outcome.done()]
        return min(ended, key=lambda outcome: isinstance(outcome.exception(), ConnectionError))

    async def _end(self, outcome: _Outcome, pump: Pump) -> None:
        try:
            closing = outcome.result()
            if pump is self.sending:
                await self.receiving.keep_cut()
            if closing is None and (pump is self.sending or has_left(self._request)):
                return  # The upstream sees its connection drop, as it would have.
            if closing is None:
                raise ConnectionError
        except Exception as error:
            closing = await self._report(self._relay.failed(self._request, error), pump)
        reason = closing.fitted_reason
        sockets = (self._client, self._upstream)
        await asyncio.gather(*(each.close(code=closing.code, message=reason) for each in sockets))

    async def _report(self, stop: StreamAborted, pump: Pump) -> Closing:
        problem = stop.problem
        with contextlib.suppress(ConnectionError):
            await pump.send(stop.released)
            if error := pump.frames.error(problem) or self.receiving.frames.error(problem):
                await self.receiving.send([error])
        return closing_for(problem)
