"""Socket.IO's long polling, where a text runs on from one request to the next.

A client polls again only when it has an answer, and posts again only when it has an `ok`. So while
packets wait, the relay polls in the client's place, and says `ok` in the server's.
"""

import asyncio
from http import HTTPStatus

import aiohttp
from aiohttp import web

from handoff_filters.messages import Message, SocketFilter, StreamAborted, socket_io
from handoff_gateway.protocol.errors import Code
from handoff_gateway.server.filtering.call import Call
from handoff_gateway.server.relay import failures, headers
from handoff_gateway.server.relay.client import UpstreamClient
from handoff_gateway.server.relay.http import forward_response, read_body
from handoff_gateway.server.relay.poll_sessions import Poll, PollSession
from handoff_gateway.server.relay.watchdog import Watchdog
from handoff_gateway.server.transport import INLINE_BYTES

_DIRECTIONS = {"GET": "responses", "POST": "requests"}
_CLOSE = Message(b"1")


def is_poll(relay: UpstreamClient, call: Call) -> bool:
    if "EIO=" not in call.query:
        return False
    request, direction = call.request, _DIRECTIONS.get(call.request.method)
    return (
        request.query.get("EIO") in ("3", "4")
        and request.query.get("transport") == "polling"
        and "j" not in request.query  # JSONP, which is a script.
        and request.headers.get("Content-Type") != "application/octet-stream"
        and direction is not None
        and relay.for_call(call).enforces(direction)
    )


async def forward_poll(relay: UpstreamClient, call: Call) -> web.StreamResponse:
    exchange = _Exchange(relay, call)
    try:
        async with Watchdog(call, relay.config.read_timeout_s) as watchdog:
            if call.request.method == "GET":
                answer = await exchange.poll()
            else:
                answer = await exchange.post(await read_body(relay, call, call.request, watchdog))
    except Exception as error:
        relay.polls.drop(exchange.sid)
        return failures.response(relay.failed(call.request, error).problem)
    if isinstance(answer, web.Response):
        return answer
    if answer.status != HTTPStatus.OK:
        relay.polls.drop(exchange.sid)
    return await forward_response(relay, call, answer)


class _Exchange:
    """One request of a session."""

    def __init__(self, relay: UpstreamClient, call: Call) -> None:
        self._relay, self._call = relay, call
        self._version = call.request.query["EIO"]
        self.sid = call.request.query.get("sid", "")
        session = relay.polls.get(self.sid)
        if session is None:
            session = PollSession(relay.guard("requests", call), relay.guard("responses", call))
            if self.sid:
                relay.polls.add(self.sid, session)
        self._session = session

    async def poll(self) -> web.Response | aiohttp.ClientResponse:
        session = self._session
        if session.is_polled:
            raise StreamAborted(Code.BAD_REQUEST, "this Socket.IO session has a poll open", 400)
        session.is_polled = True
        try:
            return await self._next_packets()
        except StreamAborted as aborted:
            if not session.headers:
                raise
            self._relay.polls.drop(self.sid)
            problem = self._relay.failed(self._call.request, aborted).problem
            return self._answer([*aborted.released, Message(socket_io.error(problem)), _CLOSE])
        except BaseException:
            session.cancel()
            raise
        finally:
            session.is_polled = False

    async def _next_packets(self) -> web.Response | aiohttp.ClientResponse:
        session, packets = self._session, self._session.receiving
        ready: list[Message] = []
        while not ready:
            if session.poll is None:
                session.poll = asyncio.create_task(self._poll_upstream())
                session.poll.add_done_callback(lambda task: task.cancelled() or task.exception())
            if not (await asyncio.wait([session.poll], timeout=packets.wait_s))[0]:
                ready = packets.expire()
                continue
            if session.poll.cancelled():
                raise StreamAborted(Code.BAD_REQUEST, "this Socket.IO session has ended", 400)
            (response, received), session.poll = session.poll.result(), None
            if received is None:
                return response
            session.headers = headers.for_client(
                self._call, response.headers, response.url, self._relay.target, packets.guard
            )
            ready = await self._scan(packets, received)
            if _CLOSE in received or not (self.sid and received):
                self._relay.polls.forget(self.sid)
                return self._answer(ready + packets.close())
        return self._answer(ready)

    async def _poll_upstream(self) -> Poll:
        relay = self._relay
        async with asyncio.timeout(relay.config.read_timeout_s):
            response = await self._request(None)
            if response.status != HTTPStatus.OK or response.content_type != "text/plain":
                return Poll(response, None)
            try:
                body = bytearray()
                async for chunk in response.content.iter_any():
                    body += chunk
                    self._check_size(len(body))
            finally:
                response.close()
        return Poll(response, socket_io.split(bytes(body), self._version))

    async def post(self, body: bytes) -> web.Response | aiohttp.ClientResponse:
        session = self._session
        self._check_size(len(body))
        async with session.posting:
            try:
                received = socket_io.split(body, self._version)
                ready = await self._scan(session.sending, received)
                if _CLOSE in received:
                    ready += session.sending.close()
            except StreamAborted as aborted:
                if aborted.problem.status == HTTPStatus.BAD_GATEWAY:
                    aborted.problem = aborted.problem._replace(status=HTTPStatus.BAD_REQUEST)
                raise
            if session.sending.waiting and (session.timer is None or session.timer.done()):
                session.timer = asyncio.create_task(self._post_when_due())
            if ready or not session.sending.waiting:
                return await self._request(ready)
        return web.Response(body=b"ok", headers=session.headers)

    async def _post_when_due(self) -> None:
        session = self._session
        try:
            while (wait_s := session.sending.wait_s) is not None:
                await asyncio.sleep(wait_s)
                async with session.posting, asyncio.timeout(self._relay.config.read_timeout_s):
                    if session.upgraded.is_set():
                        return
                    if ready := session.sending.expire():
                        (await self._request(ready)).release()
        except Exception as error:
            # The client has had its `ok`, so only the end of its session can tell it.
            self._relay.failed(self._call.request, error)
            self._relay.polls.drop(self.sid)

    async def _scan(self, packets: SocketFilter, received: list[Message]) -> list[Message]:
        session = self._session
        (session.receiving if packets is session.sending else session.sending).events.take_turn()

        def scan() -> list[Message]:
            ready: list[Message] = []
            try:
                for packet in received:
                    sent = packets.feed(*packet)
                    ready += [packet] if sent is None else sent
            except StreamAborted as aborted:
                aborted.released[:0] = ready
                raise
            return ready

        size = sum(len(packet.data) for packet in received)
        return scan() if size <= INLINE_BYTES else await self._call.scheduler.run(scan, size=size)

    async def _request(self, packets: list[Message] | None) -> aiohttp.ClientResponse:
        relay, call = self._relay, self._call
        return await relay.session.request(
            call.request.method,
            relay.target.url(call.path, call.query),
            headers=headers.for_upstream(call, relay.target, scanned=relay.enforces("responses")),
            data=None if packets is None else socket_io.join(packets, self._version),
            allow_redirects=False,
        )

    def _answer(self, packets: list[Message]) -> web.Response:
        body = socket_io.join(packets, self._version)
        return web.Response(body=body, headers=self._session.headers)

    def _check_size(self, size: int) -> None:
        if size > (limit := self._relay.config.max_event_bytes):
            message = f"a Socket.IO poll is larger than max_event_bytes ({limit})"
            raise StreamAborted(Code.FRAME_TOO_LARGE, message, 413)
