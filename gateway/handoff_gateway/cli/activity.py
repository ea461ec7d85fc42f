"""Handoffs as they open and change state, found by asking for the newest again and again."""

import asyncio
from collections.abc import AsyncGenerator
from itertools import islice

from handoff_gateway.cli.api import Api, route
from handoff_gateway.cli.terminal import note
from handoff_gateway.client import GatewayError
from handoff_gateway.protocol.errors import Code
from handoff_gateway.protocol.events import HandoffInfo

_INTERVAL_S = 1.0
_WINDOW = 200
_STRAGGLERS_PER_ROUND = 10  # Unfinished handoffs that have left the window cost a request each.
_MAX_STRAGGLERS = 1000
_MAX_FAILURES = 60


async def changes(api: Api) -> AsyncGenerator[HandoffInfo, None]:
    """Those of the newest that are unfinished, and from then on each that is new or changed."""
    poller, failures = _Poller(api), 0
    changed = [info for info in await poller.poll() if _is_unsettled(info)]
    note("Watching handoffs until Ctrl-C. Give an id to read one's text.")
    while True:
        for info in changed:
            yield info
        await asyncio.sleep(_INTERVAL_S)
        try:
            changed, failures = await poller.poll(), 0
        except GatewayError as error:
            if not error.retryable or failures >= _MAX_FAILURES:
                raise
            changed, failures = [], failures + 1


class _Poller:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._window: dict[str, HandoffInfo] = {}
        self._stragglers: dict[str, HandoffInfo] = {}  # The longest unchecked first.

    async def poll(self) -> list[HandoffInfo]:
        """What differs from the last poll, oldest first. A failed poll changes no state."""
        newest = await self._api.newest(route("handoffs"), "handoffs", HandoffInfo, _WINDOW)
        window = {info.id: info for info in reversed(newest)}
        known = self._stragglers | self._window
        stragglers = {
            key: info for key, info in known.items() if key not in window and _is_unsettled(info)
        }
        checked = []
        for key in list(islice(stragglers, _STRAGGLERS_PER_ROUND)):
            del stragglers[key]
            if info := await self._inspect(key):
                stragglers[key] = info
                checked.append(info)
        if len(window) == _WINDOW and self._window and window.keys().isdisjoint(self._window):
            note("[handoffs open faster than they can be shown; `audit` has them all]")
        self._window, self._stragglers = window, dict(islice(stragglers.items(), _MAX_STRAGGLERS))
        return [
            info
            for info in (*checked, *window.values())
            if info.id not in known or _progress(known[info.id]) != _progress(info)
        ]

    async def _inspect(self, handoff_id: str) -> HandoffInfo | None:
        try:
            return await self._api.call("GET", route("handoffs", handoff_id), HandoffInfo)
        except GatewayError as error:
            if error.code != Code.UNKNOWN_ID:
                raise
            return None  # It has been forgotten, or has gone to another callee.


def _progress(info: HandoffInfo) -> tuple[str, str | None]:
    return info.state, info.waiting_for


def _is_unsettled(info: HandoffInfo) -> bool:
    return info.ended_at is None or info.waiting_for is not None
