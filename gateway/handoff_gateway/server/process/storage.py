"""What a node keeps in its data directory: the store and the operator's token.

A gateway must have both. A relay starts without them, and never takes a gateway's store.
"""

import asyncio
import logging
import os
import re
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from handoff_gateway.config import RELAY, Config, ConfigError
from handoff_gateway.core.tokens import new_token
from handoff_gateway.server.auth.operator_token import VARIABLE, ensure_operator_token
from handoff_gateway.store import Locked, Store, StoreError, open_store
from handoff_gateway.store.sqlite.memory import open_in_memory

_LOCK_TRIES = 15
_LOCK_WAIT_S = 0.1

logger = logging.getLogger("handoff_gateway")


def operator_token_for(config: Config) -> str:
    try:
        return ensure_operator_token(Path(config.server.data))
    except ConfigError as error:
        if not config.is_relay or os.environ.get(VARIABLE):
            raise
        logger.warning("%s, so nobody can act as the operator; set %s", error, VARIABLE)
        return new_token()


async def store_for(config: Config) -> Store:
    url, data_dir = config.server.store, Path(config.server.data)
    # A cutover's pointer is a promise, so such a relay needs the store itself, as a gateway does.
    if config.is_relay and url in (None, "sqlite") and config.upstreams[RELAY].on_risk != "cutover":
        return await _relay_store(data_dir, config.upstreams[RELAY].url)
    # A command such as `agents add` may hold the data directory for a moment.
    for _ in range(_LOCK_TRIES):
        with suppress(Locked):
            return await open_store(url, data_dir)
        await asyncio.sleep(_LOCK_WAIT_S)
    return await open_store(url, data_dir)


async def _relay_store(data_dir: Path, upstream_url: str) -> Store:
    """One for each upstream host, so that relays and a gateway can share a data directory."""
    host = re.sub(r"[^\w.-]", "_", urlsplit(upstream_url).netloc)
    try:
        return await open_store(None, data_dir / f"relay-{host}")
    except StoreError as error:
        logger.warning("%s; findings are kept in memory, until this relay stops", error)
        return open_in_memory()
