import asyncio

from hypothesis import given, settings
from hypothesis import strategies as st

from handoff_gateway.core import intersection


class Indexes:
    """The one call of a store that is needed, with its reads counted."""

    def __init__(self, *sets):
        self.sets = {str(name): [f"{n:06} id" for n in each] for name, each in enumerate(sets)}
        self.reads = 0

    async def members(self, index, *, after, before, limit, reverse):
        self.reads += 1
        members = sorted(self.sets[index], reverse=reverse)
        return [each for each in members if before is None or each < before][:limit]

    def common(self, limit):
        found = asyncio.run(intersection.newest_in_all(self, list(self.sets), limit=limit))
        return [int(member.split()[0]) for member in found]


def test_it_gives_the_newest_common_members(monkeypatch):
    monkeypatch.setattr(intersection, "_READ", 3)

    @settings(derandomize=True, max_examples=200, deadline=None)
    @given(st.lists(st.sets(st.integers(0, 25)), min_size=1, max_size=3), st.integers(1, 12))
    def check(sets, limit):
        assert Indexes(*sets).common(limit) == sorted(set.intersection(*sets))[::-1][:limit]

    check()


def test_a_long_index_is_skipped_beside_a_short_one():
    indexes = Indexes(range(50_000), [7, 25_000])
    assert indexes.common(50) == [25_000, 7]
    assert indexes.reads == 6
