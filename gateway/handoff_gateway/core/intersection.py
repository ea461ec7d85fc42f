"""The members that several indexes share, found without reading any record."""

from collections.abc import Sequence

from handoff_gateway.store.contract import Store

_READ = 500


async def newest_in_all(
    store: Store,
    indexes: Sequence[str],
    *,
    after: str | None = None,
    before: str | None = None,
    limit: int,
) -> list[str]:
    """Last first, and fewer than `limit` only if there are no more.

    Each round skips to where the sparsest index goes on, so a long index costs little beside a
    short one.
    """
    if len(indexes) == 1:
        (index,) = indexes
        return await store.members(index, after=after, before=before, limit=limit, reverse=True)
    found: list[str] = []
    while len(found) < limit:
        pages = [
            await store.members(index, after=after, before=before, limit=_READ, reverse=True)
            for index in indexes
        ]
        found += sorted(set(pages[0]).intersection(*pages[1:]), reverse=True)
        # Every index has been read down to here.
        floor = max((page[-1] for page in pages if len(page) == _READ), default=None)
        if floor is None:
            break
        bounds = [floor]
        for page in pages:
            if following := next((member for member in page if member < floor), None):
                bounds.append(following + " ")  # Just above it, as the bound is exclusive.
            elif len(page) < _READ:
                return found[:limit]
        before = min(bounds)
    return found[:limit]
