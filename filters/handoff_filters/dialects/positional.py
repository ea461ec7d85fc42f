"""Protocols whose texts are joined by position. A row adds only what position cannot tell."""

from handoff_filters.dialects.spec import (
    Dialect,
    End,
    Event,
    Opaque,
    Problem,
    is_a,
    starts_with,
)


def _tgi_error(problem: Problem, last: Event) -> Event:
    return {"error": problem.message, "error_type": problem.code}


def _vercel_error(problem: Problem, last: Event) -> Event:
    return {"type": "error", "errorText": f"{problem.code}: {problem.message}"}


def _dify_error(problem: Problem, last: Event) -> Event:
    code, message, status = problem
    return {"event": "error", "status": status, "code": code, "message": message}


TGI = Dialect(
    "tgi",
    recognise=({"token.text": is_a(str), "token.id": is_a(int)},),
    ends=(End({"generated_text": is_a(str)}, final=True),),
    token_ids=("token.id", "top_tokens", "details.tokens", "details.top_tokens"),
    error=_tgi_error,
    error_name=None,
)

LLAMA_CPP = Dialect(
    "llama.cpp",
    recognise=({"stop": is_a(bool), "content": is_a(str)},),
    ends=(End({"stop": bool}, final=True),),
    token_ids=("tokens", "completion_probabilities"),
    error_name=None,
)

VERCEL = Dialect(
    "vercel",
    recognise=(
        {"type": ("text-start", "reasoning-start", "tool-input-start", "start-step")},
        {"type": ("text-delta", "reasoning-delta"), "delta": is_a(str)},
    ),
    error=_vercel_error,
    error_name=None,
)

DIFY = Dialect(
    "dify",
    recognise=({"event": ("message", "agent_message", "message_end"), "message_id": is_a(str)},),
    ends=(End({"event": ("message_end",)}, final=True),),
    error=_dify_error,
    error_name=None,
)

# A session's stream stays open after a turn, so only these events say that its text is over.
AGENT_SESSIONS = Dialect(
    "agent-sessions",
    recognise=({"type": starts_with("agent.session.", "session.status_")},),
    ends=(End({"type": ("agent.session.idle", "session.status_idle")}, final=True),),
)

# Its events have no type but in their frames' headers, so it is never recognised.
BEDROCK = Dialect(
    "bedrock",
    recognise=(),
    opaque=(
        Opaque("signature", within=("reasoningContent", "reasoningText")),
        Opaque("redactedContent"),
    ),
)

DIALECTS = (TGI, LLAMA_CPP, VERCEL, DIFY, AGENT_SESSIONS, BEDROCK)
