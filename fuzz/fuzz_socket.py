"""WebSocket frames, cut anywhere and edited, against `/v1/ws`: `python -m fuzz.fuzz_socket`.

However they are cut, whole messages are each answered once, in order. Edited ones may close the
connection, but nothing may be logged as an error.
"""

import asyncio
from contextlib import suppress
from functools import partial

import msgspec
from websockets.asyncio.client import connect
from websockets.exceptions import ConnectionClosed
from websockets.frames import Frame, Opcode

from fuzz import harness
from fuzz.mutation import Choices

_SIZES = [0, 124, 125, 126, 127, 300, 65535, 65536]  # Around the changes in a header's length.
_ANSWER_S = 20
_TURNS = 3  # Of the event loop, in which the gateway reads one write and goes back to waiting.


def _frames(choices, ref):
    """One request, which is refused at once, in one frame or with others amid its fragments."""
    message = (b'{"type":"none","ref":%d}' % ref).ljust(choices.pick(_SIZES))
    frames = [Frame(Opcode.TEXT, message)]
    if choices.one_in(8):
        at = choices.below(len(message))
        frames = [Frame(Opcode.TEXT, message[:at], fin=False), Frame(Opcode.CONT, message[at:])]
    while choices.one_in(5):
        control = Frame(choices.pick([Opcode.PING, Opcode.PONG]), choices.raw(8))
        frames.insert(choices.below(len(frames) + 1), control)
    return [frame.serialize(mask=True) for frame in frames]


def _writes(choices, frames):
    writes = [b""]
    for frame in frames:
        while choices.one_in(4):
            at = choices.below(choices.pick([16, len(frame)]))
            writes[-1:], frame = [writes[-1] + frame[:at], b""], frame[at:]
        writes[-1] += frame
        if not choices.one_in(4):
            writes.append(b"")
    return writes


async def _fuzz_one(started, data):
    choices = Choices(data)
    refs, is_edited = range(1, 2 + choices.below(12)), choices.one_in(3)
    writes = _writes(choices, [frame for ref in refs for frame in _frames(choices, ref)])
    if is_edited:
        at = choices.below(len(writes))
        writes[at] = choices.edit_bytes(writes[at][:16]) + writes[at][16:]
    socket = await connect(f"ws{started.url[4:]}/v1/ws?agent=a", proxy=None, max_queue=None)
    await socket.recv()
    for write in writes:
        if not socket.transport.is_closing():
            socket.transport.write(write)
        for _ in range(_TURNS):
            await asyncio.sleep(0)
    async with asyncio.timeout(_ANSWER_S):
        if is_edited:
            with suppress(OSError):
                socket.transport.write_eof()
            with suppress(ConnectionClosed):
                async for answer in socket:
                    assert msgspec.json.decode(answer).get("code") != "internal"
        else:
            answers = [msgspec.json.decode(await socket.recv()) for _ in refs]
            assert [(each["ref"], each["code"]) for each in answers] == [
                (ref, "unknown_type") for ref in refs
            ]
    socket.transport.abort()


target = partial(harness.gateway_target, _fuzz_one)

if __name__ == "__main__":
    harness.main(target)
