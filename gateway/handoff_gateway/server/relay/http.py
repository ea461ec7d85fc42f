"""One HTTP request and its response."""

import asyncio
import contextlib
import io
import zlib
from collections.abc import AsyncIterator
from http import HTTPStatus

import aiohttp
from aiohttp import web
from multidict import CIMultiDict

from handoff_filters.engine import checkpoint
from handoff_filters.messages import (
    Body,
    Guard,
    MediaType,
    StreamAborted,
    Unscanned,
    body_for,
    dumps,
    redact_document,
)
from handoff_gateway.protocol.errors import Code
from handoff_gateway.server.api.routes import GATEWAY
from handoff_gateway.server.filtering.call import Call
from handoff_gateway.server.relay import a2a, failures, headers, mcp
from handoff_gateway.server.relay.client import UpstreamClient
from handoff_gateway.server.relay.watchdog import Watchdog
from handoff_gateway.server.transport import INLINE_BYTES, fast_paths
from handoff_gateway.server.transport.bodies import CHARGE
from handoff_gateway.server.transport.responses import has_left

_WINDOW_BITS = {"gzip": 16 + zlib.MAX_WBITS, "deflate": zlib.MAX_WBITS}
_READABLE = ("identity", *headers.ENCODINGS)
_COMPRESSED_AT_ONCE = 16 * 1024
_KEPT_BYTES = 64 * 1024  # Of a request, which may be a login that its reply is judged by.
_NO_BODY = (HTTPStatus.NO_CONTENT, HTTPStatus.NOT_MODIFIED)


async def forward_http(relay: UpstreamClient, call: Call) -> web.StreamResponse:
    relay, request = relay.for_call(call), call.request
    try:
        url = relay.target.url(call.path, call.query)
        sent_headers = headers.for_upstream(call, relay.target, scanned=relay.enforces("responses"))
        async with Watchdog(call, relay.config.read_timeout_s) as watchdog:
            body = await _request_body(relay, call, sent_headers, watchdog)
            watchdog.waited = 0
            upstream = await relay.session.request(
                request.method, url, headers=sent_headers, data=body, allow_redirects=False
            )
        if not relay.scans("requests"):
            policy = relay.guard("requests", call).policy
            policy.observer.passed(policy.unscanned_as, request.content.total_bytes)
        # A reply can take minutes, and needs no more of the request than its JSON-RPC id.
        if call.body_size > _KEPT_BYTES:
            call.body = dumps(failures.json_rpc_request(call.body))
        del body
        request[CHARGE].set(0)
    except Exception as error:
        return failures.response(relay.failed(request, error).problem, call.body)
    return await forward_response(relay, call, upstream)


async def forward_response(
    relay: UpstreamClient, call: Call, upstream: aiohttp.ClientResponse
) -> web.StreamResponse:
    try:
        return await _Reply(relay, call, upstream).forward()
    except Exception as error:
        return failures.response(relay.failed(call.request, error).problem, call.body)
    finally:
        if call.guarded and relay.for_call(call) is not relay:  # Scanned for the vault's alone.
            relay.observers["responses"].passed("pass_urls", upstream.content.total_bytes)
        # A response that was read to its end has gone back to the pool; any other is cancelled.
        upstream.close()


async def _request_body(
    relay: UpstreamClient, call: Call, sent_headers: CIMultiDict[str], watchdog: Watchdog
) -> bytes | AsyncIterator[bytes] | None:
    """What to send upstream: the scanned body, or the pieces of one that needs no look."""
    request = call.request
    encoding = request.headers.get("Content-Encoding", "identity").lower()
    if request.body_exists and encoding not in (*_READABLE, "zstd", "br"):
        message = "send the body as it is, or in gzip, deflate, zstd or br"
        raise StreamAborted(Code.BAD_ENCODING, message, 415)
    try:
        first = await request.content.readany()
        is_held = relay.scans("requests") or encoding != "identity" or request.content.at_eof()
        if not (is_held or (relay.enforces("responses") and a2a.may_ask_for_push(call, first))):
            if request.content_length is not None:
                sent_headers["Content-Length"] = str(request.content_length)
            return _pieces(first, request.content, watchdog)
        call.body = await read_body(relay, call, request, watchdog, first)
        call.body_size = len(call.body)
    except (web.RequestPayloadError, aiohttp.http.HttpProcessingError, OSError):
        message = "the request's body is cut off or malformed"
        raise StreamAborted(Code.BAD_REQUEST, message, 400) from None
    watchdog.waited = None
    body = await _scan_request(relay, call, sent_headers)
    if body != call.body:
        _drop_digests(sent_headers)
    return body or None


async def _pieces(
    piece: bytes, content: aiohttp.StreamReader, watchdog: Watchdog
) -> AsyncIterator[bytes]:
    while piece:
        watchdog.waited = 0
        yield piece
        piece = await content.readany()


