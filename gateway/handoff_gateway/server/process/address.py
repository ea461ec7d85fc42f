"""The file by which a command on the same machine finds the gateway of a data directory."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from handoff_gateway.config import ConfigError, Server

FILE_NAME = "address.json"
_LOOPBACK_FOR = {"//0.0.0.0:": "//127.0.0.1:", "//[::]:": "//[::1]:"}


class Address(msgspec.Struct, frozen=True):
    """Where a running gateway listens."""

    url: str
    shared: bool = False  # The store is Redis, and not in this directory.
    # The gateway's own certificate. A local client trusts just that, whatever names it is for.
    certificate: str | None = None


@contextmanager
def published(settings: Server, url: str) -> Iterator[None]:
    for wildcard, loopback in _LOOPBACK_FOR.items():
        url = url.replace(wildcard, loopback)
    certificate = settings.tls_cert and _first_certificate(Path(settings.tls_cert))
    address = Address(url, settings.store not in (None, "sqlite"), certificate)
    data_dir = Path(settings.data)
    path, draft = data_dir / FILE_NAME, data_dir / f"{FILE_NAME}.{os.getpid()}"
    try:
        data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        draft.touch(mode=0o600)
        draft.write_bytes(msgspec.json.encode(address))
        draft.replace(path)
    except OSError as error:
        # On Redis, with the operator's token in the environment, nothing else needs the directory.
        if not address.shared:
            raise ConfigError(f"cannot write {path}: {error.strerror}") from None
    try:
        yield
    finally:
        if read_address(data_dir) == address:
            with suppress(OSError):
                path.unlink()


def read_address(data_dir: Path) -> Address | None:
    try:
        return msgspec.json.decode((data_dir / FILE_NAME).read_bytes(), type=Address)
    except (OSError, ValueError):
        return None


def _first_certificate(path: Path) -> str:
    """The file may hold the private key as well, which must not be copied."""
    begin, end = "-----BEGIN CERTIFICATE-----", "-----END CERTIFICATE-----"
    body = path.read_text("ascii", errors="replace").partition(begin)[2].partition(end)[0]
    return f"{begin}{body}{end}\n"
