"""Messages that are not JSON objects: bare text, or each a JSON string.

Those with the same name form one text, so that a keep-alive cannot come between two halves of
a secret.
"""

from dataclasses import dataclass
from typing import Any

from handoff_filters.dialects.spec import Message
from handoff_filters.messages import codec
from handoff_filters.messages.guard import Channel, Guard


@dataclass
class _Text:
    channel: Channel
    is_quoted: bool

    def encode(self, text: str) -> bytes:
        return codec.dumps(text) if self.is_quoted else text.encode(errors="surrogateescape")


class PlainTexts:
    def __init__(self, guard: Guard) -> None:
        self._guard = guard
        self._texts: dict[bytes | None, _Text] = {}

    def __bool__(self) -> bool:
        return bool(self._texts)

    def __contains__(self, name: bytes | None) -> bool:
        return name in self._texts

    def feed(self, data: bytes, name: bytes | None, parsed: Any) -> bytes | None:
        """What to send in place of this message, or None if it passes as it is."""
        if name not in self._texts:
            self._texts[name] = _Text(self._guard.open("text"), is_quoted=True)
        current = self._texts[name]
        current.is_quoted &= isinstance(parsed, str)
        text = parsed if current.is_quoted else data.decode(errors="surrogateescape")
        safe = self._guard.feed(current.channel, text)
        return None if safe == text else current.encode(safe)

    def close(self) -> list[Message]:
        texts, self._texts = self._texts, {}
        return [
            Message(text.encode(tail), name)
            for name, text in texts.items()
            if (tail := self._guard.close(text.channel))
        ]
