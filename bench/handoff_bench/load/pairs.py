"""For each stream, a socket that the generator writes and another that it reads."""

import socket
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from typing import NamedTuple, TypeAlias

import orjson

from handoff_bench.load import wire
from handoff_bench.load.agent import Agent, new_id
from handoff_bench.load.wire import Endpoint, WebSocket


class SocketPair(NamedTuple):
    """The two ends of one stream, with its wire format."""

    writer: socket.socket
    reader: socket.socket
    encode: Callable[[int, str], bytes]  # A token and its number, as bytes for the writer.
    decode: Callable[[bytes], str]  # The text that some more of the reader's bytes complete.
    keepalive: bytes = b""  # What the reader must send now and then.
    first_token_s: float | None = None


Opener: TypeAlias = Callable[[Endpoint, int], AbstractContextManager[list[SocketPair]]]


def chunk_frame(handoff_id: str, seq: int, text: str) -> bytes:
    return wire.frame({"type": "chunk", "id": handoff_id, "seq": seq, "text": text})


def _websocket_pair(
    handoff_id: str, writer: WebSocket, reader: WebSocket, keepalive: bytes = b""
) -> SocketPair:
    def decode(data: bytes) -> str:
        return "".join([each["text"] for each in reader.parse(data) if each["type"] == "chunk"])

    def encode(seq: int, text: str) -> bytes:
        return chunk_frame(handoff_id, seq, text)

    return SocketPair(writer.sock, reader.sock, encode, decode, keepalive)


@contextmanager
def handoffs(gateway: Endpoint, count: int) -> Iterator[list[SocketPair]]:
    """Accepted `stream` handoffs, which are ended and completed afterwards."""
    with ExitStack() as stack:
        agents = [stack.enter_context(closing(Agent.connect(gateway))) for _ in range(2 * count)]
        writers = {new_id(): agent for agent in agents[:count]}
        for (handoff_id, writer), reader in zip(writers.items(), agents[count:], strict=True):
            reader.send("claim")
            writer.open(handoff_id)
        readers = {reader.accept_offer()["id"]: reader for reader in agents[count:]}
        for reader in readers.values():
            reader.until("accepted")
        yield [_websocket_pair(each, writers[each], readers[each], wire.PONG) for each in writers]
        for handoff_id, writer in writers.items():
            writer.send("end", id=handoff_id)
        for handoff_id, reader in readers.items():
            reader.until("end")
            reader.send("complete", id=handoff_id)
        for writer in writers.values():
            writer.until("outcome")


@contextmanager
def routed(relay: Endpoint, count: int) -> Iterator[list[SocketPair]]:
    """Through a bare relay, which routes each frame by its `id`."""
    with ExitStack() as stack:

        def connect(path: str) -> WebSocket:
            return stack.enter_context(closing(WebSocket.dial(relay, path))).established()

        ids = [new_id() for _ in range(count)]
        yield [_websocket_pair(each, connect("/"), connect(f"/{each}")) for each in ids]


@contextmanager
def piped(entrance: Endpoint, count: int) -> Iterator[list[SocketPair]]:
    """To the generator's own port, directly or through a proxy."""
    with ExitStack() as stack:
        pairs = []
        for _ in range(count):
            writer = stack.enter_context(closing(WebSocket.dial(entrance, "/")))
            reader = stack.enter_context(closing(WebSocket.accept()))
            pairs.append(_websocket_pair(new_id(), writer.established(), reader))
        yield pairs


@contextmanager
def completions(
    entrance: Endpoint, count: int, *, is_described: bool = True
) -> Iterator[list[SocketPair]]:
    """OpenAI Chat Completions over SSE, where the generator is both the client and the model."""
    with ExitStack() as stack:
        pairs = [_completion(entrance, stack, is_described) for _ in range(count)]
        yield pairs
        for pair in pairs:
            pair.writer.sendall(_event({}, "stop") + _chunked(b"data: [DONE]\n\n") + _chunked(b""))
        for pair in pairs:
            wire.read_until(pair.reader, b"[DONE]")


def undescribed(entrance: Endpoint, count: int) -> AbstractContextManager[list[SocketPair]]:
    """The same, with the tokens in events that no dialect has."""
    return completions(entrance, count, is_described=False)


def undescribed_message(number: int, text: str) -> bytes:
    return orjson.dumps({"kind": "piece", "run": "r-1", "n": number, "body": {"words": text}})


_PROMPT = b'{"model":"bench","stream":true,"messages":[{"role":"user","content":"Go on."}]}'
_RESPONSE_HEAD = (
    b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n"
    b"Transfer-Encoding: chunked\r\nConnection: close\r\n\r\n"
)


def _completion(entrance: Endpoint, stack: ExitStack, is_described: bool) -> SocketPair:
    def encode(number: int, text: str) -> bytes:
        if is_described:
            return _event({"content": text})
        return _chunked(b"data: %s\n\n" % undescribed_message(number, text))

    headers = "Content-Type: application/json", f"Content-Length: {len(_PROMPT)}"
    asking = wire.request(entrance, "POST", "/v1/chat/completions", *headers) + _PROMPT
    first = _event({"role": "assistant", "content": "Certainly.\n"})
    answering = _RESPONSE_HEAD + (first if is_described else encode(0, "Certainly.\n"))
    events = _EventReader()

    began = time.perf_counter()
    client = stack.enter_context(wire.dial(entrance.url))
    client.sendall(asking)
    model = stack.enter_context(wire.accept_connection())
    wire.read_until(model, b"}]}")
    model.sendall(answering)
    text = events.decode(wire.expect_status(client, 200))
    while not text.endswith("\n"):
        text += events.decode(wire.read(client))
    took = time.perf_counter() - began
    return SocketPair(model, client, encode, events.decode, b"", took)


def _event(delta: dict[str, str], finish: str | None = None) -> bytes:
    event = {
        "id": "chatcmpl-bench",
        "object": "chat.completion.chunk",
        "created": 1750000000,
        "model": "bench",
        "choices": [{"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish}],
    }
    return _chunked(b"data: %s\n\n" % orjson.dumps(event))


def _chunked(data: bytes) -> bytes:
    return b"%x\r\n%s\r\n" % (len(data), data)


class _EventReader:
    def __init__(self) -> None:
        self._chunks = self._body = b""

    def decode(self, data: bytes) -> str:
        self._chunks += data
        while (start := self._chunks.find(b"\r\n") + 2) > 1:
            end = start + int(self._chunks[:start], 16)
            if len(self._chunks) < end + 2:
                break
            self._body += self._chunks[start:end]
            self._chunks = self._chunks[end + 2 :]
        *events, self._body = self._body.split(b"\n\n")
        parsed = [orjson.loads(event.removeprefix(b"data:")) for event in events]
        return "".join(
            [
                it["body"]["words"]
                if "body" in it
                else it["choices"][0]["delta"].get("content", "")
                for it in parsed
            ]
        )
