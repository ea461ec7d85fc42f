"""A coordinator with five worker processes. One is killed and one refuses; the job still finishes.

handoff-gateway serve --open
python examples/coordinator.py
"""

import asyncio
import os
import sys
from asyncio.subprocess import PIPE, Process

from handoff_gateway import Subtask, connect

URL = os.environ.get("HANDOFF_URL", "http://127.0.0.1:8765")
QUEUE = "chapters"


async def work(name: str) -> None:
    async with connect(URL, name=name) as agent:
        async for task in agent.inbox(queue=QUEUE, lease_s=3):
            if name == "fussy":
                await task.refuse("scope", "I only read French", "ask another", "retryable")
                return
            await task.accept()
            print("working", flush=True)
            await asyncio.sleep(3600 if name == "doomed" else 0.1)
            await task.complete(len(task.data.split()))


async def coordinate() -> None:
    workers: list[Process] = []

    async def hire(name: str) -> Process:
        arguments = sys.executable, __file__, name
        workers.append(await asyncio.create_subprocess_exec(*arguments, stdout=PIPE))
        return workers[-1]

    chapters = [
        Subtask(QUEUE, f"Count chapter {number}", mode="pull", data="word " * 100 * number)
        for number in range(1, 9)
    ]
    async with connect(URL, name="coordinator") as agent:
        job = asyncio.create_task(agent.run_subtasks(chapters, parallel=True))
        try:
            doomed, fussy = await hire("doomed"), await hire("fussy")
            assert doomed.stdout is not None
            await doomed.stdout.readline()
            doomed.kill()  # In the middle of a task, which comes back when its lease runs out.
            await fussy.wait()
            for name in ("ada", "bob", "cy"):
                await hire(name)
            results = await job
        finally:
            for worker in workers:
                if worker.returncode is None:
                    worker.kill()
                await worker.wait()

        for number, chapter in enumerate(results, 1):
            attempts = (await agent.inspect(chapter.id)).attempts
            story = ", ".join(f"{each.agent}: {each.ending}" for each in attempts)
            print(f"chapter {number}: {chapter.result} words ({story})")
        print(f"total: {sum(chapter.result for chapter in results)} words")


if __name__ == "__main__":
    asyncio.run(work(sys.argv[1]) if sys.argv[1:] else coordinate())
