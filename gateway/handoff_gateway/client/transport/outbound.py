"""The replay buffer of a stream being written.

A gateway that has lost its scanner asks for the stream again from chunk 1, since it never stores
held text. So everything is kept until the end is acknowledged, up to a bound.
"""

from collections import deque

from handoff_gateway.protocol import requests
from handoff_gateway.protocol.errors import GatewayError

_FRAME_OVERHEAD = 200


class ReplayBuffer:
    def __init__(self, handoff_id: str, attempt: int | None, limit: int) -> None:
        self.unsent: deque[requests.Chunk | requests.End] = deque()
        self.is_ending = False
        self.ended_channels: set[str | None] = set()
        self.is_sealed = False
        self._sent: deque[requests.Chunk | requests.End] = deque()
        self._id = handoff_id
        self._attempt = attempt
        self._reply = attempt is not None
        self._limit = limit
        self._size = 0
        self._seq = 0
        self._forgotten = 0  # The last chunk that no longer fits.

    def add_text(self, text: str, channel: str | None) -> None:
        self._seq += 1
        self.unsent.append(
            requests.Chunk(
                id=self._id,
                attempt=self._attempt,
                reply=self._reply,
                seq=self._seq,
                text=text,
                channel=channel,
            )
        )

    def end_frame(self, channel: str | None = None) -> requests.End:
        return requests.End(id=self._id, attempt=self._attempt, reply=self._reply, channel=channel)

    def take(self) -> requests.Chunk | requests.End:
        frame = self.unsent.popleft()
        self._sent.append(frame)
        self._size += _cost(frame)
        while self._size > self._limit:
            oldest = self._sent.popleft()
            self._size -= _cost(oldest)
            self._forgotten = _seq(oldest) or self._forgotten
        return frame

    def rewind(self, next_seq: int) -> None:
        """Send again whatever follows the last chunk that the gateway has."""
        if next_seq <= self._forgotten:
            raise GatewayError(
                "replay_unavailable",
                "the gateway needs text that no longer fits the replay buffer; see `replay_bytes`",
            )
        while self._sent and (_seq(self._sent[-1]) or next_seq) >= next_seq:
            self._size -= _cost(self._sent[-1])
            self.unsent.appendleft(self._sent.pop())

    def release(self) -> None:
        self.is_sealed = True
        self.unsent.clear()
        self._sent.clear()


def _seq(frame: requests.Chunk | requests.End) -> int | None:
    return frame.seq if isinstance(frame, requests.Chunk) else None


def _cost(frame: requests.Chunk | requests.End) -> int:
    return _FRAME_OVERHEAD + (len(frame.text) if isinstance(frame, requests.Chunk) else 0)
