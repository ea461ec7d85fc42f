from handoff_filters.messages.restoring import memory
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
