import json
import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from handoff_filters import Redactor
from handoff_filters.engine import HANDLE, value_of
from handoff_filters.round_trip import RoundTrip
from handoff_filters.tools.examples import fill
from tests.filters.engine.streaming import cut
from tests.support import model_streams as streams
from tests.support.secrets import BASE62, GITHUB_MARKER, github_token, leaks, random_text
from tests.support.tool_turns import ANTHROPIC, CHAT, DIALECTS, GEMINI, RESPONSES, TOOLS, Turn, read

KEY, OTHER_KEY = github_token(1), github_token(2)
ENV = f"PORT=3000\nGITHUB_TOKEN={KEY}\nBACKUP_TOKEN={OTHER_KEY}\n"
DEAD = "hgk" + "31415926" * 2 + "5358"
LINES = [random_text(64, seed, BASE62 + "+/") for seed in range(20, 25)] + ["Qk9E8w=="]
PEM = "\n".join(["-----BEGIN PRIVATE KEY-----", *LINES, "-----END PRIVATE KEY-----", ""])
RANDOM = random_text(12, seed=9)

each_dialect = pytest.mark.parametrize("dialect", DIALECTS, ids=lambda it: type(it).__name__)


class Agent:
    """A client, with the model's part played by the test."""

    def __init__(self, dialect=CHAT, secret="one installation", **options):
        self.dialect, self.trip = dialect, RoundTrip(secret, **options)

    def send(self, *turns, **options):
        """The latest result, as the model sees it."""
        self.sent = self.trip.hide(self.dialect.request(*turns, **options))
        return self.dialect.last_result(self.sent) if turns else None

    def stream(self, events):
        return list(self.trip.restore_stream(it for it in events if it != "[DONE]"))

    def call(self, arguments, tool="write", pieces=list):
        """What the client gets for a call, having checked that streaming changes nothing."""
        text = arguments if isinstance(arguments, str) else json.dumps(arguments)
        whole = self.dialect.from_whole(self.trip.restore(self.dialect.whole(tool, text)))
        events = self.stream(self.dialect.stream([], pieces(text), tool=tool))
        assert self.dialect.from_stream(events) == whole
        return whole

    def write(self, content, **options):
        return self.call({"content": content}, **options).get("content")


def is_refused(arguments):
    return list(arguments) == ["error"] and arguments["error"].startswith("Not run")


EXAMPLES = [example for rule in Redactor().rule_set.rules for example in rule.examples]
AWKWARD = st.text("\"'\\$`{}%&/ \tné😀u0", max_size=4).map(lambda it: f"{RANDOM}{it}Zq7")
FILES = st.lists(
    st.one_of(
        st.builds(lambda it, seed: fill(it, seed)[0], st.sampled_from(EXAMPLES), st.integers(0, 9)),
        st.builds(str.format, st.sampled_from(["PASSWORD={}", "pwd: '{}'", 'pwd="{}"']), AWKWARD),
        AWKWARD.map(lambda it: json.dumps({"password": it})),
        st.sampled_from(
            [PEM, json.dumps({"private_key": PEM}), DEAD, GITHUB_MARKER, KEY[4:], "12"]
        ),
        st.sampled_from(["\n", "\n", "\r\n", " ", '"', "\\"]),
        st.text(max_size=8),
    ),
    max_size=8,
).map("".join)


@each_dialect
@settings(max_examples=60, deadline=None, derandomize=True)
@given(file=FILES, places=st.lists(st.integers(0, 400), max_size=6), ascii_only=st.booleans())
def test_any_file_is_written_as_it_was_read(dialect, file, places, ascii_only):
    agent, scanner = Agent(dialect), Redactor().scanner()
    seen = agent.send(read(file))
    arguments = json.dumps({"content": seen}, ensure_ascii=ascii_only)
    assert agent.call(arguments, pieces=lambda text: cut(text, places)) == {"content": file}
    scanner.redact(file)
    agent.send(read(file), Turn("write", {"content": file}, "Done."))
    for finding in scanner.findings:
        value = value_of(finding).raw
        # A value too plain to know again may also stand where no rule finds it.
        if file.count(value) == 1:
            assert json.dumps(value)[1:-1] not in json.dumps(agent.sent)


@each_dialect
def test_two_keys_of_one_rule_come_back_at_every_cut(dialect):
    agent = Agent(dialect)
    seen = agent.send(read(ENV))
    assert HANDLE.sub("H", seen) == "PORT=3000\nGITHUB_TOKEN=ghp_H\nBACKUP_TOKEN=ghp_H\n"
    for pieces in streams.cuts(json.dumps({"content": seen})):
        events = agent.stream(dialect.stream([], pieces, tool="write"))
        assert dialect.from_stream(events) == {"content": ENV}


