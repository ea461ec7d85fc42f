"""Three frameworks in one chain: OpenAI Agents SDK -> LangGraph -> Google ADK.

The last agent's tokens come back through both hops as it writes them. It lets a key slip, which
is redacted at the first. Each agent could be a process of its own.

pip install '.[openai-agents,langgraph,adk]'    # in a clone
handoff-gateway serve --open &
python examples/frameworks/chain.py [URL]
"""

import asyncio
import sys

from agents import Agent, Runner
from google.adk.agents import LlmAgent
from langgraph.graph import START, MessagesState, StateGraph
from scripted import MADE_UP_KEY, Call
from scripted.adk import model as adk_model
from scripted.openai_agents import model as openai_model

from handoff_gateway import connect
from handoff_gateway.integrations import adk, langgraph, openai_agents

RUNBOOK = f"Build the image, log in with {MADE_UP_KEY} and push it. Then restart the service."


async def serve_writer(url, model):
    async with connect(url, name="writer") as gateway:
        await gateway.serve(adk.handler(LlmAgent(name="writer", model=model)))


async def serve_planner(url):
    async with connect(url, name="planner") as gateway:
        builder = StateGraph(MessagesState)
        builder.add_node("plan", lambda state: {"messages": [("ai", "Our runbook says:")]})
        builder.add_node("write", langgraph.remote(gateway, "writer", on_risk="redact"))
        builder.add_edge(START, "plan").add_edge("plan", "write")
        await gateway.serve(langgraph.handler(builder.compile()))


async def ask_triage(url, question):
    async with connect(url, name="triage") as gateway:
        planner = openai_agents.remote(gateway, "planner")
        triage = Agent(
            "triage", model=openai_model(Call("transfer_to_planner")), handoffs=[planner]
        )
        async for event in Runner.run_streamed(triage, question).stream_events():
            if event.type == "raw_response_event" and event.data.type.endswith("output_text.delta"):
                yield event.data.delta


async def main(url="ws://127.0.0.1:8765"):
    serving = asyncio.gather(serve_writer(url, adk_model(RUNBOOK)), serve_planner(url))
    async for token in ask_triage(url, "How do I deploy?"):
        print(token, end="", flush=True)
    print()
    serving.cancel()
    await asyncio.gather(serving, return_exceptions=True)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
