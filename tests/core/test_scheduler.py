"""Large scans take turns. Here each step of the work is made to use up a whole slice."""

import asyncio

import pytest

from handoff_filters.engine import checkpoint
from handoff_gateway import GatewayError
from handoff_gateway.core import scheduler
from handoff_gateway.core.quotas import Charge
from handoff_gateway.core.scheduler import SENDER, Scheduler, Sender

MB = 1 << 20


class Jobs:
    def __init__(self, memory=1024 * MB):
        self.scheduler, self.steps, self.unwound, self.gone = Scheduler(memory), "", "", set()

    def start(self, agent, name, steps, size=MB, **options):
        def work():
            try:
                for _ in range(steps):
                    self.steps += name
                    checkpoint()
            finally:
                self.unwound += name
            return name

        async def run():
            SENDER.set(Sender(agent, lambda: agent in self.gone, Charge()))
            return await self.scheduler.run(work, size=size, **options)

        return asyncio.create_task(run())

    async def reach(self, steps):
        while len(self.steps) < steps:  # noqa: ASYNC110
            await asyncio.sleep(0)


@pytest.fixture(autouse=True)
def one_step_a_slice(monkeypatch):
    monkeypatch.setattr(scheduler, "_SLICE_S", -1)


async def test_agents_take_turns_however_many_jobs_each_has():
    jobs = Jobs()
    await asyncio.gather(*(jobs.start("ann", "a", 10) for _ in range(6)), jobs.start("bob", "b", 5))
    assert jobs.steps == "ab" * 5 + "a" * 55


async def test_an_agents_small_job_goes_before_its_large_one():
    jobs = Jobs()
    large = jobs.start("ann", "L", 50)
    await jobs.reach(3)
    assert await jobs.start("ann", "s", 4, size=5000) == "s"
    assert "ssss" in jobs.steps
    assert not large.done()
    await large


async def test_large_jobs_wait_for_memory_and_small_ones_do_not():
    jobs = Jobs(memory=12 * MB)
    await asyncio.gather(
        jobs.start("ann", "a", 9), jobs.start("bob", "b", 3), jobs.start("cy", "c", 2, size=MB // 4)
    )
    assert jobs.unwound == "cab"
    assert jobs.steps.endswith("abbb")


async def test_a_job_goes_on_while_a_smaller_one_waits_for_its_memory():
    jobs = Jobs(memory=12 * MB)
    await asyncio.gather(jobs.start("ann", "a", 3), jobs.start("ann", "b", 3, size=MB - 1))
    assert jobs.steps == "aaabbb"


async def test_cancelling_unwinds_the_work():
    jobs = Jobs()
    job = jobs.start("ann", "a", 1000)
    await jobs.reach(3)
    job.cancel()
    await asyncio.wait([job])
    assert (jobs.steps, jobs.unwound, jobs.scheduler.jobs) == ("aaa", "a", 0)


async def test_only_a_large_droppable_job_ends_when_its_sender_leaves():
    jobs = Jobs()
    dropped = jobs.start("ann", "d", 1000, droppable=True)
    await jobs.reach(2)
    kept = [jobs.start("ann", "k", 5), jobs.start("ann", "s", 5, size=5000, droppable=True)]
    jobs.gone.add("ann")
    with pytest.raises(GatewayError, match="has left"):
        await dropped
    assert await asyncio.gather(*kept) == ["k", "s"]
    assert jobs.steps.count("d") <= 3


async def test_stopping_ends_large_jobs():
    jobs = Jobs()
    job = jobs.start("ann", "a", 1000)
    await jobs.reach(2)
    jobs.scheduler.stop()
    with pytest.raises(GatewayError) as raised:
        await job
    assert (raised.value.code, raised.value.retryable) == ("draining", True)


async def test_an_error_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        await Scheduler(MB).run(lambda: checkpoint() or 1 / 0, size=MB)
