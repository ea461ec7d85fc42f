"""Which settings a running gateway can change, and which need a restart."""

from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from handoff_gateway.config import RELAY, Config

# Tables and keys that are read anew for each use, or whose users are built again by a reload.
_RELOADABLE = {
    *("agents", "routes", "queues", "rooms", "upstreams", "vault"),
    *("scanner.rules", "risk.on_risk", "risk.risk_floor"),
}
_TLS_FILES = {"server.tls_cert", "server.tls_key"}


def applicable(running: Config, wanted: Config) -> tuple[Config, list[str]]:
    """`wanted` with the running value of each setting that needs a restart, and their names."""
    both_secure = running.server.tls_cert and wanted.server.tls_cert
    reloadable = _RELOADABLE | _TLS_FILES if both_secure else _RELOADABLE
    held_back: list[str] = []

    def merge(name: str, old: Any, new: Any) -> Any:
        if name in reloadable or old == new:
            return new
        if not isinstance(old, Struct):
            held_back.append(name)
            return old
        return replace(
            old,
            **{
                key: merge(f"{name}.{key}".lstrip("."), getattr(old, key), getattr(new, key))
                for key in old.__struct_fields__
            },
        )

    config: Config = merge("", running, wanted)
    if config.is_relay:  # A cutover decides which store a relay opens.
        was, upstream = running.upstreams[RELAY].on_risk, config.upstreams[RELAY]
        if (was == "cutover") != (upstream.on_risk == "cutover"):
            held_back.append(f"upstreams.{RELAY}.on_risk")
            config = replace(config, upstreams={RELAY: replace(upstream, on_risk=was)})
    return config, held_back
