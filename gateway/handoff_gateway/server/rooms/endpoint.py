"""`/v1/rooms/{name}`: who may join, and a member's connection."""

from functools import partial

from aiohttp import web

from handoff_gateway.config import ConfigError
from handoff_gateway.config.rooms import Room
from handoff_gateway.core.findings.records import Origin
from handoff_gateway.core.gateway import Gateway
from handoff_gateway.protocol import names
from handoff_gateway.protocol.errors import Code, GatewayError
from handoff_gateway.server.api.routes import GATEWAY, Routes
from handoff_gateway.server.auth import places
from handoff_gateway.server.auth.access import (
    Caller,
    authenticate,
)
from handoff_gateway.server.auth.connections import CONNECTIONS
from handoff_gateway.server.filtering import entries
from handoff_gateway.server.rooms.member_input import MemberInput, RoomPolicy
from handoff_gateway.server.rooms.registry import RoomRegistry
from handoff_gateway.server.transport.send_queue import Account
from handoff_gateway.server.transport.socket import Socket, subprotocols

_REGISTRY = web.AppKey("room_registry", RoomRegistry)
# By the room's name. On an open gateway, None stands for the rooms that the config leaves out.
_ROOMS = web.AppKey("rooms", dict[str | None, RoomPolicy])
_FLUSH_S = 2.0

routes = Routes("other protocols")


def install(app: web.Application) -> None:
    """Raises ConfigError for a room that cannot be used."""
    gateway = app[GATEWAY]
    config = gateway.config
    if not all(map(names.NAME.fullmatch, config.rooms)):
        raise ConfigError(f"`rooms`: a name is {names.GRAMMAR[names.NAME]}")
    policy = partial(RoomPolicy, config, gateway.redactor, gateway.observer)
    rooms: dict[str | None, RoomPolicy] = {
        name: policy(f"rooms.{name}", room) for name, room in config.rooms.items()
    }
    if config.server.open:
        rooms[None] = policy("rooms", Room(members=("*",)))
    app[_ROOMS] = rooms
    app[_REGISTRY] = RoomRegistry(
        gateway.bus,
        gateway.background,
        gateway.node,
        config.limits.heartbeat_s,
        shared=gateway.store.shared,
    )
    app.on_cleanup.append(_flush)


async def _flush(app: web.Application) -> None:
    await app[_REGISTRY].flush(_FLUSH_S)


@routes.add(
    "GET /v1/rooms/{name}",
    "A WebSocket whose frames go, scanned, to the room's other members",
    {101: None},
    who=partial(authenticate, places=places.IN_ROOMS),
    name="room",
)
async def join(request: web.Request, caller: Caller) -> web.StreamResponse:
    app = request.app
    gateway, registry = app[GATEWAY], app[_REGISTRY]
    name = gateway.value_scanner.check("a room's name", request.match_info["name"])
    policy = app[_ROOMS].get(name) or app[_ROOMS].get(None)
    if policy is None:
        raise GatewayError(Code.NOT_FOUND, f"the config has no [rooms.{name}]")
    room = policy.room
    if not room.admits(caller.agent):
        raise GatewayError(Code.FORBIDDEN, f"{caller.agent} is not in `rooms.{name}.members`")
    if registry.is_cut_off:
        raise GatewayError(Code.STORE_UNAVAILABLE, "the store is unavailable; try again")

    socket = Socket(
        request,
        max_frame=room.max_message_bytes,
        protocols=_safe_protocols(gateway, request),
        max_backlog=room.max_backlog_bytes,
        account=Account(gateway.quotas, caller.agent),
        grace_s=gateway.config.limits.grace_s,
    )
    if not socket.response.can_prepare(request):
        raise GatewayError(Code.BAD_REQUEST, "join a room with a WebSocket")
    origin = Origin("room", "message", caller.agent, name)
    cutovers = entries.on_board(gateway, caller.agent, origin)
    broadcast = partial(registry.broadcast, name, socket)
    member = MemberInput(gateway.observer, cutovers, origin, socket, policy, broadcast)
    with app[CONNECTIONS].hold(caller, socket):
        await socket.accept()
        try:
            with registry.join(name, socket):
                closing = await member.run()
            if closing and not socket.response.closed:
                socket.close(closing.code, closing.fitted_reason.decode())
        finally:
            await socket.finish()
    return socket.response


def _safe_protocols(gateway: Gateway, request: web.Request) -> list[str]:
    """A browser hangs up unless one of its offers is chosen. A token is never the one."""
    return [
        offer
        for offer in subprotocols(request.headers)
        if not offer.startswith(places.OFFER.prefix)
        and gateway.value_scanner.is_clean(offer, names.LABEL)
    ]
