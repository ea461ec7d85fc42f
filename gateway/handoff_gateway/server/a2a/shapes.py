"""A handoff in A2A's words. All of it comes from stored records, which hold only scanned text."""

from datetime import UTC, datetime

from handoff_gateway.core.direction import REPLY, REQUEST
from handoff_gateway.core.handoffs import lifecycle
from handoff_gateway.core.handoffs.record import Handoff, Verdict
from handoff_gateway.protocol.codec import encode
from handoff_gateway.protocol.envelope import Profile, State
from handoff_gateway.server.a2a.rpc import Json

VERSION = "1.0"

_MODES = ["text/plain", "application/json"]
_STATES = {
    State.OFFERED: "TASK_STATE_SUBMITTED",
    State.ACCEPTED: "TASK_STATE_WORKING",
    # It waits for an operator, whereas A2A's paused states ask something of the client.
    State.ESCALATED: "TASK_STATE_WORKING",
    State.COMPLETED: "TASK_STATE_COMPLETED",
    State.REFUSED: "TASK_STATE_REJECTED",
    State.FAILED: "TASK_STATE_FAILED",
    State.TIMED_OUT: "TASK_STATE_FAILED",
    State.CANCELLED: "TASK_STATE_CANCELED",
}


def card(name: str, profile: Profile, url: str, *, needs_token: bool) -> Json:
    description = profile.description or f"{name}, behind a handoff gateway"
    scheme = {"httpAuthSecurityScheme": {"scheme": "Bearer", "description": "A gateway token"}}
    return {
        "name": name,
        "description": description,
        "version": "1.0.0",  # Required of a card, though a profile has none.
        "supportedInterfaces": [
            {"url": url, "protocolBinding": "JSONRPC", "protocolVersion": VERSION}
        ],
        "capabilities": {"streaming": True, "pushNotifications": False},
        "securitySchemes": {"bearer": scheme},
        "securityRequirements": [{"schemes": {"bearer": {"list": []}}}] if needs_token else [],
        "defaultInputModes": _MODES,
        "defaultOutputModes": _MODES,
        "skills": [
            {"id": skill, "name": skill, "description": description, "tags": [skill]}
            for skill in profile.capabilities or [name]
        ],
    }


def first_new_turn(handoff: Handoff) -> int:
    """The number of the callee's first turn since the client's last message."""
    spoke = max(turn.order for turn in handoff.turns(REQUEST))
    earlier = [turn for turn in handoff.turns(REPLY)[:-1] if turn.order < spoke]
    return len(earlier) + 1 if handoff.envelope.conversation else 1


def asks(handoff: Handoff) -> bool:
    """Whether the callee has spoken, and now waits for the client."""
    return (
        handoff.state is State.ACCEPTED
        and lifecycle.is_awaited(handoff, REQUEST)
        and first_new_turn(handoff) < handoff.turn(REPLY)
        and not handoff.waiting_for
    )


def state_of(handoff: Handoff) -> str:
    return "TASK_STATE_INPUT_REQUIRED" if asks(handoff) else _STATES[handoff.state]


def context_of(handoff: Handoff) -> str:
    return handoff.envelope.thread or handoff.id


def changed_at(handoff: Handoff) -> float:
    accepted = (attempt.accepted_at for attempt in reversed(handoff.attempts))
    return handoff.ended_at or next(filter(None, accepted), handoff.created_at)


def task(handoff: Handoff, reply: str = "") -> Json:
    """The task with its artifact, given the reply's text so far. A question is no artifact."""
    if asks(handoff):
        return {**bare_task(handoff), "status": _status(handoff, reply), "artifacts": []}
    artifact = _reply(reply) if reply else _result(handoff)
    return {
        **bare_task(handoff),
        "artifacts": [artifact] if artifact else [],
        **_metadata(handoff),
    }


def bare_task(handoff: Handoff) -> Json:
    return {"id": handoff.id, "contextId": context_of(handoff), "status": _status(handoff)}


def opening_task(handoff: Handoff, reply: str) -> Json:
    """The first event of a stream. It is never terminal, or a client might read no further."""
    if not handoff.verdict and not asks(handoff):
        return task(handoff, reply)
    status = {"state": _STATES[State.ACCEPTED if handoff.callee else State.OFFERED]}
    return {**bare_task(handoff), "status": status}


def status_update(handoff: Handoff, question: str = "") -> Json:
    status = _status(handoff, question)
    return {"statusUpdate": {**_ids(handoff), "status": status, **_metadata(handoff)}}


def reply_update(handoff: Handoff, text: str, *, append: bool, last: bool = False) -> Json:
    return _artifact_update(handoff, _reply(text), append=append, last=last)


def result_update(handoff: Handoff) -> Json | None:
    artifact = _result(handoff)
    return artifact and _artifact_update(handoff, artifact, append=False, last=True)


def _artifact_update(handoff: Handoff, artifact: Json, *, append: bool, last: bool) -> Json:
    update = {**_ids(handoff), "artifact": artifact, "append": append, "lastChunk": last}
    return {"artifactUpdate": update}


def _ids(handoff: Handoff) -> Json:
    return {"taskId": handoff.id, "contextId": context_of(handoff)}


def _reply(text: str) -> Json:
    return {"artifactId": "reply", "name": "reply", "parts": [{"text": text}]}


def _result(handoff: Handoff) -> Json | None:
    """Only for a task with no reply: ADK reads every artifact as part of the answer."""
    result = handoff.verdict.result if handoff.verdict else None
    if result is None:
        return None
    part = {"text": result} if isinstance(result, str) else _data(result)
    return {"artifactId": "result", "name": "result", "parts": [part]}


def _metadata(handoff: Handoff) -> Json:
    result = handoff.verdict.result if handoff.verdict else None
    facts = {"result": result, "waiting_for": handoff.waiting_for}
    present = {key: value for key, value in facts.items() if value is not None}
    return {"metadata": present} if present else {}


def _status(handoff: Handoff, question: str = "") -> Json:
    time = datetime.fromtimestamp(changed_at(handoff), UTC).isoformat(timespec="milliseconds")
    status: Json = {"state": state_of(handoff), "timestamp": time.replace("+00:00", "Z")}
    if handoff.verdict and (parts := _explanation(handoff.verdict)):
        message = {"messageId": f"{handoff.id}-outcome", "role": "ROLE_AGENT", "parts": parts}
        status["message"] = message | _ids(handoff)
    elif question:
        message_id, parts = f"{handoff.id}-question-{handoff.turn(REQUEST)}", [{"text": question}]
        message = {"messageId": message_id, "role": "ROLE_AGENT", "parts": parts}
        status["message"] = message | _ids(handoff)
    return status


def _explanation(verdict: Verdict) -> list[Json]:
    if refusal := verdict.refusal:
        text = f"Refused ({refusal.kind}, {refusal.disposition})"
        for label, note in (("Evidence", refusal.evidence), ("Recovery", refusal.recovery)):
            if note:
                text += f"\n{label}: {note if isinstance(note, str) else encode(note).decode()}"
        return [{"text": text}, _data(refusal)]
    if error := verdict.error:
        return [{"text": f"{error.code}: {error.message}"}, _data(error)]
    return []


def _data(value: object) -> Json:
    return {"data": value, "mediaType": "application/json"}
