import asyncio

from handoff_gateway.core.background import Background
from handoff_gateway.core.ordering import HandoffOrder


async def test_turns_and_jobs_keep_their_order_past_a_cancelled_turn_and_block_no_other_lane():
    order, ran = HandoffOrder(Background()), []

    async def take(lane, name):
        async with order.turn(lane):
            ran.append(name)

    async def job():
        ran.append("job")

    async with order.turn("h"):
        cancelled, second = (asyncio.create_task(take("h", name)) for name in ("never", "second"))
        await asyncio.sleep(0)
        order.add("h", job)
        cancelled.cancel()
        await take("other", "beside")
        ran.append("first")
    await second
    await order.idle()

    assert ran == ["beside", "first", "second", "job"]
