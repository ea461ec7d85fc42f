"""`/v1/upstreams/{name}/...`: the relay for the config's upstreams, behind the gateway's tokens."""

import asyncio
from collections.abc import AsyncIterator, Callable
from functools import partial

from aiohttp import web

from handoff_filters import Redactor
from handoff_filters.engine import HANDLE, ScanMemory
from handoff_filters.messages import Memory
from handoff_gateway.config import Config
from handoff_gateway.core.findings.records import Origin
from handoff_gateway.protocol.errors import Close, Code, GatewayError
from handoff_gateway.server.api.routes import GATEWAY, Routes
from handoff_gateway.server.auth.access import (
    Caller,
    authenticate,
    checked_by_handler,
)
from handoff_gateway.server.auth.connections import CONNECTIONS
from handoff_gateway.server.auth.places import (
    BESIDE_A_KEY,
    IN_RELAYS,
    TOKEN_HEADER,
    Presented,
    find,
    read_token,
)
from handoff_gateway.server.filtering import entries
from handoff_gateway.server.filtering.call import Call, Closing
from handoff_gateway.server.filtering.findings import watch
from handoff_gateway.server.relay import failures, tickets, traffic
from handoff_gateway.server.relay.borrowing import borrow, closing_with_loan
from handoff_gateway.server.relay.handles import MEMORY, SCAN_MEMORY, owner_of, trip_for
from handoff_gateway.server.relay.http import forward_http
from handoff_gateway.server.relay.polling import forward_poll, is_poll
from handoff_gateway.server.relay.registry import Upstreams
from handoff_gateway.server.relay.vault import remove_parameter, remove_tokens
from handoff_gateway.server.relay.vault_audit import KeyUse, VaultAudit
from handoff_gateway.server.relay.websocket import forward_websocket
from handoff_gateway.server.transport import fast_paths_enabled
from handoff_gateway.server.transport.bodies import open_account

UPSTREAMS = web.AppKey("upstreams", Upstreams)
_VAULT_AUDIT = web.AppKey("vault_audit", VaultAudit)

routes = Routes("other protocols")


def install(app: web.Application) -> None:
    """Raises ConfigError for an upstream or a credential that cannot be used."""
    gateway = app[GATEWAY]
    app[UPSTREAMS] = Upstreams(gateway.background)
    app[_VAULT_AUDIT] = VaultAudit(gateway)
    app[MEMORY] = Memory()
    app[SCAN_MEMORY] = ScanMemory()
    commit = prepare(app, gateway.config, gateway.redactor)

    async def connected(_: web.Application) -> AsyncIterator[None]:
        commit()
        yield
        await app[UPSTREAMS].close()
        await app[_VAULT_AUDIT].close()

    app.cleanup_ctx.append(connected)


def prepare(app: web.Application, config: Config, redactor: Redactor) -> Callable[[], None]:
    return app[UPSTREAMS].prepare(config, redactor)


@routes.add(
    r"* /v1/upstreams/{name}/{path:[\s\S]*}",
    "Relay to a configured upstream; other methods pass through too",
    who=checked_by_handler,
    name="upstream",
)
@routes.add("* /v1/upstreams/{name}", who=checked_by_handler)
async def relay(request: web.Request, _: Caller) -> web.StreamResponse:
    app, name = request.app, request.match_info["name"]
    gateway = app[GATEWAY]
    call = Call.of(request, prefix=f"/v1/upstreams/{name}")
    remove_tokens(call)
    if gateway.config.server.open:
        remove_parameter(call, "agent")
    # An upstream's page must not run with the gateway's origin.
    call.extra_headers["Content-Security-Policy"] = "sandbox"
    try:
        if has_ticket := tickets.PARAMETER in request.query:
            remove_parameter(call, tickets.PARAMETER)
        handle = None if has_ticket else find(request, app[UPSTREAMS].vault.places(name), HANDLE)
        places = BESIDE_A_KEY if handle or TOKEN_HEADER in request.headers else IN_RELAYS
        caller = await (
            tickets.holder(gateway, request) if has_ticket else authenticate(request, places)
        )
        call.add_ticket = partial(tickets.add_to, gateway, caller)
        if name not in app[UPSTREAMS].clients:
            raise GatewayError(Code.NOT_FOUND, "the config has no upstream of this name")
        if handle:
            return await _forward_with_loan(name, caller, call, handle)
        place = None if has_ticket else read_token(request, IN_RELAYS).place
        entry = app[UPSTREAMS].vault.admit(caller.agent, name, call, place)
        return await forward(name, caller, call, KeyUse("vault_use", entry) if entry else None)
    except GatewayError as error:
        return failures.refusal(error)


async def _forward_with_loan(
    name: str, caller: Caller, call: Call, handle: Presented
) -> web.StreamResponse:
    app = call.request.app
    app[UPSTREAMS].vault.guard(name, call)
    try:
        borrowing = await borrow(app[GATEWAY], caller.agent, name, call, handle)
    except GatewayError as error:
        app[_VAULT_AUDIT].record(caller.agent, KeyUse("loan_denied", error.code), call)
        raise
    use = KeyUse("loan_use", borrowing.key.rule, borrowing.chain[0].handoff.id)
    with closing_with_loan(call, borrowing):
        return await forward(name, caller, call, use)


async def forward(
    name: str, caller: Caller, call: Call, key_use: KeyUse | None = None
) -> web.StreamResponse:
    """Carry a call that has been let in, for a gateway and for `relay` alike."""
    app = call.request.app
    gateway = app[GATEWAY]
    open_account(call.request, gateway.quotas, caller.agent)
    ends = caller.agent, name
    if gateway.config.is_relay:  # Both are named after the command.
        ends = "client", app[UPSTREAMS].clients[name].target.origin.host or name
    line = f"{call.request.method} {call.path or '/'}"
    asked = Origin("relay", "request", *ends, call=line)
    answered = Origin("relay", "reply", *ends[::-1], call=line)
    call.watchers["requests"] = partial(watch, gateway.findings, asked)
    call.watchers["responses"] = partial(watch, gateway.findings, answered)
    owner = owner_of(call.request, caller.agent)
    if fast_paths_enabled():
        call.history = app[SCAN_MEMORY], owner
    call.trip = trip_for(call.request, owner, app[UPSTREAMS].clients[name].config)
    call.cutovers = entries.on_board(gateway, caller.agent, answered)
    call.scheduler = gateway.background.scheduler
    with app[CONNECTIONS].hold(caller, _CallConnection(call, gateway.config.server.drain_s)):
        if key_use:
            app[_VAULT_AUDIT].record(caller.agent, key_use, call)
        carry = forward_websocket if call.is_websocket else forward_http
        with app[UPSTREAMS].using(name) as client:
            carried = (forward_poll if is_poll(client, call) else carry)(client, call)
            return await traffic.counted(gateway.observer, name, call.request, carried)


class _CallConnection:
    """A call, as the gateway's list of connections sees it."""

    def __init__(self, call: Call, drain_s: float) -> None:
        self._call, self._drain_s = call, drain_s

    def probe(self) -> None:
        """Pings are left to the two ends."""

    def close(self, code: Close, reason: str) -> None:
        call = self._call
        call.dismiss(Closing(code, reason.encode()))
        # A response may finish while the gateway drains, but not after its token is revoked.
        if code is Close.RESTARTING:
            asyncio.get_running_loop().call_later(
                self._drain_s, setattr, call, "is_out_of_time", True
            )
        elif not call.is_websocket and call.request.transport:
            call.request.transport.abort()
