"""Scanning of a stream of messages, whatever carries them.

What stays true:
- A message with nothing to hold or hide is not touched, so it passes byte for byte.
- Held text goes out before the event that ends its channel: in that event's own delta if it has
  one, or else in an event made for it.
- Each message gives one message, in the same order; made events come just ahead of it.

Strings that no dialect covers are joined by position, for a caller that can delay a message.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import orjson

from handoff_filters.dialects.catalog import UNKNOWN, recognise
from handoff_filters.dialects.paths import Place, find, get, replace, steps
from handoff_filters.dialects.spec import Dialect, End, Message, Problem, StreamAborted, Text, holds
from handoff_filters.messages import codec
from handoff_filters.messages.carriers import prefixed
from handoff_filters.messages.flows import Flow, Labels, PlainTexts, context_of, label_of, labels_of
from handoff_filters.messages.guard import Guard
from handoff_filters.messages.joining import Draft, Joiner
from handoff_filters.messages.shapes import MAX_VOLATILE_CHARS, Shape, shape_of
from handoff_filters.messages.values import Values

_DONE = b"[DONE]"
# A word in brackets, such as `[heartbeat]`, is only text.
_BROKEN_JSON = re.compile(rb'\s*(?:\{|\[\s*(?:[{["]|$))')
_NOT_JSON = object()
# Shapes kept for the fast path: enough for a few tool calls or choices that take turns.
_MAX_SHAPES = 8


# The messages to send first, and what to send in place of the one that came. A plain tuple,
# since one is made for each changed delta and a NamedTuple is slow to build.
Rewrite = tuple[Sequence[Message], bytes | Draft[Any]]


class _Delta(NamedTuple):
    flow: Flow
    place: Place
    received: str


class EventFilter:
    """Scans one stream's messages. A `multiplexed` stream, as on a WebSocket, has many replies.

    One that `joins` may give a draft in place of a message, for its caller to keep in a backlog.
    """

    def __init__(self, guard: Guard, *, multiplexed: bool = False, joins: bool = False) -> None:
        self.guard = guard
        self.dialect = UNKNOWN
        # The last message ended the reply, well or badly, so no other ending may follow it.
        self.finished = False
        self._failed = False
        self._multiplexed = multiplexed
        self._flows: dict[tuple[Any, ...], Flow] = {}
        self._sticky: dict[Text, Labels] = {}
        self._shapes: list[tuple[Shape, Flow]] = []
        self._last = b"{}"
        self._plain = PlainTexts(guard)
        policy = guard.policy
        self._joiner = (
            Joiner(guard) if joins and policy.join_ms and not policy.whole_messages else None
        )

    @property
    def is_plain_text(self) -> bool:
        return bool(self._plain)

    def feed(self, data: bytes, name: bytes | None = None) -> Rewrite | None:
        """Scan one message of UTF-8. None means that it passes as it is. Raises StreamAborted."""
        for (pattern, groups, fixed, delta), flow in self._shapes:
            match = pattern.match(data)
            if match is None or match.group(*groups) != fixed:
                continue
            try:
                text = orjson.loads(match[delta])
            except ValueError:
                break  # Malformed, or half a surrogate pair.
            safe = self.guard.feed(flow.channel, text)
            if is_changed := safe != text:
                start, end = match.span(delta)
                data = data[:start] + codec.dumps(safe) + data[end:]
            self._last = flow.last = data
            if self.guard.blocked:
                raise self._blocked([flow.release(safe)] if safe else [])
            return ((), data) if is_changed else None
        if self._joiner and (fit := self._joiner.feed(data, name)):
            return None if fit is True else ((), fit)
        try:
            return self._parse_and_feed(data, name)
        except RecursionError:
            raise StreamAborted("too_deep", "a message is nested too deeply to scan") from None

    def finish(self, draft: Draft[Any]) -> bytes:
        """What a draft has become. May raise StreamAborted."""
        assert self._joiner
        return self._joiner.finish(draft)

    def take_turn(self) -> None:
        """The other side has spoken, so the next message may be an answer and not a sequel."""
        if self._joiner:
            self._joiner.take_turn()

    def expect_names(self) -> None:
        """In this protocol, an array starts with an event's name, and not with a piece of text."""
        if self._joiner:
            self._joiner.expect_names()

    def close(self) -> list[Message]:
        """The stream ended normally: release what is held. May raise StreamAborted."""
        if self._joiner:
            self._joiner.close()
        if self._failed:
            return []
        released = self._release(self._flows.values()) + self._plain.close()
        if self.guard.blocked:
            raise self._blocked(released)
        self.guard.end_reply()
        return released

    def error(self, problem: Problem) -> Message:
        """The event with which this stream's protocol reports a failure."""
        last, request = codec.loads(self._last), self.guard.json_rpc_request
        dialect = recognise(request) if self.dialect is UNKNOWN else self.dialect
        event = dialect.error(problem, request or (last if isinstance(last, dict) else {}))
        return Message(codec.dumps(event), dialect.error_name)

    def _parse_and_feed(self, data: bytes, name: bytes | None) -> Rewrite | None:
        if data.strip() == _DONE and not (self._multiplexed and self._plain):
            released = self.close()
            self.finished = True
            return (released, data) if released else None
        # MCP over HTTP+SSE opens with the address of the session, and waits for it to be used.
        if name == b"endpoint" and (address := self.guard.address(data.decode(errors="replace"))):
            return None if address.encode() == data else ((), address.encode())
        if self._joiner and name not in self._plain and (line := prefixed.unwrap(data)):
            if (rewrite := self.feed(line.data, name)) is None:
                return None
            before, safe = rewrite
            return before, safe.framed(line.frame) if isinstance(safe, Draft) else line.frame(safe)
        try:
            event = codec.loads(data)
        except ValueError:
            event = _NOT_JSON
        # Among bare tokens, `{}` and `[1]` are only more text.
        if isinstance(event, dict | list) and (name not in self._plain or b'":' in data):
            return self._feed_json(event, data, name)
        if self.dialect is not UNKNOWN and _BROKEN_JSON.match(data):
            raise StreamAborted(
                "bad_json", f"a message of the {self.dialect.name} stream is not valid JSON"
            )
        return self._feed_plain(event, data, name)

    def _feed_plain(self, parsed: Any, data: bytes, name: bytes | None) -> Rewrite | None:
        guard = self.guard
        if guard.policy.whole_messages or self.dialect is not UNKNOWN:
            clean = guard.redact_bytes(data)
            return None if clean == data else ((), clean)
        self.finished = self._failed = False
        safe = self._plain.feed(data, name, parsed)
        if guard.blocked:
            raise self._blocked([Message(safe, name)] if safe else [])
        return None if safe is None else ((), safe)

    def _feed_json(self, event: Any, data: bytes, name: bytes | None) -> Rewrite | None:
        guard = self.guard
        guard.observer.scanned_chars += len(data)
        dialect = recognise(event, guard.policy.dialect)
        failed = _is_error(event) and not self._multiplexed
        if dialect is not UNKNOWN:
            self.dialect = dialect
        elif self.dialect is UNKNOWN and not (
            failed or self._joiner or guard.policy.whole_messages
        ):
            guard.policy.on_unknown_json()
        changed = codec.hides_text(data, event)
        ends = list(self._ends(dialect, event))

        before = self._release(self._ended(end for end in ends if end[0].restarts))
        if guard.restorer:
            guard.restorer.read(event)
        deltas = list(self._deltas(dialect, event))
        if any(delta.flow.text.call and not delta.flow.place for delta in deltas):
            # Clients parse one call's arguments as soon as the next call begins.
            others = (flow for flow in self._flows.values() if all(flow != d.flow for d in deltas))
            before += self._release(flow for flow in others if flow.is_whole_call)
        texts = {delta.place: guard.feed(delta.flow.channel, delta.received) for delta in deltas}
        last_places = {delta.flow: delta.place for delta in deltas}
        for flow in self._ended(end for end in ends if not end[0].restarts):
            if flow in last_places:
                texts[last_places[flow]] += self._close(flow)
            else:
                before += self._release([flow])

        for place in texts:
            replace(event, place, None)
        joiner = self._joiner
        is_piece = joiner.is_piece if joiner and dialect is UNKNOWN else lambda *_: False
        values = Values(guard, dialect, self.dialect.repeats, is_piece=is_piece)
        taken = joiner and joiner.begin(name, dialect)
        event = values.redact(event, taken.take if taken else None)
        for place, text in texts.items():
            replace(event, place, text)
        changed |= values.changed
        rewritten = changed or any(texts[delta.place] != delta.received for delta in deltas)
        self._last = sent = codec.rewrite(data, event) if rewritten else data
        if taken and taken.unclear:
            # Made events and errors copy from this one, and do not wait for it to be redacted.
            for string in taken.unclear:
                replace(event, string.place, "")
            self._last = codec.dumps(event)
        for flow, place in last_places.items():
            flow.record_sent(event, self._last, name, place)

        if guard.blocked:
            before += [d.flow.release(texts[d.place]) for d in deltas if texts[d.place]]
            raise self._blocked(before)
        final = any(end.final for end, _ in ends) and not self._flows
        if final:
            guard.end_reply()
            # On a socket, only a dialect's own texts show that no other reply is under way.
            if joiner and (dialect.texts or not self._multiplexed):
                joiner.close()
        if deltas or final or failed:
            self.finished, self._failed = final or failed, failed
        is_usual = not (ends or changed or failed) and values.is_plain
        if failed or (taken and taken.is_streaming):
            self._shapes = []  # An event that fitted one would skip the joiner.
        elif len(deltas) == 1 and is_usual and not (taken and taken.has_findings):
            self._learn_shape(data, deltas[0])
        if joiner and taken:
            if taken.unclear:
                return before, joiner.draft(sent, taken.unclear, dialect)
            if is_usual and taken.may_repeat and not (dialect.texts or self.dialect.repeats):
                joiner.learn(data, name, dialect)
        return (before, sent) if before or rewritten else None

    def _learn_shape(self, data: bytes, delta: _Delta) -> None:
        flow = delta.flow
        if flow.text.sticky:
            # Which channel such an event continues depends on more than its shape.
            self._shapes = []
            return
        # Volatile fields are not scanned again, so they must be too short for a vault value.
        room = min([MAX_VOLATILE_CHARS, *(len(value) - 1 for value in self.guard.policy.guarded)])
        if shape := shape_of(data, delta.place, flow.dialect.volatile, room):
            self._shapes = [(shape, flow), *self._shapes[: _MAX_SHAPES - 1]]

    def _deltas(self, dialect: Dialect, event: Any) -> Iterator[_Delta]:
        for text in dialect.texts:
            for place, value in find(event, steps(text.path)):
                if isinstance(value, str) and holds(text.when, event, place):
                    flow = self._flow(dialect, text.continued_by or text, event, place)
                    if flow.place and flow.place != place:
                        self._shapes = []
                    yield _Delta(flow, place, value)

    def _flow(self, dialect: Dialect, text: Text, event: Any, place: Place) -> Flow:
        labels = labels_of(text, event, place) | self._reply_label(dialect, event)
        if text.sticky:
            if not any(labels.values()):
                labels = self._sticky.get(text, labels)
            self._sticky[text] = labels
        fields = tuple(step for step in place if isinstance(step, str)) if "**" in text.path else ()
        restorer = self.guard.restorer if text.call else None
        local_call = restorer.local_call(event, place) if restorer else None
        key = (text, fields, local_call, *labels.values())
        if key not in self._flows:
            context = "" if local_call else context_of(text, event, place)
            repeated = bool(dialect.repeats)
            channel = self.guard.open(text.name, call=text.call, repeated=repeated, context=context)
            channel.local_call = local_call
            self._flows[key] = Flow(dialect, text, labels, channel)
        return self._flows[key]

    def _reply_label(self, dialect: Dialect, event: Any) -> Labels:
        if self._multiplexed and dialect.reply_id:
            return {"reply": label_of(get(event, steps(dialect.reply_id)))}
        return {}

    def _ends(self, dialect: Dialect, event: Any) -> Iterator[tuple[End, Labels]]:
        for end in dialect.ends:
            for place, _ in find(event, steps(end.each) if end.each else ()):
                if holds(end.when, event, place):
                    yield end, labels_of(end, event, place) | self._reply_label(dialect, event)

    def _ended(self, ends: Iterable[tuple[End, Labels]]) -> list[Flow]:
        ends = list(ends)
        return [f for f in self._flows.values() if any(f.is_ended_by(*end) for end in ends)]

    def _release(self, flows: Iterable[Flow]) -> list[Message]:
        return [flow.release(tail) for flow in list(flows) if (tail := self._close(flow))]

    def _close(self, flow: Flow) -> str:
        self._flows = {key: other for key, other in self._flows.items() if other is not flow}
        self._shapes = []
        return self.guard.close(flow.channel)

    def _blocked(self, released: list[Message]) -> StreamAborted:
        assert self.guard.blocked
        self.finished = False
        self.guard.blocked.released = released
        return self.guard.blocked


def _is_error(event: Any) -> bool:
    return isinstance(event, dict) and (
        bool(event.get("error")) or event.get("type") in ("error", "RUN_ERROR")
    )