async def _scan_request(relay: UpstreamClient, call: Call, sent_headers: CIMultiDict[str]) -> bytes:
    if relay.enforces("responses"):
        a2a.refuse_push(call, call.body)
    media = MediaType.parse(call.request.headers.get("Content-Type", ""))
    guard = relay.guard("requests", call)
    body = await _scan_whole(relay, call, "requests", guard, call.body, media)
    if relay.enforces("requests"):
        mcp.match_headers(sent_headers, guard, call.body, body)
    return body


async def _scan_whole(
    relay: UpstreamClient, call: Call, direction: str, guard: Guard, body: bytes, media: MediaType
) -> bytes:
    if not (body and relay.scans(direction)):
        return body

    def scan() -> bytes:
        return redact_document(guard, body, media, is_reply=direction == "responses")

    try:
        if len(body) <= INLINE_BYTES:
            clean = scan()
        else:
            clean = await call.scheduler.run(scan, size=len(body), droppable=True)
    except StreamAborted as aborted:
        if not relay.enforces(direction):
            guard.observer.passed("unreadable", len(body))
            return body
        if direction == "requests" and aborted.problem.status == HTTPStatus.BAD_GATEWAY:
            aborted.problem = aborted.problem._replace(status=HTTPStatus.BAD_REQUEST)
        raise
    return clean if relay.enforces(direction) else body


def _too_large(limit: int, status: int) -> StreamAborted:
    return StreamAborted(
        Code.STREAM_TOO_LARGE, f"the body is larger than max_body_bytes ({limit})", status
    )


async def read_body(
    relay: UpstreamClient,
    call: Call,
    message: web.Request | aiohttp.ClientResponse,
    watchdog: Watchdog,
    first: bytes = b"",
) -> bytes:
    """The body, decompressed and charged, as long as that keeps within the limits."""
    limit, charge = relay.config.max_body_bytes, call.request[CHARGE]
    body = io.BytesIO()  # Unlike a bytearray, it gives up its bytes without a copy.
    size = max(message.content_length or 0, body.write(first))
    while size <= limit:
        # All at once, or many uploads could each get half way and all be refused.
        charge.set(size if size > INLINE_BYTES else 0)
        if not body.write(await message.content.readany()):
            return body.getvalue()
        watchdog.waited = 0
        size = max(size, body.tell())
    raise _too_large(limit, 413 if message is call.request else 502)


async def _next_chunk(content: aiohttp.StreamReader, wait_s: float | None) -> bytes | None:
    """None if the wait runs out first."""
    if wait_s is None:
        return await content.readany()
    try:
        async with asyncio.timeout(wait_s) as timeout:
            return await content.readany()
    except TimeoutError:
        if timeout.expired():
            return None
        raise


def _drop_digests(message: CIMultiDict[str]) -> None:
    for name in headers.DIGESTS:
        message.popall(name, None)


