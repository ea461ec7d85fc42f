"""Who said a part of a handoff to whom, for the record of findings."""

from handoff_gateway.core.direction import REQUEST, Direction
from handoff_gateway.core.findings.records import Origin
from handoff_gateway.core.handoffs.record import Handoff


def from_caller(handoff: Handoff, place: str) -> Origin:
    return Origin("handoff", place, handoff.sender, _callee(handoff), handoff.id)


def from_callee(handoff: Handoff, place: str, agent: str | None = None) -> Origin:
    return Origin("handoff", place, agent or _callee(handoff), handoff.sender, handoff.id)


def of_stream(handoff: Handoff, direction: Direction) -> Origin:
    return (from_caller if direction is REQUEST else from_callee)(handoff, direction.value)


def of_readers(handoff: Handoff, direction: Direction) -> list[Origin]:
    """One for each agent that has been sent the stream. No callee is, before it accepts."""
    origin = of_stream(handoff, direction)
    watchers = [origin._replace(receiver=agent) for agent in handoff.watched_by]
    if direction is not REQUEST:
        return [origin, *watchers]
    accepted = (it.owner.agent for it in handoff.attempts if it.owner and it.accepted_at)
    return [origin._replace(receiver=agent) for agent in dict.fromkeys(accepted)] + watchers


def _callee(handoff: Handoff) -> str:
    """The agent that has the latest attempt, or else whom or where it waits for."""
    if not handoff.attempts:
        return handoff.route
    attempt = handoff.attempts[-1]
    return attempt.owner.agent if attempt.owner else attempt.target
