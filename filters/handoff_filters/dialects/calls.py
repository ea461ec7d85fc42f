"""Where model requests offer tools and give their results, and where calls stand."""

from dataclasses import dataclass, field
from enum import Enum

from handoff_filters.dialects.spec import When

# The tools with which common coding agents edit files and run commands, in lower case.
LOCAL_TOOLS = (
    *("write", "write_file", "write_to_file", "create_file", "insert_content"),
    *("edit", "edit_file", "multiedit", "notebookedit", "patch", "apply_patch", "apply_diff"),
    *("replace", "replace_in_file", "replace_string_in_file", "search_replace"),
    *("str_replace", "str_replace_editor", "str_replace_based_edit_tool"),
    *("bash", "powershell", "shell", "local_shell", "shell_command", "terminal", "write_stdin"),
    *("exec", "exec_command", "execute_command", "execute_bash"),
    *("run_command", "run_shell_command", "run_terminal_cmd", "run_in_terminal"),
)
# Tools that show a file, and take no secret.
READING_TOOLS = ("read*", "view*", "cat")
# Codex's custom tool whose input is JavaScript, which calls the other tools.
SCRIPT_TOOL = "exec"

# A model request has one of these beside its tools. An AG-UI run has none.
REQUEST_KEYS = ("model", "max_tokens", "contents", "input", "previous_response_id")
HISTORIES = ("messages", "input", "contents")  # A reply that echoes one makes no call by that.
TOOL_LISTS = ("tools", "functions", "input[].tools")
# Responses tools that have a type in place of a name.
TYPED_TOOLS = ("shell", "local_shell", "apply_patch")
# Vertex can stream arguments field by field, and such a call could not be stopped as a whole.
STREAMED_ARGUMENTS = "toolConfig.functionCallingConfig.streamFunctionCallArguments"


class Form(Enum):
    """How a call's arguments are written."""

    JSON = "JSON, as text or parsed"
    TEXT = "free text"
    SCRIPT = "JavaScript"
    COMMAND = "one shell command"
    COMMANDS = "an action with a list of shell commands"
    ARGV = "an action with one program's arguments"
    PATCH = "an operation on one file"
    FIELD = "one streamed field"


@dataclass(frozen=True, eq=False)
class Call:
    """An object that is a call which the client runs, or the opening of a streamed one."""

    paths: tuple[str, ...]
    arguments: str  # The key of its arguments.
    form: Form = Form.JSON
    when: When = field(default_factory=dict)  # Within that object.
    tool: str | None = None  # The tool's name, if the call has none.
    streamed_as: Form | None = None  # The form of its deltas, where that differs.


def _chat(key: str) -> tuple[str, ...]:
    messages = ("choices[].message", "choices[].delta", "messages[]", "message")
    return tuple(f"{message}.{key}" for message in messages)


_ITEMS = ("item", "output[]", "response.output[]", "input[]")
_BLOCKS = ("content_block", "content[]", "message.content[]", "messages[].content[]")
_PARTS = ("candidates[].content.parts[]", "contents[].parts[]")

CALLS = (
    Call((*_chat("tool_calls[].function"), *_chat("function_call")), "arguments"),
    Call(_chat("tool_calls[].custom"), "input", Form.TEXT),
    Call(_ITEMS, "arguments", when={"type": ("function_call",)}),
    Call(_ITEMS, "input", Form.TEXT, {"type": ("custom_tool_call",)}),
    Call(_ITEMS, "action", Form.COMMANDS, {"type": ("shell_call",)}, "shell", Form.COMMAND),
    Call(_ITEMS, "action", Form.ARGV, {"type": ("local_shell_call",)}, "local_shell"),
    Call(
        _ITEMS, "operation", Form.PATCH, {"type": ("apply_patch_call",)}, "apply_patch", Form.TEXT
    ),
    Call(_BLOCKS, "input", when={"type": ("tool_use",)}),
    Call(tuple(f"{part}.functionCall" for part in _PARTS), "args", streamed_as=Form.FIELD),
)

# Responses events that repeat what a call's deltas gave, and the key that holds it.
REPEATS = {
    "response.function_call_arguments.done": "arguments",
    "response.custom_tool_call_input.done": "input",
    "response.shell_call_command.done": "command",
    "response.apply_patch_call_operation_diff.done": "diff",
}

# Each kind of tool result: its path, what marks it, and the key of its call's id.
RESULTS: tuple[tuple[str, When, str], ...] = (
    ("messages[]", {"role": ("tool", "function")}, "tool_call_id"),
    ("messages[].content[]", {"type": ("tool_result",)}, "tool_use_id"),
    ("input[]", {"output": bool}, "call_id"),
    ("contents[].parts[].functionResponse", {}, "id"),
)
