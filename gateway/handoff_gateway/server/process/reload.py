"""Reading the files again, and applying them on every worker or on none.

The files are read once. Each node then *prepares*, which builds all that can fail, and only when
all have done so does each *commit*.
"""

import asyncio
import logging
import signal
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple, Protocol, TypeAlias

from handoff_filters import Redactor, RuleError
from handoff_gateway.config import Config, ConfigError
from handoff_gateway.config.changes import applicable
from handoff_gateway.config.source import ConfigSource
from handoff_gateway.diagnostics import log_exception
from handoff_gateway.server.api.reload import Reloaded

Commit: TypeAlias = Callable[[], Awaitable[None]]  # Applies what was prepared, and cannot fail.

logger = logging.getLogger("handoff_gateway")


class Loaded(NamedTuple):
    """What the config file and the rule files held at one moment."""

    config: Config
    redactor: Redactor

    @classmethod
    def of(cls, config: Config) -> "Loaded":
        return cls(config, Redactor(config.scanner.profile, config.scanner.rules))


class Node(Protocol):
    async def prepare(self, loaded: Loaded) -> Commit:
        """Change nothing yet. Raises ConfigError for what this node cannot apply."""


class Reloader:
    """Reloads its `nodes`, one reload at a time. `loaded` is what they run on."""

    def __init__(self, source: ConfigSource, config: Config) -> None:
        self.loaded = Loaded.of(config)
        self.nodes: list[Node] = []
        self.after: Callable[[Config], None] = lambda _: None
        self.lock = asyncio.Lock()
        self._source = source
        self._were_empty = self._empty_files(config)

    async def reload(self) -> Reloaded:
        async with self.lock:
            try:
                loaded, needs_restart = await asyncio.to_thread(self._read)
                commits = [await node.prepare(loaded) for node in self.nodes]
            except (ConfigError, RuleError) as error:
                logger.error("not reloaded, and nothing was changed: %s", error)
                raise ConfigError(str(error)) from None
            self.loaded, self._were_empty = loaded, self._empty_files(loaded.config)
            await asyncio.gather(*(commit() for commit in commits))
            try:
                self.after(loaded.config)
            except ConfigError as error:
                logger.warning("%s", error)
        logger.info("reloaded; the rules are version %s", loaded.redactor.version)
        if needs_restart:
            logger.warning("not applied until a restart: %s", ", ".join(needs_restart))
        return Reloaded(loaded.redactor.version, needs_restart)

    def _read(self) -> tuple[Loaded, list[str]]:
        config, needs_restart = applicable(self.loaded.config, self._source.load())
        # Valid, but more often caught in mid-write than meant to drop every rule or route.
        if emptied := self._empty_files(config) - self._were_empty:
            raise ConfigError(f"{min(emptied)} is empty; if that is meant, put a comment in it")
        return Loaded.of(config), needs_restart

    def _empty_files(self, config: Config) -> set[Path]:
        paths = [Path(each) for each in (self._source.file, *config.scanner.rules) if each]
        return {path for path in paths if path.is_file() and not path.stat().st_size}

    @contextmanager
    def on_hangup(self) -> Iterator[None]:
        """Reload on SIGHUP. Signals that come during a reload make one more."""
        wanted = asyncio.Event()

        async def keep_reloading() -> None:
            while await wanted.wait():
                wanted.clear()
                try:
                    await self.reload()
                except ConfigError:
                    pass  # Logged already.
                except Exception as error:
                    log_exception(logger, "the reload failed", error)

        if hasattr(signal, "SIGHUP"):
            asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, wanted.set)
        task = asyncio.create_task(keep_reloading())
        try:
            yield
        finally:
            task.cancel()
