import base64
import json

import pytest

from handoff_filters import Redactor
from handoff_filters.dialects.spec import StreamAborted
from handoff_filters.messages.documents import redact_document
from handoff_filters.messages.guard import Guard, Policy
from handoff_filters.messages.media import MediaType
from tests.support import model_streams as streams
from tests.support.secrets import GITHUB_MARKER, github_token, leaks, random_text

TOKEN = github_token()
# Chance puts a vendor's prefix into any long enough run of base64.
BLOB = f"{random_text(300, seed=1)}-{github_token(2)}-{random_text(99, seed=3)}"


@pytest.fixture
def redact(scan):
    def redact(body, media="application/json", is_reply=True, **policy):
        if isinstance(body, bytes):
            guard = scan.new_guard(**policy)
            return redact_document(guard, body, MediaType.parse(media), is_reply=is_reply)
        return json.loads(redact(json.dumps(body).encode(), media, **policy))

    return redact


OPAQUE = [
    lambda value: {"input": [{"type": "reasoning", "encrypted_content": value}]},
    lambda value: {"type": "response.output_audio.delta", "delta": value},
    lambda value: {"content": [{"type": "thinking", "thinking": "", "signature": value}]},
    lambda value: {"source": {"type": "base64", "media_type": "image/png", "data": value}},
    lambda value: {"parts": [{"text": "", "thoughtSignature": value}]},
    lambda value: {"parts": [{"inlineData": {"mimeType": "image/png", "data": value}}]},
    lambda value: {"image_url": {"url": f"data:image/png;base64,{value}"}},
    lambda value: {"jsonrpc": "2.0", "params": {"_meta": {"progressToken": value}}},
    lambda value: {"reasoning_details": [{"type": "reasoning.encrypted", "data": value}]},
    lambda value: {"step": {"type": "function_call", "signature": value}},
    lambda value: {"parts": [{"file": {"mimeType": "image/png", "bytes": value}}]},
    lambda value: {"type": "REASONING_ENCRYPTED_VALUE", "encryptedValue": value},
]


@pytest.mark.parametrize("holding", OPAQUE)
def test_an_opaque_field_passes_unless_it_is_text_or_a_credential(redact, scan, holding):
    assert redact(holding(BLOB)) == holding(BLOB)
    assert scan.guard.observer.unscanned_bytes == len(BLOB)
    assert redact(holding(TOKEN)) == holding(GITHUB_MARKER)
    assert not leaks(TOKEN[4:], json.dumps(redact(holding(f"{'so ' * 99}{TOKEN}"))))
    key = random_text(24, seed=9)
    assert key not in json.dumps(redact(holding(BLOB + key), guarded=(key,)))


def test_a_field_is_opaque_only_in_its_own_place(redact):
    assert not leaks(github_token(2)[4:], json.dumps(redact({"args": {"signature": BLOB}})))


def test_a_text_file_in_base64_is_decoded_and_scanned(redact):
    def part(text):
        return {"parts": [{"mediaType": "text/plain", "raw": base64.b64encode(text).decode()}]}

    assert redact(part(f"a {TOKEN} b".encode())) == part(f"a {GITHUB_MARKER} b".encode())


def test_a_clean_body_keeps_its_bytes(redact):
    body = b'{ "a" : 1.10, "b": "\\u00e9" }\n'
    assert redact(body) is body


def test_neighbouring_text_parts_are_one_text(redact):
    task = redact({"artifacts": [{"parts": [{"text": TOKEN[:9]}, {"text": f"{TOKEN[9:]}."}]}]})
    assert "".join(part["text"] for part in task["artifacts"][0]["parts"]) == f"{GITHUB_MARKER}."


def test_a_stream_sent_as_one_array_is_scanned_across_its_elements(redact):
    events = redact(streams.gemini(list(TOKEN)))
    parts = (event["candidates"][0]["content"]["parts"][0] for event in events)
    assert "".join(part["text"] for part in parts) == GITHUB_MARKER


def test_an_unstreamed_reply_loses_its_logprobs_with_its_key(redact):
    logprobs = {"content": [{"token": each, "bytes": [ord(each)]} for each in TOKEN]}
    reply = redact({"choices": [{"message": {"content": TOKEN}, "logprobs": logprobs}]})
    assert reply == {"choices": [{"message": {"content": GITHUB_MARKER}, "logprobs": None}]}


def test_mcp_values_are_scanned_with_their_names(redact):
    result = {"content": [{"text": TOKEN}], "structuredContent": {"password": random_text(20)}}
    clean = redact({"jsonrpc": "2.0", "id": 1, "result": result})["result"]
    assert clean["content"] == [{"text": GITHUB_MARKER}]
    assert clean["structuredContent"]["password"].startswith("[REDACTED:")


