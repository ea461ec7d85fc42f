"""Starting and stopping a gateway."""

import asyncio
import gc
import logging
import signal
import ssl
import sys
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from aiohttp import web

from handoff_filters import Redactor, RuleError
from handoff_gateway.config import Config, ConfigError, Server
from handoff_gateway.core.gateway import Gateway
from handoff_gateway.core.secret import Secret
from handoff_gateway.protocol.errors import GatewayError
from handoff_gateway.server import telemetry
from handoff_gateway.server.api import alerts
from handoff_gateway.server.api.reload import RELOAD, Reload
from handoff_gateway.server.app import drain, make_app, prepare
from handoff_gateway.server.auth.access import is_loopback
from handoff_gateway.server.auth.installation import ensure_secret
from handoff_gateway.server.process import address, model_router, storage, tls
from handoff_gateway.server.process.reload import Commit, Loaded, Reloader
from handoff_gateway.server.transport.listener import listening as listening
from handoff_gateway.server.transport.unauthenticated import (
    UNAUTHENTICATED,
    UnauthenticatedConnections,
)
from handoff_gateway.store import StoreError
from handoff_gateway.store.contract import Unavailable

T = TypeVar("T")

# Each is one line that tells an operator what to change.
STARTUP_ERRORS = (ConfigError, RuleError, StoreError)

_COMMON_ANCHORS = "key token secret pass password bearer authorization _api http://"
_GIL_SWITCH_S = 0.0002
# At Python's 700, handoffs that are under way would be collected over and over.
_GC_YOUNG_OBJECTS = 10_000

logger = logging.getLogger("handoff_gateway")


@dataclass(eq=False)
class Running:
    """A started gateway, and how to reach it."""

    gateway: Gateway
    url: str
    operator_token: str
    app: web.Application
    _tls: ssl.SSLContext | None

    async def prepare(self, loaded: Loaded) -> Commit:
        config, gateway = loaded.config, self.gateway
        model_router.check_keys(config)
        alerts.check_keys(config)
        context = tls.load_context(config.server)
        redactor = await asyncio.to_thread(_ready, loaded.redactor, gateway.secret)
        commit_app = prepare(self.app, config, redactor)
        try:
            await gateway.rule_archive.save(redactor)
        except (Unavailable, GatewayError) as error:
            raise ConfigError(f"the store cannot keep the rules: {error}") from None

        async def commit() -> None:
            commit_app()
            if self._tls and context:
                tls.redirect(self._tls, context)

        return commit


@asynccontextmanager
async def running(
    config: Config, redactor: Redactor | None = None, reload: Reload | None = None
) -> AsyncIterator[Running]:
    """A gateway that serves until the block ends, and then drains."""
    settings = config.server
    check_bind(settings)
    model_router.check_keys(config)
    redactor = redactor or Loaded.of(config).redactor
    context = tls.load_context(settings)
    observer = telemetry.observer_for(config)
    secret = ensure_secret(Path(settings.data))
    redactor = _ready(redactor, secret)
    async with AsyncExitStack() as stack:
        store = await storage.store_for(config)
        gateway = Gateway(
            config,
            store,
            redactor,
            secret=secret,
            ask_model=model_router.ask_model,
            observer=observer,
        )
        stack.push_async_callback(gateway.close)
        operator_token = storage.operator_token_for(config)
        app = make_app(gateway, operator_token)
        if reload:
            app[RELOAD] = reload
        if not config.is_relay:  # Whose clients show no token.
            app[UNAUTHENTICATED] = UnauthenticatedConnections(
                config.limits.unauthenticated_connections, config.limits.authenticate_s
            )
        try:
            await gateway.start()
        except Unavailable as error:
            raise StoreError(f"the store is unavailable: {error}") from None
        url = await stack.enter_async_context(
            listening(app, settings.host, settings.port, tls=context, share=settings.workers > 1)
        )
        stack.push_async_callback(drain, app)
        if settings.workers == 1:  # Otherwise the supervisor does, as it outlives each worker.
            stack.enter_context(address.published(config, url))
        yield Running(gateway, url, operator_token, app, context)


@asynccontextmanager
async def serving(loaded: Loaded, reload: Reload) -> AsyncIterator[Running]:
    """`running`, in a process that is there for nothing else."""
    raise_open_files_limit()
    async with running(loaded.config, loaded.redactor, reload) as started:
        shorten_pauses()
        yield started
        logger.info("draining")


async def serve_until_signalled(reloader: Reloader, announce: Callable[[str], None]) -> None:
    stop = signalled()  # From the start, so that an early signal is a clean stop too.
    async with AsyncExitStack() as stack:
        async with reloader.lock:
            stack.enter_context(reloader.on_hangup())
            started = await stack.enter_async_context(serving(reloader.loaded, reloader.reload))
            reloader.nodes.append(started)
            reloader.after = partial(address.publish, url=started.url)
        announce(started.url)
        await stop.wait()


def _ready(redactor: Redactor, secret: Secret) -> Redactor:
    redactor = secret.guarded_by(redactor)
    warm_up(redactor)
    return redactor


def check_bind(settings: Server) -> None:
    if not settings.host:
        raise ConfigError("`server.host` is empty: 0.0.0.0 is every IPv4 address")
    if settings.open and not is_loopback(settings.host):
        raise ConfigError("--open lets anybody be any agent, so it binds to loopback only")


def run(main: Coroutine[Any, Any, T]) -> T:
    """`asyncio.run`, on uvloop where the platform has it."""
    if sys.platform == "win32":
        return asyncio.run(main)
    import uvloop

    return uvloop.run(main)


def warm_up(redactor: Redactor) -> None:
    """Tables and patterns are built on first use, which would stall the first stream."""
    stream = redactor.stream()
    for word in _COMMON_ANCHORS.split():
        stream.feed(f"{word} = some ")
    stream.close()
    redactor.redact_json(_COMMON_ANCHORS)  # Whole values have rules of their own.


def shorten_pauses() -> None:
    """Shorten the two pauses that stall every stream: garbage collection, and waits for the GIL."""
    gc.collect()
    gc.freeze()  # Later collections skip the objects made at start-up.
    gc.set_threshold(_GC_YOUNG_OBJECTS)
    sys.setswitchinterval(_GIL_SWITCH_S)


def raise_open_files_limit() -> None:
    """The usual soft limit, 1,024 or 256, is fewer connections than one gateway holds."""
    if sys.platform == "win32":
        return
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    # macOS reports no hard limit, and refuses more than it has.
    for wanted in (hard, 65536, 10240):
        if wanted > soft:
            with suppress(ValueError, OSError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
                break


def signalled() -> asyncio.Event:
    """An event that SIGINT and SIGTERM set."""
    loop, stop = asyncio.get_running_loop(), asyncio.Event()
    with suppress(NotImplementedError):  # On Windows, Ctrl-C cancels the main task instead.
        for number in (signal.SIGINT, signal.SIGTERM):
            loop.add_signal_handler(number, stop.set)
    return stop
