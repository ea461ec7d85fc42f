"""A callee on the released SDK, which knows nothing of turns."""

import asyncio

import pytest

from handoff_gateway import Refused
from tests.compat import release
from tests.server.a2a.helpers import Client, text_of

CALLEE = """
import asyncio, sys
from handoff_gateway import connect

async def main():
    done = asyncio.Event()
    async def shout(task):
        await task.reply("".join([text async for text in task.text()]).upper())
        await task.complete()
        done.set()
    async with connect(sys.argv[1], token=sys.argv[2]) as agent:
        serving = asyncio.create_task(agent.serve(shout))
        await done.wait()
        serving.cancel()

asyncio.run(main())
"""


async def test_it_refuses_a_conversation_clearly_and_still_serves_a2a(gateway):
    arguments = "-P", "-c", CALLEE, gateway.url, await gateway.token("writer")
    callee = asyncio.create_task(asyncio.to_thread(release.run_python, *arguments))
    talk = await (await gateway.agent("planner")).hand_off("writer", "Pair", conversation=True)
    with pytest.raises(Refused, match="does not take turns; upgrade the callee's SDK"):
        await talk.hear()
    assert text_of(await Client(await gateway.http("planner")).send("hello")) == "HELLO"
    await callee