def test_broken_json_is_refused_in_a_reply_and_scanned_in_a_request(redact):
    body = f'{{"a": "{TOKEN}'.encode()
    with pytest.raises(StreamAborted, match="declared to be JSON"):
        redact(body)
    assert redact(body, is_reply=False) == f'{{"a": "{GITHUB_MARKER}'.encode()


def test_a_form_is_scanned_part_by_part(redact):
    def form(text):
        parts = [
            b'name="file"; filename="a.wav"\r\nContent-Type: audio/wav\r\n\r\n\xff\x00\xfe',
            b'name="prompt"\r\n\r\n' + text.encode(),
        ]
        head = b"--b\r\nContent-Disposition: form-data; "
        return b"".join(head + part + b"\r\n" for part in parts) + b"--b--\r\n"

    assert redact(form(TOKEN), "multipart/form-data; boundary=b") == form(GITHUB_MARKER)


@pytest.mark.parametrize("ending", [b"", b"x"], ids=["whole", "cut off"])
@pytest.mark.parametrize("lone", ["\ud83d", "\udc8f"], ids=["high", "low"])
def test_flawed_utf_16_is_scanned_and_keeps_its_flaws(redact, scan, lone, ending):
    media = "text/plain; charset=utf-16"
    body, clean = (
        f"{lone} {key} .".encode("utf-16-le", "surrogatepass") + ending
        for key in (TOKEN, GITHUB_MARKER)
    )
    assert redact(body, media) == scan.chunks([body], media) == clean


# Only the strict profile knows this format, since its mark comes late.
AZURE_KEY = f"{random_text(52, seed=4)}JQQJ99{random_text(26, seed=5)}"
UNSTREAMED = {
    "chat": lambda text: {"choices": [{"message": {"content": text}}]},
    "responses": lambda text: {"object": "response", "output": [{"content": [{"text": text}]}]},
    "anthropic": lambda text: {"type": "message", "content": [{"type": "text", "text": text}]},
    "gemini": lambda text: {"candidates": [{"content": {"parts": [{"text": text}]}}]},
    "a2a": lambda text: {
        "result": {"task": {"status": {"state": "x"}, "artifacts": [{"parts": [{"text": text}]}]}}
    },
    "ollama": lambda text: {"model": "m", "done": True, "response": text},
}


@pytest.mark.parametrize("profile", ["live", "strict"])
@pytest.mark.parametrize("reply", UNSTREAMED.values(), ids=UNSTREAMED)
def test_an_unstreamed_reply_reads_as_its_stream_would(reply, profile):
    redactor, text = Redactor(profile), f"use {TOKEN} or {AZURE_KEY} now"
    stream = redactor.stream()
    streamed = "".join(map(stream.feed, text)) + stream.close()
    assert (AZURE_KEY in streamed) == (profile == "live")
    body, media = json.dumps(reply(text)).encode(), MediaType("application/json")
    clean = redact_document(Guard(Policy(redactor)), body, media, is_reply=True)
    assert json.loads(clean) == reply(streamed)


def test_a_request_is_scanned_strictly_whatever_it_looks_like(redact):
    body = json.dumps(UNSTREAMED["chat"](AZURE_KEY)).encode()
    assert not leaks(AZURE_KEY, redact(body, is_reply=False).decode())


@pytest.mark.parametrize("offset", range(3))
@pytest.mark.parametrize("holding", OPAQUE)
def test_an_opaque_field_does_not_carry_a_vault_value_in_base64(redact, holding, offset):
    key = random_text(24, seed=9)
    encoded = base64.b64encode(bytes(300 + offset) + key.encode()).decode()
    assert not leaks(encoded[404:-4], json.dumps(redact(holding(encoded), guarded=(key,))))


def test_binary_content_does_not_carry_a_vault_value_in_base64(scan):
    key = random_text(24, seed=9)
    body = b"\xff\x00" + base64.b64encode(key.encode())
    sent = scan.chunks([bytes([byte]) for byte in body], "image/png", guarded=(key,))
    assert (scan.problem.code, sent) == ("blocked", b"")


def test_events_served_whole_as_plain_text_are_still_one_stream(redact):
    clean = redact(streams.sse(streams.chat([TOKEN[:9], TOKEN[9:]])), "text/plain")
    assert not leaks(TOKEN[9:], clean.decode())


def test_a_text_file_in_an_a2a_0_3_part_is_decoded_and_scanned(redact):
    content = base64.b64encode(f"DB_PASSWORD={random_text(16, seed=2)}".encode()).decode()
    (part,) = redact({"parts": [{"file": {"mimeType": "text/plain", "bytes": content}}]})["parts"]
    assert base64.b64decode(part["file"]["bytes"]).startswith(b"DB_PASSWORD=[REDACTED:")
