"""Scans an ended stream again, whole."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from handoff_filters import Finding, Scanner
from handoff_filters.engine import MARKER_OPENING
from handoff_gateway.core.findings.records import RISK_ACTIONS, Mark, Sighting
from handoff_gateway.core.streams.log import encode_batch, pieces_of
from handoff_gateway.core.value_scanner import ScannedJson
from handoff_gateway.protocol.codec import encode
from handoff_gateway.store.contract import LogEntry

_PIECES_PER_ENTRY = 64


class Sealed(NamedTuple):
    """An ended stream's blackboard value, and what scanning it again has changed."""

    value: ScannedJson
    revised_log: list[LogEntry] | None  # Set when hindsight changed text that had gone out.
    new_findings: list[tuple[Finding, Mark | None]]  # With its marker, if it had gone out.

    def sightings(self, on_risk: str, *, was_read: bool, turn: int = 1) -> list[Sighting]:
        """The new findings, given the risk action that made the cut."""
        return [
            Sighting(finding, "redacted", exposed=True, mark=Mark(mark.channel, mark.index, turn))
            if mark and was_read
            else Sighting(finding, "redacted" if mark else RISK_ACTIONS[on_risk])
            for finding, mark in self.new_findings
        ]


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
    return Sealed(ScannedJson(encode(value)), revised_log, list(_marked(parts, new_findings)))


def _marked(
    parts: Mapping[str, Sequence[str]], findings: Sequence[Finding]
) -> Iterator[tuple[Finding, Mark | None]]:
    for channel, in_channel in groupby(findings, lambda finding: finding.channel):
        sent, markers, position = "".join(parts[channel][:-1]), 0, 0
        for finding in in_channel:
            markers += sent.count(MARKER_OPENING, position, finding.start)
            yield finding, Mark(channel, markers) if finding.start < len(sent) else None
            markers, position = markers + 1, finding.end
