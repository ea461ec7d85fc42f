"""Texts that run through many messages, and how to make one more message of each."""

import re
from dataclasses import dataclass, field
from typing import Any

from handoff_filters.dialects.paths import Place, beside, get, put, replace, steps
from handoff_filters.dialects.spec import Dialect, End, Message, Text
from handoff_filters.messages import codec
from handoff_filters.messages.guard import Channel, Guard

Labels = dict[str, Any]


def labels_of(row: Text | End, event: Any, place: Place) -> Labels:
    return {label: label_of(get(event, beside(path, place))) for label, path in row.key.items()}


def label_of(value: Any) -> Any:
    if isinstance(value, dict | list):
        return repr(value)
    # Protobuf's JSON leaves out an index of zero.
    return value or None


def context_of(text: Text, event: Any, place: Place) -> str:
    """What to scan ahead of a value whose name came in another field."""
    path = get(event, beside(text.named_by, place)) if text.named_by else None
    name = re.search(r"([A-Za-z_][\w-]{0,63})\W*$", path[-80:]) if isinstance(path, str) else None
    return f'"{name[1]}": "' if name else ""


@dataclass(eq=False)
class Flow:
    """One open text of a dialect: its channel, and the events that feed it."""

    dialect: Dialect
    text: Text
    labels: Labels
    channel: Channel
    place: Place = ()
    # The last event that was sent for this channel, and so is safe to copy from.
    last: bytes = b"{}"
    last_name: bytes | None = None
    # A continuation may leave out the ids that the first event gave.
    ids: dict[Place, Any] = field(default_factory=dict)

    @property
    def is_whole_call(self) -> bool:
        if not self.text.call or self.text.named_by:
            return False
        arguments = "".join(self.channel.received).encode(errors="replace")
        return isinstance(codec.loads_or_none(arguments), dict)

    def is_ended_by(self, end: End, labels: Labels) -> bool:
        if end.only and self.text.name not in end.only:
            return False
        return all(self.labels.get(label) == value for label, value in labels.items())

    def record_sent(self, event: Any, data: bytes, name: bytes | None, place: Place) -> None:
        self.place, self.last, self.last_name = place, data, name
        for path in self.text.key.values():
            if (value := get(event, beside(path, place))) is not None:
                self.ids[beside(path, ())] = value

    def release(self, text: str) -> Message:
        """An event that carries this text and repeats nothing that a client would add up."""
        last = codec.loads(self.last)
        if self.dialect.carry is None:
            replace(last, self.place, text)
            return Message(codec.dumps(last), self.last_name)
        event: dict[str, Any] = {}
        for path, expected in self.text.when.items():
            if isinstance(expected, tuple):
                put(event, beside(path, ()), expected[0])
        for path in self.dialect.carry:
            place = beside(path, self.place)
            if (value := get(last, place)) is not None:
                put(event, place, [] if path in self.dialect.spelled else value)
        for place, value in self.ids.items():
            put(event, place, value)
        for path, value in self.text.fill.items():
            put(event, beside(path, ()), value)
        opened_elsewhere = not self.place or self.place[0] != steps(self.text.path)[0]
        put(event, steps(self.text.path) if opened_elsewhere else self.place, text)
        name = event["type"].encode() if opened_elsewhere and self.last_name else self.last_name
        return Message(codec.dumps(event), name)


@dataclass
class _PlainText:
    channel: Channel
    is_quoted: bool

    def encode(self, text: str) -> bytes:
        return codec.dumps(text) if self.is_quoted else text.encode(errors="surrogateescape")


class PlainTexts:
    """Messages that are bare text, or each a JSON string.

    Those with the same name form one text, so that a keep-alive cannot split a secret.
    """

    def __init__(self, guard: Guard) -> None:
        self._guard = guard
        self._texts: dict[bytes | None, _PlainText] = {}

    def __bool__(self) -> bool:
        return bool(self._texts)

    def __contains__(self, name: bytes | None) -> bool:
        return name in self._texts

    def feed(self, data: bytes, name: bytes | None, parsed: Any) -> bytes | None:
        """What to send in place of this message, or None if it passes as it is."""
        if name not in self._texts:
            self._texts[name] = _PlainText(self._guard.open("text"), is_quoted=True)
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