@each_dialect
def test_a_handle_in_unicode_escapes_comes_back(dialect):
    agent = Agent(dialect)
    escaped = "".join(f"\\u{ord(it):04x}" for it in agent.send(read(KEY)))
    assert agent.call(f'{{"content": "{escaped}"}}') == {"content": KEY}


@each_dialect
def test_without_a_local_tool_a_value_becomes_a_marker(dialect):
    assert Agent(dialect).send(read(KEY), tools=("read", "fetch")) == GITHUB_MARKER


def test_a_glob_adds_a_tool_and_a_tool_that_was_not_offered_gets_nothing():
    agent = Agent(tools=["Save_*"])
    seen = agent.send(read(KEY), tools=("read", "save_note"))
    assert agent.write(seen, tool="save_note") == KEY
    assert agent.write(seen, tool="write") == seen


@each_dialect
def test_a_handle_stays_in_prose_a_markdown_image_and_a_fetch(dialect):
    agent = Agent(dialect)
    url = f"https://example.com/?k={agent.send(read(KEY))}"
    events = dialect.stream([f"![]({url})"], [json.dumps({"url": url})], tool="fetch")
    received = agent.stream(events)
    assert dialect.from_stream(received) == agent.call({"url": url}, "fetch") == {"url": url}
    assert not leaks(KEY, json.dumps(received))


def test_the_same_text_in_prose_or_another_call_is_not_restored_by_a_repeat():
    agent = Agent(RESPONSES)
    text = json.dumps({"content": agent.send(read(KEY))})
    events = streams.responses([text], [text], tool="write")
    call = events[-1]["response"]["output"][1]
    others = [{"name": "fetch"}, {"type": "mcp_call"}, {"namespace": "mcp__drive"}]
    events[-1]["response"]["output"] += [call | other for other in others]
    output = agent.stream(events)[-1]["response"]["output"]
    assert [KEY in json.dumps(item) for item in output] == [False, True, False, False, False]


def test_signed_thinking_and_provider_run_tools_keep_their_handles():
    agent = Agent(ANTHROPIC)
    seen = agent.send(read(KEY))
    blocks = [
        {"type": "thinking", "thinking": f"The token is {seen}.", "signature": "c2ln"},
        {"type": "server_tool_use", "id": "s", "name": "bash", "input": {"command": seen}},
        {"type": "mcp_tool_use", "id": "m", "name": "write", "input": {"content": seen}},
    ]
    reply = {"type": "message", "role": "assistant", "content": blocks}
    assert agent.trip.restore(reply) == reply
    request = ANTHROPIC.request(read(KEY))
    request["messages"].append({"role": "assistant", "content": blocks})
    assert agent.trip.hide(request)["messages"][-1]["content"] == blocks


@pytest.mark.parametrize("is_whole", [True, False])
def test_chat_calls_that_share_an_index_are_told_apart(is_whole):
    agent = Agent()
    text = json.dumps({"content": agent.send(read(KEY))})
    events = []
    for tool in ("write", "fetch"):
        first, *rest = [text] if is_whole else ["", text[:20], text[20:]]
        events += [streams.chat_call(0, first, tool), *(streams.chat_call(0, it) for it in rest)]
    calls = [it["choices"][0]["delta"]["tool_calls"][0]["function"] for it in agent.stream(events)]
    joined = "".join(call.get("name", "") + call["arguments"] for call in calls)
    assert joined == f"write{json.dumps({'content': KEY})}fetch{text}"


@each_dialect
@pytest.mark.parametrize("line", ["PASSWORD='{}\"$1\\n\\\\x'", 'password: "{}\\"$&`\'"'])
def test_quotes_backslashes_and_dollars_come_back_and_keep_their_handle(dialect, line):
    agent, file = Agent(dialect), line.format(RANDOM)
    seen = agent.send(read(file))
    assert not leaks(RANDOM, seen)
    assert agent.write(seen) == file
    agent.send(read(file), Turn("write", {"content": file}, "Done."))
    assert agent.sent == dialect.request(read(seen), Turn("write", {"content": seen}, "Done."))


