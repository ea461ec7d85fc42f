"""A conversation whose items are spared gives exactly what it gives with no memory at all."""

import base64
import json
from functools import partial

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from handoff_filters.dialects import exemptions
from handoff_filters.dialects.spec import StreamAborted
from handoff_filters.engine import ScanMemory, allow_values, make_handle, use_memory, value_of
from handoff_filters.messages import Guard, MediaType, Memory, Policy, SignedTexts, Trip, history
from handoff_filters.messages.documents import redact_document
from tests.filters.engine.test_chunking import quick
from tests.filters.messages.conftest import REDACTOR
from tests.support.logs import passwords
from tests.support.secrets import github_token, random_text

JSON = MediaType("application/json")
TOKEN, (V, W) = github_token(), passwords(2)
HANDLE = partial(make_handle, b"key", "")
BLOB = random_text(200, seed=1)


class Allowed:
    def __contains__(self, value):
        return value.raw == W


class Client:
    """What a relay keeps for one client. Each exchange returns all that can be seen of it."""

    def __init__(self, memory=None, name="client"):
        self.memory, self.name = memory, name
        self.values, self.signed = Memory(), SignedTexts()
        self.signed.remember("known", f"password={V}")

    def send(self, body, *, tools=(), allowed=(), passed=(), **options):
        self.trip = Trip(self.values, "", HANDLE, tools)
        rows = [*exemptions.IN_REQUESTS, *(exemptions.Exemption("pass_paths", it) for it in passed)]
        options |= {"signed": self.signed, "exemptions": exemptions.Exemptions(rows)}
        guard = Guard(Policy(REDACTOR, direction="requests", trip=self.trip, **options))
        if self.memory:
            use_memory(guard.scanner, self.memory, self.name)
        allow_values(guard.scanner, allowed)
        reports = []
        guard.report = lambda it, outcome: reports.append((it, value_of(it).raw, outcome))
        try:
            sent = redact_document(guard, body, JSON, is_reply=False)
        except StreamAborted as aborted:
            sent = aborted.problem
        kept = {handle: dict(vars(it[0])) for handle, it in self.values._entries("").items()}
        return sent, reports, vars(guard.observer), self.trip.shown, self.trip.offered, kept

    def restore(self, value):
        """Have the model write the value's handle into a command."""
        command = {"command": f"login {HANDLE(value)} now"}
        reply = {"content": [{"type": "tool_use", "id": "r", "name": "Bash", "input": command}]}
        guard = Guard(Policy(REDACTOR, direction="responses", trip=self.trip))
        return redact_document(guard, json.dumps(reply).encode(), JSON, is_reply=True)


def said(text):
    return {"role": "user", "content": text}


def blocks(*content):
    return {"role": "assistant", "content": list(content)}


def anthropic_items(text, name, id_):
    return [
        said(text),
        blocks({"type": "tool_use", "id": id_, "name": name, "input": {"command": text}}),
        blocks({"type": "tool_result", "tool_use_id": id_, "content": text}),
        blocks({"type": "text", "text": text, "cache_control": {"type": "ephemeral"}}),
        blocks({"type": "thinking", "thinking": text, "signature": id_}, {"cost": 0.5}),
        blocks({"type": "image", "source": {"type": "base64", "data": BLOB}}),
        {"role": "assistant", "tool_calls": [{"id": id_, "function": function(text, name)}]},
        {"role": "tool", "tool_call_id": id_, "content": text},
        {text: 1234567, "logprobs": [text], "token": text},
    ]


def function(text, name):
    return {"name": name, "arguments": json.dumps({"command": text})}


def responses_items(text, name, id_):
    encoded = base64.b64encode(text.encode(errors="replace")).decode()
    return [
        said(text),
        {"type": "function_call", "call_id": id_, **function(text, name)},
        {"type": "function_call_output", "call_id": id_, "output": text},
        {"type": "additional_tools", "tools": [{"name": name}]},
        said([{"type": "input_file", "file_data": f"data:text/plain;base64,{encoded}"}]),
    ]


def gemini_items(text, name, _):
    parts = [
        [{"text": text}],
        [{"text": text[:9]}, {"text": text[9:]}],
        [{"functionCall": {"name": name, "args": {"command": text}}}],
        [{"functionResponse": {"name": name, "response": {"output": text}}}],
    ]
    return [{"role": "user", "parts": each} for each in parts]


ITEMS = {"messages": anthropic_items, "input": responses_items, "contents": gemini_items}
WEAK, QUOTED = "postgres", f"{V[:8]}\\\\{W[:8]}"
HARMLESS = [
    "Hello.",
    "naïve 雪",
    V,
    W,
    TOKEN[4:],
    f"login {WEAK} now",
    "a, 12345678901234567890123",
]
TELLING = [
    *(TOKEN, f"password={V}", f"password={W}", f"postgres://app:{WEAK}@db/app"),
    *(json.dumps({"password": QUOTED}), HANDLE(V), "[REDACTED:password]", "\ud800"),
]
TEXTS = st.sampled_from(HARMLESS * 2 + TELLING)
STYLES = [
    {"separators": (",", ":"), "ensure_ascii": False},
    {"separators": (",", ":")},
    {},
    {"indent": 1},
]
# Most turns are like the one before, or nothing would be spared.
OPTIONS = st.sampled_from(
    [{}] * 12
    + [{"allowed": Allowed()}, {"guarded": (V,)}, {"tools": ["fetch"]}, {"on_risk": "block"}]
    + [{"passed": [path]} for path in ("messages[1]", "input[].output", "**.text")]
)
FIELDS = st.sampled_from(
    [{}] * 12
    + [{"tools": []}, {"system": f"password={V}"}, {"type": "auth"}, {"choices": []}]
    + [{"metadata": {"messages": [said("Hello.")]}}]
)