class _Reply:
    """An upstream's response on its way to the client, whole or as a stream."""

    def __init__(self, relay: UpstreamClient, call: Call, upstream: aiohttp.ClientResponse) -> None:
        self._relay, self._call, self._upstream = relay, call, upstream
        self._guard = relay.guard("responses", call)
        self._media = MediaType.parse(upstream.headers.get("Content-Type", ""))
        self._headers = headers.for_client(
            call, upstream.headers, upstream.url, relay.target, self._guard
        )
        self._encoding = ",".join(upstream.headers.getall("Content-Encoding", ["identity"])).lower()
        self._compressor = None
        if self._encoding in _WINDOW_BITS:
            self._headers["Content-Encoding"] = self._encoding
            self._compressor = zlib.compressobj(1, wbits=_WINDOW_BITS[self._encoding])

    async def forward(self) -> web.StreamResponse:
        relay, upstream = self._relay, self._upstream
        if self._call.request.method == "HEAD" or upstream.status in _NO_BODY:
            if upstream.content_length is not None:
                self._headers["Content-Length"] = str(upstream.content_length)
            return web.Response(status=upstream.status, headers=self._headers)
        if self._encoding not in _READABLE:
            message = "the upstream used a Content-Encoding that the relay did not ask for"
            raise StreamAborted(Code.BAD_ENCODING, message)
        size = upstream.content_length
        fits = size is not None and size <= relay.config.max_body_bytes
        # JSON and forms can be scanned only whole. So is any body of known size, but for media.
        needs_whole = self._media.is_json or self._media.name.startswith("multipart/")
        may_be_whole = fits and not self._media.name.startswith(("audio/", "video/"))
        whole = may_be_whole or (needs_whole and (size is None or relay.enforces("responses")))
        if whole and relay.scans("responses") and not self._media.is_event_stream:
            return await self._forward_whole()
        return await self._forward_stream()

    async def _forward_whole(self) -> web.Response:
        relay, call = self._relay, self._call
        async with Watchdog(call, relay.config.read_timeout_s) as watchdog:
            received = await read_body(relay, call, self._upstream, watchdog)
            watchdog.waited = None
            body = await _scan_whole(relay, call, "responses", self._guard, received, self._media)
        await self._call.store_cuts(self._guard)
        if relay.enforces("responses") and self._media.is_json:
            body = a2a.rewrite_card(self._call, relay.target, body)
        if body != received:
            _drop_digests(self._headers)
        if len(body) > INLINE_BYTES and self._compressor:
            body = await call.scheduler.run(self._compress, body, zlib.Z_FINISH, size=len(body))
        else:
            body = self._compress(body, zlib.Z_FINISH)
        return web.Response(status=self._upstream.status, headers=self._headers, body=body)

    async def _forward_stream(self) -> web.StreamResponse:
        relay, request = self._relay, self._call.request
        body = body_for(self._guard, self._media) if relay.scans("responses") else None
        response = web.StreamResponse(status=self._upstream.status, headers=self._headers)
        if body and relay.enforces("responses"):
            _drop_digests(response.headers)
        else:
            body = Unscanned(self._guard, observed=body)
            response.content_length = None if self._compressor else self._upstream.content_length
        out: list[bytes] = []
        try:
            await response.prepare(request)
            async with Watchdog(self._call, relay.config.read_timeout_s) as watchdog:
                await self._pump(body, response, watchdog, out)
            ending: bytes | None = b""
        except Exception as error:
            self._upstream.close()
            self._guard.json_rpc_request = failures.json_rpc_request(self._call.body)
            ending = body.ending(relay.failed(request, error))
        with contextlib.suppress(ConnectionError):
            if ending is not None:
                await response.write_eof(self._compress(b"".join(out) + ending, zlib.Z_FINISH))
            elif request.transport and not has_left(request):
                # With no way to say so in the body, leave it unfinished, as the upstream would.
                await response.write(self._compress(b"".join(out), zlib.Z_SYNC_FLUSH))
                request.transport.close()
        return response

    async def _pump(
        self, body: Body, response: web.StreamResponse, watchdog: Watchdog, out: list[bytes]
    ) -> None:
        """Forward the body. What it leaves in `out`, even on failure, is safe to send."""
        upstream, cuts, compressor = self._upstream, self._guard.cuts, self._compressor
        limit, inflated, unsent_bytes = self._relay.config.max_body_bytes, 0, 0
        charge = self._call.request[CHARGE]
        is_chunked = response.headers.get("Transfer-Encoding") == "chunked"
        client = self._call.request.transport if is_chunked and not compressor else None
        feed = self._call.request.app[GATEWAY].observer.timed(body.feed)
        guard, may_block = self._guard, self._guard.policy.on_risk == "block"

        def scan(piece: bytes) -> bool:
            watchdog.waited = 0
            feed(piece, out)
            return not cuts and body.wait_s is None and not (may_block and guard.stall_s)

        while True:
            wait_s = guard.stall_s if may_block and body.wait_s is None else body.wait_s
            if (
                client
                and not (unsent_bytes or wait_s)
                and (size := await fast_paths.forward_body(upstream, client, scan, out))
            ):
                watchdog.waited, unsent_bytes = None, size
            elif (chunk := await _next_chunk(upstream.content, wait_s)) is None:
                if body.wait_s is None:
                    guard.block_now()
                else:
                    body.expire(out)
            elif chunk:
                watchdog.waited = None
                if compressor and (inflated := inflated + len(chunk)) > limit:
                    raise _too_large(limit, 502)
                # The chunk that completes a large event has all of it scanned, so count it all.
                if (unsent_bytes := unsent_bytes + len(chunk)) <= INLINE_BYTES:
                    feed(chunk, out)
                else:
                    charge.set(unsent_bytes)
                    await self._call.scheduler.run(body.feed, chunk, out, size=unsent_bytes)
            else:
                break
            if cuts:
                await self._store_cuts(out)
            if data := b"".join(out):
                out.clear()
                unsent_bytes = 0
                await response.write(self._compress(data, zlib.Z_SYNC_FLUSH))
                charge.set(0)
            watchdog.waited = 0
        watchdog.waited = None
        body.close(out)
        await self._store_cuts(out)

    async def _store_cuts(self, out: list[bytes]) -> None:
        try:
            await self._call.store_cuts(self._guard)
        except StreamAborted:
            out.clear()  # It holds the reply's end, which would say that all is well.
            raise

    def _compress(self, data: bytes, mode: int) -> bytes:
        if self._compressor is None:
            return data
        pieces = []
        for start in range(0, len(data), _COMPRESSED_AT_ONCE):
            pieces.append(self._compressor.compress(data[start : start + _COMPRESSED_AT_ONCE]))
            checkpoint()
        return b"".join(pieces) + self._compressor.flush(mode)
