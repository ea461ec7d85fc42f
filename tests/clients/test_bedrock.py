"""AWS event streams, as botocore reads them after the relay."""

import asyncio
import base64
import json

import botocore.session
import pytest
from botocore.config import Config
from botocore.exceptions import EventStreamError

from handoff_filters.messages.carriers import aws
from tests.server.relay.conftest import net  # noqa: F401
from tests.support.model_streams import anthropic_block
from tests.support.secrets import GITHUB_MARKER, github_token
from tests.support.upstreams import streaming

TEXT, SAFE = f"Use {github_token()} now", f"Use {GITHUB_MARKER} now"
PIECES = [TEXT[at : at + 5] for at in range(0, len(TEXT), 5)]
PADDING = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ012345678"


def frame(kind, payload, padding=PADDING):
    names = {":event-type": kind, ":content-type": "application/json", ":message-type": "event"}
    headers = [aws.Header(name.encode(), 7, value.encode()) for name, value in names.items()]
    return aws.encode(headers, json.dumps(payload | {"p": padding}, separators=(",", ":")).encode())


def delta(text):
    return frame("contentBlockDelta", {"contentBlockIndex": 0, "delta": {"text": text}})


@pytest.fixture
def read(net, monkeypatch, tmp_path):  # noqa: F811
    monkeypatch.setenv("HOME", str(tmp_path))

    def call(url, operation):
        client = botocore.session.Session().create_client(
            *("bedrock-runtime", "us-east-1"),
            endpoint_url=url,
            config=Config(signature_version=botocore.UNSIGNED, proxies={}),
        )
        if operation == "converse":
            return list(client.converse_stream(modelId="m")["stream"])
        return list(client.invoke_model_with_response_stream(modelId="m", body=b"{}")["body"])

    async def read(body, operation="converse", **settings):
        chunks = (body[at : at + 37] for at in range(0, len(body), 37))
        handler = streaming(*chunks, content_type="application/vnd.amazon.eventstream")
        return await asyncio.to_thread(call, await net.relay(handler, **settings), operation)

    return read


async def test_converse_stream(read):
    events = await read(b"".join(map(delta, PIECES)), join_ms=9000)
    assert len(events) == len(PIECES)
    assert "".join(event["contentBlockDelta"]["delta"]["text"] for event in events) == SAFE


async def test_invoke_model_with_the_model_s_own_events_in_base64(read):
    deltas = [{"type": "text_delta", "text": piece} for piece in (*PIECES, " ghp_ab")]
    events = anthropic_block(0, {"type": "text", "text": ""}, deltas)
    chunks = [{"bytes": base64.b64encode(json.dumps(event).encode()).decode()} for event in events]
    received = await read(b"".join(frame("chunk", chunk) for chunk in chunks), "invoke")
    inner = [json.loads(event["chunk"]["bytes"]) for event in received]
    assert "".join(event.get("delta", {}).get("text", "") for event in inner) == f"{SAFE} ghp_ab"


@pytest.mark.parametrize(
    ("broken", "error"),
    [
        (delta(TEXT)[:-1] + b"?", "wrong CRC"),
        (b"\1" + delta(TEXT)[1:], "wrong CRC in its prelude"),
        (delta(TEXT)[:-9], "upstream_cut_off"),
        (delta(TEXT * 20), "frame_too_large"),
    ],
    ids=["message", "prelude", "cut off", "too large"],
)
async def test_a_broken_frame_is_an_error_that_botocore_raises(read, broken, error):
    with pytest.raises(EventStreamError, match=error):
        await read(delta("a ") + broken, max_event_bytes=500)
