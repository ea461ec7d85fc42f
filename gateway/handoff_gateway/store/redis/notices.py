"""The namespace's one pub/sub channel.

A message is a header and MessagePack. With a header of zeros it is a list of topics with payloads,
for every node. With a node's id it is a list of logs which that node grew, for the others.
"""

import asyncio
import logging
import os
import random
from collections.abc import Sequence
from typing import NoReturn

from msgspec import msgpack
from redis.asyncio import Connection

from handoff_gateway.store.contract import RESYNC, Listener, Notify, Unavailable
from handoff_gateway.store.redis.address import Address

logger = logging.getLogger(__name__)

_EVERYONE = bytes(12)
_NOTICES = msgpack.Decoder(list[tuple[str, bytes]])
_LOGS = msgpack.Decoder(list[str])
_RECONNECT_S = (0.1, 0.5)


def encode(notices: Sequence[Notify]) -> bytes:
    return _EVERYONE + msgpack.encode([(notice.topic, notice.payload) for notice in notices])


class Subscription:
    """Passes the channel's notices to the listener, and subscribes again after a failure."""

    def __init__(self, address: Address) -> None:
        self.node = os.urandom(len(_EVERYONE))
        self.listener: Listener | None = None
        self._address = address
        self._task: asyncio.Task[None] | None = None

    async def start(self) -> None:
        """Return once subscribed, and stay so until `stop`."""
        self._task = asyncio.create_task(self._run(await self._subscribe()))

    async def stop(self) -> None:
        if self._task is not None:
            await asyncio.sleep(0)  # Cancelled before its first step, it would not disconnect.
            # redis-py turns some cancellations into connection errors, which `_run` outlives.
            while self._task.cancel():
                await asyncio.wait([self._task], timeout=0.1)

    async def _subscribe(self) -> Connection:
        connection: Connection = self._address.pool().make_connection()  # type: ignore[no-untyped-call]
        try:
            async with asyncio.timeout(self._address.timeout):
                await connection.send_command("SUBSCRIBE", self._address.keys.channel)
                await connection.read_response()
        except BaseException as error:
            await connection.disconnect(nowait=True)
            if isinstance(error, Exception):
                raise Unavailable(self._address.explain(error)) from None
            raise
        return connection

    async def _run(self, connection: Connection) -> None:
        while True:
            try:
                async with asyncio.TaskGroup() as tasks:
                    tasks.create_task(self._receive(connection))
                    tasks.create_task(self._ping(connection))
            except ExceptionGroup as errors:
                logger.warning("notices stopped: %s", self._address.explain(errors.exceptions[0]))
            finally:
                await connection.disconnect(nowait=True)
            connection = await self._resubscribe()
            logger.info("notices resumed: Redis at %s is back", self._address.server)
            self._tell(RESYNC, b"")

    async def _resubscribe(self) -> Connection:
        while True:
            await asyncio.sleep(random.uniform(*_RECONNECT_S))
            try:
                return await self._subscribe()
            except Unavailable as error:
                logger.debug("%s", error)

    async def _ping(self, connection: Connection) -> NoReturn:
        """Keep replies coming, so that silence means a dead connection."""
        while True:
            await asyncio.sleep(self._address.timeout / 3)
            await connection.send_command("PING")

    async def _receive(self, connection: Connection) -> NoReturn:
        while True:
            async with asyncio.timeout(self._address.timeout):
                reply = await connection.read_response()
            if reply[0] != b"message":
                continue
            header, body = reply[2][: len(_EVERYONE)], reply[2][len(_EVERYONE) :]
            if header == _EVERYONE:
                for topic, payload in _NOTICES.decode(body):
                    self._tell(topic, payload)
            elif header != self.node:
                for log in _LOGS.decode(body):
                    self._tell(log, b"")

    def _tell(self, topic: str, payload: bytes) -> None:
        if self.listener is not None:
            asyncio.get_running_loop().call_soon(self.listener, topic, payload)
