"""Scans an ended stream again, whole."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from handoff_filters import Finding, Scanner
from handoff_gateway.core.streams.log import encode_batch, pieces_of
from handoff_gateway.core.value_scanner import ScannedJson
from handoff_gateway.protocol.codec import encode
from handoff_gateway.store.contract import LogEntry

_PIECES_PER_ENTRY = 64


class Sealed(NamedTuple):
    """An ended stream's blackboard value, and what scanning it again has changed."""

    value: ScannedJson
    revised_log: list[LogEntry] | None  # Set when hindsight changed text that had gone out.
    new_findings: list[Finding]


def seal(
    scanner: Scanner,
    entries: Sequence[LogEntry],
    rest: Mapping[str, str],
    findings: Sequence[Finding],
    evidence: Mapping[str, Any],
) -> Sealed:
    """Build the blackboard value from the log's `entries` and each channel's text past the cut."""
    sent = pieces_of(entries)
    parts: dict[str, list[str]] = {channel: [] for channel in ("", *rest)}
    for text, channel in sent:
        parts.setdefault(channel, []).append(text)
    for channel, texts in parts.items():
        texts.append(rest.get(channel, ""))

    rescanned, new_findings = scanner.hindsight(parts)

    revised = any(rescanned[channel][:-1] != texts[:-1] for channel, texts in parts.items())
    channels = {
        channel: {"text": "".join(texts), "rest": texts[-1]} for channel, texts in rescanned.items()
    }
    value = {
        **channels.pop(""),
        "findings": [
            {"rule": each.rule, "confidence": each.confidence, "channel": each.channel}
            for each in (*findings, *new_findings)
        ],
        "channels": channels,
        "revised": revised,
        **evidence,
    }
    revised_log = None
    if revised:
        # Piece for piece, so that every reader's `seq` still means the same place.
        cursors = {channel: iter(texts) for channel, texts in rescanned.items()}
        pieces = [(next(cursors[channel]), channel) for _, channel in sent]
        revised_log = [
            LogEntry(start + len(batch), encode_batch(batch))
            for start in range(0, len(pieces), _PIECES_PER_ENTRY)
            if (batch := pieces[start : start + _PIECES_PER_ENTRY])
        ]
    return Sealed(ScannedJson(encode(value)), revised_log, new_findings)
