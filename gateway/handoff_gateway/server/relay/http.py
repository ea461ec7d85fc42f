"""One HTTP request and its response."""

import asyncio
import contextlib
import zlib
from http import HTTPStatus

import aiohttp
from aiohttp import web
from multidict import CIMultiDict

from handoff_filters.messages import (
    Body,
    Guard,
    MediaType,
    StreamAborted,
    Unscanned,
    body_for,
    redact_document,
)
from handoff_gateway.protocol.errors import Code
from handoff_gateway.server.filtering.call import Call
from handoff_gateway.server.relay import a2a, failures, headers
from handoff_gateway.server.relay.client import INLINE_BYTES, UpstreamClient
from handoff_gateway.server.relay.watchdog import Watchdog
from handoff_gateway.server.responses import has_left
from handoff_gateway.server.transport import fast_paths

_WINDOW_BITS = {"gzip": 16 + zlib.MAX_WBITS, "deflate": zlib.MAX_WBITS}
_READABLE = ("identity", *headers.ENCODINGS)
_NO_BODY = (HTTPStatus.NO_CONTENT, HTTPStatus.NOT_MODIFIED)


async def forward_http(link: UpstreamClient, call: Call) -> web.StreamResponse:
    request = call.request
    try:
        url = link.target.url(call.path, call.query)
        sent_headers = headers.for_upstream(call, scanned=link.enforces("responses"))
        call.body = await _read_request(link, request)
        body = await _scan_request(link, call, call.body)
        if body != call.body:
            _drop_digests(sent_headers)
        async with Watchdog(request, link.config.read_timeout_s):
            upstream = await link.session.request(
                request.method, url, headers=sent_headers, data=body or None, allow_redirects=False
            )
    except Exception as error:
        return failures.response(link.failed(request, error).problem, call.body)
    return await forward_response(link, call, upstream)


async def forward_response(
    link: UpstreamClient, call: Call, upstream: aiohttp.ClientResponse
) -> web.StreamResponse:
    try:
        return await _Reply(link, call, upstream).forward()
    except Exception as error:
        return failures.response(link.failed(call.request, error).problem, call.body)
    finally:
        # A response that was read to its end has gone back to the pool; any other is cancelled.
        upstream.close()


async def _read_request(link: UpstreamClient, request: web.Request) -> bytes:
    if not request.body_exists:
        return b""
    if request.headers.get("Content-Encoding", "identity").lower() not in _READABLE:
        raise StreamAborted(Code.BAD_ENCODING, "send the body as it is, or in gzip or deflate", 415)
    try:
        async with Watchdog(request, link.config.read_timeout_s) as watchdog:
            return await _read_all(request.content, link.config.max_body_bytes, watchdog, 413)
    except (web.RequestPayloadError, aiohttp.http.HttpProcessingError, OSError):
        raise StreamAborted(
            Code.BAD_REQUEST, "the request's body is cut off or malformed", 400
        ) from None


async def _scan_request(link: UpstreamClient, call: Call, body: bytes) -> bytes:
    if link.enforces("responses"):
        a2a.refuse_push(call, body)
    media = MediaType.parse(call.request.headers.get("Content-Type", ""))
    return await _scan_whole(link, "requests", link.guard("requests", call), body, media)


async def _scan_whole(
    link: UpstreamClient, direction: str, guard: Guard, body: bytes, media: MediaType
) -> bytes:
    if not (body and link.scans(direction)):
        return body

    def scan() -> bytes:
        return redact_document(guard, body, media, is_reply=direction == "responses")

    try:
        clean = scan() if len(body) <= INLINE_BYTES else await asyncio.to_thread(scan)
    except StreamAborted as stop:
        if not link.enforces(direction):
            return body
        if direction == "requests" and stop.problem.status == HTTPStatus.BAD_GATEWAY:
            stop.problem = stop.problem._replace(status=HTTPStatus.BAD_REQUEST)
        raise
    return clean if link.enforces(direction) else body


def _too_large(limit: int, status: int) -> StreamAborted:
    return StreamAborted(
        Code.STREAM_TOO_LARGE, f"the body is larger than max_body_bytes ({limit})", status
    )


async def _read_all(
    content: aiohttp.StreamReader, limit: int, watchdog: Watchdog, status: int
) -> bytes:
    """The body, decompressed, as long as that keeps within the limit."""
    body = bytearray()
    while chunk := await content.readany():
        watchdog.waited = 0
        body += chunk
        if len(body) > limit:
            raise _too_large(limit, status)
    return bytes(body)


def _drop_digests(message: CIMultiDict[str]) -> None:
    for name in headers.DIGESTS:
        message.popall(name, None)