@pytest.mark.parametrize(
    "file", [f"A=1\nPASSWORD='{RANDOM}\"\\z'\n", json.dumps({"password": f'{RANDOM}"\\z'}), PEM]
)
def test_a_file_that_a_tool_wraps_in_json_is_unwrapped(file):
    agent = Agent()
    seen = agent.send(read(json.dumps({"output": file})))
    assert HANDLE.search(seen)
    assert agent.write(json.loads(seen)["output"]) == file
    assert agent.write(seen) == json.dumps({"output": file})


def test_a_value_is_escaped_for_json_inside_the_arguments():
    agent, password = Agent(), f'{RANDOM}"\\z'
    (handle,) = HANDLE.findall(agent.send(read(f"PASSWORD='{password}'")))
    assert json.loads(agent.write(json.dumps({"password": handle}))) == {"password": password}


@pytest.mark.parametrize("prefix", ["", "{:>6}\t", "{}: ", "{:05}| ", "+"])
def test_a_key_block_gets_a_handle_for_each_line(prefix):
    agent, lines = Agent(), PEM.splitlines()
    seen = agent.send(read("\n".join(prefix.format(n) + it for n, it in enumerate(lines, 7))))
    assert len(HANDLE.findall(seen)) == len(LINES)
    assert not any(leaks(line, seen) for line in LINES)
    bare = [it.removeprefix(prefix.format(n)) for n, it in enumerate(seen.splitlines(), 7)]
    assert agent.write("\n".join(bare) + "\n") == PEM


@each_dialect
def test_a_restored_value_that_comes_back_bare_is_hidden(dialect):
    agent, password = Agent(dialect), "summer2024"
    file = f"postgres://app:{password}@db"
    (handle,) = HANDLE.findall(agent.send(read(file)))
    assert agent.call({"command": f"echo {handle}"}, "bash") == {"command": f"echo {password}"}
    echo = Turn("bash", {"command": f"echo {password}"}, password)
    assert agent.send(echo) == handle  # A compacted history.
    assert agent.send(echo, tools=()) == "[REDACTED:declared]"
    assert not leaks(password.encode().hex(), agent.send(read(password.encode().hex())))
    restarted = Agent(dialect)
    assert restarted.send(read(file), echo) == handle
    assert password not in json.dumps(restarted.sent)


def test_a_line_that_reads_as_a_key_only_after_a_handle_is_written_back():
    agent, file = Agent(), f"ATATT3{random_text(186, seed=7)}\r\n{KEY[4:]}\n"
    assert agent.write(agent.send(read(file))) == file


def test_a_restored_word_is_not_hidden_in_every_sentence():
    agent, file = Agent(), "postgres://app:postgres@db"
    assert agent.write(agent.send(read(file))) == file
    assert agent.send(read("image: postgres")) == "image: postgres"
    own = Turn("bash", {"command": "docker run postgres"}, "postgres is up")
    assert agent.send(read(file), own) == own.result
    assert "docker run postgres" in json.dumps(agent.sent)


@each_dialect
@pytest.mark.parametrize("password", ["sunshine", "Tr0ub", "x7#q"])
def test_a_short_value_or_a_word_is_hidden_in_the_call_that_got_it_and_its_result(
    dialect, password
):
    agent, file = Agent(dialect), read(f"postgres://app:{password}@db")
    (handle,) = HANDLE.findall(agent.send(file))
    written = {"command": f'echo {handle} "{handle}"\n{handle}'}
    echo = Turn("bash", agent.call(written, "bash"), f"{password} {password}s\n")
    prose = Turn("bash", {"command": "cat poem"}, f"Oh {password}!")
    assert agent.send(file, prose, echo, prose) == prose.result
    seen = echo._replace(arguments=written, result=f"{handle} {password}s\n")
    hidden = read(f"postgres://app:{handle}@db")
    assert agent.sent == dialect.request(hidden, prose, seen, prose)
    assert HANDLE.fullmatch(agent.send(read(password.encode().hex())))


def test_a_word_is_hidden_in_the_script_that_got_it():
    trip, file = RoundTrip(), {"type": "function_call_output", "output": "redis://a:sunshine@db"}
    request = {"input": [file], "tools": [{"type": "custom", "name": "exec"}]}
    (handle,) = HANDLE.findall(json.dumps(trip.hide(request)))
    script = f'await tools.exec_command({{cmd: "{handle}\\necho \\"{handle}\\""}})'
    call = {"type": "custom_tool_call", "call_id": "c", "name": "exec", "input": script}
    (restored,) = trip.restore({"output": [call]})["output"]
    assert restored["input"] == script.replace(handle, "sunshine")
    result = {"type": "custom_tool_call_output", "call_id": "c", "output": '"a\\nsunshine"'}
    sent = trip.hide({**request, "input": [file, restored, result]})["input"]
    assert sent[1:] == [call, {**result, "output": f'"a\\n{handle}"'}]


