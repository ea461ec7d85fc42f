"""One timed call to a server that streams over SSE, lines or a WebSocket.

A call's `error` goes into reports, so it is one of a fixed set of phrases. Whatever the server
said goes into `detail`, which may echo a header.
"""

import asyncio
import os
import time
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

import aiohttp

from handoff_filters.messages import Dialect, custom, get, loads_or_none, read_event

_MAX_REPLY_BYTES = 32 * 2**20
_MAX_CALL_S = 600
_MAX_TEXTLESS = 200  # Messages before any text. A model's stream opens with a handful.
_IDLE_S = 2.0  # The silence that ends a reply which has no ending to wait for.
_UNASKED_S = 5.0  # The wait for text from a server that was asked nothing, or is not understood.
_DETAIL_BYTES = 2048
_LINE_TYPES = ("text/event-stream", "text/plain", "ndjson", "jsonl", "json-seq", "stream+json")
_TOKEN_COUNTS = (
    ("usage", "completion_tokens"),
    ("usage", "output_tokens"),
    ("response", "usage", "output_tokens"),
    ("usageMetadata", "candidatesTokenCount"),
    ("eval_count",),
)


@dataclass(frozen=True, kw_only=True)
class Request:
    """What to send, and how to read the reply."""

    url: str = field(repr=False)
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    body: str | None = field(default=None, repr=False)
    text_path: str | None = None
    end_when: str | None = None
    timeout_s: float = 30.0
    most_events: int | None = None  # Where to stop reading a stream that may never end.


@dataclass
class Call:
    """What came of one request. Times are those of `time.perf_counter`."""

    due: float
    connected: float | None = None
    texts: list[tuple[float, str]] = field(default_factory=list, repr=False)
    reported_tokens: int | None = None
    error: str | None = None
    detail: str = field(default="", repr=False)
    may_recover: bool = False  # Whether the same request could succeed another time.

    @property
    def text(self) -> str:
        return "".join(text for _, text in self.texts)

    @property
    def tokens(self) -> int:
        return self.reported_tokens or len(self.texts)


class _Failed(Exception):
    def __init__(self, error: str, detail: str = "", *, may_recover: bool = False) -> None:
        self.error, self.detail, self.may_recover = error, detail, may_recover


def session(*, reuse_connections: bool) -> aiohttp.ClientSession:
    async def connected(_: object, context: SimpleNamespace, __: object) -> None:
        if call := context.trace_request_ctx:
            call.connected = time.perf_counter()

    async def redirected(_: object, __: object, params: aiohttp.TraceRequestRedirectParams) -> None:
        params.response.close()  # The headers are meant for this URL alone.
        raise _refusal(params.response.status)

    trace = aiohttp.TraceConfig()
    trace.on_connection_create_end.append(connected)
    trace.on_request_redirect.append(redirected)
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, force_close=not reuse_connections),
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=aiohttp.ClientTimeout(total=None),
        trace_configs=[trace],
    )


async def perform(client: aiohttp.ClientSession, request: Request, due: float) -> Call:
    """A failure is recorded in the call, and not raised."""
    call = Call(due)
    try:
        await _Reader(request, call).read(client)
    except (_Failed, aiohttp.ClientError, OSError) as error:
        failure = error if isinstance(error, _Failed) else _explain(error)
        call.error, call.detail = failure.error, failure.detail
        call.may_recover = failure.may_recover
    return call


