"""Google ADK: guard a native handoff, serve an agent, and hand off to it.

pip install '.[adk]'    # in a clone
handoff-gateway serve --open &
python examples/frameworks/with_adk.py [URL]
"""

import asyncio
import sys

from google.adk.agents import LlmAgent
from google.adk.agents.run_config import RunConfig, StreamingMode
from google.adk.apps import App
from google.adk.runners import InMemoryRunner
from google.genai import types
from scripted import MADE_UP_KEY, Call
from scripted.adk import model

from handoff_gateway import connect
from handoff_gateway.integrations.adk import guard, handler, remote


def transfer_to(name):
    return Call("transfer_to_agent", f'{{"agent_name": "{name}"}}')


async def guard_a_handoff():
    billing = LlmAgent(name="billing", model=model("Refunded."))
    triage = LlmAgent(name="triage", model=model(transfer_to("billing")), sub_agents=[billing])
    runner = InMemoryRunner(app=App(name="support", root_agent=triage, plugins=[guard()]))
    await runner.run_debug(f"Refund me. My key is {MADE_UP_KEY}", quiet=True)
    print("billing read:", billing.model.script.heard[0][1]["parts"][0]["text"])


async def serve_the_writer(url):
    writer = LlmAgent(name="writer", model=model(f"Log in with {MADE_UP_KEY} and deploy."))
    async with connect(url, name="writer") as gateway:
        await gateway.serve(handler(writer))


async def hand_off_to_the_writer(url):
    async with connect(url, name="triage") as gateway:
        writer = remote(gateway, "writer", description="Writes runbooks.")
        triage = LlmAgent(name="triage", model=model(transfer_to("writer")), sub_agents=[writer])
        runner = InMemoryRunner(triage, app_name="support")
        session = await runner.session_service.create_session(app_name="support", user_id="me")
        async for event in runner.run_async(
            user_id="me",
            session_id=session.id,
            new_message=types.UserContent("How do I deploy?"),
            run_config=RunConfig(streaming_mode=StreamingMode.SSE),
        ):
            if event.partial and event.author == "writer":
                print(event.content.parts[0].text, end="", flush=True)
    print()


async def main(url="ws://127.0.0.1:8765"):
    await guard_a_handoff()
    serving = asyncio.create_task(serve_the_writer(url))
    await hand_off_to_the_writer(url)
    serving.cancel()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
