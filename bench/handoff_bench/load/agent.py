"""A connection to a gateway. One agent is both caller and callee, so one token is enough."""

import secrets
from typing import Any, Self

from handoff_bench.errors import BenchError
from handoff_bench.load.wire import Endpoint, WebSocket

# An open gateway takes the name from the query, and any other from the token.
_PATH = "/v1/ws?offers=claimed&agent=bench"
_PREFIX = "bench-"


def new_id() -> str:
    return f"{_PREFIX}{secrets.token_hex(8)}"


def check_access(gateway: Endpoint) -> None:
    Agent.connect(gateway).close()


class Agent(WebSocket):
    name: str

    @classmethod
    def connect(cls, gateway: Endpoint) -> Self:
        agent = cls.call(gateway, _PATH).established()
        agent.name = agent.until("hello")["agent"]
        return agent

    def open(self, handoff_id: str, **fields: Any) -> None:
        self.send("open", id=handoff_id, **{"to": self.name, "summary": "Benchmark", **fields})

    def accept_offer(self) -> dict[str, Any]:
        offer = self.until("offer")
        if not offer["id"].startswith(_PREFIX):
            raise BenchError("this agent has real work waiting; give the benchmark its own agent")
        self.send("accept", id=offer["id"])
        return offer

    def fetch(self, key: str, **fields: Any) -> Any:
        self.send("get", key=key, **fields)
        return self.until("entry")["value"]

    def complete(self, handoff_id: str) -> None:
        self.send("complete", id=handoff_id)
        self.until("outcome", id=handoff_id)
