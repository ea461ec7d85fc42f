"""A protocol that stands between a transport and aiohttp's own, to see reads as they happen."""

import asyncio
from typing import cast


class Interposer(asyncio.Protocol):
    """Passes every callback on. A subclass overrides those that it wants to see first."""

    __slots__ = ("_aiohttp",)

    def __init__(self, transport: asyncio.BaseTransport) -> None:
        self._aiohttp = cast(asyncio.Protocol, transport.get_protocol())
        transport.set_protocol(self)

    def data_received(self, data: bytes) -> None:
        self._aiohttp.data_received(data)

    def eof_received(self) -> bool | None:
        return self._aiohttp.eof_received()

    def connection_lost(self, exc: Exception | None) -> None:
        self._aiohttp.connection_lost(exc)

    def pause_writing(self) -> None:
        self._aiohttp.pause_writing()

    def resume_writing(self) -> None:
        self._aiohttp.resume_writing()
