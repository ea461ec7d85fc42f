"""`/v1/rooms/{name}`: who may join, and a member's connection."""

from collections.abc import Callable
from functools import partial
from typing import Annotated

from aiohttp import WSCloseCode, web
from msgspec import Meta, Struct

from handoff_filters import Redactor
from handoff_gateway.config import Config, ConfigError
from handoff_gateway.config.rooms import Room
from handoff_gateway.core.findings.records import Origin
from handoff_gateway.core.gateway import Gateway
from handoff_gateway.core.observer import Place
from handoff_gateway.protocol import names
from handoff_gateway.protocol.errors import Code, GatewayError
from handoff_gateway.protocol.rooms import SUBPROTOCOL
from handoff_gateway.server.api.queries import read_query
from handoff_gateway.server.api.routes import GATEWAY, Routes
from handoff_gateway.server.auth import places
from handoff_gateway.server.auth.access import (
    Caller,
    authenticate,
)
from handoff_gateway.server.auth.connections import CONNECTIONS
from handoff_gateway.server.filtering import entries
from handoff_gateway.server.rooms.history import History
from handoff_gateway.server.rooms.member_input import MemberInput, RoomPolicy
from handoff_gateway.server.rooms.message_input import MessageInput
from handoff_gateway.server.rooms.registry import Member, RoomRegistry
from handoff_gateway.server.transport.socket import Socket, subprotocols

_REGISTRY = web.AppKey("room_registry", RoomRegistry)
# By the room's name. On an open gateway, None stands for the rooms that the config leaves out.
_ROOMS = web.AppKey("rooms", dict[str | None, RoomPolicy])
_HISTORY = web.AppKey("room_history", History)
_FLUSH_S = 2.0

routes = Routes("other protocols")


class _Query(Struct, frozen=True):
    history: Annotated[int, Meta(ge=0)] = 0


def install(app: web.Application) -> None:
    """Raises ConfigError for a room that cannot be used."""
    gateway = app[GATEWAY]
    config = gateway.config
    app[_ROOMS] = _policies(gateway, config, gateway.redactor)
    app[_HISTORY] = History(gateway)
    app[_REGISTRY] = RoomRegistry(
        gateway.bus,
        gateway.background,
        gateway.node,
        config.limits.heartbeat_s,
        shared=gateway.store.shared,
    )
    app.on_cleanup.append(_flush)


def prepare(app: web.Application, config: Config, redactor: Redactor) -> Callable[[], None]:
    """For a reload. Members keep the room's old settings, unless they have lost a right."""
    policies = _policies(app[GATEWAY], config, redactor)

    def commit() -> None:
        app[_ROOMS].clear()
        app[_ROOMS].update(policies)
        for member in app[_REGISTRY].members:
            _close_unless_admitted(app, member)

    return commit


def _policies(gateway: Gateway, config: Config, redactor: Redactor) -> dict[str | None, RoomPolicy]:
    if not all(map(names.NAME.fullmatch, config.rooms)):
        raise ConfigError(f"`rooms`: a name is {names.GRAMMAR[names.NAME]}")
    policy = partial(RoomPolicy, config, redactor, gateway.observer)
    policies: dict[str | None, RoomPolicy] = {
        name: policy(f"rooms.{name}", room) for name, room in config.rooms.items()
    }
    if config.server.open:
        policies[None] = policy("rooms", Room(members=("*",)))
    return policies


def _policy(app: web.Application, name: str) -> RoomPolicy | None:
    return app[_ROOMS].get(name) or app[_ROOMS].get(None)


def _close_unless_admitted(app: web.Application, member: Member) -> None:
    policy = _policy(app, member.room)
    has_right = policy and (policy.room.may_send if member.may_send else policy.room.admits)
    if not (has_right and has_right(member.agent)):
        member.socket.close(WSCloseCode.POLICY_VIOLATION, "forbidden: the room's members changed")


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
    policy = _policy(app, name)
    if policy is None:
        raise GatewayError(Code.NOT_FOUND, f"the config has no [rooms.{name}]")
    room = policy.room
    if not room.admits(caller.agent):
        raise GatewayError(Code.FORBIDDEN, f"{caller.agent} is not in `rooms.{name}.members`")
    if registry.is_cut_off:
        raise GatewayError(Code.STORE_UNAVAILABLE, "the store is unavailable; try again")

    is_raw = SUBPROTOCOL not in subprotocols(request.headers)
    history_count = 0 if is_raw else read_query(request, _Query).history
    socket = Socket(
        request,
        max_frame=room.max_message_bytes,
        protocols=_safe_protocols(gateway, request) if is_raw else [SUBPROTOCOL],
        max_backlog=room.max_backlog_bytes,
        grace_s=gateway.config.limits.grace_s,
    )
    if not socket.response.can_prepare(request):
        raise GatewayError(Code.BAD_REQUEST, "join a room with a WebSocket")
    origin = Origin("room", "message", caller.agent, name)
    cutovers = entries.on_board(gateway, caller.agent, origin)
    member = Member(name, caller.agent, socket, is_raw, room.may_send(caller.agent))
    broadcast = partial(registry.broadcast, member)
    frames = MemberInput(gateway.observer, cutovers, origin, socket, policy, broadcast)
    with app[CONNECTIONS].hold(caller, socket):
        await socket.accept()
        try:
            with registry.join(member, room.max_backlog_bytes):
                _close_unless_admitted(app, member)  # A reload may have come during the handshake.
                if is_raw:
                    closing = await frames.run()
                else:
                    messages = MessageInput(
                        gateway, registry, app[_HISTORY], cutovers, room, member, frames
                    )
                    closing = await messages.run(history_count)
            if closing and closing.is_error:
                gateway.observer.failed(Place("room", name))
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
