"""Where a handoff is listed. Listings derive from the record, so they cannot drift from it."""

from itertools import repeat
from typing import TypeAlias

from handoff_gateway.core import indexes
from handoff_gateway.core.direction import REPLY, REQUEST
from handoff_gateway.core.handoffs import lifecycle
from handoff_gateway.core.handoffs.record import Handoff
from handoff_gateway.core.peer import Peer
from handoff_gateway.protocol.envelope import State

Entries: TypeAlias = set[tuple[str, str]]


def thread(handoff: Handoff) -> str:
    return f"thread/{handoff.sender}/{handoff.envelope.to}/{handoff.envelope.thread}"


def offered_in(handoff: Handoff) -> str | None:
    """The inbox or queue in which the handoff waits to be taken."""
    attempt, mode = handoff.attempt, handoff.envelope.mode
    if attempt is None or attempt.owner or (mode != "stream" and handoff.request.in_review):
        return None
    return indexes.queue(attempt.target) if mode == "pull" else indexes.inbox(attempt.target)


def connected(handoff: Handoff) -> set[Peer]:
    """The connections whose loss would matter to the handoff."""
    peers, caller, attempt = set(), handoff.caller, handoff.attempt
    if caller.node and not handoff.caller_away_until and lifecycle.caller_is_writing(handoff):
        peers.add(caller)
    if attempt and attempt.owner and attempt.owner.node and not attempt.away_until:
        peers.add(attempt.owner)
    return peers


def entries(handoff: Handoff) -> Entries:
    """Each (index, member) that the record implies."""
    and_id = indexes.SEPARATOR + handoff.id
    found = set(zip(_listed_by_age(handoff), repeat(indexes.stamp(handoff.created_at) + and_id)))
    if (due := lifecycle.due(handoff)) is not None:
        found.add((indexes.DUE, indexes.stamp(due) + and_id))
    if handoff.ended_at is not None:
        found.add((indexes.ENDED, indexes.stamp(handoff.ended_at) + and_id))
    if handoff.envelope.mode == "pull" and not handoff.verdict:
        found.add((indexes.QUEUED, handoff.route + and_id))
    for agent, key in named_keys(handoff) + _first_turns(handoff):
        found.add((indexes.grants(agent), key + and_id))
    return found


def answering(
    party: str | None, parent: str | None, state: State | None, waiting: bool
) -> list[str]:
    """The indexes whose common members are the handoffs that pass these filters."""
    wanted = [party and indexes.party(party), state and indexes.in_state(state)]
    # Only ended handoffs pile up, so only they are worth an index for the two together.
    if party and state and state not in lifecycle.MOVES:
        wanted = [indexes.ended_with(party, state)]
    wanted += [parent and indexes.children(parent), indexes.WAITING if waiting else None]
    return [index for index in wanted if index] or [indexes.ALL]


def _listed_by_age(handoff: Handoff) -> list[str]:
    envelope, attempt = handoff.envelope, handoff.attempt
    pulled = envelope.mode == "pull"
    parties = {handoff.sender, envelope.to}
    for each in handoff.attempts:
        parties.update((each.target, each.owner.agent if each.owner else each.target))
    found = [indexes.ALL, indexes.in_state(handoff.state), *map(indexes.party, parties)]
    if handoff.verdict:
        found += [indexes.ended_with(name, handoff.state) for name in parties]
    else:
        found += [indexes.on_node(peer.node) for peer in connected(handoff)]
        found.append(indexes.opened_by(handoff.sender))
        if pulled and not handoff.escalation:
            found.append(indexes.backlog(handoff.route))
    if attempt and (attempt.owner or not pulled):
        found.append(indexes.load(attempt.owner.agent if attempt.owner else attempt.target))
    if waits_in := offered_in(handoff):
        found.append(waits_in)
    if handoff.waiting_for:
        found.append(indexes.WAITING)
    if envelope.parent:
        found.append(indexes.children(envelope.parent))
    found += map(indexes.loan, handoff.loans)
    if handoff.subleases and (borrower := handoff.borrower):
        found += [indexes.borrowers(each.handoff, borrower) for each in handoff.subleases]
    if envelope.thread and handoff.state is State.COMPLETED:
        found.append(thread(handoff))
    return found


def _first_turns(handoff: Handoff) -> list[tuple[str, str]]:
    found = []
    if (callee := _reader_of_request(handoff)) and not handoff.request.in_review:
        found.append((callee, handoff.pointer()))
    if handoff.reply and not handoff.reply.in_review:
        found.append((handoff.sender, handoff.pointer(REPLY)))
    return found


def named_keys(handoff: Handoff) -> list[tuple[str, str]]:
    """Each (agent, key) that the envelope's `keys` grant at present."""
    keys = handoff.envelope.keys
    if keys and (callee := handoff.callee) and handoff.state in (State.ACCEPTED, State.COMPLETED):
        return [(callee, key) for key in keys]
    return []


def shows(handoff: Handoff, agent: str, key: str) -> bool:
    """Whether `key` is a turn that `agent` may read. Only first turns are listed as grants."""
    return (agent, key) in _first_turns(handoff) or any(
        turn.sealed and not turn.in_review and key == handoff.pointer(direction, number)
        for direction, reader in ((REQUEST, _reader_of_request(handoff)), (REPLY, handoff.sender))
        if agent == reader or handoff.is_watched_by(agent)
        for number, turn in enumerate(handoff.turns(direction), 1)
    )


def _reader_of_request(handoff: Handoff) -> str | None:
    return None if handoff.state is State.REFUSED else handoff.callee
