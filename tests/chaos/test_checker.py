import pytest

from tests.chaos.checker import check
from tests.chaos.history import History, Outcome, Reading, StreamId
from tests.support.secrets import random_text

STREAM, TEXT, SECRET = StreamId("h", False), "one two three ", random_text(36)
PASSWORD = random_text(18, "password")
DONE = Outcome("completed", 1)


def chunk(seq, text):
    return {"type": "chunk", "id": "h", "seq": seq, "text": text}


def read(text, finished=True):
    return {"readings": [Reading(STREAM, "its reader", [{"": text}], finished)]}


def heard(*turns, finished=True):
    """A watcher's reading of a conversation of three turns."""
    said = {STREAM._replace(turn=n): {"": text} for n, text in enumerate([TEXT, "b ", "c "], 1)}
    reading = Reading(STREAM, "a watcher", [*({"": text} for text in turns), {}], finished)
    return {"expected": said, "readings": [reading]}


def exposed(early="#", late="#", **changes):
    """A stream whose password stands bare before its name and after it, and a reading of that."""
    redacted = {STREAM: {"": "(#) password=# # "}}
    stream = {"expected": redacted, "stored_streams": redacted, "exposed": {STREAM: PASSWORD}}
    return stream | read(f"({early}) password=# {late} ") | changes


def kinds_with(**changes):
    sound = {
        "expected": {STREAM: {"": TEXT}},
        "secrets": {SECRET},
        "passwords": {PASSWORD},
        "opened": {"h"},
        "sealed": {STREAM},
        "written": {("key", 1): "value"},
        "outcomes": [("h", DONE)],
        "answered": {"h"},
        "stored_outcomes": {"h": DONE},
        "stored_streams": {STREAM: {"": TEXT}},
        "stored_values": {("key", 1): "value"},
    }
    return [violation.kind for violation in check(History(**sound | changes))]


@pytest.mark.parametrize(
    "changes",
    [
        read(TEXT),
        read("one t", finished=False),
        {"frames": [chunk(1, "one"), chunk(1, "one"), chunk(1, "b") | {"turn": 2}]},
        heard(TEXT, "b ", "c "),
        heard(TEXT, "b", finished=False),
        {"visits": [[("ann", 4), ("bob", 0), ("ann", 5)], [("ann", 9)]]},
        exposed(early=PASSWORD),
        exposed(files={"redis/log.aof": PASSWORD.encode()}),
    ],
)
def test_sound_history_passes(changes):
    assert kinds_with(**changes) == []


@pytest.mark.parametrize(
    ("kind", "changes"),
    [
        ("lost", read("one three ")),
        ("lost", read("one two ")),
        ("lost", {"readings": [Reading(STREAM, "its reader", finished=True)]}),
        ("lost", {"stored_streams": {STREAM: {"": "one "}}}),
        ("repeated", read("one two two three ")),
        ("reordered", read("two one three ")),
        ("altered", read("one three", finished=False)),
        ("altered", {"frames": [chunk(1, "one"), chunk(1, "one ")]}),
        ("leaked", {"frames": [chunk(1, SECRET[5:11]), chunk(2, SECRET[11:17])]}),
        ("leaked", {"files": {"gateway.log": f"got x{SECRET[-10:]}".encode()}}),
        ("leaked", {"traffic": f"data: {SECRET}".encode()}),
        ("lost", heard(TEXT, "c ")),
        ("lost", heard(TEXT, "b ")),
        ("lost", heard(TEXT, "b c ")),
        ("repeated", heard(TEXT, "b ", "b ", "c ")),
        ("reordered", heard(TEXT, "c ", "b ")),
        ("lost", {"visits": [[("ann", 4), ("ann", 6)]]}),
        ("repeated", {"visits": [[("ann", 4), ("ann", 4)]]}),
        ("reordered", {"visits": [[("ann", 5), ("ann", 4)]]}),
        ("bare copy", {"frames": [chunk(1, PASSWORD[:6]), chunk(2, PASSWORD[6:])]}),
        ("bare copy", {"files": {"redis/log.aof": PASSWORD.encode()}}),
        ("bare copy", exposed(files={"gateway.db-wal": PASSWORD.encode()})),
        ("bare copy", exposed(stored_logs={STREAM: f"({PASSWORD})"})),
        ("vanished", {"stored_streams": {STREAM: {"": TEXT}}, "sealed": {STREAM._replace(turn=2)}}),
        ("vanished", {"stored_outcomes": {}}),
        ("vanished", {"stored_outcomes": {"h": None}}),
        ("vanished", {"stored_streams": {}}),
        ("vanished", {"stored_values": {("key", 1): "another"}}),
        ("two outcomes", {"outcomes": [("h", DONE), ("h", Outcome("completed", 2))]}),
        ("two outcomes", {"frames": [{"type": "outcome", "id": "h", "state": "cancelled"}]}),
        ("no outcome", {"answered": set()}),
        ("no outcome", {"outcomes": [], "stored_outcomes": {"h": None}}),
    ],
)
def test_each_violation_is_named(kind, changes):
    assert kinds_with(**changes) == [kind]


def test_only_the_copy_before_the_name_may_reach_a_reader():
    assert kinds_with(**exposed(early=PASSWORD, late=PASSWORD)) == ["altered", "bare copy"]
