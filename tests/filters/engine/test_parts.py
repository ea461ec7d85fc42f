"""A text in parts reads, and is edited, as the joined text would be."""

from itertools import accumulate, pairwise

from hypothesis import given
from hypothesis import strategies as st

from handoff_filters.engine import PAUSE
from handoff_filters.engine.parts import Parts
from tests.filters.engine.streaming import LIVE
from tests.filters.engine.test_chunking import quick

PARTS = st.lists(st.text("ab雪", max_size=4), max_size=8)


@quick
@given(PARTS, st.slices(40).map(lambda it: slice(it.start, it.stop)))
def test_a_slice_is_the_joined_texts(parts, span):
    assert Parts(parts)[span] == "".join(parts)[span]
    assert len(Parts(parts)) == len("".join(parts))


@quick
@given(PARTS, st.lists(st.tuples(st.integers(0, 3), st.integers(1, 7)), max_size=4))
def test_a_stand_in_goes_in_the_part_where_its_span_starts(parts, steps):
    cells = [[number, char] for number, part in enumerate(parts) for char in part]
    places = list(accumulate(step for pair in steps for step in pair))
    spans = [it for it in zip(places[::2], places[1::2], strict=True) if it[1] <= len(cells)]
    for start, stop in spans:
        for at in range(start, stop):
            cells[at][1] = "#" * (at == start)
    expected = ["".join(text for at, text in cells if at == number) for number in range(len(parts))]
    assert Parts(parts).replaced((*span, "#") for span in spans) == expected


def test_hindsight_reads_few_parts_between_two_pauses():
    class Counted(list):
        read = 0

        def __getitem__(self, span):
            self.read += len(taken := super().__getitem__(span))
            return taken

    parts, seen = Counted(["word "] * 20_000), [0]
    token = PAUSE.set(lambda: seen.append(parts.read))
    try:
        assert LIVE.scanner().hindsight({"": parts}) == ({"": parts}, [])
    finally:
        PAUSE.reset(token)
    assert seen[-1] > len(parts)
    assert max(after - before for before, after in pairwise(seen)) <= 4096
