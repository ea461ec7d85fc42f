"""How many handoffs are where, counted in the store, so that every node gives the same answer."""

from msgspec import Struct

from handoff_gateway.core import indexes
from handoff_gateway.core.gateway import Gateway
from handoff_gateway.protocol.envelope import State

_MAX_UNNAMED_QUEUES = 100


class QueueDepth(Struct, frozen=True):
    """How full one queue is."""

    name: str
    ready: int
    in_progress: int  # Leased, or waiting to be offered again.
    capacity: int


class Census(Struct, frozen=True):
    """The number of handoffs in each state and queue."""

    states: dict[str, int]
    waiting: int  # For an operator.
    queues: list[QueueDepth]


async def take_census(gateway: Gateway) -> Census:
    names = sorted({*gateway.config.queues, *await _queues_in_use(gateway)})
    wanted = [
        indexes.WAITING,
        *map(indexes.in_state, State),
        *map(indexes.queue, names),
        *map(indexes.backlog, names),
    ]
    size = dict(zip(wanted, await gateway.store.count(*wanted), strict=True))
    queues = []
    for name in names:
        ready, unfinished = size[indexes.queue(name)], size[indexes.backlog(name)]
        capacity = gateway.routing.queue(name).capacity
        queues.append(QueueDepth(name, ready, max(0, unfinished - ready), capacity))
    states = {str(state): size[indexes.in_state(state)] for state in State}
    return Census(states, size[indexes.WAITING], queues)


async def _queues_in_use(gateway: Gateway) -> list[str]:
    """One read for each queue, however many tasks it has."""
    names: list[str] = []
    while len(names) < len(gateway.config.queues) + _MAX_UNNAMED_QUEUES:
        after = names[-1] + indexes.PAST_SEPARATOR if names else None
        members = await gateway.store.members(indexes.QUEUED, after=after, limit=1)
        if not members:
            break
        names.append(members[0].partition(indexes.SEPARATOR)[0])
    return names
