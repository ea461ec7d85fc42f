import asyncio

import pytest

from handoff_gateway.core.quotas import Quotas
from handoff_gateway.protocol.errors import Close
from handoff_gateway.protocol.limits import Limits
from handoff_gateway.server.transport.send_queue import (
    HIGH_WATER,
    ITEM_OVERHEAD,
    SendQueue,
)

KILOBYTE = 1024 - ITEM_OVERHEAD  # A payload that costs 1 KiB.


@pytest.mark.parametrize("relief", [SendQueue.take, SendQueue.clear, SendQueue.end])
async def test_a_sender_waits_past_the_high_water_mark(relief):
    queue = SendQueue(pytest.fail)
    assert all(queue.put(number, KILOBYTE) for number in range(HIGH_WATER // 1024))
    assert not queue.put("one more", 0)
    waiting = asyncio.create_task(queue.drained())
    await asyncio.sleep(0)
    assert not waiting.done()
    relief(queue)
    await waiting


def test_items_come_out_in_order_and_in_bounded_batches():
    queue = SendQueue(pytest.fail)
    for number in range(100):
        queue.put(number, KILOBYTE)
    queue.end()
    assert queue.put("too late", 0)
    assert [queue.take() for _ in range(3)] == [list(range(64)), list(range(64, 100)), []]


@pytest.mark.parametrize(("limit", "quota"), [(2048, 2**20), (2**20, 3072)])
def test_overflow_drops_the_backlog_and_leaves_only_the_reason(limit, quota):
    quotas = Quotas(Limits(buffered_bytes_per_agent=quota))
    queue = SendQueue(lambda code, _: queue.put(code, 0), limit, quotas.charge("ann"))
    for number in range(3):
        queue.put(number, KILOBYTE)
    assert (len(queue), quotas.buffered) == (3, 3072)
    queue.put("overflows", KILOBYTE)
    queue.put("would leave a gap", 0)
    assert (queue.take(), queue.ended) == ([Close.TOO_SLOW], True)
    assert quotas.buffered == ITEM_OVERHEAD, "what was taken counts until it has been written"
    assert (queue.take(), quotas.buffered) == ([], 0)
