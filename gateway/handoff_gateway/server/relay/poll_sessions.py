"""Socket.IO sessions, whose scan outlasts one long poll and moves to a WebSocket on upgrade."""

import asyncio
from collections import deque
from typing import Any, NamedTuple

import aiohttp
from aiohttp import WSMsgType
from multidict import CIMultiDict

from handoff_filters.messages import Guard, Message, SocketFilter, socket_io
from handoff_gateway.server.filtering.pump import Source

# Past this many, the session that has been idle longest starts its scan afresh.
MAX_SESSIONS = 1024


class Poll(NamedTuple):
    """The upstream's answer to one poll. It has no packets if it is of another kind, and unread."""

    response: aiohttp.ClientResponse
    packets: list[Message] | None


class PollSession:
    """Both directions of one session."""

    def __init__(self, requests: Guard, responses: Guard) -> None:
        self.sending = SocketFilter(requests, is_socket_io=True)
        self.receiving = SocketFilter(responses, is_socket_io=True)
        # A server allows one poll at a time, and ends the session if one is given up. So a poll
        # that the client's has not waited for is kept for its next.
        self.poll: asyncio.Task[Poll] | None = None
        self.is_polled = False
        self.headers: CIMultiDict[str] = CIMultiDict()
        # Sends the client's packets when their wait runs out.
        self.timer: asyncio.Task[None] | None = None
        self.posting = asyncio.Lock()
        self.upgraded = asyncio.Event()

    @property
    def is_busy(self) -> bool:
        return bool(self.is_polled or self.sending.waiting or self.receiving.waiting)

    def cancel(self) -> None:
        for task in (self.poll, self.timer):
            if task:
                task.cancel()


class PollSessions:
    """One upstream's sessions, by their ids."""

    def __init__(self) -> None:
        self._sessions: dict[str, PollSession] = {}

    def get(self, sid: str) -> PollSession | None:
        if session := self._sessions.pop(sid, None):
            self._sessions[sid] = session
        return session

    def add(self, sid: str, session: PollSession) -> None:
        if len(self._sessions) >= MAX_SESSIONS:
            self.drop(min(self._sessions, key=lambda each: self._sessions[each].is_busy))
        self._sessions[sid] = session

    def forget(self, sid: str) -> None:
        self._sessions.pop(sid, None)

    def drop(self, sid: str) -> None:
        if session := self._sessions.pop(sid, None):
            session.cancel()

    def close(self) -> None:
        for sid in list(self._sessions):
            self.drop(sid)


class UpgradingClient:
    """A client's socket. What its posts left waiting may not go until it has upgraded."""

    def __init__(self, socket: Source, session: PollSession) -> None:
        self._socket, self._session = socket, session

    async def receive(self, timeout_s: float | None, /) -> tuple[WSMsgType, Any, Any]:
        session = self._session
        if session.upgraded.is_set():
            return await self._socket.receive(timeout_s)
        frame = await self._socket.receive(None)
        if frame[1] == socket_io.UPGRADE:
            async with session.posting:
                session.upgraded.set()
        return frame


class UpgradingServer:
    """A server's socket, which gives what the last poll brought before its own frames."""

    def __init__(self, socket: Source, session: PollSession) -> None:
        self._socket, self._session = socket, session
        self._is_probed = False
        self._left: deque[Message] | None = None

    async def receive(self, timeout_s: float | None, /) -> tuple[WSMsgType, Any, Any]:
        if not self._is_probed:
            frame = await self._socket.receive(None)
            self._is_probed = frame[1] == socket_io.PROBED
            return frame
        if self._left is None:
            await self._session.upgraded.wait()
            poll = self._session.poll
            self._left = deque((poll and (await poll).packets) or ())
        if self._left:
            data, name = self._left.popleft()
            return WSMsgType.BINARY if name else WSMsgType.TEXT, data, None
        return await self._socket.receive(timeout_s)
