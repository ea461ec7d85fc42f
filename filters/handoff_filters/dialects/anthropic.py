"""Anthropic Messages."""

from handoff_filters.dialects.spec import Dialect, End, Opaque, Text, When, is_a, starts_with

_BLOCK = {"block": "index"}


def _delta(name: str, kind: str, field: str, *, call: bool = False) -> Text:
    when = {"type": ("content_block_delta",), "delta.type": (kind,)}
    return Text(name, f"delta.{field}", when, _BLOCK, call=call)


def _opening(name: str, field: str) -> Text:
    # A block may open with text, which its deltas then continue.
    when: When = {"type": ("content_block_start",), f"content_block.{field}": bool}
    return Text(name, f"content_block.{field}", when, _BLOCK, continued_by=_DELTAS[field])


_DELTAS = {
    "text": _delta("text", "text_delta", "text"),
    "thinking": _delta("reasoning", "thinking_delta", "thinking"),
    "input": _delta("arguments", "input_json_delta", "partial_json", call=True),
}

MESSAGES = Dialect(
    "anthropic",
    recognise=(
        {"type": starts_with("content_block_")},
        {"type": ("message_start", "message_delta", "message_stop")},
        {"type": ("message",), "content": is_a(list)},
    ),
    texts=(*_DELTAS.values(), _opening("text", "text"), _opening("reasoning", "thinking")),
    ends=(
        End({"type": ("content_block_stop",)}, _BLOCK),
        # The signature is a thinking block's last delta.
        End({"delta.type": ("signature_delta",)}, _BLOCK),
        End({"type": ("message_stop",)}, final=True),
    ),
    unstreamed=("content[].text", "content[].thinking"),
    opaque=(
        Opaque("signature", within=("thinking", "signature_delta")),
        Opaque("data", within=("redacted_thinking", "base64")),
        Opaque("encrypted_content"),
        Opaque("encrypted_index"),
        Opaque("encrypted_stdout"),
    ),
)