class _Reader:
    """Takes one reply's messages as they come, until its end, an error or a silence."""

    def __init__(self, request: Request, call: Call) -> None:
        self._request = request
        self._call = call
        self._own: Dialect | None = None
        if request.text_path:
            self._own = custom(request.text_path, end_when=request.end_when)
        self._is_socket = request.url.startswith("ws")
        self._silence_s = request.timeout_s
        self._may_fall_silent = self._has_ending = False
        self._messages = self._bytes = 0
        self._fields: dict[str, None] = {}  # Of messages with no text, to help with --text-path.

    async def read(self, client: aiohttp.ClientSession) -> None:
        try:
            async with asyncio.timeout(self._silence_s) as self._timer:
                await (self._read_socket if self._is_socket else self._read_response)(client)
        except TimeoutError:
            if not self._may_fall_silent:
                error = f"silent for {self._silence_s:g} s"
                raise _Failed(error, may_recover=bool(self._call.texts)) from None
        if not self._call.texts:
            raise self._no_text()

    async def _read_socket(self, client: aiohttp.ClientSession) -> None:
        request = self._request
        async with client.ws_connect(
            request.url, headers=request.headers, max_msg_size=_MAX_REPLY_BYTES
        ) as socket:
            self._call.connected = time.perf_counter()
            if request.body is None:
                self._expect(min(_UNASKED_S, request.timeout_s), or_end=True)
            else:
                await socket.send_str(request.body)
            async for message in socket:
                if message.type is aiohttp.WSMsgType.ERROR:
                    break
                data = message.data.encode() if isinstance(message.data, str) else message.data
                self._count(len(data))
                if self._take(data):
                    return
            if socket.close_code not in (0, 1000, 1001, 1005):
                raise _Failed(f"closed with code {socket.close_code}", may_recover=True)

    async def _read_response(self, client: aiohttp.ClientSession) -> None:
        request = self._request
        method = "GET" if request.body is None else "POST"
        async with client.request(
            method,
            request.url,
            headers=request.headers,
            data=request.body,
            trace_request_ctx=self._call,
        ) as response:
            if not response.ok:
                said = await response.content.read(_DETAIL_BYTES)
                raise _refusal(response.status, said.decode(errors="replace"))
            kind = response.content_type
            if kind == "application/json":
                chunks = [chunk async for chunk in self._chunks(response)]
                self._take(b"".join(chunks), streamed=False)
            elif kind.endswith(_LINE_TYPES):
                async for message in _messages(self._chunks(response), kind.endswith("-stream")):
                    if self._take(message):
                        return
            else:
                raise _Failed("not a stream of events", f"its Content-Type is {kind}")

    async def _chunks(self, response: aiohttp.ClientResponse) -> AsyncIterator[bytes]:
        async for chunk in response.content.iter_any():
            self._count(len(chunk))
            yield chunk

    def _count(self, size: int) -> None:
        self._arrived = time.perf_counter()
        self._bytes += size
        if self._bytes > _MAX_REPLY_BYTES or self._arrived > self._call.due + _MAX_CALL_S:
            raise _Failed(f"longer than {_MAX_REPLY_BYTES >> 20} MiB or {_MAX_CALL_S} s")

    def _take(self, data: bytes, *, streamed: bool = True) -> bool:
        """Read one message. True if there is no need to read on."""
        call, event = self._call, loads_or_none(data)
        if isinstance(event, dict | list):
            self._note(event)
            text, is_last, has_ending = read_event(event, self._own, streamed=streamed)
        else:
            is_last, has_ending = data.strip() == b"[DONE]", False
            said = event if isinstance(event, str) else data.decode(errors="replace")
            text = "" if is_last or self._own else said
        self._messages += 1
        if text:
            call.texts.append((self._arrived, text))
        elif not call.texts and self._messages >= _MAX_TEXTLESS:
            raise self._no_text()
        self._has_ending |= has_ending
        timeout_s = self._request.timeout_s
        if is_last or (text and self._is_socket and not self._has_ending):
            # After an HTTP reply's ending, the count of its tokens may still follow.
            self._expect(min(_IDLE_S, timeout_s), or_end=True)
        elif text or (not call.texts and (self._has_ending or self._own)):
            self._expect(timeout_s, or_end=False)
        elif not call.texts:
            self._expect(min(_UNASKED_S, timeout_s), or_end=True)
        return (is_last and self._is_socket) or len(call.texts) == self._request.most_events

    def _note(self, event: Any) -> None:
        if get(event, ("error",)) or get(event, ("type",)) in ("error", "response.failed"):
            raise _Failed("an error event", str(event)[:_DETAIL_BYTES], may_recover=True)
        for place in _TOKEN_COUNTS:
            if isinstance(count := get(event, place), int):
                self._call.reported_tokens = count
        if not self._call.texts and isinstance(event, dict):
            self._fields |= dict.fromkeys(event)

    def _expect(self, seconds: float, *, or_end: bool) -> None:
        """Wait this long for more. With `or_end`, the silence is the reply's end and no error."""
        self._silence_s, self._may_fall_silent = seconds, or_end
        self._timer.reschedule(asyncio.get_running_loop().time() + seconds)

    def _no_text(self) -> _Failed:
        if self._fields:
            fields = ", ".join(list(self._fields)[:12])
            return _Failed("no text", f"its JSON has {fields}; name the text with --text-path")
        asked = self._request.body is not None
        return _Failed("no text", "" if asked else "if it waits to be asked, give --body")


async def _messages(chunks: AsyncIterator[bytes], is_sse: bool) -> AsyncIterator[bytes]:
    """Each SSE event's data, or else each line."""
    pending, data = bytearray(), []
    async for chunk in chunks:
        pending += chunk
        if b"\n" not in chunk:
            continue
        *lines, pending = pending.split(b"\n")
        for line in (bytes(each).removesuffix(b"\r") for each in lines):
            if line.startswith(b"data:"):
                is_sse = True
                data.append(line[5:].removeprefix(b" "))
            elif data and not line:
                yield b"\n".join(data)
                data.clear()
            elif line and not is_sse:
                yield line
    if pending and not is_sse:
        yield bytes(pending)


def _refusal(status: int, said: str = "") -> _Failed:
    if status in (401, 403):  # Such an answer often quotes a part of the key.
        said = "give its credential with -H"
    elif status == 405:
        said = "a GET is sent unless there is a --model or a --body"
    elif status < 400:
        said = "redirects are not followed; give the final URL"
    return _Failed(f"HTTP {status}", said, may_recover=status >= 500 or status in (408, 429))


def _explain(error: Exception) -> _Failed:
    match error:
        case aiohttp.WSServerHandshakeError(status=status) if status >= 400:
            return _refusal(status)
        case aiohttp.WSServerHandshakeError():
            return _Failed("not a WebSocket", "for SSE, give an http:// or https:// URL")
        case aiohttp.ClientSSLError():
            return _Failed("TLS failed", "check the scheme; SSL_CERT_FILE names a private CA")
        case aiohttp.ClientConnectorDNSError():
            return _Failed("cannot connect", "the host's name is unknown")
        case aiohttp.ClientConnectorError():
            return _Failed("cannot connect", os.strerror(error.errno) if error.errno else "")
        case aiohttp.ClientResponseError():
            return _Failed("not HTTP")
        case _:
            return _Failed("the connection broke", may_recover=True)
