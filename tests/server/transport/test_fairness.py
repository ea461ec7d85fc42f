"""A burst that arrives in one read is worked through in turns, with other streams between them."""

import asyncio
import json

import pytest
from aiohttp import WSMsgType
from websockets.frames import Frame, Opcode

from handoff_filters import Redactor
from handoff_filters.messages import Guard, Policy
from handoff_gateway.core.scheduler import Scheduler
from handoff_gateway.core.session import Session
from handoff_gateway.server.filtering.pump import Pump

FRAMES, FRAME_BYTES = 400, 100
MOST_IN_A_TURN = 4096 // FRAME_BYTES + 1


async def longest_turn(handled):
    longest = seen = 0
    while seen < FRAMES:
        await asyncio.sleep(0)
        longest, seen = max(longest, len(handled) - seen), len(handled)
    return longest


@pytest.mark.parametrize(("size", "most"), [(FRAME_BYTES, MOST_IN_A_TURN), (0, 65)])
@pytest.mark.parametrize("opcode", [Opcode.TEXT, Opcode.BINARY])
async def test_a_gateways_socket(gateway, monkeypatch, opcode, size, most):
    handled, reject = [], Session.reject
    monkeypatch.setattr(Session, "reject", lambda *args: handled.append(reject(*args)))
    wire = await gateway.wire("writer")
    payload = json.dumps({"type": "unheard-of"}).ljust(size).encode()[:size]
    wire.socket.transport.write(Frame(opcode, payload).serialize(mask=True) * FRAMES)
    assert await longest_turn(handled) <= most


@pytest.mark.parametrize("kind", [WSMsgType.TEXT, WSMsgType.PING])
async def test_a_relays_socket(kind):
    class FullBuffer:
        handled = []

        async def receive(self, _):
            if len(self.handled) == FRAMES:
                return WSMsgType.CLOSED, None, None
            return kind, b"word " * (FRAME_BYTES // 5), None

        async def send_frame(self, data, _):
            self.handled.append(data)

    ends, guard = FullBuffer(), Guard(Policy(Redactor()))
    pumping = asyncio.create_task(Pump(guard, None, ends, ends, scheduler=Scheduler(1)).run())
    assert await longest_turn(ends.handled) <= MOST_IN_A_TURN
    await pumping
