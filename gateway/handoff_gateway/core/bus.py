"""Notices between nodes, routed by the first part of their topic."""

from collections.abc import Callable

from handoff_gateway.store.contract import Store

Handler = Callable[[str, bytes], None]


class Bus:
    """Publishes notices through the store, and calls this node's handlers for them."""

    def __init__(self, store: Store) -> None:
        self._handlers: dict[str, list[Handler]] = {}
        self.publish = store.publish
        store.listen(self._on_notice)

    def on(self, kind: str, handler: Handler) -> None:
        """Call `handler(rest, payload)` for each notice whose topic is `kind/rest`."""
        self._handlers.setdefault(kind, []).append(handler)

    def off(self, kind: str, handler: Handler) -> None:
        self._handlers[kind].remove(handler)

    def _on_notice(self, topic: str, payload: bytes) -> None:
        kind, _, rest = topic.partition("/")
        for handler in tuple(self._handlers.get(kind, ())):
            handler(rest, payload)
