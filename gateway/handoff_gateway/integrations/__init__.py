"""Agent frameworks. `openai_agents`, `adk`, `langgraph` and `ag2` each have three functions.

`guard` redacts the framework's own handoffs, with no gateway running. `handler` puts one of its
agents behind the gateway. `remote` brings an agent behind the gateway into the framework.
"""
