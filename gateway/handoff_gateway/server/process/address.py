"""The file by which a command on the same machine finds the gateway of a data directory."""

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

import msgspec

from handoff_gateway.config import RELAY_PREFIX, Config, ConfigError

FILE_NAME = "address.json"
_RELAY_FILES = "relay-*.json"
_PROBE_S = 1.0
_LOOPBACK_FOR = {"//0.0.0.0:": "//127.0.0.1:", "//[::]:": "//[::1]:"}


class Address(msgspec.Struct, frozen=True):
    """Where a running gateway listens."""

    url: str
    shared: bool = False  # The store is Redis, and not in this directory.
    # The gateway's own certificate. A local client trusts just that, whatever names it is for.
    certificate: str | None = None


@contextmanager
def published(config: Config, url: str) -> Iterator[None]:
    path, local_url = _place(config, url)
    publish(config, url)
    try:
        yield
    finally:
        if (address := _read(path)) and address.url == local_url:
            with suppress(OSError):
                path.unlink()


def publish(config: Config, url: str) -> None:
    """Again after a reload, since the certificate may be a new one."""
    settings, (path, url) = config.server, _place(config, url)
    shared, draft = settings.store not in (None, "sqlite"), Path(f"{path}.{os.getpid()}")
    try:
        certificate = settings.tls_cert and _first_certificate(Path(settings.tls_cert))
        if _read(path) != (address := Address(url, shared, certificate)):
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            draft.touch(mode=0o600)
            draft.write_bytes(msgspec.json.encode(address))
            draft.replace(path)
    except OSError as error:
        # On Redis, with the operator's token in the environment, nothing else needs the directory.
        if not (shared or config.is_relay):
            raise ConfigError(f"cannot write {path}: {error.strerror}") from None


def _place(config: Config, url: str) -> tuple[Path, str]:
    """The file, and the URL that goes in it."""
    for wildcard, loopback in _LOOPBACK_FOR.items():
        url = url.replace(wildcard, loopback)
    if not config.is_relay:
        return Path(config.server.data, FILE_NAME), url
    # Several relays may share a directory, with a gateway too.
    name = _RELAY_FILES.replace("*", str(urlsplit(url).port))
    return Path(config.server.data, name), url + RELAY_PREFIX


def read_address(data_dir: Path) -> Address | None:
    return _read(data_dir / FILE_NAME)


def relay_addresses(data_dir: Path) -> list[Address]:
    """Of the relays that are running: one that was killed has left its file behind."""
    found = []
    for address in filter(None, map(_read, sorted(data_dir.glob(_RELAY_FILES)))):
        with suppress(OSError, ValueError):
            parts = urlsplit(address.url)
            socket.create_connection((parts.hostname, parts.port or 0), _PROBE_S).close()
            found.append(address)
    return found


def _read(path: Path) -> Address | None:
    try:
        return msgspec.json.decode(path.read_bytes(), type=Address)
    except (OSError, ValueError):
        return None


def _first_certificate(path: Path) -> str:
    """The file may hold the private key as well, which must not be copied."""
    begin, end = "-----BEGIN CERTIFICATE-----", "-----END CERTIFICATE-----"
    body = path.read_text("ascii", errors="replace").partition(begin)[2].partition(end)[0]
    return f"{begin}{body}{end}\n"
