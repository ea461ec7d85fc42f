import pytest

from tests.chaos.checker import check
from tests.chaos.history import History, Outcome, Reading, StreamId
from tests.support.secrets import random_text

STREAM, TEXT, SECRET = StreamId("h", False), "one two three ", random_text(36)
DONE = Outcome("completed", 1)


def chunk(seq, text):
    return {"type": "chunk", "id": "h", "seq": seq, "text": text}


def read(text, finished=True):
    return {"readings": [Reading(STREAM, {"": text}, finished)]}


def kinds_with(**changes):
    sound = {
        "expected": {STREAM: {"": TEXT}},
        "secrets": {SECRET},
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
    [read(TEXT), read("one t", finished=False), {"frames": [chunk(1, "one"), chunk(1, "one")]}],
)
def test_sound_history_passes(changes):
    assert kinds_with(**changes) == []


@pytest.mark.parametrize(
    ("kind", "changes"),
    [
        ("lost", read("one three ")),
        ("lost", read("one two ")),
        ("lost", {"readings": [Reading(STREAM, {}, finished=True)]}),
        ("lost", {"stored_streams": {STREAM: {"": "one "}}}),
        ("repeated", read("one two two three ")),
        ("reordered", read("two one three ")),
        ("altered", read("one three", finished=False)),
        ("altered", {"frames": [chunk(1, "one"), chunk(1, "one ")]}),
        ("leaked", {"frames": [chunk(1, SECRET[5:11]), chunk(2, SECRET[11:17])]}),
        ("leaked", {"files": {"gateway.log": f"got x{SECRET[-10:]}".encode()}}),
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
