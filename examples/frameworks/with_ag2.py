"""AG2: guard a native handoff, serve an agent, and hand off to it.

pip install '.[ag2]'    # in a clone
handoff-gateway serve --open &
python examples/frameworks/with_ag2.py [URL]
"""

import asyncio
import sys

from ag2 import Agent, MemoryStream
from ag2.events import TaskProgress
from scripted import MADE_UP_KEY, Call
from scripted.ag2 import model

from handoff_gateway import connect
from handoff_gateway.integrations.ag2 import guard, handler, remote


def delegate_to(name):
    return model(Call(f"task_{name}", '{"objective": "Help this customer."}'), "Done.")


async def guard_a_handoff():
    billing = Agent("billing", config=model("Refunded."))
    tools = [billing.as_tool(description="Makes refunds.")]
    triage = Agent("triage", config=delegate_to("billing"), tools=tools, middleware=[guard()])
    await triage.ask("Refund me.", variables={"note": f"My key is {MADE_UP_KEY}"})
    print("billing read:", billing.config.script.heard[0][0][-1]["note"])


async def serve_the_writer(url):
    writer = Agent("writer", config=model(f"Log in with {MADE_UP_KEY} and deploy."))
    async with connect(url, name="writer") as gateway:
        await gateway.serve(handler(writer))


async def hand_off_to_the_writer(url):
    async with connect(url, name="triage") as gateway:
        writer = remote(gateway, "writer", description="Writes runbooks.")
        triage = Agent("triage", config=delegate_to("writer"), tools=[writer])
        stream = MemoryStream()
        stream.where(TaskProgress).subscribe(lambda event: print(event.content, end="", flush=True))
        await triage.ask("How do I deploy?", stream=stream)
    print()


async def main(url="ws://127.0.0.1:8765"):
    await guard_a_handoff()
    serving = asyncio.create_task(serve_the_writer(url))
    await hand_off_to_the_writer(url)
    serving.cancel()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
