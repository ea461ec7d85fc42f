"""Finds the broken promises in a history. It is pure, and imports nothing of the product."""

import itertools
import json
import re
from collections import Counter, defaultdict
from typing import NamedTuple

from tests.chaos.history import Outcome, StreamId

LEAK_RUN = 10  # This many characters of a secret, in a row, are a leak.
_LONG_WORD = re.compile(rb"[A-Za-z0-9]{%d,}" % LEAK_RUN)
_EXPOSED = re.compile(r"(?<=\()[^)]*")


class Violation(NamedTuple):
    kind: str
    where: str


def check(history):
    checks = (_readings, _rooms, _chunk_frames, _acknowledgements, _outcomes, _leaks)
    return list(dict.fromkeys(violation for each in checks for violation in each(history)))


def _readings(history):
    for reading in history.readings:
        streams = (reading.stream._replace(turn=turn) for turn in itertools.count(1))
        said = [
            history.expected[each] for each in itertools.takewhile(history.expected.get, streams)
        ]
        heard = reading.turns if reading.turns[-1] else reading.turns[:-1]
        channels = {channel for turn in (*said, *heard) for channel in turn}
        got, expected = _joined(heard, channels), _joined(said, channels)
        if reading.stream in history.exposed:  # A cut or a seal may come anywhere in that copy.
            got, expected = _without_exposed(got), _without_exposed(expected)
        where = f"{reading.stream}, as {reading.reader} got it"
        yield from _compare(got, expected, where, reading.finished)


def _without_exposed(texts):
    return texts | {"": _EXPOSED.sub("", texts[""], count=1)}


def _is_removed(history, stream):
    """Whether hindsight has had its chance: the text that names the exposed password is sealed."""
    sealed = (stream, stream._replace(turn=stream.turn + 1))
    return any("password=" in history.stored_streams.get(each, {"": ""})[""] for each in sealed)


def _joined(turns, channels):
    """One text for each channel, in which the turns' ends show."""
    return {channel: "\f".join(turn.get(channel, "") for turn in turns) for channel in channels}


def _rooms(history):
    """While both connections last, a member gets each of a speaker's messages, in order."""
    for visit in history.visits:
        by_speaker = defaultdict(list)
        for speaker, number in visit:
            by_speaker[speaker].append(number)
        for speaker, numbers in by_speaker.items():
            if numbers != (wanted := list(range(min(numbers), max(numbers) + 1))):
                yield Violation(_difference(numbers, wanted), f"the messages of {speaker}")


def _chunk_frames(history):
    """The SDK drops a `seq` that it has had, which would hide a gateway that reuses one."""
    first = {}
    for frame in history.frames:
        if frame["type"] == "chunk" and _stream_of(frame) not in history.exposed:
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
        expected = history.expected.get(stream, {})  # A conversation ends with an empty turn.
        if stream in history.exposed and not _is_removed(history, stream):
            texts, expected = _without_exposed(texts), _without_exposed(expected)
        yield from _compare(texts, expected, f"{stream}, as stored", True)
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
    # Chunks are shorter than a run, so they are joined first.
    joined = defaultdict(dict)
    for frame in history.frames:
        if frame["type"] == "chunk":
            joined[_stream_of(frame), frame.get("channel")][frame["seq"]] = frame["text"]
    texts = ["".join(text for _, text in sorted(each.items())) for each in joined.values()]
    readings = [text for each in history.readings for turn in each.turns for text in turn.values()]
    stored = [*history.stored_streams.values(), *history.stored_values.values()]
    places = {
        "frames": json.dumps([history.frames, texts]).encode() + history.traffic,
        "what agents read": json.dumps(readings).encode(),
        "the blackboard": json.dumps(stored).encode(),
        "the stored chunks": json.dumps([*history.stored_logs.values()]).encode(),
        **history.files,
    }
    exposed = set(history.exposed.values())
    removed = {each for stream, each in history.exposed.items() if _is_removed(history, stream)}
    keys, hidden = _runs(history.secrets), _runs(history.passwords - exposed)
    gone = hidden | _runs(removed)
    for place, data in places.items():
        runs = _runs(word.decode() for word in set(_LONG_WORD.findall(data)))
        # Redis keeps what it has overwritten in its append-only file.
        may_have_exposed = place in ("frames", "what agents read") or place.endswith(".aof")
        if not runs.keys().isdisjoint(keys):
            yield Violation("leaked", place)
        if found := runs.keys() & (hidden if may_have_exposed else gone).keys():
            yield Violation("bare copy", f"{place}: {gone[min(found)]}")
    for reading in history.readings:
        if password := history.exposed.get(reading.stream):
            _, _, after_its_name = reading.turns[0].get("", "").partition("password=")
            if any(run in after_its_name for run in _runs([password])):
                yield Violation("bare copy", f"{reading.stream}, as {reading.reader} got it")


def _runs(words):
    return {w[at : at + LEAK_RUN]: w for w in words for at in range(len(w) - LEAK_RUN + 1)}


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
    return StreamId(frame["id"], frame.get("reply", False), frame.get("turn", 1))


def outcome_of(frame):
    """From an `outcome` frame, or the answer to `inspect`."""
    error = frame.get("error")
    return Outcome(frame["state"], error["code"] if error else frame.get("result"))
