"""Gemini: generateContent, Live and Interactions."""

from handoff_filters.dialects.spec import (
    Dialect,
    End,
    Event,
    Opaque,
    Problem,
    Text,
    absent,
    is_a,
    starts_with,
)

_CANDIDATE = {"candidate": "candidates[].index"}
_PART = "candidates[].content.parts[]"
_ARGUMENT = f"{_PART}.functionCall.partialArgs[]"
_ARGUMENT_KEY = _CANDIDATE | {"argument": f"{_ARGUMENT}.jsonPath"}


def _error(problem: Problem, last: Event) -> Event:
    return {"error": {"code": problem.status, "message": problem.message, "status": problem.code}}


def _parts(part: str, key: dict[str, str]) -> tuple[Text, Text]:
    return (
        Text("text", f"{part}.text", {f"{part}.thought": absent}, key),
        Text("reasoning", f"{part}.text", {f"{part}.thought": (True,)}, key),
    )


GENERATE = Dialect(
    "gemini",
    recognise=({"candidates": is_a(list)},),
    texts=(
        *_parts(_PART, _CANDIDATE),
        Text(
            "arguments",
            f"{_ARGUMENT}.stringValue",
            key=_ARGUMENT_KEY,
            call=True,
            named_by=f"{_ARGUMENT}.jsonPath",
            fill={f"{_ARGUMENT}.willContinue": True, f"{_PART}.functionCall.willContinue": True},
        ),
    ),
    ends=(
        End({f"{_ARGUMENT}.willContinue": absent}, _ARGUMENT_KEY, each=_ARGUMENT),
        End({"candidates[].finishReason": bool}, _CANDIDATE, each="candidates[]", final=True),
    ),
    unstreamed=(f"{_PART}.text",),
    reply_id="responseId",
    carry=("responseId", "modelVersion", "candidates[].content.role"),
    spelled=frozenset({"logprobsResult", "groundingSupports"}),
    volatile=("usageMetadata",),
    opaque=(
        Opaque("thoughtSignature"),
        Opaque("thought_signature"),
        Opaque("continuationToken"),
        Opaque("nextPageToken"),
        Opaque("data", within=("inlineData", "inline_data")),
    ),
    error=_error,
    error_name=None,
)

_TRANSCRIPTS = {"heard": "inputTranscription", "transcript": "outputTranscription"}

LIVE = Dialect(
    "gemini-live",
    recognise=tuple(
        {key: is_a(dict)}
        for key in ("serverContent", "setupComplete", "clientContent", "realtimeInput")
    ),
    texts=(
        *_parts("serverContent.modelTurn.parts[]", {}),
        *(Text(name, f"serverContent.{field}.text") for name, field in _TRANSCRIPTS.items()),
    ),
    ends=(
        *(
            End({f"serverContent.{field}.finished": bool}, only=(name,))
            for name, field in _TRANSCRIPTS.items()
        ),
        End({"serverContent.generationComplete": bool}, only=("text", "reasoning")),
        End({"serverContent.turnComplete": bool}, final=True),
        End({"serverContent.interrupted": bool}, final=True),
    ),
    carry=("serverContent.modelTurn.role",),
    volatile=("usageMetadata",),
    opaque=(
        Opaque("newHandle"),
        Opaque("handle", within=("sessionResumption",)),
        Opaque("data", within=("mediaChunks", "audio", "video")),
    ),
    error=_error,
    error_name=None,
)

_STEP = {"step": "index"}
_STEP_DELTA = {"event_type": ("step.delta",)}


def _interactions_error(problem: Problem, last: Event) -> Event:
    return {"error": {"code": problem.code, "message": problem.message}, "event_type": "error"}


INTERACTIONS = Dialect(
    "gemini-interactions",
    recognise=({"event_type": starts_with("step.", "interaction.")},),
    texts=(
        Text("text", "delta.text", _STEP_DELTA, _STEP),
        Text("arguments", "delta.arguments", _STEP_DELTA, _STEP, call=True),
        Text("reasoning", "delta.content", _STEP_DELTA, _STEP),
        Text("reasoning", "delta.content.text", _STEP_DELTA, _STEP),
    ),
    ends=(
        End({"event_type": ("step.stop",)}, _STEP),
        End({"event_type": ("interaction.completed",)}, final=True),
    ),
    carry=("delta.type", "delta.content.type"),
    repeats=frozenset({"text"}),
    volatile=("event_id",),
    # Calls and their results are signed too, not only thoughts.
    opaque=(
        Opaque("signature", within=("thought", "thought_signature", "step", "steps", "delta")),
    ),
    error=_interactions_error,
)
