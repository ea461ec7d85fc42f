"""`--workers N`: several gateways on one port, each a process that is restarted if it dies.

A worker gets its settings on standard input, which stays open for as long as the supervisor
lives. It answers on standard output with one line: an empty one once it listens, or why it cannot.
"""

import asyncio
import logging
import os
import pickle
import socket
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

from msgspec.structs import replace

from handoff_gateway.config import Config, ConfigError
from handoff_gateway.server.auth.operator_token import ensure_operator_token
from handoff_gateway.server.process import address
from handoff_gateway.server.process.logs import LogStyle
from handoff_gateway.server.process.run import check_bind, signalled
from handoff_gateway.server.transport.listener import bound, url_of

WORKERS_DIR = "HANDOFF_WORKERS_DIR"  # A private directory for what the workers share.

_STOP_S = 15.0  # Past `drain_s`. By default the sum is under the 30 s that Kubernetes waits.
_FIRST_DELAY_S = 0.1
_MAX_DELAY_S = 5.0

logger = logging.getLogger("handoff_gateway")


async def supervise(config: Config, log_style: LogStyle, announce: Callable[[str], None]) -> None:
    settings = config.server
    if settings.store in (None, "sqlite"):
        raise ConfigError("several workers need Redis, as SQLite has one writer: give --store URL")
    if not hasattr(socket, "SO_REUSEPORT"):
        raise ConfigError("this system cannot share a port between workers")
    check_bind(settings)
    stopping = asyncio.create_task(signalled().wait())
    # Bind without sharing first: that fails if another gateway's workers have the port.
    with bound(settings.host, settings.port) as sockets:
        port = sockets[0].getsockname()[1]
    ensure_operator_token(Path(settings.data))
    with ExitStack() as stack:
        # Keeps the port reserved while no worker is running.
        stack.enter_context(bound(settings.host, port, share=True))
        shared_dir = stack.enter_context(tempfile.TemporaryDirectory(prefix="handoff-workers-"))
        pickled_settings = pickle.dumps(
            (replace(config, server=replace(settings, port=port)), log_style)
        )
        workers = [_Worker(pickled_settings, shared_dir) for _ in range(settings.workers)]

        async def serve() -> None:
            await asyncio.gather(*(worker.start() for worker in workers))
            url = url_of(settings.host, port, secure=settings.tls_cert is not None)
            stack.enter_context(address.published(config, url))
            announce(url)
            await asyncio.gather(*(worker.keep_running() for worker in workers))

        serving = asyncio.create_task(serve())
        try:
            await asyncio.wait([serving, stopping], return_when=asyncio.FIRST_COMPLETED)
            if serving.done():
                serving.result()
        finally:
            serving.cancel()
            await asyncio.gather(*(worker.stop(settings.drain_s + _STOP_S) for worker in workers))


class _Worker:
    def __init__(self, pickled_settings: bytes, shared_dir: str) -> None:
        self._pickled_settings = pickled_settings
        self._environment = {**os.environ, WORKERS_DIR: shared_dir}
        self._process: asyncio.subprocess.Process | None = None

    async def start(self) -> None:
        try:
            self._process = process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-P", "-m", "handoff_gateway.server.process.worker"),
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                env=self._environment,
                start_new_session=True,  # Ctrl-C reaches it only by way of the supervisor.
            )
        except OSError as error:
            raise ConfigError(f"cannot start a worker: {error.strerror}") from None
        assert process.stdin and process.stdout
        process.stdin.write(self._pickled_settings)
        if (answer := await process.stdout.readline()) != b"\n":
            raise ConfigError(answer.decode().strip() or "a worker died as it started")
        logger.debug("worker %d is ready", process.pid)

    async def keep_running(self) -> None:
        delay_s = _FIRST_DELAY_S
        while True:
            assert self._process is not None
            since = time.monotonic()
            status = await self._process.wait()
            logger.warning("worker %d ended (%d); starting another", self._process.pid, status)
            steady = time.monotonic() - since > _MAX_DELAY_S
            delay_s = _FIRST_DELAY_S if steady else min(delay_s * 2, _MAX_DELAY_S)
            await asyncio.sleep(delay_s)
            try:
                await self.start()
            except ConfigError as error:
                logger.error("%s", error)

    async def stop(self, timeout_s: float) -> None:
        if (process := self._process) is None:
            return
        with suppress(ProcessLookupError):
            process.terminate()
            try:
                await asyncio.wait_for(process.wait(), timeout_s)
            except TimeoutError:
                logger.error("worker %d did not drain in time, and was killed", process.pid)
                process.kill()
        await process.wait()
