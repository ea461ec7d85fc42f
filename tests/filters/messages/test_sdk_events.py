"""Every streamed text in the official SDKs' event types is joined, or is exempt for a reason."""

import importlib
import json
import typing

import pytest

from handoff_filters.dialects.paths import get
from tests.filters.messages.test_joining import through_socket
from tests.support import needs
from tests.support.secrets import github_token, leaks

pytestmark = pytest.mark.frameworks

TOKEN = github_token()
UNIONS = [
    "openai.types.chat:ChatCompletionChunk",
    "openai.types.responses:ResponseStreamEvent",
    "openai.types.realtime:RealtimeServerEvent",
    "openai.types.audio:TranscriptionStreamEvent",
    "openai.types.beta:AssistantStreamEvent",
    "openai.types.beta.agent_session_event:AgentSessionEvent",
    "openai.types.live.server_event:ServerEvent",
    "anthropic.types:RawMessageStreamEvent",
    "anthropic.types.beta:BetaRawMessageStreamEvent",
    "anthropic.types.beta.sessions:BetaManagedAgentsStreamSessionEvents",
    "google.genai._gaos.types.interactions.interactionsseevent:InteractionSSEEvent",
]
# By the last words of a field's path, or a part of its event's type.
EXEMPT_FIELDS = {
    ("id", "type", "role", "model", "status", "reason", "tier", "fingerprint"): "a label",
    ("event", "method", "version", "kind", "at", "time", "created"): "a label",
    ("stop_sequence", "offset"): "a label",
    ("fallback_credit_token", "resumption_token"): "a ticket that the client must send back",
    ("logprobs_token",): "a second spelling of the delta, emptied while any of that is hidden",
    ("obfuscation",): "padding, too short for a key",
    ("signature", "encrypted_content", "encrypted_index", "data"): "opaque to the client",
}
EXEMPT_EVENTS = {"audio.delta": "base64 audio"}
MAX_DEPTH = 7


def examples(kind, depth=0):
    """For each free string in a type: its place, and a value that has it and every constant."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if kind is str:
        yield (), ""
    elif depth > MAX_DEPTH or origin is typing.Literal:
        return
    elif hasattr(kind, "__value__"):
        yield from examples(kind.__value__, depth)
    elif origin is list:
        yield from (((0, *at), [it]) for at, it in examples(arguments[0], depth + 1))
    elif origin is not dict and arguments:
        for each in arguments[:1] if origin is typing.Annotated else arguments:
            yield from examples(each, depth)
    elif hasattr(kind, "model_fields"):
        fields = {it.alias or name: it.annotation for name, it in kind.model_fields.items()}
        constants = {
            name: typing.get_args(it)[0]
            for name, it in fields.items()
            if typing.get_origin(it) is typing.Literal
        }
        for name, annotation in fields.items():
            for at, value in examples(annotation, depth + 1):
                yield (name, *at), constants | {name: value}


def is_exempt(place, event):
    name = "_".join(step for step in place if isinstance(step, str))
    endings = (ending for endings in EXEMPT_FIELDS for ending in endings)
    is_media = name == "delta" and any(part in event.get("type", "") for part in EXEMPT_EVENTS)
    return is_media or any(name == it or name.endswith(f"_{it}") for it in endings)


@pytest.mark.parametrize("union", UNIONS)
def test_a_key_split_over_any_string_of_a_delta_event_is_hidden(union):
    module, name = union.split(":")
    needs.module(module)
    found = examples(getattr(importlib.import_module(module), name))
    deltas = [(place, event) for place, event in found if "delta" in json.dumps(event).lower()]
    assert deltas
    leaking = set()
    for place, event in deltas:
        messages = []
        for at in range(0, len(TOKEN), 5):
            get(event, place[:-1])[place[-1]] = TOKEN[at : at + 5]
            messages.append(json.dumps(event).encode())
        pieces = [get(json.loads(data), place) or "" for data in through_socket(messages)]
        if leaks(TOKEN[4:], "".join(pieces)) and not is_exempt(place, event):
            leaking.add(".".join(map(str, (event.get("type", ""), *place))))
    assert not leaking, sorted(leaking)
