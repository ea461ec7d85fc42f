"""HTTP bodies, in and out, on their agent's account of buffered bytes."""

import asyncio
from contextlib import suppress
from functools import partial
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler

from handoff_gateway.core.quotas import Charge, Quotas
from handoff_gateway.core.scheduler import SENDER, Sender
from handoff_gateway.protocol.codec import decode_json
from handoff_gateway.protocol.errors import Code, GatewayError
from handoff_gateway.server.transport.responses import has_left
from handoff_gateway.server.transport.send_queue import HIGH_WATER

CHARGE = web.RequestKey("charge", Charge)
_PATIENCE_S = web.RequestKey("patience_s", float)


def open_account(request: web.Request, quotas: Quotas, agent: str) -> None:
    """From here on, what the request holds and has scanned counts as this agent's."""
    if CHARGE not in request:
        request[CHARGE], request[_PATIENCE_S] = quotas.charge(agent), quotas.limits.grace_s
        SENDER.set(Sender(agent, partial(has_left, request), request[CHARGE]))


@web.middleware
async def accounted(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Keep a request's charge until the client has read the answer."""
    try:
        response = await handler(request)
        if CHARGE in request and isinstance(response, web.Response) and request.method != "HEAD":
            body = response.body
            if isinstance(body, bytes) and len(body) > HIGH_WATER:
                request[CHARGE].set(request[CHARGE].fitted(len(body)))
                return await _write_in_pieces(request, response, body)
        return response
    finally:
        if CHARGE in request:
            request[CHARGE].close()


async def _write_in_pieces(
    request: web.Request, whole: web.Response, body: bytes
) -> web.StreamResponse:
    """aiohttp would copy all of it into a buffer, and wait for the client for ever."""
    response = web.StreamResponse(status=whole.status, headers=whole.headers)
    response.content_length = len(body)
    whole.body = None
    with suppress(TimeoutError, ConnectionError):
        await response.prepare(request)
        for start in range(0, len(body), HIGH_WATER):
            async with asyncio.timeout(request[_PATIENCE_S]):
                await response.write(body[start : start + HIGH_WATER])
        return response
    if request.transport:
        request.transport.abort()
    return response


async def read_body(request: web.Request) -> bytearray:
    """The body of an identified request, which is charged until the request is over."""
    body, charge, limit = bytearray(), request[CHARGE], request.client_max_size
    # All at once, or many uploads could each get half way and all be refused.
    charge.set(min(request.content_length or 0, limit))
    try:
        while True:
            async with asyncio.timeout(request[_PATIENCE_S]):
                piece = await request.content.readany()
            if not piece:
                return body
            if len(body) + len(piece) > limit:
                message = f"a body holds up to {limit} bytes; send large text as a stream"
                raise GatewayError(Code.FRAME_TOO_LARGE, message)
            body += piece
            charge.add(max(0, len(body) - charge.size))
    except (TimeoutError, ConnectionError, web.RequestPayloadError):
        message = "the body did not arrive whole, or its encoding is broken"
        raise GatewayError(Code.BAD_REQUEST, message) from None


async def read_json(request: web.Request) -> Any:
    return decode_json(bytes(await read_body(request)))