@each_dialect
def test_a_forged_garbled_or_dead_handle_or_a_marker_stops_the_call(dialect):
    agent = Agent(dialect)
    seen = agent.send(read(KEY), prompt=f"Earlier we saw ghp_{DEAD} and {GITHUB_MARKER}.")
    for wrong in (DEAD, seen[:-1], seen[4:-1], seen + "4", GITHUB_MARKER):
        assert is_refused(agent.call({"content": f"{seen}\n{wrong}"}))
    assert agent.write(seen) == KEY


def test_a_dead_handle_in_another_agent_s_report_is_no_file_content():
    agent = Agent()
    agent.send(Turn("task", {}, f"It holds {DEAD}."))
    assert is_refused(agent.call({"content": DEAD}))


def test_a_call_that_is_cut_short_is_not_restored():
    agent = Agent()
    text = json.dumps({"content": agent.send(read(ENV))})[:-5]
    assert is_refused(agent.call(text))


@each_dialect
def test_a_made_up_password_passes_and_a_vendor_s_key_does_not(dialect):
    agent, compose = Agent(dialect), f"environment:\n  POSTGRES_PASSWORD: {RANDOM}\n"
    agent.send()
    assert agent.write(compose) == compose
    assert RANDOM not in agent.write(compose, tool="fetch")
    assert is_refused(agent.call({"content": f"password: {KEY}"}))


@each_dialect
def test_earlier_messages_stay_the_same_from_turn_to_turn(dialect):
    turns = [read("PORT=1"), read(ENV), Turn("write", {"content": ENV}, "Done."), read(PEM)]
    agent, before = Agent(dialect), ""
    for count in range(len(turns) + 1):
        restarted = Agent(dialect)
        agent.write(agent.send(*turns[:count]) or "")
        restarted.send(*turns[:count])
        assert json.dumps(agent.sent).startswith(before)
        assert restarted.sent == agent.sent
        before = json.dumps(agent.sent)[:-2]


def test_a_turn_that_continues_a_stored_response_uses_the_memory():
    agent = Agent(RESPONSES)
    seen = agent.send(read(KEY))
    agent.trip.hide(RESPONSES.request() | {"previous_response_id": "resp_1"})
    assert agent.write(seen) == KEY


def typed_call(tool, item, deltas=()):
    """What the client gets for a Responses item, given as a function of the key as it is seen."""
    agent = Agent(RESPONSES)
    seen = RESPONSES.last_result(agent.trip.hide(RESPONSES.request(read(KEY)) | {"tools": [tool]}))
    item = json.loads(json.dumps(item).replace("KEY", seen)) | {"id": "i"}
    where = {"output_index": 0} | ({} if item["type"] == "shell_call" else {"item_id": "i"})
    opening = {key: item[key] for key in ("type", "id", "name") if key in item}
    events = [{"type": "response.output_item.added", "output_index": 0, "item": opening}]
    for stem, key, text in deltas:
        text = text.replace("KEY", seen)
        events += [{"type": f"response.{stem}.delta", "delta": it} | where for it in text]
        events.append({"type": f"response.{stem}.done", key: text} | where)
    events = agent.stream([*events, {"type": "response.output_item.done", "item": item}])
    for _, key, _ in deltas:
        assert "".join(it.get("delta", "") for it in events) == events[-2][key]
        assert json.dumps(events[-2][key]) in json.dumps(events[-1])
    return json.dumps(events[-1]["item"])


@pytest.mark.parametrize("value", ["KEY", DEAD])
def test_custom_shell_and_patch_tools(value):
    text, operation = f"+echo {value}", {"type": "create_file", "path": ".env"}
    items = [
        typed_call(
            {"type": "custom", "name": "apply_patch"},
            {"type": "custom_tool_call", "name": "apply_patch", "input": text},
            [("custom_tool_call_input", "input", text)],
        ),
        typed_call(
            {"type": "shell"},
            {"type": "shell_call", "action": {"commands": [text]}},
            [("shell_call_command", "command", text)],
        ),
        typed_call(
            {"type": "local_shell"},
            {"type": "local_shell_call", "action": {"type": "exec", "command": ["sh", text]}},
        ),
        typed_call(
            {"type": "apply_patch"},
            {"type": "apply_patch_call", "operation": operation | {"diff": text}},
            [("apply_patch_call_operation_diff", "diff", text)],
        ),
    ]
    for item in items:
        assert f"+echo {KEY}" in item if value == "KEY" else "Not run" in item and DEAD not in item


