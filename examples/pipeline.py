"""Researcher, writer and reviewer as a live pipeline: each starts on the first words it gets.

handoff-gateway serve --open
python examples/pipeline.py
"""

import asyncio
import os
import secrets
from collections.abc import AsyncIterator

from handoff_gateway import Task, connect

URL = os.environ.get("HANDOFF_URL", "http://127.0.0.1:8765")


async def research() -> AsyncIterator[str]:
    """Stands in for a model that repeats a key which it came across."""
    key = "ghp_" + secrets.token_hex(18)
    notes = f"The build is slow. Its script logs in with {key} and clones everything twice."
    for start in range(0, len(notes), 4):
        yield notes[start : start + 4]
        await asyncio.sleep(0.02)


async def write(task: Task) -> object:
    async def draft() -> AsyncIterator[str]:
        yield "Draft: "
        async for text in task.text():
            yield text

    review = await task.run_subtask("reviewer", "Review this", stream=draft(), on_text=task.send)
    return review.result


async def review(task: Task) -> object:
    draft = ""
    async for text in task.text():
        draft += text
        await task.send(text)
    return {"approved": True, "words": len(draft.split())}


async def main() -> None:
    async with (
        connect(URL, name="researcher") as researcher,
        connect(URL, name="writer") as writer,
        connect(URL, name="reviewer") as reviewer,
        asyncio.TaskGroup() as group,
    ):
        serving = [
            group.create_task(writer.serve(write)),
            group.create_task(reviewer.serve(review)),
        ]
        handoff = await researcher.hand_off("writer", "Write up my notes", stream=research())
        async for text in handoff.reply():
            print(text, end="", flush=True)
        print(f"\n{await handoff.result()}")
        for each in serving:
            each.cancel()


if __name__ == "__main__":
    asyncio.run(main())
