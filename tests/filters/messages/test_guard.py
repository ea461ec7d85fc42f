import tracemalloc

from handoff_filters.messages.events import EventFilter


def test_text_that_nothing_will_ask_for_is_not_kept(scan):
    events = EventFilter(scan.new_guard(), multiplexed=True)

    def talk(count):
        for number in range(count):
            events.feed(b"word %d " % number)

    talk(100)
    tracemalloc.start()
    try:
        talk(5000)
        kept, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert kept < 50_000
