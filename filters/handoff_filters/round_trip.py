"""Handles for a program that calls a model itself, with no relay."""

import secrets
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

from handoff_filters.dialects.spec import StreamAborted
from handoff_filters.engine import make_handle
from handoff_filters.messages import EventFilter, Guard, MediaType, Policy, codec, redact_document
from handoff_filters.messages.restoring import Memory, Trip
from handoff_filters.redactor import Redactor

__all__ = ["RoundTrip"]

_JSON = MediaType("application/json")


class RoundTrip:
    """Hides the values in one client's model requests, and restores them in its local calls.

    It is for one thread at a time, and each reply follows its own request. Requests, replies and
    events are parsed JSON, and are not changed in place. What cannot be scanned raises ValueError.
    """

    def __init__(
        self,
        secret: str | None = None,
        *,
        tools: Iterable[str] = (),
        redactor: Redactor | None = None,
    ) -> None:
        if isinstance(tools, str):
            raise TypeError("tools is a list of globs, not one string")
        key = secret.encode() if secret else secrets.token_bytes(32)
        self._new_trip = partial(Trip, Memory(), "", partial(make_handle, key, ""), tuple(tools))
        self._trip = self._new_trip()
        self._redactor = redactor or Redactor()

    def hide(self, request: Any) -> Any:
        """The request to send: with handles if it offers a local tool, and else with markers."""
        self._trip = self._new_trip()
        return self._whole(request, "requests")

    def restore(self, reply: Any) -> Any:
        """The reply to the latest request, with the values back in its local calls."""
        return self._whole(reply, "responses")

    def restore_stream(self, events: Iterable[Any]) -> Iterator[Any]:
        """Likewise for a streamed reply. A local call's arguments come whole, at its end."""
        return self._stream(EventFilter(self._guard("responses")), events)

    def _guard(self, direction: str) -> Guard:
        return Guard(Policy(self._redactor, direction=direction, trip=self._trip, join_ms=0))

    def _whole(self, value: Any, direction: str) -> Any:
        guard, is_reply = self._guard(direction), direction == "responses"
        try:
            return codec.loads(redact_document(guard, codec.dumps(value), _JSON, is_reply=is_reply))
        except StreamAborted as aborted:
            raise ValueError(str(aborted)) from None

    def _stream(self, scan: EventFilter, events: Iterable[Any]) -> Iterator[Any]:
        try:
            for data in map(codec.dumps, events):
                before, safe = scan.feed(data) or ((), data)
                assert isinstance(safe, bytes)  # Only a filter that joins gives drafts.
                yield from (codec.loads(message.data) for message in before)
                yield codec.loads(safe)
            yield from (codec.loads(message.data) for message in scan.close())
        except StreamAborted as aborted:
            raise ValueError(str(aborted)) from None
