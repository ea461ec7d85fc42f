import pytest

from handoff_filters import Redactor
from handoff_filters.messages import StreamAborted
from handoff_filters.messages.restoring import memory, trip
from handoff_filters.messages.restoring.memory import Entry, Memory

ENTRY = Entry("v" * 896, "v" * 896)


def test_an_entry_is_its_owner_s_alone_and_expires():
    now = [0.0]
    kept = Memory(lambda: now[0])
    kept.put("ann", "h", ENTRY)
    now[0] = memory.LIFETIME_S - 1
    assert (kept.get("ann", "h"), kept.get("bob", "h")) == (ENTRY, None)
    now[0] += 1
    assert kept.get("ann", "h") is None


def test_a_full_client_forgets_its_own_oldest_entry():
    kept = Memory()
    kept.put("bob", "h", ENTRY)
    for number in range(memory.MAX_CLIENT_CHARS // ENTRY.size + 1):
        kept.put("ann", str(number), ENTRY)
    assert [kept.get("ann", "0"), kept.get("ann", "1"), kept.get("bob", "h")] == [
        None,
        ENTRY,
        ENTRY,
    ]


def test_one_client_too_many_displaces_the_longest_idle():
    kept = Memory()
    for number in range(memory.MAX_CLIENTS + 1):
        kept.put(str(number), "h", ENTRY)
    assert [kept.get("0", "h"), kept.get("1", "h")] == [None, ENTRY]


def test_a_socket_ends_before_its_known_values_grow_without_bound(monkeypatch):
    monkeypatch.setattr(trip, "MAX_DECLARED", 2)
    socket, scanner = trip.Trip(Memory(), "ann", str), Redactor().scanner()
    for value in ("value-1", "value-2"):
        socket.mark_restored(f"handle of {value}", Entry(value, value))
        assert socket.declare_restored(scanner)
    socket.mark_restored("one more", Entry("value-3", "value-3"))
    with pytest.raises(StreamAborted, match="reconnect"):
        socket.declare_restored(scanner)
