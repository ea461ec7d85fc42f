"""Finds the broken promises in a history. It is pure, and imports nothing of the product."""

import json
import re
from collections import Counter, defaultdict
from typing import NamedTuple

from tests.chaos.history import Outcome, StreamId

LEAK_RUN = 10  # This many characters of a secret, in a row, are a leak.
_LONG_WORD = re.compile(rb"[A-Za-z0-9]{%d,}" % LEAK_RUN)


class Violation(NamedTuple):
    kind: str
    where: str


def check(history):
    checks = (_readings, _chunk_frames, _acknowledgements, _outcomes, _leaks)
    return list(dict.fromkeys(violation for each in checks for violation in each(history)))


def _readings(history):
    for reading in history.readings:
        expected = history.expected.get(reading.stream, {})
        yield from _compare(reading.texts, expected, f"{reading.stream}, as read", reading.finished)


def _chunk_frames(history):
    """The SDK drops a `seq` that it has had, which would hide a gateway that reuses one."""
    first = {}
    for frame in history.frames:
        if frame["type"] == "chunk":
            content = frame["text"], frame.get("channel")
            if first.setdefault((_stream_of(frame), frame["seq"]), content) != content:
                yield Violation("altered", f"{_stream_of(frame)}: one seq with two texts")


def _acknowledgements(history):
    for handoff in sorted(history.opened - history.stored_outcomes.keys()):
        yield Violation("vanished", f"handoff {handoff}")
    ends = {
        _stream_of(each) for each in history.frames if each["type"] == "end" and "pointer" in each
    }
    for stream in sorted((history.sealed | ends) - history.stored_streams.keys()):
        yield Violation("vanished", f"the entry for {stream}")
    for stream, texts in history.stored_streams.items():
        yield from _compare(texts, history.expected[stream], f"{stream}, as stored", True)
    for (key, version), value in history.written.items():
        if history.stored_values.get((key, version)) != value:
            yield Violation("vanished", f"version {version} of {key}")


def _outcomes(history):
    told = defaultdict(list)
    for handoff, outcome in history.outcomes:
        told[handoff].append(outcome)
    for frame in history.frames:
        if frame["type"] == "outcome":
            told[frame["id"]].append(outcome_of(frame))
    for handoff in sorted(history.opened - history.answered):
        yield Violation("no outcome", f"the caller of {handoff} is still waiting")
    for handoff, stored in history.stored_outcomes.items():
        if stored is None:
            kind = "vanished" if told[handoff] else "no outcome"
            yield Violation(kind, f"the store has no outcome for {handoff}")
        elif others := [each for each in told[handoff] if each != stored]:
            yield Violation("two outcomes", f"{handoff}: {others[0]} and {stored}")


def _leaks(history):
    runs = {
        secret[at : at + LEAK_RUN].encode()
        for secret in history.secrets
        for at in range(len(secret) - LEAK_RUN + 1)
    }
    # Chunks are shorter than a run, so they are joined first.
    joined = defaultdict(dict)
    for frame in history.frames:
        if frame["type"] == "chunk":
            joined[_stream_of(frame), frame.get("channel")][frame["seq"]] = frame["text"]
    texts = ["".join(text for _, text in sorted(each.items())) for each in joined.values()]
    stored = [*history.stored_streams.values(), *history.stored_values.values()]
    places = {
        "frames": json.dumps([history.frames, texts]).encode(),
        "what agents read": json.dumps([each.texts for each in history.readings]).encode(),
        "the blackboard": json.dumps(stored).encode(),
        **history.files,
    }
    for place, data in places.items():
        words = set(_LONG_WORD.findall(data))
        if any(word[at : at + LEAK_RUN] in runs for word in words for at in range(len(word))):
            yield Violation("leaked", place)


def _compare(got, expected, where, finished):
    for channel in sorted({*got, *expected}):
        text, wanted = got.get(channel, ""), expected.get(channel, "")
        if text != wanted and (finished or not wanted.startswith(text)):
            yield Violation(_difference(text, wanted) if finished else "altered", where)


def _difference(text, wanted):
    if Counter(text) == Counter(wanted):
        return "reordered"
    if _is_subsequence(text, wanted):
        return "lost"
    return "repeated" if _is_subsequence(wanted, text) else "altered"


def _is_subsequence(part, whole):
    rest = iter(whole)
    return all(character in rest for character in part)


def _stream_of(frame):
    return StreamId(frame["id"], frame.get("reply", False))


def outcome_of(frame):
    """From an `outcome` frame, or the answer to `inspect`."""
    error = frame.get("error")
    return Outcome(frame["state"], error["code"] if error else frame.get("result"))
