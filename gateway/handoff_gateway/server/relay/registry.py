"""The upstreams in force, and their vault. A reload replaces them; a call under way goes on."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from handoff_filters import Redactor
from handoff_gateway.config import Config, ConfigError
from handoff_gateway.core.background import Background
from handoff_gateway.protocol import names
from handoff_gateway.server.relay.client import UpstreamClient
from handoff_gateway.server.relay.vault import Vault, check_borrowing


class Upstreams:
    """A client for each upstream. One that was replaced is closed when its last call ends."""

    def __init__(self, background: Background) -> None:
        self.clients: dict[str, UpstreamClient] = {}
        self.vault = Vault({}, {})
        self._background = background
        self._last: dict[str, UpstreamClient] = {}  # Of removed upstreams too, for their counts.
        self._calls: Counter[UpstreamClient] = Counter()  # Has every client that is open.

    def prepare(self, config: Config, redactor: Redactor) -> Callable[[], None]:
        """Raises ConfigError, or gives the function that puts this config in force."""
        if not all(map(names.NAME.fullmatch, config.upstreams)):
            raise ConfigError(f"`upstreams`: a name is {names.GRAMMAR[names.NAME]}")
        clients = {
            name: UpstreamClient(name, upstream, redactor, config.risk.low_findings)
            for name, upstream in config.upstreams.items()
        }
        check_borrowing(config.upstreams, redactor)
        vault = Vault(config.vault, config.upstreams)

        def commit() -> None:
            replaced, self.clients, self.vault = self.clients, clients, vault
            for name, client in clients.items():
                if name in self._last:
                    client.succeed(self._last[name])
                client.open()
                self._last[name], self._calls[client] = client, 0
            for client in replaced.values():
                self._close_if_unused(client)

        return commit

    @contextmanager
    def using(self, name: str) -> Iterator[UpstreamClient]:
        client = self.clients[name]
        self._calls[client] += 1
        try:
            yield client
        finally:
            self._calls[client] -= 1
            self._close_if_unused(client)

    async def close(self) -> None:
        for client in list(self._calls):
            await client.close()
        for client in self._last.values():
            for observer in client.observers.values():
                observer.log_totals()

    def _close_if_unused(self, client: UpstreamClient) -> None:
        if not self._calls[client] and self.clients.get(client.name) is not client:
            del self._calls[client]
            self._background.spawn(client.close())
