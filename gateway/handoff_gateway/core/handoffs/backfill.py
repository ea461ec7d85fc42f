"""Lists the handoffs that an earlier release stored in the indexes that it did not have."""

from handoff_gateway.core import indexes
from handoff_gateway.core.handoffs.repository import HandoffRepository
from handoff_gateway.core.retry import retry_on_conflict
from handoff_gateway.store.contract import Put, Store

_DONE = "backfilled/parties"


async def backfill(store: Store, repository: HandoffRepository) -> None:
    """Once for a store. It is safe beside traffic, on several nodes at once, and to repeat."""
    if (await store.get(_DONE))[0]:
        return
    async for ids in repository.pages(indexes.ALL):
        await retry_on_conflict(repository.relist, ids)
    await store.commit([Put(_DONE, b"")])