class _Reply:
    def __init__(self, link: UpstreamClient, call: Call, upstream: aiohttp.ClientResponse) -> None:
        self._link, self._call, self._upstream = link, call, upstream
        self._guard = link.guard("responses", call)
        self._media = MediaType.parse(upstream.headers.get("Content-Type", ""))
        self._headers = headers.for_client(
            call, upstream.headers, upstream.url, link.target, self._guard
        )
        self._encoding = ",".join(upstream.headers.getall("Content-Encoding", ["identity"])).lower()
        self._compressor = None
        if self._encoding in _WINDOW_BITS:
            self._headers["Content-Encoding"] = self._encoding
            self._compressor = zlib.compressobj(1, wbits=_WINDOW_BITS[self._encoding])

    async def forward(self) -> web.StreamResponse:
        link, upstream = self._link, self._upstream
        if self._call.request.method == "HEAD" or upstream.status in _NO_BODY:
            if upstream.content_length is not None:
                self._headers["Content-Length"] = str(upstream.content_length)
            return web.Response(status=upstream.status, headers=self._headers)
        if self._encoding not in _READABLE:
            message = "the upstream used a Content-Encoding that the relay did not ask for"
            raise StreamAborted(Code.BAD_ENCODING, message)
        size = upstream.content_length
        fits = size is not None and size <= link.config.max_body_bytes
        # JSON can be scanned only whole. Anything else is, if that delays no stream.
        needs_whole = self._media.is_json or self._media.name.startswith("multipart/")
        may_be_whole = fits and not self._media.name.startswith(("audio/", "video/"))
        whole = may_be_whole or (needs_whole and (size is None or link.enforces("responses")))
        if whole and link.scans("responses") and not self._media.is_event_stream:
            return await self._forward_whole()
        return await self._forward_stream()

    async def _forward_whole(self) -> web.Response:
        link, config = self._link, self._link.config
        async with Watchdog(self._call.request, config.read_timeout_s) as watchdog:
            received = await _read_all(self._upstream.content, config.max_body_bytes, watchdog, 502)
        body = await _scan_whole(link, "responses", self._guard, received, self._media)
        await self._call.store_cuts(self._guard)
        if link.enforces("responses") and self._media.is_json:
            body = a2a.rewrite_card(self._call, link.target, body)
        if body != received:
            _drop_digests(self._headers)
        if len(body) > INLINE_BYTES and self._compressor:
            body = await asyncio.to_thread(self._compress, body, zlib.Z_FINISH)
        else:
            body = self._compress(body, zlib.Z_FINISH)
        return web.Response(status=self._upstream.status, headers=self._headers, body=body)

    async def _forward_stream(self) -> web.StreamResponse:
        link, request = self._link, self._call.request
        body = body_for(self._guard, self._media) if link.scans("responses") else None
        response = web.StreamResponse(status=self._upstream.status, headers=self._headers)
        if body and link.enforces("responses"):
            _drop_digests(response.headers)
        else:
            body = Unscanned(self._guard, observed=body)
            response.content_length = None if self._compressor else self._upstream.content_length
        out: list[bytes] = []
        try:
            await response.prepare(request)
            async with Watchdog(request, link.config.read_timeout_s) as watchdog:
                await self._pump(body, response, watchdog, out)
            ending: bytes | None = b""
        except Exception as error:
            self._upstream.close()
            self._guard.json_rpc_request = failures.json_rpc_request(self._call.body)
            ending = body.ending(link.failed(request, error))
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
        limit, inflated, unanswered = self._link.config.max_body_bytes, 0, 0
        is_chunked = response.headers.get("Transfer-Encoding") == "chunked"
        client = self._call.request.transport if is_chunked and not compressor else None

        def scan(piece: bytes) -> bool:
            watchdog.waited = 0
            body.feed(piece, out)
            return not cuts

        while True:
            if (
                client
                and not unanswered
                and (size := await fast_paths.forward_body(upstream, client, scan, out))
            ):
                watchdog.waited, unanswered = None, size
            elif chunk := await upstream.content.readany():
                watchdog.waited = None
                if compressor and (inflated := inflated + len(chunk)) > limit:
                    raise _too_large(limit, 502)
                # The chunk that completes a large event pays for all of it.
                if (unanswered := unanswered + len(chunk)) <= INLINE_BYTES:
                    body.feed(chunk, out)
                else:
                    await asyncio.to_thread(body.feed, chunk, out)
            else:
                break
            if cuts:
                await self._store_cuts(out)
            if data := b"".join(out):
                out.clear()
                unanswered = 0
                await response.write(self._compress(data, zlib.Z_SYNC_FLUSH))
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
        return self._compressor.compress(data) + self._compressor.flush(mode)
