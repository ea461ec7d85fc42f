"""A client for the gateway's HTTP routes, for what the SDK leaves to operators."""

import asyncio
import os
import ssl
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, TypeVar
from urllib.parse import quote, urlsplit

import aiohttp
import msgspec

from handoff_gateway.cli.target import Target
from handoff_gateway.client import GatewayError, Unreachable
from handoff_gateway.client.transport.reconnecting import backoff
from handoff_gateway.protocol import events
from handoff_gateway.protocol.codec import mend

T = TypeVar("T")

_TIMEOUT = aiohttp.ClientTimeout(connect=10, sock_read=120)  # A stream has heartbeats.
_MAX_EVENT_BYTES = 256 << 20
_MAX_FAILURES = 60  # About a minute of backoff.
_PAGE = 1000

_decode_event = msgspec.json.Decoder(events.Event).decode


def route(*segments: str) -> str:
    return "/v1/" + "/".join(quote(each, safe="", errors="replace") for each in segments)


class Api:
    """Calls a gateway's HTTP routes, and raises their errors as `GatewayError`."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._where = urlsplit(target.url).netloc

    async def call(
        self, method: str, path: str, shape: type[T], body: object = None, **query: Any
    ) -> T:
        async with self._request(method, path, query, json=body) as response:
            raw = await response.read()
        try:
            return msgspec.json.decode(raw or b"null", type=shape)
        except msgspec.DecodeError:
            raise Unreachable(f"what answers at {self._where} is not a gateway") from None

    async def newest(
        self, path: str, name: str, shape: type[T], limit: int, **query: Any
    ) -> list[T]:
        """Up to `limit` items of a listing, whose pages hold them under `name`."""
        found: list[T] = []
        before = None
        page_shape = msgspec.defstruct("Page", [(name, list[shape]), ("next", str | None)])  # type: ignore[valid-type]
        while len(found) < limit:
            size = min(limit, _PAGE)
            page: Any = await self.call("GET", path, page_shape, before=before, limit=size, **query)
            found += getattr(page, name)
            if (before := page.next) is None:
                break
        return found[:limit]

    async def follow(self, path: str, **query: Any) -> AsyncGenerator[events.Event, None]:
        """Server-sent events for as long as they are read, resumed if the connection drops."""
        headers: dict[str, str] = {}
        failures, has_begun = 0, False
        while True:
            try:
                async with self._request("GET", path, query, headers=headers) as response:
                    has_begun = True
                    async for event_id, event in _events(response):
                        if isinstance(event, events.Error):
                            raise GatewayError(event.code, event.message, event.retryable)
                        if event_id:
                            headers["Last-Event-ID"] = event_id
                        failures = 0
                        yield event
                raise Unreachable("the gateway ended the stream")
            except GatewayError as error:
                if not (has_begun and error.retryable) or failures >= _MAX_FAILURES:
                    raise
            await asyncio.sleep(backoff(failures))
            failures += 1

    @asynccontextmanager
    async def _request(
        self, method: str, path: str, query: dict[str, Any], **options: Any
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        target = self._target
        if target.name:
            query = {**query, "agent": target.name}
        params = {key: mend(str(value)) for key, value in query.items() if value is not None}
        headers = {"Authorization": f"Bearer {target.token}"} if target.token else {}
        try:
            async with (
                aiohttp.ClientSession(headers=headers, timeout=_TIMEOUT) as session,
                session.request(
                    method,
                    target.url + path,
                    params=params,
                    ssl=target.tls or True,
                    allow_redirects=False,
                    **options,
                ) as response,
            ):
                if response.status >= 300:
                    raise self._error(response.status, await response.read())
                yield response
        except (aiohttp.ClientError, TimeoutError) as error:
            raise Unreachable(f"cannot reach a gateway at {self._where}: {_why(error)}") from None

    def _error(self, status: int, body: bytes) -> GatewayError:
        try:
            error = msgspec.json.decode(body, type=events.Error)
        except msgspec.DecodeError:
            return Unreachable(f"{self._where} answered with HTTP {status}")
        return GatewayError(error.code, error.message, error.retryable)


async def _events(response: aiohttp.ClientResponse) -> AsyncIterator[tuple[str, events.Event]]:
    """The gateway writes each event as an optional `id` line and then one `data` line."""
    event_id = ""
    while (line := await response.content.readline(max_line_length=_MAX_EVENT_BYTES))[-1:] == b"\n":
        name, _, value = line.partition(b": ")
        if name == b"id":
            event_id = value.decode().strip()
        elif name == b"data":
            try:
                event = _decode_event(value)
            except msgspec.DecodeError:
                continue  # A frame from a later version of the protocol.
            yield event_id, event


def _why(error: Exception) -> str:
    if isinstance(error, ssl.SSLCertVerificationError):
        return "its certificate is not trusted for this name; see --ca-file"
    if isinstance(error, ssl.SSLError):
        return "the TLS handshake failed"
    if isinstance(error, OSError) and (error.errno or 0) > 0:
        return os.strerror(error.errno or 0)
    return getattr(error, "strerror", None) or type(error).__name__
