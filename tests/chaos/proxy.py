"""A TCP load balancer on loopback that can break its connections, and records what comes back."""

import asyncio
import json
import random
from contextlib import suppress

from websockets.frames import Frame, Opcode
from websockets.streams import StreamReader

_UPGRADED = b"HTTP/1.1 101"


class Pipe:
    """One client's connection, joined to one backend."""

    def __init__(self, client, backend):
        self.record = bytearray()  # What the backend has sent, if the proxy keeps that.
        self.ends = {"client": client, "backend": backend}
        self.deaf = set()  # The ends that hear nothing more, not even that the other has closed.

    def cut(self):
        for end in self.ends.values():
            end.transport.abort()

    def silence(self, seconds, *, unaware):
        """Lose every byte; after a while, one end is reset. The `unaware` one is left half-open."""
        self.deaf = set(self.ends)
        (aware,) = self.ends.keys() - {unaware}
        asyncio.get_running_loop().call_later(seconds, self.ends[aware].transport.abort)

    def lose_answers(self, seconds):
        """What the client sends still takes effect, and it never learns so."""
        self.deaf.add("client")
        asyncio.get_running_loop().call_later(seconds, self.cut)

    async def carry(self, source, to, record=None):
        sink = self.ends[to]
        with suppress(OSError):
            while data := await source.read(65536):
                if record is not None:
                    record += data
                if to not in self.deaf and not sink.is_closing():
                    sink.write(data)
                    await sink.drain()
        if to not in self.deaf:
            sink.close()


class Proxy:
    def __init__(self, ports, seed=0, *, records=False):
        self.recordings = [] if records else None
        self._ports = ports
        self._rng = random.Random(seed)
        self._pipes = {}

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._join, "127.0.0.1", 0)
        self.port = self._server.sockets[0].getsockname()[1]
        return self

    async def __aexit__(self, *_):
        self._server.close()
        for pipe in self._pipes:
            pipe.cut()
        await asyncio.gather(*self._pipes.values())

    @property
    def pipes(self):
        """Those that work."""
        return [pipe for pipe in self._pipes if not pipe.deaf]

    @property
    def websockets(self):
        return sum(pipe.record.startswith(_UPGRADED) for pipe in self.pipes)

    async def _join(self, from_client, client):
        for port in self._rng.sample(self._ports, len(self._ports)):
            with suppress(OSError):
                from_backend, backend = await asyncio.open_connection("127.0.0.1", port)
                break
        else:
            client.transport.abort()
            return
        pipe, record = Pipe(client, backend), None
        if self.recordings is not None:
            self.recordings.append(record := pipe.record)
        self._pipes[pipe] = asyncio.current_task()
        try:
            await asyncio.gather(
                pipe.carry(from_client, "backend"), pipe.carry(from_backend, "client", record)
            )
        finally:
            pipe.cut()
            del self._pipes[pipe]


def frames_in(recording):
    """The JSON frames that a gateway sent on one connection, up to where it broke."""
    head, _, body = recording.partition(b"\r\n\r\n")
    if not head.startswith(_UPGRADED) or b"handoff.room.v1" in head:
        return
    reader = StreamReader()
    reader.feed_data(body)
    while True:
        try:
            next(Frame.parse(reader.read_exact, mask=False))
        except StopIteration as parsed:
            if parsed.value.opcode is Opcode.TEXT:
                yield json.loads(parsed.value.data)
        else:
            return  # The parser wants more.