def encoded(request, style=STYLES[0]):
    return json.dumps(request, **style).encode(errors="backslashreplace")


@settings(quick, max_examples=80)
@given(st.data(), st.sampled_from(list(ITEMS)), st.sampled_from(STYLES), st.booleans())
def test_a_conversation_gives_what_it_would_with_no_memory(data, key, style, is_local):
    names, ids = st.sampled_from(["Bash", "Read", "fetch"]), st.sampled_from(["a", "b", "known"])
    item = st.builds(ITEMS[key], TEXTS, names, ids).flatmap(st.sampled_from)
    plain, sparing, items = Client(), Client(ScanMemory()), []
    for _ in range(6):
        at = len(items) - data.draw(st.integers(0, min(2, len(items))))
        items[at : at + 1] = data.draw(st.lists(item, max_size=4))
        request = {"model": "m", "tools": [{"name": "Bash"}] * is_local} | data.draw(FIELDS)
        body, options = encoded(request | {key: items, "stream": True}, style), data.draw(OPTIONS)
        assert sparing.send(body, **options) == plain.send(body, **options)
        if value := data.draw(st.sampled_from([None] * 5 + [V, WEAK, TOKEN[4:]])):
            assert sparing.restore(value) == plain.restore(value)


def call(text, name="Bash"):
    return anthropic_items(text, name, "a")[1]


def result(text):
    return anthropic_items(text, "", "a")[2]


HELLO, URL = said("Hello."), said(f"postgres://app:{WEAK}@db/app")
PAIR = json.dumps({"value": V, "a": {}, "name": "DB_PASSWORD"})
# A turn is the items that it adds, the settings from then on, or a value that the model writes.
CONVERSATIONS = {
    "a result shows a file": [[call("x", "Read")], [result(HANDLE(V))]],
    "a result shows no file": [[call("x", "fetch")], [result(HANDLE(V))]],
    "a call has a value that is not learned": [[call(f"login {WEAK} now")], [URL]],
    "a weak value is restored": [[URL, call(f"login {WEAK} now")], WEAK, [HELLO]],
    "a result repeats it": [[URL, result(f"as {WEAK}")], WEAK, [call(f"login {WEAK} now")]],
    "only a call has that value": [[HELLO, URL], WEAK, [call(f"login {WEAK} now")]],
    "a call shows that a value was restored": [
        [HELLO, said(V.encode().hex()), said(V), said(f"password={V}")],
        [call(V)],
    ],
    "a restored value is respelled": [
        [HELLO, said(f"password='{QUOTED}'")],
        QUOTED,
        [],
        [said(QUOTED.replace("\\\\", "\\").encode().hex()), said(f'["{QUOTED}"]'), said(TOKEN)],
    ],
    "a value is no longer allowed": [{"allowed": Allowed()}, [said(f"password={W}")], {}],
    "the array's key is a known value": [
        {"guarded": ("messages",), "fields": {"tools": []}},
        [HELLO],
    ],
    "a tool becomes local": [
        [{"tool_calls": [{"function": {"name": "fetch", "arguments": PAIR}}]}],
        {"tools": ["fetch"]},
    ],
    "an item offers a tool": [
        {"key": "input", "fields": {"tools": []}},
        [{"tools": [{"name": "Bash"}]}, said(TOKEN)],
    ],
    "a path becomes exempt": [[HELLO], {"passed": ["messages[0]"]}],
    "a dialect is recognised": [
        [{"logprobs": ["a"]}, said(TOKEN)],
        {"fields": {"choices": []}},
        [],
    ],
    "parts are joined": [{"key": "contents"}, [gemini_items(V, "", "")[1]], {"guarded": (V,)}],
    "signed text holds a value that is learned": [
        [HELLO, anthropic_items("x", "", "known")[4]],
        [said(f"password={V}")],
    ],
}


@pytest.mark.parametrize("turns", CONVERSATIONS.values(), ids=CONVERSATIONS)
def test_a_remembered_item_counts_where_it_matters(turns):
    plain, sparing, items, options = Client(), Client(ScanMemory()), [], {}
    key, fields = "messages", {"tools": [{"name": "Bash"}]}
    for turn in turns:
        if isinstance(turn, str):
            assert sparing.restore(turn) == plain.restore(turn)
            continue
        items, options = (items + turn, options) if isinstance(turn, list) else (items, {**turn})
        key, fields = options.pop("key", key), fields | options.pop("fields", {})
        body = encoded({"model": "m", **fields, key: items})
        for _ in range(2):
            assert sparing.send(body, **options) == plain.send(body, **options)


