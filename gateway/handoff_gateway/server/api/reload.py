"""`/v1/admin/reload`: the operator has the gateway read its files again."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeAlias

from aiohttp import web
from msgspec import Struct

from handoff_gateway.config import ConfigError
from handoff_gateway.protocol.errors import Code, GatewayError
from handoff_gateway.server.api.routes import GATEWAY, Routes
from handoff_gateway.server.auth.access import Caller, authenticate_operator
from handoff_gateway.server.transport.responses import json_response
from handoff_gateway.store.contract import Unavailable


class Reloaded(Struct, frozen=True):
    """The rules now in force, and the changed settings that were not applied."""

    ruleset: str
    needs_restart: list[str]


Reload: TypeAlias = Callable[[], Awaitable[Reloaded]]  # Raises ConfigError.

RELOAD: web.AppKey[Reload] = web.AppKey("reload")

routes = Routes("operator")


@routes.add(
    "POST /v1/admin/reload",
    "Read the config, rules and certificates again, on every worker",
    Reloaded,
    who=authenticate_operator,
)
async def reload(request: web.Request, caller: Caller) -> web.Response:
    gateway = request.app[GATEWAY]
    if RELOAD not in request.app:
        raise GatewayError(Code.WRONG_STATE, "this gateway was not started from files")
    try:
        reloaded = await request.app[RELOAD]()
    except ConfigError as error:
        raise GatewayError(Code.BAD_REQUEST, f"nothing was changed: {error}") from None
    with suppress(Unavailable):  # It has happened, and the log says so.
        note = gateway.audit.note(caller.agent, "reload", detail=f"rules {reloaded.ruleset}")
        await gateway.store.commit(note)
    return json_response(reloaded)
