"""The names of the store's sorted indexes, and the form of their members."""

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


def party(name: str) -> str:
    """The handoffs that an agent sent, or that were for an agent, a route or a queue."""
    return f"party/{name}"


def ended_with(name: str, state: State) -> str:
    return f"ended/{state}/{name}"


def in_state(state: State) -> str:
    return f"state/{state}"


def on_node(node: str) -> str:
    return f"node/{node}"


def children(parent: str) -> str:
    return f"children/{parent}"


def loan(handle: str) -> str:
    return f"loan/{handle}"


def borrowers(lender_id: str, agent: str) -> str:
    """The sub-tasks through which an agent may use a handoff's loans."""
    return f"borrowers/{lender_id}/{agent}"


def grants(agent: str) -> str:
    return f"grants/{agent}"
