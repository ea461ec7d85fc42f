"""The fast path must give what a full scan of every event would."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from handoff_filters.messages import events as events_module
from handoff_filters.messages.events import EventFilter
from handoff_filters.messages.guard import Guard, Policy
from tests.filters.messages.conftest import REDACTOR
from tests.support.model_streams import chat_chunk
from tests.support.secrets import github_token, leaks, random_text

TOKEN = github_token()
KEY = random_text(24, seed=9)


def run(messages, **policy):
    events = EventFilter(Guard(Policy(REDACTOR, **policy)))
    sent = []
    for data in messages:
        before, data = events.feed(data) or ((), data)
        sent += [*(message.data for message in before), data]
    return sent + [message.data for message in events.close()]


def chunk(text, **fields):
    return json.dumps(chat_chunk({"content": text}) | fields).encode()


PIECES = st.sampled_from(
    ["content", " ", '"', "\\", '","x":"', "雪", "\ud83e", "\n", "", TOKEN[:9], TOKEN[9:], KEY]
)
FIELDS = st.fixed_dictionaries(
    {"obfuscation": st.sampled_from(["", "ab", '"', KEY, TOKEN, 7])},
    optional={"usage": st.sampled_from([{"n": 1}, {"n": 20.5}, {"n": TOKEN}, {"content": [{}]}])},
)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.tuples(PIECES, FIELDS), max_size=12))
def test_shapes_change_nothing(deltas):
    messages = [chunk(text, **fields) for text, fields in deltas]
    fast = run(messages, guarded=(KEY,))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(events_module, "shape_of", lambda *_: None)
        full = run(messages, guarded=(KEY,))
    assert list(map(json.loads, fast)) == list(map(json.loads, full))


def test_only_the_deltas_bytes_are_replaced():
    padding = {"obfuscation": "wo", "seed": 2**70}
    sent = run([chunk("a ", **padding), chunk("wo", **padding)], guarded=(KEY,))
    assert sent[1] == chunk("", **padding)


def test_padding_has_no_room_for_a_vault_value():
    sent = run([chunk("a ", obfuscation="x"), chunk("b ", obfuscation=KEY)], guarded=(KEY,))
    assert not leaks(KEY, b"".join(sent).decode())
