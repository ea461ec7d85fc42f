"""One client following one task: a feed's frames, turned into A2A's stream responses."""

from collections import deque
from collections.abc import AsyncGenerator, Iterator
from contextlib import contextmanager

import msgspec

from handoff_gateway.core.direction import REPLY
from handoff_gateway.core.gateway import Gateway
from handoff_gateway.core.handoffs.feed import Feed
from handoff_gateway.core.handoffs.record import Handoff
from handoff_gateway.core.handoffs.repository import ActiveHandoff
from handoff_gateway.core.peer import Peer
from handoff_gateway.core.streams.log import pieces_of
from handoff_gateway.protocol import events, requests
from handoff_gateway.protocol.errors import Close, GatewayError
from handoff_gateway.server.a2a import shapes
from handoff_gateway.server.a2a.rpc import Json
from handoff_gateway.server.transport.send_queue import SendQueue
from handoff_gateway.server.transport.sse import closing_error


class _Sealed(msgspec.Struct):
    text: str
    rest: str


async def reply_text(gateway: Gateway, peer: Peer, active: ActiveHandoff, handoff: Handoff) -> str:
    """What the client may have of the callee's turns since its last message, one to a line."""
    texts = []
    for turn in range(shapes.first_new_turn(handoff), len(handoff.turns(REPLY)) + 1):
        sealed = await _read_sealed(gateway, peer, handoff, turn)
        texts.append(sealed.text if sealed else (await _read_log(active, turn))[0])
        if handoff.turns(REPLY)[turn - 1].in_review:
            break
    return "\n".join(filter(None, texts))


async def _read_log(active: ActiveHandoff, turn: int) -> tuple[str, int]:
    """The text that went out live, and its count of chunks."""
    if not active.handoff.reply:
        return "", 0
    log = active.log(REPLY, turn)
    await log.flush()
    pieces = pieces_of(await log.entries())
    return "".join(text for text, channel in pieces if not channel), len(pieces)


async def _read_sealed(gateway: Gateway, peer: Peer, handoff: Handoff, turn: int) -> _Sealed | None:
    if not (reply := handoff.stream(REPLY, turn)) or not reply.sealed or reply.in_review:
        return None
    key = handoff.pointer(REPLY, turn)
    if reply.cut_by:  # This follows the pointer for the client, so it is checked and audited.
        entry = await gateway.board.get(peer.agent, requests.Get(key=key, version=reply.version))
    elif found := await gateway.board.read(key, reply.version):
        entry = found
    else:
        return None  # Deleted by its author; the log has the same text.
    return msgspec.json.decode(entry.value, type=_Sealed)


class Following:
    """The outlet of a feed that reads the reply."""

    def __init__(self, gateway: Gateway, peer: Peer, active: ActiveHandoff) -> None:
        self._gateway = gateway
        self._peer = peer
        self._active = active
        self._queue = SendQueue[events.Event](self._overflow)
        self._batch: deque[events.Event] = deque()

    def send(self, event: events.Event, encoded: bytes | None = None) -> bool:
        return self._queue.put(event, len(event.text) if isinstance(event, events.Chunk) else 0)

    async def drained(self) -> None:
        await self._queue.drained()

    def _overflow(self, code: Close, reason: str) -> None:
        self.send(events.Error.of(closing_error(code, reason)))

    async def responses(self, *, catch_up: bool) -> AsyncGenerator[Json, None]:
        """The task, then each change to it. With `catch_up` the task holds the reply so far."""
        active = self._active
        turn = shapes.first_new_turn(active.handoff)
        text, after = await _read_log(active, turn) if catch_up else ("", 0)
        if active.handoff.verdict or shapes.asks(active.handoff):
            text, after = "", 0
        begun, told, gap = bool(text), _progress(active), ""
        opening = {"task": shapes.opening_task(active.handoff, text)}
        with self._watching(active) as feed:
            feed.read(REPLY, after, turn=turn)
            feed.sync()
            yield opening
            while True:
                if shapes.asks(handoff := active.handoff):
                    if turn == handoff.turn(REPLY):  # All of the question has gone out.
                        question = await reply_text(self._gateway, self._peer, active, handoff)
                        yield shapes.status_update(handoff, question)
                        return
                elif told != _progress(active) and not handoff.verdict:
                    told = _progress(active)
                    yield shapes.status_update(active.handoff)
                    continue  # It may have changed again during that write.
                match await self._next():
                    case str(text) if text:
                        yield shapes.reply_update(active.handoff, gap + text, append=begun)
                        begun, gap = True, ""
                    case events.End(channel="", more=True):
                        if rest := await self._rest(turn):
                            yield shapes.reply_update(active.handoff, gap + rest, append=begun)
                            begun = True
                        turn, gap = turn + 1, "\n" * begun
                    case events.End(channel=""):
                        rest = await self._rest(turn)
                        for update in await self._end_reply(rest and gap + rest, begun):
                            begun = True
                            yield update
                    case events.Error(code=code, message=message, retryable=retryable):
                        raise GatewayError(code, message, retryable)
                    case events.Outcome():
                        break
        if not begun and (result := shapes.result_update(active.handoff)):
            yield result
        yield shapes.status_update(active.handoff)

    async def _rest(self, turn: int) -> str:
        handoff = self._active.handoff
        was_cut = handoff.turns(REPLY)[turn - 1].cut_by
        sealed = await _read_sealed(self._gateway, self._peer, handoff, turn) if was_cut else None
        return sealed.rest if sealed else ""

    async def _end_reply(self, rest: str, begun: bool) -> list[Json]:
        handoff = self._active.handoff
        whole = await reply_text(self._gateway, self._peer, self._active, handoff)
        if not whole:
            return []
        # The one ending on which clients agree. AG2 ignores all after the first `lastChunk`,
        # and ADK keeps only the last. The whole text also carries what hindsight revised.
        return [
            *([shapes.reply_update(handoff, rest, append=begun)] if rest else []),
            shapes.reply_update(handoff, "", append=True, last=True),
            shapes.reply_update(handoff, whole, append=False, last=True),
        ]

    @contextmanager
    def _watching(self, active: ActiveHandoff) -> Iterator[Feed]:
        feed = Feed(self._gateway.repository, active, self._peer, self, lambda: None)
        wake = self._queue.wake  # A feed says nothing of an acceptance.
        active.watchers.append(wake)
        try:
            yield feed
        finally:
            active.watchers.remove(wake)
            feed.close()
            self._queue.end()

    async def _next(self) -> str | events.Event | None:
        """The default channel's waiting text, the next other frame, or None for other news."""
        frames = self._batch
        if not frames:
            frames += self._queue.take()
        if not frames:
            await self._queue.changed()
            return None
        texts = []
        while frames and isinstance(chunk := frames[0], events.Chunk):
            frames.popleft()
            texts.append("" if chunk.channel else chunk.text)
        return "".join(texts) if texts else frames.popleft()


def _progress(active: ActiveHandoff) -> tuple[str, str | None]:
    return shapes.state_of(active.handoff), active.handoff.waiting_for
