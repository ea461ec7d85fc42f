"""Streams that are in use, and that only position or a carrier can follow."""

import json
import struct

import pytest

from handoff_filters.dialects.paths import get, steps
from handoff_filters.messages import (
    BINARY,
    Guard,
    MediaType,
    Policy,
    SocketFilter,
    StreamAborted,
    body_for,
    redact_document,
    socket_io,
)
from tests.filters.messages.conftest import REDACTOR
from tests.filters.messages.test_joining import through_socket
from tests.support.model_streams import parse_sse
from tests.support.secrets import GITHUB_MARKER, github_token, leaks

TOKEN = github_token()
TEXT, SAFE = f"Use {TOKEN} now", f"Use {GITHUB_MARKER} now"
PIECES = [TEXT[at : at + 5] for at in range(0, len(TEXT), 5)]
RPC = '{"jsonrpc":"2.0",'
CHAT = '{"id":"c","choices":[{"index":0,"delta":%s}]}'

# `P` is a piece of the text.
SHAPES = {
    "agents": '{"type":"agent.session.turn.output_text.delta","item_id":"i","delta":P}',
    "agents summary": '{"type":"agent.session.turn.reasoning_summary_text.delta","delta":P}',
    "agents output": '{"type":"agent.output.command_execution_output.delta","delta":P}',
    "live": '{"type":"session.output_transcript.delta","delta":P}',
    "live input": '{"type":"session.input_transcript.delta","delta":P}',
    "live wrapped": '{"type":"response.event","event":{"type":"response.output_text.delta",'
    '"item_id":"i","delta":P}}',
    "assistants": '{"object":"thread.message.delta","delta":{"content":[{"index":0,'
    '"type":"text","text":{"value":P}}]}}',
    "managed agents": '{"type":"event_delta","event_id":"e","delta":{"type":"content_delta",'
    '"index":0,"content":{"type":"text","text":P}}}',
    "interactions": '{"event_type":"output.transcript.delta","transcript_id":"t","text":P}',
    "gemini cli": '{"response":{"candidates":[{"content":{"parts":[{"text":P}]}}]}}',
    "adk": '{"content":{"parts":[{"text":P}]},"partial":true,"author":"a"}',
    "openrouter": CHAT % '{"reasoning":P,"reasoning_details":[{"index":0,"summary":P}]}',
    "litellm": CHAT % '{"reasoning_content":P,"thinking_blocks":[{"thinking":P}]}',
    "mistral": CHAT % '{"content":[{"type":"thinking","thinking":[{"type":"text","text":P}]}]}',
    "mistral agents": '{"type":"message.output.delta","id":"m","content":P}',
    "vercel": '{"type":"text-delta","id":"0","delta":P}',
    "vercel reasoning": '{"type":"reasoning-delta","id":"0","delta":P}',
    "vercel call": '{"type":"tool-input-delta","toolCallId":"0","inputTextDelta":P}',
    "langgraph": '[{"type":"AIMessageChunk","id":"r","content":P},{"langgraph_node":"a"}]',
    "cohere": '{"type":"content-delta","index":0,"delta":{"message":{"content":{"text":P}}}}',
    "cohere v1": '{"event_type":"text-generation","text":P}',
    "tgi": '{"token":{"id":1,"text":P},"generated_text":null}',
    "llama.cpp": '{"content":P,"tokens":[1],"stop":false}',
    "dify": '{"event":"message","message_id":"m","answer":P}',
    "acp": RPC + '"method":"session/update","params":{"sessionId":"s","update":'
    '{"sessionUpdate":"agent_message_chunk","content":{"type":"text","text":P}}}}',
    "mcp progress": RPC + '"method":"notifications/progress","params":'
    '{"progressToken":"t","progress":1,"message":P}}',
    "a2a status": RPC + '"id":1,"result":{"statusUpdate":{"taskId":"t","status":'
    '{"state":"TASK_STATE_WORKING","message":{"parts":[{"text":P}]}}}}}',
    "jupyter": '{"header":{"msg_type":"stream"},"content":{"name":"stdout","text":P}}',
    "graphql-ws": '{"id":"1","type":"next","payload":{"data":{"tokens":P}}}',
}


