"""What a store URL says, and the keys that follow from it. No message repeats any of the URL."""

import re
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from redis.asyncio import Connection, ConnectionPool, SSLConnection
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import ResponseError

from handoff_gateway.store.contract import StoreError

_TLS_OPTIONS = ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile")
_OPTIONS = ("namespace", "timeout", *_TLS_OPTIONS)


class Keys:
    """Every key of a namespace has the same hash tag, so one script may touch any of them."""

    def __init__(self, namespace: str, database: int) -> None:
        self.prefix = f"{{handoff:{namespace}}}:"
        self.meta = f"{self.prefix}meta"  # Hash: `schema`, and `writes`, a count.
        self.writers = f"{self.prefix}writers"  # Hash: each log's writer.
        self.records = f"{self.prefix}record:"  # Hashes: `version` and `data`.
        self.indexes = f"{self.prefix}index:"  # Sorted sets, with every score 0.
        self.logs = f"{self.prefix}log:"  # Streams; see `entry_id`.
        # Unlike keys, channels are common to all of a server's databases.
        self.channel = f"{self.prefix}notices:{database}"


def entry_id(position: int) -> str:
    """A stream has no id 0-0, but a log may have a position 0."""
    return f"{position}-1"


@dataclass(frozen=True)
class Address:
    """A parsed Redis URL."""

    server: str
    keys: Keys
    timeout: float
    settings: dict[str, Any] = field(repr=False)

    def pool(self) -> ConnectionPool:
        # No retries: a write that is sent twice may apply twice, or conflict with itself.
        # No socket timeout: callers bound whole exchanges.
        return ConnectionPool(
            **self.settings, protocol=2, retry=Retry(NoBackoff(), 0), socket_timeout=None
        )

    def explain(self, error: BaseException) -> str:
        if isinstance(error, TimeoutError):
            return f"Redis at {self.server} did not answer in {self.timeout:g} s"
        reason = " ".join(str(error).split()) or type(error).__name__
        if isinstance(error, ResponseError):
            reason = reason.partition(", with args")[0]  # An unknown command is quoted whole.
        if password := self.settings["password"]:
            reason = reason.replace(password, "***")
        return f"Redis at {self.server}: {reason}"


def parse(url: str) -> Address:
    try:
        parts = urlsplit(url)
        host, port = parts.hostname, parts.port or 6379
        database = int(parts.path.removeprefix("/") or 0)
        if not host or parts.fragment:
            raise ValueError
    except ValueError:
        raise StoreError(
            "the store URL must be redis[s]://[[USER]:PASSWORD@]HOST[:PORT][/DATABASE],"
            " with any / ? # or @ in the password percent-encoded"
        ) from None

    options = dict(parse_qsl(parts.query, keep_blank_values=True))
    if not options.keys() <= set(_OPTIONS):
        raise StoreError(f"the store URL has an unknown option; it takes {', '.join(_OPTIONS)}")
    namespace = options.get("namespace", "default")
    if not re.fullmatch(r"[A-Za-z0-9_.-]{1,64}", namespace):
        raise StoreError("the store URL's namespace must be 1 to 64 of A-Z a-z 0-9 _ . -")
    timeout = options.get("timeout", "10")
    if not re.fullmatch(r"[0-9]{1,4}(\.[0-9]+)?", timeout) or not float(timeout):
        raise StoreError("the store URL's timeout must be a number of seconds above 0")

    settings: dict[str, Any] = {
        "connection_class": Connection,
        "host": host,
        "port": port,
        "db": database,
        "username": unquote(parts.username or "") or None,
        "password": unquote(parts.password or "") or None,
    }
    tls = {name: options[name] for name in _TLS_OPTIONS if name in options}
    if parts.scheme == "rediss":
        settings |= tls | {"connection_class": SSLConnection, "ssl_check_hostname": True}
    elif tls:
        raise StoreError("the store URL has TLS options, so it must start with rediss://")
    return Address(f"{host}:{port}", Keys(namespace, database), float(timeout), settings)
