import json

import pytest

from handoff_filters.messages.bodies import body_for
from handoff_filters.messages.media import MediaType
from tests.support import model_streams as streams
from tests.support.model_streams import chat_chunk, parse_sse, sse
from tests.support.secrets import GITHUB_MARKER, github_token, leaks, random_text

TOKEN = github_token()
NDJSON = "application/x-ndjson"


def chunkings(body):
    yield from ([body[:at], body[at:]] for at in range(len(body)))
    yield [bytes([byte]) for byte in body]


def plain_text(body):
    events = body.decode().replace("\r\n", "\n").replace("\r", "\n").split("\n\n")
    lines = ([line[6:] for line in e.split("\n") if line.startswith("data: ")] for e in events)
    return "".join("\n".join(data) for data in lines)


@pytest.mark.parametrize("eol", ["\n", "\r\n", "\r"])
def test_every_sse_field_passes_unchanged_however_it_is_chunked(scan, eol):
    body = (
        '\ufeff: hello\n\nretry: 50\nid: a-1\nevent: x\ndata:{"a":\ndata: "雪"}\n\n:ping\ndata\n\n'
    )
    body = body.replace("\n", eol).encode()
    for chunks in chunkings(body):
        assert scan.chunks(chunks) == body


@pytest.mark.parametrize("eol", ["\n", "\r\n", "\r"])
def test_bare_text_is_one_stream_and_keeps_its_ids(scan, eol):
    body = f"id: 1\ndata: a\ndata: {TOKEN[:9]}\n\nid: 2\ndata: {TOKEN[9:]} b\n\n"
    for chunks in chunkings(body.replace("\n", eol).encode()):
        out = scan.chunks(chunks)
        assert plain_text(out) == f"a\n{GITHUB_MARKER} b"
        assert out.count(b"id: ") == 2


def test_a_keep_alive_does_not_split_bare_text_and_an_end_event_releases_it(scan):
    body = (
        f"data: {TOKEN[:9]}\n\nevent: ping\ndata: .\n\ndata: {TOKEN[9:]} ghp_ab\n\nevent: end\n\n"
    )
    out = scan.chunks([body.encode()])
    assert plain_text(out) == "ghp_.[REDACTED:github-token] ghp_ab"
    assert out.endswith(b"event: end\n\n")


def test_tokens_sent_as_json_strings_are_one_stream(scan):
    assert "".join(scan.events([json.dumps(each) for each in TOKEN])) == GITHUB_MARKER


def test_events_served_as_plain_text_are_recognised(scan):
    body = sse(streams.chat(list(TOKEN)))
    out = scan.chunks([body[:2], body[2:]], "text/plain")
    assert out == scan.chunks([body]) != body


def test_comments_ids_and_names_are_scanned(scan):
    out = scan.chunks(
        [f": {TOKEN}\nid: {TOKEN}\nevent: {TOKEN}\n{TOKEN}\ndata: a\n\n".encode()] * 2
    )
    assert out.decode().count(GITHUB_MARKER) == 8


def test_a_made_event_has_the_name_of_its_kind(scan):
    block = streams.anthropic_block(0, {"type": "text", "text": "word"}, [])
    out = scan.chunks([sse(block, named=True)], guarded=(random_text(20),))
    assert b'event: content_block_delta\ndata: {"type":"content_block_delta"' in out


@pytest.mark.parametrize(
    ("ending", "code"),
    [
        (f'data: {{"choices": [{{"delta": {{"content": "{TOKEN[9:]}', "upstream_cut_off"),
        (f'data: {{"choices": [{TOKEN[9:]}\n\n', "bad_json"),
        (f"data: {TOKEN[9:] * 40}", "frame_too_large"),
        (f"data: {TOKEN[9:] * 40}\n\n", "frame_too_large"),
        (f"data: {'[' * 200}{']' * 200}\n\n", "too_deep"),
    ],
)
def test_a_broken_stream_ends_in_one_error_and_drops_what_was_held(scan, ending, code):
    start = sse([chat_chunk({"content": TOKEN[:9]})])
    out = scan.chunks([start, ending.encode()], max_event_bytes=1000)
    first, error = parse_sse(out)
    assert first == chat_chunk({"content": "ghp_"})
    assert error["error"]["code"] == code
    assert not leaks(TOKEN[4:], out.decode(), run=5)