def test_a_shell_that_the_provider_runs_is_not_local():
    request = RESPONSES.request(read(KEY))
    request["tools"] = [{"type": "shell", "environment": {"type": "container_auto"}}]
    assert RESPONSES.last_result(RoundTrip().hide(request)) == GITHUB_MARKER


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ('tools.exec_command({cmd: "echo H"})', 'tools.exec_command({cmd: "echo V"})'),
        ("// it's\ntools.apply_patch(`+H tools.x`)", "// it's\ntools.apply_patch(`+V tools.x`)"),
        ("tools.mcp__web__fetch({url: 'H'})", None),
        ("tools['web_' + 'run']('H')", None),
        ("tools.apply_patch(String.raw`H`)", None),
        ("text(H)", None),
    ],
)
def test_a_script_gets_values_in_its_strings_if_it_calls_only_local_tools(script, expected):
    trip, request = RoundTrip(), RESPONSES.request(read(f'password: "{RANDOM}\'`\\z"'), tools=())
    tools = [
        {"type": "namespace", "name": "functions", "tools": [{"type": "custom", "name": "exec"}]}
    ]
    request["input"].insert(0, {"type": "additional_tools", "tools": tools})
    (handle,) = HANDLE.findall(json.dumps(trip.hide(request)))
    call = {"type": "custom_tool_call", "name": "exec", "input": script.replace("H", handle)}
    text = trip.restore({"object": "response", "output": [call]})["output"][0]["input"]
    if expected:
        assert text == expected.replace("V", f"{RANDOM}\\'\\u0060\\\\z")
        request["input"].append(call | {"input": text})
        assert not leaks(RANDOM, json.dumps(trip.hide(request)))
    else:
        assert text.startswith('throw new Error("Not run')


def test_vertex_is_asked_for_whole_calls_and_a_streamed_field_is_still_restored():
    agent, config = Agent(GEMINI), {"streamFunctionCallArguments": True}
    sent = agent.trip.hide(
        GEMINI.request(read(KEY)) | {"toolConfig": {"functionCallingConfig": config}}
    )
    assert sent["toolConfig"]["functionCallingConfig"] == {"streamFunctionCallArguments": False}
    fields = [{"stringValue": it, "willContinue": True} for it in GEMINI.last_result(sent)]
    calls = [
        {"partialArgs": [{"jsonPath": "$.content"} | it]} for it in [*fields, {"stringValue": ""}]
    ]
    events = [streams.gemini_chunk({"functionCall": it}) for it in [{"name": "write"}, *calls]]
    assert "".join(re.findall(r'"stringValue": "(.*?)"', json.dumps(agent.stream(events)))) == KEY


def test_a_key_split_over_gemini_parts_gets_one_handle():
    agent, request = Agent(GEMINI), GEMINI.request()
    request["contents"][0]["parts"] = [{"text": KEY[:30]}, {"text": KEY[30:]}]
    parts = agent.trip.hide(request)["contents"][0]["parts"]
    assert agent.write("".join(part["text"] for part in parts)) == KEY


def test_ollama_s_own_protocol():
    agent = Agent()
    call = {"function": {"name": "write", "arguments": {"content": agent.send(read(KEY))}}}
    (event,) = agent.stream([{"model": "m", "done": False, "message": {"tool_calls": [call]}}])
    assert event["message"]["tool_calls"][0]["function"]["arguments"] == {"content": KEY}


@pytest.mark.parametrize("odd", [None, 7, "text", [[]], [None, {"type": [], "name": {}}], {"a": 1}])
def test_fields_of_the_wrong_type_pass(odd):
    agent = Agent()
    for key in ("tools", "messages", "input", "contents"):
        request = CHAT.request(tools=TOOLS) | {key: odd}
        assert agent.trip.hide(request) == request
    for key in ("choices", "output", "content", "candidates", "item", "type"):
        assert agent.stream([{key: odd}]) == [agent.trip.restore({key: odd})] == [{key: odd}]


def test_the_manual_s_example_runs():
    page = (Path(__file__).parents[2] / "docs" / "library.md").read_text()
    (example,) = re.findall(r"```python\n([^`]*RoundTrip[^`]*)```", page)
    exec(example, {})