def fill(shape, piece):
    return shape.replace(":P", f":{json.dumps(piece)}")


def places(node, at=()):
    if node == "P":
        yield at
    elif isinstance(node, dict | list):
        for step, child in node.items() if isinstance(node, dict) else enumerate(node):
            yield from places(child, (*at, step))


@pytest.mark.parametrize("name", SHAPES)
def test_a_split_key_is_hidden(scan, name):
    messages = [fill(SHAPES[name], piece).encode() for piece in PIECES]
    over_sse = parse_sse(scan.chunks([b"data: %b\n\n" % data for data in messages]))
    for sent in (over_sse, [*map(json.loads, through_socket(messages))]):
        assert len(sent) == len(messages)
        for place in places(json.loads(fill(SHAPES[name], "P"))):
            assert "".join(get(event, place) for event in sent) == SAFE


@pytest.mark.parametrize(
    ("name", "path", "ids"), [("tgi", "token.id", (1, 0)), ("llama.cpp", "tokens", ([1], []))]
)
def test_token_ids_do_not_spell_what_was_hidden(scan, name, path, ids):
    sent = scan.events([json.loads(fill(SHAPES[name], it)) for it in ("a ", TOKEN[:9], TOKEN[9:])])
    assert [get(event, steps(path)) for event in sent] == [ids[0], ids[1], ids[1]]


@pytest.mark.parametrize("is_cumulative", [False, True])
def test_an_event_that_gives_the_whole_text_again_reads_the_same(scan, is_cumulative):
    text = f"Use {TOKEN}"
    pieces = [text[at * (not is_cumulative) : at + 5] for at in range(0, len(text), 5)]
    sent = [it["content"] for it in scan.events([{"content": it} for it in (*pieces, text)])]
    assert sent[-1] == f"Use {GITHUB_MARKER}"
    assert not leaks(TOKEN[4:], "".join(sent), run=4)


def test_a_turn_s_end_releases_what_waits(scan):
    body, out = body_for(scan.new_guard(), MediaType("text/event-stream")), []
    body.feed(b"data: %b\n\n" % fill(SHAPES["agents"], "ghp_ab").encode(), out)
    assert not out
    body.feed(b'data: {"type":"agent.session.idle"}\n\n', out)
    assert len(parse_sse(b"".join(out))) == 2


PREFIXED = b"".join([b'f:{"messageId":"m"}\n', *(b'0:"%b"\n' % it.encode() for it in PIECES)])


def prefixed_text(body):
    return "".join(json.loads(line[2:]) for line in body.splitlines() if line[:1] == b"0")


def test_prefixed_lines_are_joined_however_they_arrive(scan):
    whole = redact_document(scan.new_guard(), PREFIXED, MediaType("text/plain"), is_reply=True)
    assert prefixed_text(whole) == SAFE
    assert scan.chunks([bytes([it]) for it in PREFIXED], "text/plain", join_ms=9000) == whole


@pytest.mark.parametrize(
    ("ending", "code"),
    [
        (b'0:"a\n', "bad_json"),
        (b'0:"a', "upstream_cut_off"),
        (b"0:" + b"a" * 99, "frame_too_large"),
    ],
)
def test_broken_prefixed_lines_end_in_an_error_part(scan, ending, code):
    out = scan.chunks(
        [b'0:"a "\n0:"%b"\n' % TOKEN[:9].encode(), ending], "text/plain", max_event_bytes=50
    )
    assert out.startswith(b'0:"a "\n3:"%b: ' % code.encode())


def test_text_that_only_starts_like_json_is_not_held_past_the_wait(scan):
    body, out = body_for(scan.new_guard(), MediaType("text/plain")), []
    body.feed(b'{"name": "Ann', out)
    assert body.wait_s
    body.expire(out)
    body.feed(b'e"}', out)
    assert b"".join(out) == b'{"name": "Anne"}'


