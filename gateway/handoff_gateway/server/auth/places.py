"""Where a request may carry a gateway token, and the one function that reads it."""

import re
from base64 import b64decode
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from aiohttp import web

from handoff_gateway.server.transport.socket import subprotocols

AUTHORIZATION, OFFERS = "Authorization", "Sec-WebSocket-Protocol"
KEY_PARAMETER = "key"
# They say who is calling when a handle stands where the token would. The second needs `--open`.
TOKEN_HEADER, AGENT_HEADER = "Handoff-Token", "Handoff-Agent"


class Place(NamedTuple):
    """A header and what precedes the token in it. With no header, the query's `key`."""

    header: str | None
    prefix: str = ""


class Presented(NamedTuple):
    """A token, and where it stood."""

    token: str
    place: Place


BEARER = Place(AUTHORIZATION, "Bearer ")
# A browser cannot set a WebSocket's headers, so it offers the token as a subprotocol.
OFFER = Place(OFFERS, "bearer.")
# A client that cannot set a header sends the `user:password@` of its URL as one.
_BASIC = Place(AUTHORIZATION, "Basic ")

# Each is in order of precedence.
USUAL = (BEARER, OFFER)
IN_ROOMS = (_BASIC, *USUAL)
BESIDE_A_KEY = (Place(TOKEN_HEADER),)
# Wherever a provider's client puts its key. The relay empties all of these before it forwards.
IN_RELAYS = (
    Place(AUTHORIZATION),  # With any scheme, or none.
    Place("X-Api-Key"),
    Place("X-Goog-Api-Key"),
    Place("Api-Key"),
    Place(None),
    Place(OFFERS, "openai-insecure-api-key."),
    *USUAL,
)


def read_token(request: web.Request, places: Sequence[Place]) -> Presented:
    """The first token in these places. If there is none, an empty one."""
    found = (each for place in places for each in _read(request, place))
    return max(found, key=lambda each: bool(each.token), default=Presented("", BEARER))


def find(request: web.Request, places: Sequence[Place], shape: re.Pattern[str]) -> Presented | None:
    """The first value in these places that has this shape in it."""
    found = (each for place in places for each in _read(request, place))
    return next((each for each in found if shape.search(each.token)), None)


def _read(request: web.Request, place: Place) -> Iterator[Presented]:
    if place.header is None:
        values = request.query.getall(KEY_PARAMETER, [])
    elif place.header == OFFERS:
        values = subprotocols(request.headers)
    else:
        values = request.headers.getall(place.header, [])
    for value in values:
        scheme, _, rest = value.partition(" ")
        if place.header != AUTHORIZATION or not rest:
            if value.startswith(place.prefix):
                yield Presented(value.removeprefix(place.prefix), place)
        elif place.prefix.lower() in ("", f"{scheme.lower()} "):
            token = _password(rest) if place == _BASIC else rest.strip()
            yield Presented(token, Place(AUTHORIZATION, f"{scheme} "))


def _password(credentials: str) -> str:
    with suppress(ValueError):
        return b64decode(credentials.strip(), validate=True).decode("latin-1").partition(":")[2]
    return ""
