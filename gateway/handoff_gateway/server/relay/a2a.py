"""The two ways in which an A2A client or server would go around the relay."""

from typing import Any

from yarl import URL

from handoff_filters.messages import StreamAborted, dumps, get, loads_or_none
from handoff_gateway.protocol.errors import Code
from handoff_gateway.server.filtering.call import Call
from handoff_gateway.server.relay.target import Target

_CARD_PATHS = ("/agent-card.json", "/.well-known/agent.json", "/extendedAgentCard")
_PUSH_METHODS = ("CreateTaskPushNotificationConfig", "tasks/pushNotificationConfig/set")
_PUSH_FIELDS = ("taskPushNotificationConfig", "pushNotificationConfig")


def may_ask_for_push(call: Call, start: bytes) -> bool:
    """Whether `refuse_push` has to see a request whose body begins like this."""
    return call.path.endswith("/pushNotificationConfigs") or start.lstrip()[:1] in (b"", b"{")


def refuse_push(call: Call, body: bytes) -> None:
    """A push notification goes straight to a webhook, where nothing would scan it."""
    wants_push = call.request.method == "POST" and call.path.endswith("/pushNotificationConfigs")
    if b"ushNotificationConfig" in body and isinstance(request := loads_or_none(body), dict):
        configuration = get(request, ("params", "configuration")) or request.get("configuration")
        wants_push |= request.get("method") in _PUSH_METHODS
        wants_push |= any(get(configuration, (field,)) for field in _PUSH_FIELDS)
    if wants_push:
        raise StreamAborted(
            Code.BLOCKED, "push notifications would bypass the relay; stream instead", 422
        )


def rewrite_card(call: Call, target: Target, body: bytes) -> bytes:
    """Point an agent card at the relay. Any other body is returned as it is."""
    if not (call.path.endswith(_CARD_PATHS) or b'"supportedInterfaces"' in body):
        return body
    document = loads_or_none(body)
    card = get(document, ("result",)) or document
    if not (isinstance(card, dict) and isinstance(card.get("capabilities"), dict)):
        return body
    for key in ("supportedInterfaces", "additionalInterfaces"):
        if isinstance(card.get(key), list):
            card[key] = [each for each in card[key] if _redirect(call, target, each)]
    if "url" in card and not _redirect(call, target, card):
        card["url"] = call.public_base
    card["capabilities"]["pushNotifications"] = False
    card.pop("signatures", None)
    return dumps(document)


def _redirect(call: Call, target: Target, interface: Any) -> bool:
    """Point an interface at the relay, and say whether the relay can carry it."""
    # An agent often knows itself by another host name than the relay does, so the path decides.
    try:
        url = URL(interface["url"])
    except (LookupError, TypeError, ValueError):
        return False
    is_grpc = "GRPC" in (interface.get("protocolBinding"), interface.get("transport"))
    if is_grpc or not (relayed := target.through_relay(url, call.public_base)):
        return False
    interface["url"] = relayed
    return True
