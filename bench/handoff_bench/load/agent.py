"""A connection to a gateway. One agent is both caller and callee, so one token is enough."""

import secrets
from typing import Any, Self

from handoff_bench.errors import BenchError
from handoff_bench.load.wire import Endpoint, WebSocket

# An open gateway takes the name from the query, and any other from the token.
_PATH = "/v1/ws?offers=claimed&agent=bench"
_ANY_RUN = "bench-"
_THIS_RUN = f"{_ANY_RUN}{secrets.token_hex(4)}"
_TIMEOUT_S = 7 * 86400  # Longer than any round or soak.


def new_id() -> str:
    return f"{_THIS_RUN}{secrets.token_hex(6)}"


def check_access(gateway: Endpoint) -> None:
    Agent.connect(gateway).close()


class Agent(WebSocket):
    """A WebSocket that speaks the gateway's protocol."""

    name: str

    @classmethod
    def connect(cls, gateway: Endpoint) -> Self:
        agent = cls.dial(gateway, _PATH).established()
        agent.name = agent.until("hello")["agent"]
        return agent

    def open(self, handoff_id: str, **fields: Any) -> None:
        defaults = {"to": self.name, "summary": "Benchmark", "timeout_s": _TIMEOUT_S}
        self.send("open", id=handoff_id, **defaults | fields)

    def accept_offer(self) -> dict[str, Any]:
        while not (offer := self.until("offer"))["id"].startswith(_THIS_RUN):
            if not offer["id"].startswith(_ANY_RUN) or offer["from"] != self.name:
                raise BenchError("this agent has real work waiting; give the benchmark its own")
            self.send("cancel", id=offer["id"])  # An interrupted run left it.
            self.send("claim")
        self.send("accept", id=offer["id"])
        return offer

    def fetch(self, key: str, **fields: Any) -> Any:
        self.send("get", key=key, **fields)
        return self.until("entry")["value"]

    def complete(self, handoff_id: str) -> None:
        self.send("complete", id=handoff_id)
        self.until("outcome", id=handoff_id)
