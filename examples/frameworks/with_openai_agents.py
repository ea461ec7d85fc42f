"""OpenAI Agents SDK: guard a native handoff, serve an agent, and hand off to it.

pip install '.[openai-agents]'    # in a clone
handoff-gateway serve --open &
python examples/frameworks/with_openai_agents.py [URL]
"""

import asyncio
import sys

from agents import Agent, Runner
from scripted import MADE_UP_KEY, Call
from scripted.openai_agents import model

from handoff_gateway import connect
from handoff_gateway.integrations.openai_agents import guard, handler, remote


async def guard_a_handoff():
    billing = Agent("billing", model=model("Refunded."))
    triage = Agent("triage", model=model(Call("transfer_to_billing")), handoffs=[billing])
    await Runner.run(triage, f"Refund me. My key is {MADE_UP_KEY}", run_config=guard())
    print("billing read:", billing.model.script.heard[0][1]["content"])


async def serve_the_writer(url):
    writer = Agent("writer", model=model(f"Log in with {MADE_UP_KEY} and deploy."))
    async with connect(url, name="writer") as gateway:
        await gateway.serve(handler(writer))


async def hand_off_to_the_writer(url):
    async with connect(url, name="triage") as gateway:
        writer = remote(gateway, "writer", description="Writes runbooks.")
        triage = Agent("triage", model=model(Call("transfer_to_writer")), handoffs=[writer])
        run = Runner.run_streamed(triage, "How do I deploy?")
        async for event in run.stream_events():
            if event.type == "raw_response_event" and event.data.type.endswith("output_text.delta"):
                print(event.data.delta, end="", flush=True)
    print()


async def main(url="ws://127.0.0.1:8765"):
    await guard_a_handoff()
    serving = asyncio.create_task(serve_the_writer(url))
    await hand_off_to_the_writer(url)
    serving.cancel()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
