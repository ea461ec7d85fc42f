"""Where a handoff is listed. Listings derive from the record, so they cannot drift from it."""

from handoff_gateway.core.handoffs import lifecycle
from handoff_gateway.core.handoffs.record import Handoff, Peer
from handoff_gateway.protocol.envelope import State

ALL = "handoffs"
DUE = "due"
ENDED = "ended"
KEYS = "keys"  # Of the blackboard.
QUEUED = "queued"  # By queue, which is how queues that are not in the config are found.
WAITING = "waiting"  # For an operator.

# Sorts below every character of an id or key, so "a b" comes before "ab c".
SEPARATOR = " "
PAST_SEPARATOR = "!"


def stamp(time: float) -> str:
    """A time that sorts as text."""
    return f"{round(time * 1e6):017d}"


def time_of(member: str) -> float:
    return int(member[:17]) / 1e6


def id_of(member: str) -> str:
    return member.rpartition(SEPARATOR)[2]


def inbox(agent: str) -> str:
    return f"inbox/{agent}"


def queue(name: str) -> str:
    return f"queue/{name}"


def backlog(name: str) -> str:
    """A queue's unfinished tasks, leased ones included: what its capacity bounds."""
    return f"backlog/{name}"


def opened_by(agent: str) -> str:
    return f"open/{agent}"


def load(agent: str) -> str:
    return f"load/{agent}"


def party(agent: str) -> str:
    return f"party/{agent}"


def in_state(state: State) -> str:
    return f"state/{state}"


def on_node(node: str) -> str:
    return f"node/{node}"


def children(parent: str) -> str:
    return f"children/{parent}"


def grants(agent: str) -> str:
    return f"grants/{agent}"


def thread(handoff: Handoff) -> str:
    return f"thread/{handoff.sender}/{handoff.envelope.to}/{handoff.envelope.thread}"


def offered_in(handoff: Handoff) -> str | None:
    """The inbox or queue in which the handoff waits to be taken."""
    attempt, mode = handoff.attempt, handoff.envelope.mode
    if attempt is None or attempt.owner or (mode != "stream" and handoff.request.in_review):
        return None
    return queue(attempt.target) if mode == "pull" else inbox(attempt.target)


def connected(handoff: Handoff) -> set[Peer]:
    """The connections whose loss would matter to the handoff."""
    peers = set()
    if lifecycle.caller_is_writing(handoff) and not handoff.caller_away_until:
        peers.add(handoff.caller)
    if (attempt := handoff.attempt) and attempt.owner and not attempt.away_until:
        peers.add(attempt.owner)
    return {peer for peer in peers if peer.node}


def listings(handoff: Handoff | None) -> set[tuple[str, str]]:
    """Each (index, member) that the record implies."""
    if handoff is None:
        return set()

    def at(time: float) -> str:
        return f"{stamp(time)}{SEPARATOR}{handoff.id}"

    by_age = at(handoff.created_at)
    found = {(index, by_age) for index in _listed_by_age(handoff)}
    if (due := lifecycle.due(handoff)) is not None:
        found.add((DUE, at(due)))
    if handoff.ended_at is not None:
        found.add((ENDED, at(handoff.ended_at)))
    if handoff.envelope.mode == "pull" and not handoff.verdict:
        found.add((QUEUED, f"{handoff.route}{SEPARATOR}{handoff.id}"))
    for agent, key in _granted(handoff):
        found.add((grants(agent), f"{key}{SEPARATOR}{handoff.id}"))
    return found


def _listed_by_age(handoff: Handoff) -> list[str]:
    envelope, attempt = handoff.envelope, handoff.attempt
    pulled = envelope.mode == "pull"
    found = [ALL, in_state(handoff.state), party(handoff.sender)]
    found += [party(each.owner.agent) for each in handoff.attempts if each.owner]
    found += [on_node(peer.node) for peer in connected(handoff)]
    if not handoff.verdict:
        found.append(opened_by(handoff.sender))
        if pulled and not handoff.escalation:
            found.append(backlog(handoff.route))
    if attempt and (attempt.owner or not pulled):
        found.append(load(attempt.owner.agent if attempt.owner else attempt.target))
    if waits_in := offered_in(handoff):
        found.append(waits_in)
    if handoff.waiting_for:
        found.append(WAITING)
    if envelope.parent:
        found.append(children(envelope.parent))
    if envelope.thread and handoff.state is State.COMPLETED:
        found.append(thread(handoff))
    return found


def _granted(handoff: Handoff) -> list[tuple[str, str]]:
    found = []
    if (callee := handoff.callee) and handoff.state is not State.REFUSED:
        if handoff.state in (State.ACCEPTED, State.COMPLETED):
            found += [(callee, key) for key in handoff.envelope.keys]
        if not handoff.request.in_review:
            found.append((callee, handoff.pointer()))
    if handoff.reply and not handoff.reply.in_review:
        found.append((handoff.sender, handoff.pointer(reply=True)))
    return found
