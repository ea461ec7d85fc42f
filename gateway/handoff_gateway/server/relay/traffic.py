"""Counts each upstream's calls and errors, and times its answers."""

import time
from collections.abc import Awaitable, Callable
from http import HTTPStatus

from aiohttp import web

from handoff_gateway.core.observer import Observer, Place

HAS_FAILED = web.RequestKey("has_failed", bool)  # A stream can break off after a 200.
_ON_ANSWER: web.RequestKey[Callable[[], None]] = web.RequestKey("on_answer")


async def counted(
    observer: Observer, name: str, request: web.Request, call: Awaitable[web.StreamResponse]
) -> web.StreamResponse:
    place, started = Place("upstream", name), time.perf_counter()
    observer.called(place)
    request[_ON_ANSWER] = lambda: observer.answered(place, time.perf_counter() - started)
    response = await call
    if response.status >= HTTPStatus.BAD_REQUEST or request.get(HAS_FAILED):
        observer.failed(place)
    return response


async def note_answer(request: web.Request, _: web.StreamResponse) -> None:
    """For `on_response_prepare`, which is when a stream and a whole reply both begin."""
    if on_answer := request.get(_ON_ANSWER):
        on_answer()