def test_prose_after_a_line_of_json_is_still_one_text(scan):
    out = scan.chunks([b'{"a": 1}\n[not JSON\nkey:\n', f"{TOKEN}\nend".encode()], "text/plain")
    assert out == f'{{"a": 1}}\n[not JSON\nkey:\n{GITHUB_MARKER}\nend'.encode()


def new_socket(**policy):
    return SocketFilter(Guard(Policy(REDACTOR, **policy)))


@pytest.mark.parametrize("head", [b"42", b"42/chat,", b"4217", b"451-"])
def test_socket_io_packets_are_joined(head):
    sent = through_socket([b'%b["token",{"text":"%b"}]' % (head, it.encode()) for it in PIECES])
    assert "".join(json.loads(it.removeprefix(head))[1]["text"] for it in sent) == SAFE


def test_a_socket_io_packet_stays_json_and_a_login_passes():
    login = b'40{"token":"%b"}' % TOKEN.encode()
    sent = through_socket([login, b'42["x",{"password":83920174}]'], direction="requests")
    assert sent == [login, b'42["x",{"password":"[REDACTED:password]"}]']
    assert not leaks(TOKEN[4:], through_socket([login], direction="responses")[0].decode())


def test_a_broken_socket_io_packet_is_an_error():
    socket = new_socket()
    socket.feed(b'0{"sid":"a"}')
    with pytest.raises(StreamAborted) as raised:
        socket.feed(b'42["token",')
    assert socket.error(raised.value.problem).data.startswith(b'44{"message":')


@pytest.mark.parametrize(
    ("version", "body"), [("4", '42["🙂"]\x1e2\x1ebAAE='), ("3", '8:42["🙂"]1:26:b4AAE=')]
)
def test_a_poll_s_packets_are_found_and_put_back(version, body):
    packets = socket_io.split(body.encode(), version)
    assert packets == [('42["🙂"]'.encode(), None), (b"2", None), (b"\0\1", BINARY)]
    assert socket_io.join(packets, version) == body.encode()


def kernel_v1(text, *buffers):
    content = json.dumps({"name": "stdout", "text": text}).encode()
    parts = [b"iopub", b'{"msg_type": "stream"}', b"{}", b"{}", content, *buffers]
    offsets = [8 * (len(parts) + 2)]
    for part in parts:
        offsets.append(offsets[-1] + len(part))
    return struct.pack(f"<{len(offsets) + 1}Q", len(offsets), *offsets) + b"".join(parts)


def kernel_legacy(text, buffer):
    message = json.dumps({"content": {"text": text}}).encode()
    return struct.pack("!3I", 2, 12, 12 + len(message)) + message + buffer


@pytest.mark.parametrize("frame", [kernel_v1, kernel_legacy])
def test_kernel_frames_are_joined_and_keep_their_buffers(frame):
    socket, sent = new_socket(), []
    for piece in ("a ", TOKEN[:9], f"{TOKEN[9:]}\n"):
        frames = socket.feed(data := frame(piece, b"\xff\0"), BINARY)
        sent += [(data, BINARY)] if frames is None else frames
    sent += socket.close()
    assert sent == [(frame(it, b"\xff\0"), BINARY) for it in ("a ", GITHUB_MARKER, "\n")]
    assert socket.guard.observer.unscanned_bytes == 6


@pytest.mark.parametrize(
    "broken",
    [kernel_v1(TOKEN)[:-1], kernel_v1(TOKEN) + b"x", kernel_v1(TOKEN)[:-1] + b"]", b"\xff" * 20],
)
def test_a_malformed_kernel_frame_is_an_error(broken):
    socket = new_socket()
    socket.feed(kernel_v1("a "), BINARY)
    with pytest.raises(StreamAborted, match="Jupyter"):
        socket.feed(broken, BINARY)
