"""From an A2A message to a handoff.

A message arrives whole, so it is a `push`: scanned with the strict profile and stored in one
commit, with no half-written stream left behind if the client or the node goes away.
"""

import hashlib
import secrets
from itertools import accumulate
from typing import Annotated, Any, Literal

import msgspec
from msgspec import UNSET, Meta, Struct

from handoff_filters import Scanner
from handoff_filters.engine import MARKER_OPENING
from handoff_gateway.core.direction import REQUEST
from handoff_gateway.core.gateway import Gateway
from handoff_gateway.core.handoffs.record import Handoff
from handoff_gateway.core.handoffs.repository import ActiveHandoff
from handoff_gateway.core.peer import Peer
from handoff_gateway.protocol import names, requests
from handoff_gateway.protocol.codec import convert, encode, mend
from handoff_gateway.protocol.errors import Code, GatewayError
from handoff_gateway.server.a2a.rpc import Json, Reason, RpcError

_SUMMARY = "A message sent over A2A"
_KIND = {"mode": "push", "conversation": True}
_EXCERPT_WORDS, _EXCERPT_CHARS = 100, 2000
_ANCHOR_CHARS = 64  # How far ahead of a value the text that gives it away may begin.
_ENVELOPE_FIELDS = (
    *("summary", "done", "todo", "facts", "params", "keys"),
    *("parent", "timeout_s", "on_risk", "traceparent", "secrets", "watchers", "lend"),
)


class _Part(Struct, frozen=True):
    text: str | None = None
    data: Any = UNSET
    raw: str | None = None
    url: str | None = None


class _Metadata(Struct, frozen=True):
    handoff: Json = {}


class Message(Struct, frozen=True, rename="camel"):
    """A client's message, which opens a handoff or answers its callee."""

    message_id: Annotated[str, Meta(min_length=1)]
    parts: Annotated[list[_Part], Meta(min_length=1, max_length=4096)]
    role: Literal["ROLE_USER", "ROLE_AGENT"] = "ROLE_USER"
    context_id: str | None = None
    task_id: str | None = None
    metadata: _Metadata | None = None


async def open_handoff(gateway: Gateway, peer: Peer, to: str, message: Message) -> ActiveHandoff:
    """The same message again gives the same handoff, so that a client may retry."""
    fields = await _envelope(gateway, to, message)

    async def open_as(handoff_id: str) -> ActiveHandoff:
        address = {"id": handoff_id, "to": to, "thread": message.context_id or handoff_id}
        request = convert({**fields, **address, **_KIND}, requests.Open)
        return (await gateway.opener.open(peer, request, answers_only=True)).active

    digest = hashlib.sha256(encode([peer.agent, to, message.message_id])).hexdigest()
    try:
        return await open_as(f"a2a-{digest[:32]}")
    except GatewayError as error:
        if error.code != Code.ID_CONFLICT:
            raise
    return await open_as(f"a2a-{secrets.token_hex(16)}")  # An old id on a new message.


async def answer(gateway: Gateway, peer: Peer, active: ActiveHandoff, message: Message) -> None:
    """Say the message as the caller's next turn."""
    handoff, turn = active.handoff, active.handoff.turn(REQUEST)
    fields = await _envelope(gateway, handoff.envelope.to, message)
    declared = convert(fields.get("secrets", []), list[str])
    parts = [fields["data"], *filter(None, [fields.get("facts")])]
    text = "\n".join(part if isinstance(part, str) else encode(part).decode() for part in parts)

    def take_over(latest: Handoff) -> Handoff:
        if latest.verdict or latest.turn(REQUEST) != turn:
            raise RpcError(Reason.UNSUPPORTED_OPERATION, "the task no longer waits for input")
        return msgspec.structs.replace(latest, caller=peer, caller_away_until=None)

    scanner = gateway.streams.informed_scanner(active)
    await gateway.streams.rejoin(active, peer, REQUEST, scanner, take_over)
    if writer := active.writers.get(REQUEST):
        gateway.value_scanner.declare(writer.scanner, declared)
    await gateway.perform(peer, requests.Chunk(id=handoff.id, turn=turn, seq=1, text=mend(text)))
    await gateway.perform(peer, requests.End(id=handoff.id, turn=turn, more=True))


async def _envelope(gateway: Gateway, to: str, message: Message) -> Json:
    if message.context_id:
        gateway.value_scanner.check("`contextId`", message.context_id, names.LABEL)
    chosen = message.metadata.handoff if message.metadata else {}
    if chosen.keys() - _ENVELOPE_FIELDS:
        allowed = ", ".join(_ENVELOPE_FIELDS)
        raise RpcError(Reason.INVALID_PARAMS, f"`metadata.handoff` takes only: {allowed}")
    if any(part.raw is not None or part.url is not None for part in message.parts):
        why = "a file cannot be scanned; send text and data parts"
        raise RpcError(Reason.CONTENT_TYPE_NOT_SUPPORTED, why)
    texts = [part.text for part in message.parts if part.text is not None]
    data = [part.data for part in message.parts if part.data is not UNSET]
    if len(texts) + len(data) != len(message.parts):
        raise RpcError(Reason.INVALID_PARAMS, "a part holds exactly one of `text` and `data`")
    if not texts:
        return {"summary": _SUMMARY, "data": data if len(data) > 1 else data[0], **chosen}
    text = texts[0]
    if len(texts) > 1:
        size = sum(map(len, texts))
        text = await gateway.background.scheduler.run(
            _join, gateway.value_scanner.scanner(), texts, size=size
        )
    route = gateway.config.routes.get(to)
    # An agent sees no content before it accepts, but these routes choose one by the summary.
    needs_excerpt = route is not None and route.by in ("conditional", "model", "bids")
    summary = _excerpt(gateway.value_scanner.scanner(), text) if needs_excerpt else ""
    return {"summary": summary or _SUMMARY, "data": text, "facts": data or {}, **chosen}


def _join(scanner: Scanner, texts: list[str]) -> str:
    """One part to a line, except where a line break would hide a credential from the scanner."""
    _, findings = scanner.hindsight({"": texts})
    spans = sorted(((each.start - _ANCHOR_CHARS, each.end) for each in findings), reverse=True)
    joined = [texts[0]]
    for boundary, text in zip(accumulate(map(len, texts)), texts[1:], strict=False):
        while spans and spans[-1][1] <= boundary:
            spans.pop()
        joined += "" if spans and spans[-1][0] < boundary else "\n", text
    return "".join(joined)


def _excerpt(scanner: Scanner, text: str) -> str:
    """The first whole words, up to where a cutover could fall."""
    words = scanner.redact(text[:_EXCERPT_CHARS]).partition(MARKER_OPENING)[0].split()
    if len(text) > _EXCERPT_CHARS:
        words = words[:-1]
    return " ".join(words[:_EXCERPT_WORDS])
