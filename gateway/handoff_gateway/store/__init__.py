"""Where a gateway keeps its state: SQLite for one process, Redis for several."""

from importlib.util import find_spec
from pathlib import Path

from handoff_gateway.store.contract import Locked, Store, StoreError
from handoff_gateway.store.location import Location
from handoff_gateway.store.sqlite.location import DataDirectory

__all__ = ["Locked", "Store", "StoreError", "locate", "open_store"]


def locate(url: str | None, data_dir: Path) -> Location:
    """The place that `url` names; None or "sqlite" is SQLite in `data_dir`."""
    if url is None or url == "sqlite":
        return DataDirectory(data_dir)
    if not url.startswith(("redis://", "rediss://")):
        # The URL is not repeated, since it may hold a password.
        raise StoreError('the store must be "sqlite", or a redis:// or rediss:// URL')
    if find_spec("redis") is None:
        raise StoreError("the Redis store needs an extra: pip install 'handoff-gateway[redis]'")
    from handoff_gateway.store.redis.location import RedisNamespace

    return RedisNamespace(url)


async def open_store(url: str | None, data_dir: Path) -> Store:
    """Open the store that `locate` finds, or raise `StoreError`."""
    return await locate(url, data_dir).open()
