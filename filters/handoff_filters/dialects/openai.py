"""OpenAI Chat Completions (and its many imitators), Responses and Realtime."""

from handoff_filters.dialects.spec import (
    Dialect,
    End,
    Event,
    Opaque,
    Problem,
    Text,
    common_error,
    is_a,
    starts_with,
)

_CHOICE = {"choice": "choices[].index"}
_UNFINISHED = {"choices[].finish_reason": None}


def _choice(name: str, path: str, *, call: bool = False, **key: str) -> Text:
    return Text(name, f"choices[].{path}", key=_CHOICE | key, call=call, fill=_UNFINISHED)


_CHAT_TEXTS = (
    _choice("text", "delta.content"),
    _choice("text", "delta.content[].text"),
    _choice("text", "text"),
    _choice("refusal", "delta.refusal"),
    _choice("reasoning", "delta.reasoning_content"),
    _choice("reasoning", "delta.reasoning"),
    _choice("reasoning", "delta.reasoning_details[].text"),
    _choice("transcript", "delta.audio.transcript"),
    _choice("arguments", "delta.function_call.arguments", call=True),
    *(
        _choice(
            "arguments",
            f"delta.tool_calls[].{field}",
            call=True,
            index="choices[].delta.tool_calls[].index",
        )
        for field in ("function.arguments", "custom.input")
    ),
)

CHAT = Dialect(
    "openai-chat",
    recognise=({"choices": is_a(list)},),
    texts=_CHAT_TEXTS,
    ends=(End({"choices[].finish_reason": bool}, _CHOICE, each="choices[]", final=True),),
    unstreamed=tuple(text.path.replace(".delta.", ".message.") for text in _CHAT_TEXTS),
    reply_id="id",
    carry=("id", "object", "created", "model", "system_fingerprint", "service_tier"),
    spelled=frozenset({"logprobs", "token_ids"}),
    volatile=("obfuscation", "created", "usage"),
    opaque=(
        Opaque("data", within=("audio", "input_audio", "reasoning.encrypted")),
        Opaque("signature", within=("reasoning.text",)),
        Opaque("b64_json"),
    ),
    error_name=None,
)

_STREAM = {"stream": "stream_id"}
_ITEM = _STREAM | {"item": "item_id"}
_PART = _ITEM | {"part": "content_index"}
_RESPONSE = {"response": "response_id"}
_COMMAND = {"command": "command_index"}
_HEARD = "conversation.item.input_audio_transcription"

# The stem of each `.delta` and `.done` pair, the name of its text, and its labels.
_PROSE = (
    ("response.output_text", "text", _PART),
    ("response.text", "text", _PART),
    ("response.refusal", "refusal", _PART),
    ("response.reasoning_text", "reasoning", _PART),
    ("response.reasoning_summary_text", "summary", _ITEM | {"summary": "summary_index"}),
    ("response.audio.transcript", "transcript", _STREAM),
    ("response.audio_transcript", "transcript", _PART),
    ("response.output_audio_transcript", "transcript", _PART),
    ("transcript.text", "transcript", _STREAM),
)
_CALLS = (
    ("response.function_call_arguments", "arguments", _ITEM),
    ("response.mcp_call_arguments", "arguments", _ITEM),
    ("response.custom_tool_call_input", "input", _ITEM),
    ("response.code_interpreter_call_code", "code", _ITEM),
    ("response.apply_patch_call_operation_diff", "diff", _ITEM),
    ("response.shell_call_command", "command", _STREAM | _COMMAND | {"output": "output_index"}),
)
_SHELL_OUTPUT = "response.shell_call_output_content"
_REPLY_ENDS = ("response.completed", "response.incomplete", "response.failed")


def _responses_error(problem: Problem, last: Event) -> Event:
    number = last.get("sequence_number")
    following = number + 1 if isinstance(number, int) else 0
    return common_error(problem, last) | {"param": None, "sequence_number": following}


# Realtime shares its event names with Responses, so one table serves both.
RESPONSES = Dialect(
    "openai-responses",
    recognise=(
        {
            "type": starts_with(
                "response.", "transcript.text.", "conversation.item.", "input_audio_buffer."
            )
        },
        {"type": ("session.created", "session.update", "session.updated")},
        {"object": ("response",)},
    ),
    texts=(
        *(
            Text(name, "delta", {"type": (f"{stem}.delta",)}, key | _RESPONSE, call=rows is _CALLS)
            for rows in (_PROSE, _CALLS)
            for stem, name, key in rows
        ),
        *(
            Text(name, f"delta.{name}", {"type": (f"{_SHELL_OUTPUT}.delta",)}, _ITEM | _COMMAND)
            for name in ("stdout", "stderr")
        ),
        Text("heard", "delta", {"type": (f"{_HEARD}.delta",)}, _PART),
    ),
    ends=(
        *(
            End({"type": (f"{stem}.done",)}, key, only=(name,))
            for stem, name, key in _PROSE + _CALLS
        ),
        End({"type": (f"{_SHELL_OUTPUT}.done",)}, _ITEM | _COMMAND),
        End({"type": (f"{_HEARD}.completed", f"{_HEARD}.failed")}, _PART),
        End({"type": ("response.content_part.done",)}, _PART),
        End({"type": ("response.output_item.done",)}, _STREAM | {"item": "item.id"}),
        End({"type": _REPLY_ENDS}, _STREAM, final=True),
        End({"type": ("response.done",)}, {"response": "response.id"}, final=True),
    ),
    unstreamed=(
        *(f"output[].{path}" for path in ("content[].text", "content[].refusal", "summary[].text")),
        *(f"output[].{field}" for field in ("arguments", "input", "code")),
    ),
    carry=("sequence_number", "output_index", "event_id", "logprobs"),
    repeats=frozenset(
        {"text", "refusal", "transcript", "arguments", "input", "code", "command", "commands"}
        | {"diff", "stdout", "stderr"}
    ),
    spelled=frozenset({"logprobs"}),
    volatile=("sequence_number", "obfuscation", "event_id"),
    opaque=(
        Opaque("encrypted_content"),
        Opaque("fingerprint", within=("program",)),
        Opaque("partial_image_b64"),
        Opaque("result", within=("image_generation_call",)),
        Opaque("delta", within=("response.audio.delta", "response.output_audio.delta")),
        Opaque("audio", within=("input_audio_buffer.append", "input_audio", "output_audio")),
    ),
    error=_responses_error,
)