@pytest.fixture
def parsed(monkeypatch):
    """The content of each item that is parsed."""
    seen, parse = [], history._parse

    def note(data):
        value = parse(data)
        seen.extend([value["content"]] if "content" in value else [])
        return value

    monkeypatch.setattr(history, "_parse", note)
    return seen


def request(*texts, style=STYLES[0], **fields):
    return encoded({"model": "m", **fields, "messages": list(map(said, texts))}, style)


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("tools", [[], [{"name": "Bash"}]])
def test_only_new_items_and_those_with_a_finding_are_parsed(parsed, style, tools):
    client = Client(ScanMemory())
    client.send(request("one", TOKEN, "two", style=style, tools=tools))
    parsed.clear()
    body = request("one", TOKEN, "two", "three", style=style, tools=tools)
    assert client.send(body) == Client().send(body)
    assert parsed == [TOKEN, "three"]


def test_a_weak_value_costs_only_the_items_that_hold_it(parsed):
    client, texts = Client(ScanMemory()), ["one", URL["content"], f"install {WEAK}", "two"]
    for _ in range(2):
        client.send(request(*texts, tools=[{"name": "Bash"}]))
        parsed.clear()
        client.send(request(*texts, tools=[{"name": "Bash"}]))
        assert parsed == texts[1:3]
        assert f"login {WEAK} now".encode() in client.restore(WEAK)


def test_an_item_is_spared_for_its_own_client_only(parsed):
    memory = ScanMemory()
    for name in "aaba":
        Client(memory, name).send(request("one"))
    assert parsed == ["one"] * 2


def test_a_value_that_is_learned_later_is_hidden_in_a_remembered_item():
    client = Client(ScanMemory())
    assert V.encode() in client.send(request(V, f"password={W}"))[0]
    sent, reports, *_ = client.send(request(V, f"password={W}", f"password={V}"))
    assert V.encode() not in sent
    assert [raw for _, raw, _ in reports] == [V, W, V]


def test_an_item_that_another_conversation_shares_costs_only_itself(parsed):
    client = Client(ScanMemory())
    client.send(request("one", "two", "go on", TOKEN))
    client.send(request("go on"))
    parsed.clear()
    client.send(request("one", "two", "go on", TOKEN))
    assert parsed == ["go on", TOKEN]


def test_more_findings_than_can_wait_are_each_counted_once():
    client, body = Client(ScanMemory()), request("one", f"{TOKEN} " * 1001)
    assert client.send(body) == client.send(body) == Client().send(body)


ONE, SECRET = encoded(said("one")), encoded(said(TOKEN))


@pytest.mark.parametrize(
    "body",
    [
        b'{"messages":[%b],"messages":[%b]}' % (SECRET, ONE),
        b'{"messages":[%b],"messages":[%b]}' % (ONE, SECRET),
        b'{"messages":[%b],"messages":[%b]}' % (ONE, ONE),
        b'{"messages":[%b,{"content":"%b","content":""}]}' % (ONE, TOKEN.encode()),
        b'{"messages":[%b,%b, %b]}' % (ONE, SECRET, ONE),
        b'{"a":{"messages":[%b]},"messages":[%b],"b":%b}' % (ONE, ONE, SECRET),
        b'{"m\\u0065ssages":[%b,%b]}' % (ONE, SECRET),
        b'{"messages":[%b,null,"%b"]}' % (ONE, TOKEN.encode()),
        b'{"messages":[%b],"input":[%b],"a":NaN}' % (ONE, SECRET),
        b'{"messages":[%b],"input":[%b]}' % (ONE, SECRET),
        b'\xef\xbb\xbf {"messages":[%b,%b]}\n' % (ONE, SECRET),
        b'{"messages":[%b,%b' % (ONE, SECRET),
        b'{"messages":[%b,%b]}' % (ONE, b'{"a":' * 2000 + SECRET + b"}" * 2000),
    ],
    ids=range(13),
)
def test_an_odd_request_is_treated_as_with_no_memory(body):
    client = Client(ScanMemory())
    client.send(request("one"))
    for _ in range(2):
        assert client.send(body) == Client().send(body)
    assert TOKEN not in repr(client.send(body)[0])


@pytest.mark.parametrize("bound", ["_MAX_BYTES", "_MAX_ITEMS", "_MAX_WATCHED"])
def test_past_a_bound_no_item_is_spared_and_nothing_else_changes(bound, parsed, monkeypatch):
    body = request("one", URL["content"], TOKEN, tools=[{"name": "Bash"}])
    at_bound = {"_MAX_BYTES": len(body), "_MAX_ITEMS": 3, "_MAX_WATCHED": 1}[bound]
    for limit, is_spared in [(at_bound, True), (at_bound - 1, False)]:
        monkeypatch.setattr(history, bound, limit)
        client, plain = Client(ScanMemory()), Client()
        assert client.send(body) == plain.send(body)
        parsed.clear()
        assert client.send(body) == plain.send(body)
        assert (bool(parsed) and "one" not in parsed) == is_spared
