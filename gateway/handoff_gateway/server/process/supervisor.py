"""`--workers N`: several gateways on one port, each a process that is restarted if it dies."""

import asyncio
import logging
import os
import socket
import sys
import tempfile
import time
from collections.abc import Callable, Coroutine
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from handoff_gateway.config import ConfigError
from handoff_gateway.server.auth.operator_token import ensure_operator_token
from handoff_gateway.server.process import address, pipe
from handoff_gateway.server.process.logs import LogStyle
from handoff_gateway.server.process.reload import Commit, Loaded, Reloader
from handoff_gateway.server.process.run import check_bind, signalled
from handoff_gateway.server.transport.listener import bound, url_of

WORKERS_DIR = "HANDOFF_WORKERS_DIR"  # A private directory for what the workers share.

_STOP_S = 15.0  # Past `drain_s`. By default the sum is under the 30 s that Kubernetes waits.
_ANSWER_S = 60.0
_GONE = "a worker ended before it answered"
_FIRST_DELAY_S = 0.1
_MAX_DELAY_S = 5.0

logger = logging.getLogger("handoff_gateway")


async def supervise(
    reloader: Reloader, log_style: LogStyle, announce: Callable[[str], None]
) -> None:
    config = reloader.loaded.config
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
        workers = [_Worker(reloader, port, log_style, shared_dir) for _ in range(settings.workers)]
        reloader.nodes += workers
        stack.enter_context(reloader.on_hangup())

        async def serve() -> None:
            async with reloader.lock:
                await asyncio.gather(*(worker.start() for worker in workers))
            url = url_of(settings.host, port, secure=settings.tls_cert is not None)
            stack.enter_context(address.published(config, url))
            reloader.after = partial(address.publish, url=url)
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
    def __init__(self, reloader: Reloader, port: int, log_style: LogStyle, shared_dir: str) -> None:
        self._reloader, self._port, self._log_style = reloader, port, log_style
        self._answers: asyncio.Queue[str | None] = asyncio.Queue()
        self._tasks: set[asyncio.Task[None]] = set()
        self._is_up = False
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
        self._answers, self._is_up = asyncio.Queue(), True
        self._spawn(self._listen(process, self._answers))
        start = (self._on_port(self._reloader.loaded), self._log_style)
        if problem := await self._ask("start", start):
            raise ConfigError(problem)
        logger.debug("worker %d is ready", process.pid)

    async def prepare(self, loaded: Loaded) -> Commit:
        """A worker that is down has nothing to prepare: it will start on what is then loaded."""
        if (error := await self._ask("prepare", self._on_port(loaded))) and error != _GONE:
            raise ConfigError(error)

        async def commit() -> None:
            await self._ask("commit")

        return commit

    def _on_port(self, loaded: Loaded) -> Loaded:
        config = loaded.config
        return loaded._replace(
            config=replace(config, server=replace(config.server, port=self._port))
        )

    async def _ask(self, kind: str, value: object = None) -> str | None:
        """Send an order, and give its error if any. A worker that does not answer is replaced."""
        process = self._process
        if not (self._is_up and process and process.stdin):
            return _GONE
        process.stdin.write(pipe.pack(kind, value))
        try:
            return await asyncio.wait_for(self._answers.get(), _ANSWER_S)
        except TimeoutError:
            self._is_up = False
            with suppress(ProcessLookupError):
                process.kill()
            return _GONE

    async def _listen(
        self, process: asyncio.subprocess.Process, answers: asyncio.Queue[str | None]
    ) -> None:
        assert process.stdin and process.stdout
        while message := await pipe.receive(process.stdout):
            if message[0] == "reload":
                self._spawn(self._reload_for(process.stdin))
            else:
                answers.put_nowait(message[1])
        if process is self._process:
            self._is_up = False
        answers.put_nowait(_GONE)

    async def _reload_for(self, worker: asyncio.StreamWriter) -> None:
        outcome: object = "the reload failed; see the log"
        try:
            outcome = await self._reloader.reload()
        except ConfigError as error:
            outcome = str(error)
        finally:
            if not worker.is_closing():
                worker.write(pipe.pack("reloaded", outcome))

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)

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
                async with self._reloader.lock:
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
