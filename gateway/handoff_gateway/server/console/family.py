"""The tree of sub-tasks around one handoff."""

from itertools import pairwise

from msgspec import Struct

from handoff_gateway.core import indexes
from handoff_gateway.core.gateway import Gateway
from handoff_gateway.core.handoffs import origins
from handoff_gateway.core.handoffs.record import Handoff

_MAX_MEMBERS = 100
_SUMMARY_CHARS = 200


class Member(Struct):
    """A handoff and its sub-tasks."""

    id: str
    to: str
    summary: str
    state: str
    children: list["Member"] = []
    omitted: int = 0  # Children that did not fit.


async def tree(gateway: Gateway, handoff_id: str) -> Member:
    """The tree from the oldest ancestor down. If not all fit, the handoff's own come first."""
    handoff = (await gateway.repository.current(handoff_id)).handoff
    lineage = [_member(handoff)]
    for _ in range(len(handoff.chain)):
        if not (parent := await gateway.repository.find(handoff.envelope.parent or "")):
            break
        handoff = parent.handoff
        lineage.append(_member(handoff))
    below = {above.id: member for member, above in pairwise(lineage)}

    room, pending = _MAX_MEMBERS, list(lineage)
    while pending:
        generation, pending = pending, []
        sizes = await gateway.store.count(*(indexes.children(each.id) for each in generation))
        for member, size in zip(generation, sizes, strict=True):
            found = []
            if size and room:
                found = await gateway.store.members(indexes.children(member.id), limit=room)
                room -= len(found)
            children = {each.id: _member(each) for each in await gateway.repository.load(found)}
            known = below.get(member.id)
            pending.extend(each for each in children.values() if not known or each.id != known.id)
            if known:
                children[known.id] = known
            member.children = list(children.values())
            member.omitted = max(0, size - len(children))
    return lineage[-1]


def _member(handoff: Handoff) -> Member:
    summary = handoff.envelope.summary[:_SUMMARY_CHARS]
    return Member(handoff.id, origins.from_caller(handoff, "").receiver, summary, handoff.state)
