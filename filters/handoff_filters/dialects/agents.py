"""The protocols between agents, their tools and their users: AG-UI, A2A and MCP."""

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

_MESSAGE = {"message": "messageId", "run": "subagentRunId"}
_CALL = {"call": "toolCallId"}
# A RAW event wraps some framework's own, so its deltas are known only by their usual names.
_RAW_FIELDS = ("content", "text", "delta", "thinking", "args", "arguments", "partial_json")


def _ag_ui_error(problem: Problem, last: Event) -> Event:
    return {"type": "RUN_ERROR", "message": problem.message, "code": problem.code}


def _ag_ui_texts(name: str, stem: str, delta: str, key: dict[str, str]) -> tuple[Text, Text]:
    call = key is _CALL
    return (
        Text(name, "delta", {"type": (f"{stem}_{delta}",)}, key, call=call),
        Text(name, "delta", {"type": (f"{stem}_CHUNK",)}, key, call=call, sticky=True),
    )


AG_UI = Dialect(
    "ag-ui",
    recognise=(
        {"type": starts_with("TEXT_MESSAGE_", "TOOL_CALL_", "REASONING_", "RUN_", "STEP_")},
        {"type": starts_with("THINKING_")},
        {"type": ("RAW", "MESSAGES_SNAPSHOT", "STATE_SNAPSHOT", "STATE_DELTA")},
    ),
    texts=(
        *_ag_ui_texts("text", "TEXT_MESSAGE", "CONTENT", _MESSAGE),
        *_ag_ui_texts("reasoning", "REASONING_MESSAGE", "CONTENT", _MESSAGE),
        *_ag_ui_texts("arguments", "TOOL_CALL", "ARGS", _CALL),
        # What reasoning was called before 1.0.
        Text("thinking", "delta", {"type": ("THINKING_TEXT_MESSAGE_CONTENT",)}),
        *(Text("raw", f"event.**.{field}", {"type": ("RAW",)}) for field in _RAW_FIELDS),
    ),
    ends=(
        End({"type": ("TEXT_MESSAGE_END",)}, {"message": "messageId"}, only=("text",)),
        End({"type": ("REASONING_MESSAGE_END",)}, {"message": "messageId"}, only=("reasoning",)),
        End({"type": ("THINKING_TEXT_MESSAGE_END",)}, only=("thinking",)),
        End({"type": ("TOOL_CALL_END", "TOOL_CALL_RESULT")}, _CALL),
        End({"type": ("RUN_FINISHED",)}, final=True),
    ),
    repeats=frozenset({"content", "arguments", "result"}),
    spelled=frozenset({"rawEvent"}),
    volatile=("timestamp",),
    opaque=(Opaque("encryptedValue"),),
    error=_ag_ui_error,
    error_name=None,
)


def _json_rpc_error(problem: Problem, last: Event) -> Event:
    # -32000 is the first of the codes that JSON-RPC leaves to servers.
    error = {"code": -32000, "message": problem.message, "data": {"code": problem.code}}
    return {"jsonrpc": "2.0", "id": last.get("id"), "error": error}


_STOPPED = ("completed", "failed", "canceled", "rejected", "input-required", "auth-required")
_STATES = (*_STOPPED, *(f"TASK_STATE_{state.upper().replace('-', '_')}" for state in _STOPPED))


def _a2a(artifact: str, status: str, recognise: tuple[str, ...]) -> Dialect:
    task = {"task": f"{artifact}.taskId"}
    key = task | {"artifact": f"{artifact}.artifact.artifactId"}
    parts = f"{artifact}.artifact.parts[]"
    return Dialect(
        "a2a",
        recognise=tuple({path: bool} for path in recognise),
        texts=(Text("text", f"{parts}.text", key=key, fill={f"{artifact}.append": True}),),
        ends=(
            End({f"{artifact}.artifact": bool, f"{artifact}.append": absent}, key, restarts=True),
            End({f"{artifact}.lastChunk": bool}, key),
            End({f"{status}.status.state": _STATES}, {"task": f"{status}.taskId"}, final=True),
        ),
        unstreamed=("**.artifacts[].parts[].text",),
        carry=("jsonrpc", "id", f"{artifact}.contextId", f"{artifact}.kind", f"{parts}.kind"),
        repeats=frozenset({"text"}),
        opaque=(
            Opaque("raw", within=("parts",)),
            Opaque("bytes", within=("file",)),
            Opaque("pageToken"),
            Opaque("nextPageToken"),
        ),
        error=_json_rpc_error,
        error_name=None,
    )


_UPDATES = ("artifactUpdate", "statusUpdate")
A2A = _a2a(
    "result.artifactUpdate",
    "result.statusUpdate",
    ("result.task.status.state", *(f"result.{update}" for update in _UPDATES)),
)
A2A_REST = _a2a(*_UPDATES, ("task.status.state", *_UPDATES))
A2A_0_3 = _a2a("result", "result", ("result.artifact", "result.status.state"))

# MCP has no deltas, so this also serves whatever else is JSON-RPC.
MCP = Dialect(
    "mcp",
    recognise=({"jsonrpc": is_a(str)},),
    opaque=(
        Opaque("requestState"),
        Opaque("progressToken"),
        Opaque("cursor", within=("params",)),
        Opaque("nextCursor"),
        Opaque("data", within=("image", "audio")),
        Opaque("blob", within=("resource", "contents")),
    ),
    error=_json_rpc_error,
    error_name=b"message",
)
