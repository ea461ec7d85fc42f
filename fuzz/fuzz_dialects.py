"""Edited model streams through the relay's parsers: `python -m fuzz.fuzz_dialects`.

Each dialect is sent as SSE, as NDJSON and as one document. Only `StreamAborted` may be
raised, and the ending that reports it must be made without another error.
"""

import json
from contextlib import nullcontext, suppress
from functools import partial

from fuzz import harness
from fuzz.mutation import KEY, Choices, with_key
from handoff_filters import Redactor
from handoff_filters.dialects.catalog import custom
from handoff_filters.dialects.spec import StreamAborted
from handoff_filters.messages.bodies import body_for
from handoff_filters.messages.documents import redact_document
from handoff_filters.messages.guard import Guard, Policy
from handoff_filters.messages.media import MediaType
from tests.filters.messages.test_tables import TEXTS

_REDACTOR = Redactor()
_PIECES = ["Use ", KEY[:6], KEY[6:20], f"{KEY[20:]} or pass", "word=", "hunter"]
_STREAMS = [*(build(_PIECES) for build, _ in TEXTS.values()), _PIECES]
_FIELDS = [
    "type",
    "error",
    "index",
    "id",
    "delta",
    "done",
    "choices",
    "logprobs",
    "result",
    "final",
]
_OTHER_MEDIA = [
    *("text/plain", "application/json", "application/octet-stream", "text/plain; charset=utf-16"),
    "multipart/form-data; boundary=a",
]


def _events(choices):
    events = choices.pick(_STREAMS)
    if choices.one_in(4):
        events = [*events[: choices.below(len(events))], *choices.pick(_STREAMS)]
    events = choices.edit_list(events)
    for _ in range(choices.below(4) if events else 0):
        at = choices.below(len(events))
        events[at] = choices.edit_json(events[at], _FIELDS)
    return [
        each.encode(errors="surrogatepass") if isinstance(each, str) else json.dumps(each).encode()
        for each in events
    ]


def _framed(choices, events):
    head = choices.pick([b"", b"event: delta\n", b"id: 1\n", b": ping\n", b"event: done\n"])
    sse = b"".join(b"%bdata: %b\n\n" % (head, event) for event in events)
    return choices.pick(
        [
            ("text/event-stream", sse),
            ("text/event-stream", sse.replace(b"\n", choices.pick([b"\r\n", b"\r"]))),
            ("application/x-ndjson", b"\n".join(events)),
            ("application/json", b"[%b]" % b",".join(events)),
            (choices.pick(_OTHER_MEDIA), sse),
        ]
    )


def _test_one_input(data):
    choices = Choices(data)
    media, raw = _framed(choices, _events(choices))
    while choices.one_in(3):
        raw = choices.edit_bytes(raw)
    if choices.one_in(16):
        media = choices.edit_bytes(media.encode()).decode("latin-1")
    policy = Policy(
        _REDACTOR,
        on_risk=choices.pick(["redact", "cutover", "block"]),
        whole_messages=choices.one_in(8),
        dialect=custom("delta", "id", "done") if choices.one_in(8) else None,
        guarded=("a vault value",) if choices.one_in(4) else (),
        max_event_bytes=150 if choices.one_in(16) else 1 << 20,
        max_body_bytes=150 if choices.one_in(16) else 1 << 20,
    )
    guard, raw = Guard(policy, lambda: "output/relay/1"), with_key(raw)
    if media == "application/json" or choices.one_in(8):
        with suppress(StreamAborted):
            redact_document(guard, raw, MediaType.parse(media), is_reply=choices.one_in(2))
        return
    body, out, size = body_for(guard, MediaType.parse(media)), [], choices.pick([1 << 20, 97, 7])
    try:
        for start in range(0, len(raw), size):
            body.feed(raw[start : start + size], out)
        body.close(out)
    except StreamAborted as stop:
        body.ending(stop)


target = partial(nullcontext, _test_one_input)

if __name__ == "__main__":
    harness.main(target)
