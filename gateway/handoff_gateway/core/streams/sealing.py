"""Scans an ended stream again, whole."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from msgspec.structs import replace

from handoff_filters import Finding, Scanner
from handoff_filters.engine import MARKER_OPENING
from handoff_gateway.core.findings.records import Mark, Sighting
from handoff_gateway.core.lender import Lender
from handoff_gateway.core.streams.log import encode_batch, pieces_of
from handoff_gateway.core.value_scanner import ScannedJson, action_for, lending_gate
from handoff_gateway.protocol.codec import encode
from handoff_gateway.store.contract import LogEntry

_PIECES_PER_ENTRY = 64


class NewFinding(NamedTuple):
    """A value that only the second scan found."""

    finding: Finding
    was_logged: bool  # Before the cut, where a reader may have had it.
    mark: Mark | None  # Its marker, unless a handle stands for it.


class Sealed(NamedTuple):
    """An ended stream's blackboard value, and what scanning it again has changed."""

    value: ScannedJson
    revised_log: list[LogEntry] | None  # Set when hindsight changed text that had gone out.
    new_findings: list[NewFinding]
    lender: Lender | None

    def sightings(self, on_risk: str, *, was_read: bool, turn: int = 1) -> list[Sighting]:
        """The new findings, given the risk action that made the cut."""
        return [
            Sighting(
                finding,
                action_for(finding, "redact" if was_logged else on_risk, self.lender),
                exposed=was_logged and was_read,
                mark=replace(mark, turn=turn) if mark and was_logged and was_read else None,
            )
            for finding, was_logged, mark in self.new_findings
        ]


def seal(
    scanner: Scanner,
    entries: Sequence[LogEntry],
    rest: Mapping[str, str],
    findings: Sequence[Finding],
    evidence: Mapping[str, Any],
    lender: Lender | None = None,
) -> Sealed:
    """Build the blackboard value from the log's `entries` and each channel's text past the cut."""
    sent = pieces_of(entries)
    parts: dict[str, list[str]] = {channel: [] for channel in ("", *rest)}
    for text, channel in sent:
        parts.setdefault(channel, []).append(text)
    for channel, texts in parts.items():
        texts.append(rest.get(channel, ""))

    rescanned, new_findings = scanner.hindsight(parts, gate=lending_gate(lender))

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
    return Sealed(
        ScannedJson(encode(value)), revised_log, list(located(parts, new_findings, lender)), lender
    )


def located(
    parts: Mapping[str, Sequence[str]], findings: Sequence[Finding], lender: Lender | None
) -> Iterator[NewFinding]:
    for channel, in_channel in groupby(findings, lambda finding: finding.channel):
        text, markers, position = "".join(parts[channel]), 0, 0
        logged = len(text) - len(parts[channel][-1])
        found = [(it, bool(lender and lender.handle_for(it))) for it in in_channel]
        among = text.count(MARKER_OPENING) + sum(not is_lent for _, is_lent in found)
        for finding, is_lent in found:
            markers += text.count(MARKER_OPENING, position, finding.start)
            mark = None if is_lent else Mark(channel, markers, among=among)
            yield NewFinding(finding, finding.start < logged, mark)
            markers, position = markers + bool(mark), finding.end
