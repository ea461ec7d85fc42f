"""Where a process's configuration comes from: its file, and the flags that override it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import asdict, replace

from handoff_gateway.config import RELAY, Config, ConfigError, RelayConfig, load_config
from handoff_gateway.config.relays import Upstream

RELAY_PORT = 8766
_NOT_FOR_RELAYS = ("agents", "routes", "queues", "rooms", "vault")


@dataclass(frozen=True)
class ConfigSource:
    """The file and flags of `serve`. A reload reads the file again, and the flags still win."""

    file: Path | None = None
    server: Mapping[str, Any] = field(default_factory=dict)

    def load(self) -> Config:
        config = self._read()
        return replace(config, server=replace(config.server, **self.server))

    def _read(self) -> Config:
        return load_config(self.file) if self.file else Config()


@dataclass(frozen=True)
class RelaySource(ConfigSource):
    """The file and flags of `relay`, whose one upstream is `[upstreams.relay]`."""

    upstream: Mapping[str, Any] = field(default_factory=dict)
    profile: str | None = None
    rules: tuple[str, ...] = ()

    def _read(self) -> Config:
        url = {key: value for key, value in self.upstream.items() if key == "url"}
        defaults = {"server": {"port": RELAY_PORT}, "upstreams": {RELAY: url}}
        config = load_config(self.file, defaults)
        unusable = [name for name in _NOT_FOR_RELAYS if getattr(config, name)]
        unusable += [f"upstreams.{name}" for name in config.upstreams if name != RELAY]
        unusable += [
            f"server.{key}" for key in ("open", "allow_origins") if getattr(config.server, key)
        ]
        if unusable:
            raise ConfigError(
                f"{self.file}: `{unusable[0]}` is for `serve`; a relay has no agents, and its one"
                f" upstream is [upstreams.{RELAY}]"
            )
        try:
            upstream = msgspec.convert(
                {**asdict(config.upstreams[RELAY]), **self.upstream}, Upstream
            )
        except msgspec.ValidationError as error:
            raise ConfigError(str(error)) from None
        scanner = replace(
            config.scanner,
            profile=self.profile or config.scanner.profile,
            rules=[*config.scanner.rules, *self.rules],
        )
        return replace(RelayConfig(**asdict(config)), scanner=scanner, upstreams={RELAY: upstream})
