"""The `[upstreams.NAME]` and `[vault.NAME]` tables of the config file."""

import re
from pathlib import Path
from typing import Annotated, Literal
from urllib.parse import urlsplit

from msgspec import Meta, Struct
from msgspec.structs import replace

Positive = Annotated[int, Meta(gt=0)]
Seconds = Annotated[float, Meta(gt=0)]


class Upstream(Struct, forbid_unknown_fields=True, frozen=True, kw_only=True):
    """One server behind the relay, and how its traffic is scanned."""

    url: str
    # Who may call it with no credential. A vault entry names its own agents. "*" is every agent.
    agents: tuple[str, ...] = ()
    borrow: tuple[str, ...] = ()  # The rules whose findings a handoff may lend for this upstream.
    scan: Literal["both", "requests", "responses"] = "both"
    on_risk: Literal["redact", "cutover", "block", "observe"] = "redact"
    binary: Literal["pass", "block"] = "pass"
    # Whether a model request that offers a file or shell tool gets handles in place of markers.
    restore: Literal["local", "none"] = "local"
    restore_tools: tuple[str, ...] = ()  # Globs, added to the built-in names of such tools.
    whole_messages: bool = False
    join_ms: Annotated[int, Meta(ge=0, le=60_000)] = 250
    text_path: str | None = None
    key_path: str | None = None
    end_when: str | None = None
    pass_paths: tuple[str, ...] = ()
    pass_urls: tuple[str, ...] = ()
    ca_file: str | None = None
    max_event_bytes: Positive = 16 * 2**20
    max_body_bytes: Positive = 64 * 2**20
    connect_timeout_s: Seconds = 10.0
    # The official model clients wait this long, and a reasoning model can be silent for minutes.
    read_timeout_s: Seconds = 600.0

    def __post_init__(self) -> None:
        _check_url(self.url)
        if self.text_path is None and (self.key_path or self.end_when):
            raise ValueError("`key_path` and `end_when` need a `text_path`")
        if not all(glob.startswith(("/", "*")) for glob in self.pass_urls):
            raise ValueError("each of `pass_urls` must be a path below the relay, such as /files/*")

    def relative_to(self, folder: Path) -> "Upstream":
        return replace(self, ca_file=self.ca_file and _resolve(folder, self.ca_file))


class Credential(Struct, forbid_unknown_fields=True, frozen=True, kw_only=True):
    """Where a key is kept, and who may have it sent where. The config never holds the key."""

    upstream: str
    agents: Annotated[tuple[str, ...], Meta(min_length=1)]
    env: str | None = None
    file: str | None = None
    # Without `header`, the key takes the place of the agent's gateway token.
    header: str | None = None
    prefix: str = ""

    def __post_init__(self) -> None:
        if (self.env is None) == (self.file is None):
            raise ValueError("give exactly one of `env` and `file`")
        if self.header is None and self.prefix:
            raise ValueError("`prefix` needs a `header`")
        if self.header is not None and not re.fullmatch(r"[A-Za-z0-9_-]+", self.header):
            raise ValueError("`header` must be a header's name, such as X-Api-Key")
        if not self.prefix.isprintable():
            raise ValueError("`prefix` must be printable text")

    def relative_to(self, folder: Path) -> "Credential":
        return replace(self, file=self.file and _resolve(folder, self.file))


def _resolve(folder: Path, path: str) -> str:
    return str(folder / Path(path).expanduser())


def _check_url(url: str) -> None:
    # The URL is left out of these messages, since a mistaken one may hold a password.
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https", "ws", "wss") and parts.port != 0
    except ValueError:
        valid = False
    if not valid or not parts.hostname:
        raise ValueError("the upstream's URL must be http://, https://, ws:// or wss:// and a host")
    if "@" in parts.netloc:
        raise ValueError("the upstream's URL must not hold a user or password; use the vault")
    if parts.fragment:
        raise ValueError("the upstream's URL must not have a fragment")
