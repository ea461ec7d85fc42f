"""LangGraph: guard a native handoff, serve an agent, and hand off to it.

pip install '.[langgraph]'    # in a clone
handoff-gateway serve --open &
python examples/frameworks/with_langgraph.py [URL]
"""

import asyncio
import sys

from langgraph.graph import START, MessagesState, StateGraph
from scripted import MADE_UP_KEY
from scripted.langgraph import model

from handoff_gateway import connect
from handoff_gateway.integrations.langgraph import guard, handler, remote


def agent(llm):
    async def node(state):
        return {"messages": [await llm.ainvoke(state["messages"])]}

    return node


def in_sequence(**nodes):
    builder = StateGraph(MessagesState).add_sequence(list(nodes.items()))
    return builder.add_edge(START, next(iter(nodes)))


async def guard_a_handoff():
    billing = model("Refunded.")
    builder = in_sequence(triage=agent(model("Over to billing.")), billing=agent(billing))
    graph = guard(builder.compile())
    await graph.ainvoke({"messages": [f"Refund me. My key is {MADE_UP_KEY}"]})
    print("billing read:", billing.script.heard[0][0]["content"])


async def serve_the_writer(url):
    graph = in_sequence(writer=agent(model(f"Log in with {MADE_UP_KEY} and deploy."))).compile()
    async with connect(url, name="writer") as gateway:
        await gateway.serve(handler(graph))


async def hand_off_to_the_writer(url):
    async with connect(url, name="triage") as gateway:
        builder = StateGraph(MessagesState).add_node("writer", remote(gateway, "writer"))
        graph = builder.add_edge(START, "writer").compile()
        question = {"messages": ["How do I deploy?"]}
        async for chunk, _ in graph.astream(question, stream_mode="messages"):
            print(chunk.text, end="", flush=True)
    print()


async def main(url="ws://127.0.0.1:8765"):
    await guard_a_handoff()
    serving = asyncio.create_task(serve_the_writer(url))
    await hand_off_to_the_writer(url)
    serving.cancel()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
