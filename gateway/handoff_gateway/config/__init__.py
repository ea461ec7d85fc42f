"""The operator's TOML file. An unknown key or a wrong type stops start-up, by name."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

import msgspec

from handoff_filters.text import read_toml
from handoff_gateway.config.alerts import Alert
from handoff_gateway.config.relays import Credential, Upstream
from handoff_gateway.config.rooms import Room
from handoff_gateway.config.routes import Queue, Route, Section
from handoff_gateway.config.telemetry import Telemetry
from handoff_gateway.protocol import limits, names
from handoff_gateway.protocol.envelope import OnRisk, Positive, Seconds

RELAY = "relay"  # The name of the `relay` command's upstream, and of whoever calls it.
RELAY_PREFIX = "/_handoff"  # Where a relay has the gateway's own routes.

_DAY = 86400.0


class ConfigError(Exception):
    """The configuration cannot be applied. The message is one line, and names the key."""


class Server(Section, frozen=True, kw_only=True):
    """`[server]`: where the gateway listens and keeps its data."""

    host: str = "127.0.0.1"
    port: Annotated[int, msgspec.Meta(ge=0, le=65535)] = 8765
    data: str = "handoff-data"
    store: str | None = None
    open: bool = False
    allow_origins: list[str] = []
    tls_cert: str | None = None
    tls_key: str | None = None
    workers: Annotated[int, msgspec.Meta(ge=1, le=256)] = 1
    drain_s: Annotated[float, msgspec.Meta(ge=0, le=86400)] = 10.0


class Scanner(Section, frozen=True, kw_only=True):
    profile: Literal["live", "strict"] = "live"
    rules: list[str] = []


class Risk(Section, frozen=True, kw_only=True):
    """`[risk]`: what a finding does to a stream, unless a route says otherwise."""

    on_risk: OnRisk = "cutover"
    risk_floor: OnRisk = "redact"
    low_findings: Positive = 3


class Limits(limits.Limits, frozen=True, kw_only=True, forbid_unknown_fields=True):
    pass


class Retention(Section, frozen=True, kw_only=True):
    """`[retention]`: how much of the past is kept."""

    handoffs_s: Seconds = 7 * _DAY
    audit_s: Seconds = 90 * _DAY
    findings_s: Seconds = 90 * _DAY
    findings: Positive = 1_000_000  # Records. Beyond, new findings are only counted.
    versions: Annotated[int, msgspec.Meta(ge=1, le=1000)] = 100


class Grants(Section, frozen=True, kw_only=True):
    read: list[str] = []
    write: list[str] = []


class Config(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    """The whole file. A reload replaces its tables in place, so read one when it is needed."""

    watchers: list[str] = []  # Globs of the agents that may watch every handoff.
    server: Server = Server()
    scanner: Scanner = Scanner()
    risk: Risk = Risk()
    limits: Limits = Limits()
    retention: Retention = Retention()
    telemetry: Telemetry = Telemetry()
    alerts: list[Alert] = []
    agents: dict[str, Grants] = {}
    routes: dict[str, Route] = {}
    queues: dict[str, Queue] = {}
    rooms: dict[str, Room] = {}
    upstreams: dict[str, Upstream] = {}
    vault: dict[str, Credential] = {}

    @property
    def is_relay(self) -> bool:
        return isinstance(self, RelayConfig)


class RelayConfig(Config, kw_only=True):
    """A gateway that has the one upstream `RELAY`, at its root."""


def load_config(path: Path | None, defaults: dict[str, Any] | None = None) -> Config:
    """`defaults` stand in for the keys that the file leaves out."""
    if path is None:
        return parse_config(defaults or {})
    try:
        table = _merged(defaults or {}, read_toml(path))
    except ValueError as error:
        raise ConfigError(str(error)) from None
    try:
        return _relative_to(path.parent, parse_config(table))
    except ConfigError as error:
        raise ConfigError(f"{path}: {error}") from None


def _merged(defaults: Any, given: Any) -> Any:
    if not (isinstance(defaults, dict) and isinstance(given, dict)):
        return given
    return defaults | {key: _merged(defaults.get(key), value) for key, value in given.items()}


def parse_config(table: dict[str, object]) -> Config:
    try:
        config = msgspec.convert(table, Config)
    except msgspec.ValidationError as error:
        raise ConfigError(_name_the_key(str(error), table)) from None
    for section in ("routes", "queues"):
        for name in getattr(config, section):
            if not names.NAME.fullmatch(name):
                raise ConfigError(f"`{section}.{name}`: a name is {names.GRAMMAR[names.NAME]}")
    return config


def _name_the_key(message: str, table: dict[str, object]) -> str:
    """msgspec writes `[...]` for the name of a table; find the one that it means."""
    message = message.replace("Object contains unknown field", "unknown key")
    for section in msgspec.structs.fields(Config):
        members = table.get(section.name)
        placeholder = f"$.{section.name}[...]"
        if placeholder in message and isinstance(members, dict):
            for name, member in members.items():
                try:
                    msgspec.convert({name: member}, section.type)
                except msgspec.ValidationError:
                    message = message.replace(placeholder, f"$.{section.name}.{name}")
                    break
    if found := re.fullmatch(r"Invalid enum value .* - at `\$\.(.*)`", message, re.S):
        return f"`{found[1]}` must be one of: {', '.join(_choices(Config, found[1]))}"
    return message.replace("`$.", "`")


def _choices(shape: Any, path: str) -> list[str]:
    """The values that the key at `path` may have."""
    if get_origin(shape) is Literal:
        return list(get_args(shape))
    if isinstance(shape, type) and issubclass(shape, msgspec.Struct):
        return [
            choice
            for field in msgspec.structs.fields(shape)
            if (found := re.search(rf"(?:^|\.){field.name}(?=[.\[]|$)", path))
            for choice in _choices(field.type, path[found.end() :])
        ]
    return [choice for inner in get_args(shape) for choice in _choices(inner, path)]


def _relative_to(folder: Path, config: Config) -> Config:
    """Paths in a file are relative to that file."""
    replace = msgspec.structs.replace
    server = config.server
    paths = {
        key: str(folder / value)
        for key in ("data", "tls_cert", "tls_key")
        if (value := getattr(server, key)) not in (None, getattr(Server(), key))
    }
    rules = [str(folder / path) for path in config.scanner.rules]
    return replace(
        config,
        server=replace(server, **paths),
        scanner=replace(config.scanner, rules=rules),
        upstreams={name: each.relative_to(folder) for name, each in config.upstreams.items()},
        vault={name: each.relative_to(folder) for name, each in config.vault.items()},
    )
