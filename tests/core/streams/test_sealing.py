"""Sealing in slices gives what the whole text at once would."""

import json
from unittest.mock import patch

from hypothesis import given, settings
from hypothesis import strategies as st

from handoff_filters import Redactor
from handoff_filters.engine import MARKER_OPENING
from handoff_gateway.core.streams import sealing
from handoff_gateway.core.streams.log import encode_batch, pieces_of
from handoff_gateway.store.contract import LogEntry
from tests.support.secrets import github_token

KEY = github_token()
REDACTOR = Redactor()
WORDS = [
    " so",
    '"\\\n',
    "é😀",
    MARKER_OPENING[:4],
    MARKER_OPENING[4:],
    f" {KEY[:9]}",
    f"{KEY[9:]} ",
]
words = st.sampled_from([*WORDS, MARKER_OPENING, f" {KEY} "])
channels = st.sampled_from(["", "", "notes", "tool"])


@settings(max_examples=200, deadline=None, derandomize=True)
@given(
    st.lists(st.tuples(words, channels), max_size=20),
    st.dictionaries(channels, st.lists(words, max_size=4).map("".join)),
    st.integers(1, 4),
)
def test_slices_change_nothing(pieces, rest, step):
    entries = [
        LogEntry(min(start + 3, len(pieces)), encode_batch(pieces[start : start + 3]))
        for start in range(0, len(pieces), 3)
    ]
    with patch.multiple(sealing, _PIECES_PER_ENTRY=step, _SLICE_CHARS=step):
        sealed = sealing.seal(REDACTOR.scanner(), entries, rest, [], {"ruleset": "r"})

    parts = {
        name: [*(text for text, channel in pieces if channel == name), rest.get(name, "")]
        for name in ("", *rest, *(channel for _, channel in pieces))
    }
    whole, findings = REDACTOR.scanner().hindsight(parts)
    texts = {name: {"text": "".join(it), "rest": it[-1]} for name, it in whole.items()}
    revised = any(whole[name][:-1] != parts[name][:-1] for name in parts)
    assert json.loads(sealed.value) == {
        **texts.pop(""),
        "findings": [
            {"rule": it.rule, "confidence": it.confidence, "channel": it.channel} for it in findings
        ],
        "channels": texts,
        "revised": revised,
        "ruleset": "r",
    }
    assert (sealed.revised_log is not None) == revised
    assert pieces_of(sealed.revised_log or entries) == [
        (whole[channel].pop(0), channel) for _, channel in pieces
    ]
    for finding, _, mark in sealed.new_findings:
        text = "".join(parts[finding.channel])
        others = [it for it in findings if it.channel == finding.channel]
        earlier = sum(it.start < finding.start for it in others)
        assert mark.index == text.count(MARKER_OPENING, 0, finding.start) + earlier
        assert mark.among == text.count(MARKER_OPENING) + len(others)