def test_no_error_follows_a_reply_that_has_ended(scan):
    body = sse(streams.chat(["a"]))
    assert scan.chunks([body, b"data: {"]) == body


@pytest.mark.parametrize("ending", [b"data: [DONE]", b"data: [DONE]\n", b'data: {"a": 1}'])
def test_the_last_blank_line_may_be_missing(scan, ending):
    assert scan.chunks([ending]) == ending


def test_ndjson_is_scanned_across_lines(scan):
    lines = [{"model": "m", "response": piece, "done": False} for piece in (TOKEN[:9], TOKEN[9:])]
    body = "\r\n".join(map(json.dumps, [*lines, {"model": "m", "done": True}])).encode()
    for chunks in chunkings(body):
        events = map(json.loads, scan.chunks(chunks, NDJSON).splitlines())
        assert "".join(event.get("response", "") for event in events) == GITHUB_MARKER


@pytest.mark.parametrize(
    ("body", "code"),
    [(b'{"a": \n', "bad_json"), (b'{"a": "b', "upstream_cut_off"), (b"x" * 99, "frame_too_large")],
)
def test_broken_ndjson_ends_in_an_error_line(scan, body, code):
    assert json.loads(scan.chunks([body], NDJSON, max_event_bytes=50))["code"] == code


@pytest.mark.parametrize(
    ("media", "encoding"),
    [
        ("text/plain", "utf-8"),
        ("application/octet-stream", "utf-8"),
        ("text/plain; charset=latin-1", "latin-1"),
        ("text/plain", "utf-16"),
    ],
)
def test_streamed_text_is_scanned_in_its_own_encoding(scan, media, encoding):
    for chunks in chunkings(f"größe {TOKEN}.".encode(encoding)):
        assert scan.chunks(chunks, media).decode(encoding) == f"größe {GITHUB_MARKER}."


def test_binary_content_passes_and_is_counted_or_is_blocked(scan):
    body = b"RIFF\xff\xfe" + bytes(range(256))
    assert scan.chunks([body[:100], body[100:]], "audio/wav") == body
    assert scan.guard.observer.unscanned_bytes == len(body) - 4
    assert scan.chunks([body], "audio/wav", block_binary=True) == b"RIFF"
    assert scan.problem.code == "binary_frame"


def test_binary_content_never_carries_a_vault_value(scan):
    key = random_text(24)
    for chunks in chunkings(b"\x89" + key.encode() + b"\x89"):
        assert not leaks(key, scan.chunks(chunks, "image/png", guarded=(key,)).decode("latin-1"), 3)
        assert scan.problem.code == "blocked"


@pytest.mark.parametrize("opening", ["\ufeff", "\n", ": hi\r\n\r\n", "id: 1\n", "retry: 5\n\n"])
def test_events_as_plain_text_are_recognised_wherever_they_are_cut(scan, opening):
    body = f"{opening}data: {TOKEN[:9]}\n\ndata: {TOKEN[9:]}\n\n".encode()
    for chunks in chunkings(body):
        out = scan.chunks(chunks, "text/plain").removeprefix("\ufeff".encode())
        assert plain_text(out) == GITHUB_MARKER


def test_a_keep_alive_does_not_wait_for_the_first_event(scan):
    body, out = body_for(scan.new_guard(), MediaType("text/plain")), []
    body.feed(b": ping\n\n", out)
    assert b"".join(out) == b": ping\n\n"


def test_the_wait_for_a_body_s_kind_is_bounded(scan):
    scan.chunks([b":", *[b"a" * 1000] * 9], "text/plain", max_event_bytes=5000)
    assert scan.problem.code == "frame_too_large"


@pytest.mark.parametrize("media", ["text/event-stream", "application/x-ndjson"])
@pytest.mark.parametrize("opening", ["[", '{"a":'])
def test_broken_json_past_the_recursion_limit_is_too_deep_on_every_python(scan, media, opening):
    field = "data: " if media == "text/event-stream" else ""
    scan.chunks([f"{field}{opening * 1200}1\n\n".encode()], media)
    assert scan.problem.code == "too_deep"
