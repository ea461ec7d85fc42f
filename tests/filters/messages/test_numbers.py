import json

import pytest

from handoff_filters.messages import MediaType, redact_document
from tests.support import model_streams as streams
from tests.support.secrets import GITHUB_MARKER, github_token

MARKER = "[REDACTED:password]"
ARGUMENTS = json.dumps({"say": 'a "b\\', "password": 83920174, "key": github_token(), "n": 7})
HIDDEN = json.loads(ARGUMENTS) | {"password": 0, "key": GITHUB_MARKER}


def redacted(scan, value):
    body, media = json.dumps(value).encode(), MediaType("application/json")
    return json.loads(redact_document(scan.new_guard(), body, media, is_reply=True))


def test_a_number_stays_one_where_a_schema_applies(scan):
    secret = {"password": 83920174}
    result = {"structuredContent": secret, "content": [{"text": json.dumps(secret)}], **secret}
    clean = redacted(scan, {"jsonrpc": "2.0", "id": 1, "result": result})["result"]
    assert clean["structuredContent"] == {"password": 0}
    assert json.loads(clean["content"][0]["text"]) == {"password": MARKER}
    assert clean["password"] == MARKER


def test_whole_arguments_still_parse(scan):
    message = {"tool_calls": [{"function": {"name": "run", "arguments": ARGUMENTS}}]}
    reply = redacted(scan, {"object": "chat.completion", "choices": [{"message": message}]})
    (call,) = reply["choices"][0]["message"]["tool_calls"]
    assert json.loads(call["function"]["arguments"]) == HIDDEN


@pytest.mark.parametrize("on_risk", ["redact", "cutover"])
def test_streamed_arguments_still_parse_at_every_cut(scan, on_risk):
    for pieces in streams.cuts(ARGUMENTS):
        events = scan.events(streams.responses(["Hi"], pieces), on_risk=on_risk)
        deltas = [it["delta"] for it in events if it["type"].endswith("arguments.delta")]
        assert json.loads("".join(deltas).replace(" [continued at output/relay/1]", "")) == HIDDEN
        assert events[-1]["response"]["output"][1]["arguments"] == "".join(deltas)
